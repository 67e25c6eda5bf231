"""The dry run in three tabs, with built reports in place of the worker."""

import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import asdict, replace

from gpuplan_engine import api
from gpuplan_engine.api import dry_running
from gpuplan_engine.dry_run.printed import with_output
from gpuplan_engine.dry_run.reporting import effect
from gpuplan_engine.schema.common import Notice
from gpuplan_engine.schema.dry_run import (
    Diverted,
    DryRunReport,
    DryRunRequest,
    Growth,
    Leak,
    LineMemory,
    SourceLine,
)
from gpuplan_engine.schema.estimate import TensorBytes
from gpuplan_tui.app.scripts.settings import arguments, command
from gpuplan_tui.app.scripts.sources import Sources
from gpuplan_tui.app.shell import Shell
from gpuplan_tui.app.tabs.estimate.script import pages
from gpuplan_tui.app.tabs.estimate.script.listing import Listing
from gpuplan_tui.app.tabs.review import saving_words
from gpuplan_tui.present import margin
from gpuplan_tui.present.look import Look
from piloting import SIZE, fill, screen, shows, until

MIB = 1 << 20
TRAIN = """\
import torch
from net import Net

torch.autograd.set_detect_anomaly(True)
model = Net().cuda()
for step in range(100):
    loss = model(x[i]).sum()
    loss.backward()
    kept.append(loss)
"""
NET = "class Net:\n    def forward(self, x):\n        return x @ self.weight\n"


def at(line, path="train.py"):
    return SourceLine(path=path, line=line, text="as the report has it")


def held(line, mib, path="train.py"):
    sizes = dict.fromkeys(TensorBytes.__struct_fields__, 0) | {"activations_bytes": mib * MIB}
    return LineMemory(at=at(line, path), peak_bytes=mib * MIB, **sizes)


@pytest.fixture
def report(example):
    grows = Notice(code="memory-grows", severity="warning", message="It grows.")
    return DryRunReport(
        **asdict(replace(example, notices=(grows,))),
        script="train.py",
        args=(),
        steps=4,
        ended="steps",
        lines=(held(3, 900, "net.py"), held(7, 600), held(5, 300)),
        out_of_memory_line=at(8),
        growth=Growth(
            bytes_per_step=12 * MIB,
            fills_at_step=410,
            lines=(Leak(at=at(7), bytes_per_step=12 * MIB),),
            kept_by=(at(9),),
        ),
        guessed=(),
        diverted=(
            Diverted(action="torch.save", target="[b]best.pt", outcome="skipped", count=2, at=None),
        ),
    )


@pytest.fixture
def engine(monkeypatch, tmp_path, report):
    """`runs` lists every time that the user's code would have run."""
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(TRAIN)
    Path("net.py").write_text(NET)
    fake = SimpleNamespace(runs=[], failure=None, hangs=False, stopped=threading.Event())

    def record(request, *more, progress, cancel, **_):
        fake.runs.append((request, *more))
        progress(api.Progress(stage="Running step 2"))
        try:
            while fake.hangs:
                cancel.check()
                time.sleep(0.01)
        finally:
            fake.stopped.set()
        if fake.failure:
            raise fake.failure

    def patch(request, source, **how):
        record(request, source, **how)
        less = report.peak_allocated_bytes - 1024 * MIB
        return effect(report, replace(report, growth=None, peak_allocated_bytes=less))

    monkeypatch.setattr(dry_running, "record", record)
    monkeypatch.setattr(dry_running, "report", lambda run: report)
    monkeypatch.setattr(dry_running, "on_another_card", lambda run, gpu: replace(report, steps=5))
    monkeypatch.setattr(dry_running, "dry_run_patch", patch)
    monkeypatch.setattr(api, "plan", record)
    return fake


def failed():
    error = api.InputError(
        "script-failed", "KeyError at train.py:7.", "Mend it, or raise --timeout."
    )
    return with_output(error, "loading [/data]\n")


async def open_script(pilot, **settings):
    await fill(pilot, model="train.py")
    await shows(pilot, "NOT RUN YET")
    await fill(pilot, **{f"script-{name}": text for name, text in settings.items()})
    await pilot.press("escape")


async def test_a_script_runs_on_a_key_after_consent_and_shows_its_margin(engine):
    async with Shell().run_test(size=SIZE) as pilot:
        await open_script(pilot, args="--name 'a b'", loader_batches="3")
        await pilot.press("r")
        await shows(pilot, "no sandbox")
        await pilot.press("enter")
        assert not engine.runs
        await pilot.press("r")
        await shows(pilot, "no sandbox")
        await pilot.press("y")
        await shows(pilot, "RUNS OUT OF MEMORY HERE")
        [(asked,)] = engine.runs
        assert (asked.args, asked.loader_batches) == (("--name", "a b"), 3)
        shown = screen(pilot.app)
        assert "600 MiB 7│     loss = model(x[i]).sum()" in shown
        assert "LEAKS  12.0 MiB a step" in shown and "full by step 410" in shown
        await pilot.press("n", "n", "n")
        await shows(pilot, "900 MiB 3▶         return x @ self.weight")
        await pilot.press("right", "p")
        await shows(pilot, "peak in")
        await pilot.press("p", "a")
        await shows(pilot, "torch.save [b]best.pt, 2 times")
        await pilot.press("escape", "right_parenthesis")
        await shows(pilot, "after 5 steps")

        Path("net.py").write_text(NET + "# more\n")
        await shows(pilot, "OUTDATED  net.py has changed")
        assert "FITS" not in screen(pilot.app) and len(engine.runs) == 1
        await pilot.press("r")
        await shows(pilot, "FITS")
        await pilot.press("e")
        await fill(pilot, **{"script-args": "--other"})
        await shows(pilot, "OUTDATED  The settings")
        assert len(engine.runs) == 2


async def test_a_run_can_be_stopped_and_a_failure_shows_the_output(engine):
    async with Shell().run_test(size=SIZE) as pilot:
        await open_script(pilot)
        engine.hangs = True
        await pilot.press("r")
        await shows(pilot, "no sandbox")
        await pilot.press("y")
        await shows(pilot, "Running step 2")
        await pilot.press("escape")
        await until(pilot, engine.stopped.is_set)
        engine.hangs, engine.failure = False, failed()
        await pilot.press("r")
        await shows(pilot, "KeyError at train.py:7.")
        assert "loading [/data]" in screen(pilot.app)
        assert "--timeout is Seconds" in " ".join(screen(pilot.app).split())


async def test_a_plan_waits_for_its_key_and_for_consent(engine):
    engine.failure = failed()
    async with Shell().run_test(size=SIZE) as pilot:
        await fill(pilot, model="python train.py --big")
        await shows(pilot, "NOT RUN YET")
        await pilot.press("escape", "5")
        await shows(pilot, "NOT PLANNED YET")
        await pilot.press("r")
        await shows(pilot, "no sandbox")
        assert not engine.runs
        await pilot.press("y")
        await shows(pilot, "loading [/data]")
        await fill(pilot, **{"plan-size": "5K steps"})
        await shows(pilot, "r plans it")
        [(asked,)] = engine.runs
        assert (asked.job.model, asked.script_args) == ("train.py", ("--big",))


async def test_a_read_only_app_runs_nothing(engine):
    async with Shell(readonly=True).run_test(size=SIZE) as pilot:
        await open_script(pilot)
        await pilot.press("r", "5")
        await shows(pilot, "--readonly never does")
        await pilot.press("r", "6")
        await fill(pilot, path="train.py")
        await shows(pilot, "1 edit taken")
        await pilot.press("D")
        assert len(pilot.app.screen_stack) == 1 and not engine.runs


async def test_review_shows_the_saving_of_the_edits_that_are_taken(engine):
    async with Shell("review").run_test(size=SIZE) as pilot:
        await fill(pilot, path="train.py")
        await shows(pilot, "taken in 1 file")
        await pilot.press("D")
        await shows(pilot, "Cut loaders")
        await pilot.press("-", "x", "enter")
        await shows(pilot, "no sandbox")
        await pilot.press("y")
        await shows(pilot, "SAVES  1.00 GiB less at the peak")
        [(asked, source)] = engine.runs
        assert asked.args == ("-x",) and "anomaly" not in source and "loss.backward()" in source
        assert "no more growth" in screen(pilot.app) and Path("train.py").read_text() == TRAIN
        await pilot.press("X")
        await shows(pilot, "OUTDATED  Other edits")
        await pilot.press("x", "4", "right_parenthesis", "6")
        await shows(pilot, "OUTDATED  Another GPU")
        await pilot.press("D")
        await shows(pilot, "SAVES")
        assert asked.gpu == "T4" != engine.runs[-1][0].gpu == pilot.app.shared.gpu
        await pilot.press("d")
        await shows(pilot, "Combined diff")
        await shows(pilot, "SAVES")
        await until(pilot, lambda: not pilot.app.query_one("ReviewTab").busy)
        engine.hangs = True
        engine.stopped.clear()
        await pilot.press("D")
        await shows(pilot, "Running step 2")
        await pilot.press("escape")
        await until(pilot, engine.stopped.is_set)
        assert "Combined diff" in screen(pilot.app) and "RUNNING" not in screen(pilot.app)
        engine.hangs, engine.failure = False, failed()
        await pilot.press("D")
        await shows(pilot, "KeyError at train.py:7.")
        assert "SAVES" not in screen(pilot.app)
        await pilot.press("M")
        await shows(pilot, "loading [/data]")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, "NO SAVING  the same peak"),
        ({"peak_allocated_bytes": 1 << 40}, "COSTS"),
        ({"peak_allocated_bytes": 1 << 40, "growth": None}, "MIXED"),
        ({"peak_allocated_bytes": 1, "steps": 2}, "RUNS DIFFER"),
        ({"growth": None, "growth_checked": False}, "too few steps to tell"),
    ],
)
def test_only_a_saving_is_called_one(report, change, words):
    lines = saving_words.glance(effect(report, replace(report, **change)), 78, Look())
    said = "\n".join(line.plain for line in lines)
    assert words in said and "SAVES" not in said and "no more growth" not in said.split("MIXED")[0]
    assert max(line.cell_len for line in lines) <= 78


def test_no_saving_says_so_if_validation_was_not_reached(report):
    short = Notice(code="validation-not-reached", severity="warning", message="None ran.")
    report = replace(report, notices=(short,))
    assert "Cut loaders" in saving_words.glance(effect(report, report), 78, Look())[-1].plain


def test_long_arguments_do_not_hide_how_the_run_ended(report):
    line = pages.job(replace(report, args=("--flag",) * 30, ended="time-limit"), 78, Look()).plain
    assert line.startswith("train.py --flag") and line.endswith("timed out after 4 steps")


async def test_one_tab_does_not_restyle_another(engine):
    """Textual matches a widget's own CSS by class name, across the whole app."""
    engine.failure = failed()
    async with Shell("plan").run_test(size=SIZE) as pilot:
        await pilot.press("6")
        await fill(pilot, path="train.py")
        await shows(pilot, "taken in 1 file")
        assert pilot.app.query_one("ReviewTab #beside").size.height > 10


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (b"\xef\xbb\xbfa = 1\r\nb = '\x1b[2J'\r\n", "b = '\\x1b[2J'"),
        (b"# coding: latin-1\nb = '\xe9'\n", "b = '\xe9'"),
        (b"a = 1\nb = '\xff'\n", "b = '\\xff'"),
        ("a = '\u2028\x0c'\nb = '\u202e[/b]'".encode(), "b = '\\u202e[/b]'"),
    ],
)
def test_the_code_is_shown_exactly_on_its_own_line(tmp_path, data, shown):
    (path := tmp_path / "odd.py").write_bytes(data)
    [file] = Sources(str(path)).shown([]).values()
    rows, place = Listing(file.lines, [margin.Mark(at(2), held(2, 1))], MIB, 78, Look()).rows(2)
    assert rows[place].plain.endswith(f"1.00 MiB 2▶ {shown}") and len(rows) == 2


def test_a_long_or_missing_file_is_shown_around_its_marks():
    marks = [margin.Mark(at(9000), held(9000, 1))]
    rows, place = Listing(["pass"] * 20_000, marks, MIB, 78, Look()).rows(9000)
    assert len(rows) < 100 and "9000▶" in rows[place].plain
    assert rows[-1].plain.endswith("10,970 lines not shown")
    rows, place = Listing([], marks, MIB, 78, Look()).rows(9000)
    assert rows[place].plain.endswith("as the report has it")


def test_saving_the_same_bytes_is_no_change(tmp_path):
    (path := tmp_path / "train.py").write_text("a = 1\n")
    sources = Sources(str(path))
    path.write_text("a = 10\n")
    assert sources.changed() == str(path)
    path.write_text("a = 1\n")
    assert sources.changed() is None


def test_arguments_are_quoted_as_in_a_shell():
    assert arguments("""--a "b c" #d $HOME ''""") == ("--a", "b c", "#d", "$HOME", "")
    with pytest.raises(api.InputError, match="quotation"):
        arguments("--a 'b")
    request = DryRunRequest(script="a b.py", args=("--n", "1"), gpu="t4", loader_batches=2)
    assert command(request) == "gpuplan dry-run 'a b.py' --gpu t4 --loader-batches 2 -- --n 1"
