import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commands import PASS, SLEEP, python, there
from gpuplan_engine.api.comparing import compare_runs
from gpuplan_engine.cli.main import run
from gpuplan_engine.core.cancel import CancelToken
from gpuplan_engine.core.errors import Cancelled, InputError
from gpuplan_engine.measuring import metrics
from gpuplan_engine.measuring.memory import Peaks
from gpuplan_engine.schema.devices import Client, Device
from gpuplan_engine.schema.measuring import RunsRequest
from gpuplan_engine.store import history
from rigging import rig
from support import MIB, codes, run_json


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("loss=1.5", (1.5, None)),
        ("step 1 Loss: 9\rstep 2 Loss: 2e-3 lr=4", (0.002, None)),
        ('{"val_loss": 7, "loss": 1.25, "eval/loss": 3}', (1.25, None)),
        ("{'loss': '0.5'}", (0.5, None)),
        ("loss = 1,234.5 ms", (1234.5, "ms")),
        ("loss: 12, step: 3", (12, None)),
        ("loss=3 s=4", (3, None)),
        ("loss=3.2it/s", (3.2, "it/s")),
        ("loss=tensor(0.25)", (0.25, None)),
        ("val_loss=1 loss_scale=2 loss: information", None),
    ],
)
def test_a_metric_is_found(text, found):
    assert metrics.printed("loss", [text]) == found


@pytest.mark.parametrize("text", ["t=1,5", "t=0,125", "t: 00:01:30", "t=1.2.3"])
def test_what_is_not_plainly_a_number_is_refused(text):
    with pytest.raises(ValueError):
        metrics.printed("t", [text])


@given(st.text(min_size=1), st.floats(allow_nan=False))
def test_any_name_and_number_read_back(name, value):
    assert metrics.printed(name, [f"{name}={value!r}\n"]) == (value, None)


@pytest.mark.parametrize(
    ("names", "higher"),
    [
        ("samples_per_sec tokens/s best_fp16_tflops amp_speedup_ratio", True),
        ("median_step_ms sec_per_step s/it loss train_runtime", False),
        ("score best_batch_size accuracy_loss", None),
    ],
)
def test_direction_by_name(names, higher):
    assert {metrics.direction(name) for name in names.split()} == {higher}


def test_each_side_runs_in_its_folder_and_warm_up_does_not_count():
    for name in "ab":
        Path(name).mkdir()
    count = python(
        "open('runs', 'a').write('.'); "
        "print('tokens/s', os.path.getsize('runs') * {}, sep='=', file=sys.stderr)"
    )
    request = RunsRequest(
        before=count.format(1),
        after=count.format(3),
        before_folder="a",
        after_folder="b",
        metric="tokens/s",
        runs=3,
    )
    report = compare_runs(request)
    (found,) = report.measurements
    assert (found.before.samples, found.after.samples) == ((2, 3, 4), (6, 9, 12))
    assert report.verdict == "improved" and "direction-from-name" in codes(report)


@pytest.mark.parametrize(
    ("after", "code"),
    [
        ("echo said&& echo loss=1&& exit 3", "command-failed"),
        ("echo said&& kill -9 $$", "command-failed"),
        ("echo said", "no-metric"),
        ("echo said&& echo loss=1&& echo loss=nan", "bad-metric"),
        ("echo said&& echo loss=0", "bad-metric"),
        ("echo said&& echo loss=1 ms", "bad-metric"),
        (f"echo said&& {there(but=('warm',))}&& mkdir warm&& echo loss=1", "command-failed"),
    ],
)
def test_a_bad_run_is_an_error_with_its_output(after, code):
    with pytest.raises(InputError) as raised:
        compare_runs(RunsRequest(before="echo loss=1", after=after, metric="loss"))
    error = raised.value
    assert (error.code, error.side) == (code, "after") and "said" in error.hint
    assert error.output in Path(error.hint.split("more is in ")[1][:-1]).read_text()


def test_a_hang_is_an_error():
    with pytest.raises(InputError, match="time limit") as raised:
        compare_runs(RunsRequest(before=SLEEP, after=PASS, timeout_seconds=0.05))
    assert raised.value.code == "command-timed-out"


@pytest.mark.parametrize(
    "settings",
    [
        {"after": " "},
        {"runs": 0},
        {"warmup": -1},
        {"timeout_seconds": float("nan")},
        {"tolerance": -0.1},
        {"threshold": 0},
        {"metric": "score"},
        {"higher_is_better": True},
        {"after_folder": "nowhere"},
    ],
)
def test_bad_settings_are_refused_before_anything_runs(settings):
    with pytest.raises(InputError):
        compare_runs(RunsRequest(**{"before": "echo > ran", "after": "echo"} | settings))
    assert not Path("ran").exists()


def test_cancelling():
    cancel = CancelToken()
    with pytest.raises(Cancelled):
        request = RunsRequest(before="echo", after="echo")
        compare_runs(request, progress=lambda _: cancel.cancel(), cancel=cancel)


def test_the_gate_and_saving_from_the_command_line(capsys):
    def answer(*flags):
        args = ["compare", "--run", "echo loss=1", "echo loss=2", "--metric", "loss", *flags]
        return run(args, "gpuplan"), json.loads(capsys.readouterr().out)

    assert answer("--runs", "3")[0] == 0 and history.entries()[0] == []
    assert answer("--runs", "1", "--ci")[0] == 0
    assert answer("--runs", "1", "--strict")[0] == 1
    assert "--drift" in answer("--drift", "5")[1]["error"]["message"]
    status, saved = answer("--runs", "3", "--ci", "--save", "--tolerance", "2,5%")
    result, (entry,) = saved["result"], history.entries()[0]
    assert (status, result["verdict"], result["tolerance"]) == (1, "regressed", 0.025)
    assert (entry.id, entry.series[0].samples) == (result["history_id"], (2, 2, 2))


def test_memory_that_the_driver_does_not_size_is_unknown():
    gpu = Device(index=0, name="G", clients=(Client(pid=1, memory_bytes=None, kind="compute"),))
    peaks = Peaks(SimpleNamespace(sample=lambda _: SimpleNamespace(gpus=(gpu,))))
    peaks.read("before", lambda pid: True)
    assert (peaks.of("before"), peaks.device) == (None, "G")
    assert "no size" in peaks.notices()[0].message


def test_peak_vram_is_of_the_whole_process_tree_and_no_other():
    # It lists itself and a child on the GPU, and waits until the driver has been asked thrice more.
    Path("hold.sh").write_text(
        'sleep 600 &\ncp base "$FAKE_NVML_SCENARIO.new"\n'
        'printf "\\nproc = C $$ $1\\nproc = C $! 50\\n" >> "$FAKE_NVML_SCENARIO.new"\n'
        'mv "$FAKE_NVML_SCENARIO.new" "$FAKE_NVML_SCENARIO"\n'
        'asked() { grep -c GetPowerUsage "$FAKE_NVML_LOG"; }\n'
        "until=$(($(asked) + 3))\nwhile [ $(asked) -lt $until ]; do sleep 0.05; done\n"
    )
    with rig("desktop") as made:
        Path("base").write_text(made.path.read_text())
        status, answer = run_json(
            *("compare", "--run", "sh hold.sh 1000", "sh hold.sh 400", "--runs=1", "--warmup=0"),
            env=made.variables | {"FAKE_NVML_LOG": str(Path("calls").absolute())},
        )
    (found,) = answer["result"]["measurements"]
    peaks = [found[side]["peak_vram_bytes"] for side in ("before", "after")]
    assert (status, peaks) == (0, [1050 * MIB, 450 * MIB]) and "RTX" in answer["result"]["device"]
