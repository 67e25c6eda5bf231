"""Runs the commands in README.md and docs/, each page in a scratch folder and home of its own.

    python tools/check_docs.py [--parse-only] [--log FILE] [PAGE...]

The GPUs, the hub, the price catalogue and ComfyUI are stand-ins, and the files are made up. So it
shows that a command is taken and answers, not that the answer is right. It needs Linux and gcc.
"""

import argparse
import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from doc_commands import Example, examples, is_placeholder, pages, parse, simple_commands
from doc_samples import OOM, of_tests, write_samples
from doc_servers import busy_comfy, hub_and_prices

RAN, FAILED, NOT_RUN = "ran", "FAILED", "not run"
LIMIT_SECONDS, WATCH_SECONDS = 900, 15
# Exit 1 is an answer only where there is a gate.
_GATED = re.compile(r"--ci\b|--budget|--strict|apply .*--benchmark|model train")
# The other programs that a line may run. Of any other line, only gpuplan's part is run.
_HARMLESS = re.compile(r"(\w+=\w+ )*gpuplan( |$)|git apply |mv |python train\.py")
_OUTSIDE = re.compile(r"[\s=>'\"](/|\.\./|\$|%|[A-Z]:)")
_ADDRESS = re.compile(r"://|^--[\w-]+-url")
_SAVED = re.compile(r"gpuplan (?:benchmark|compare) .*--save")
_RUN = re.compile(r"\bRUN\b|\brun-[0-9a-f]{8}")
_PHRASE = re.compile(r'\bPHRASE\b|"?(APPLY [0-9a-f]{8})"?')

Outcome = tuple[str, str]


class Desk:
    """A user's folder and home, in which one page is followed from top to bottom."""

    def __init__(self, folder: Path, variables: dict[str, str]) -> None:
        self.work, user = folder / "work", folder / "user"
        write_samples(self.work, user)
        self.env = variables | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(user),
            "GPUPLAN_HOME": str(folder / "home"),
            "LANG": "C.UTF-8",
        }
        self.run_id = self.phrase = self.typed = self.output = ""

    def shell(self, line: str, *, interrupt: bool = False) -> int:
        """With `interrupt`, Ctrl+C is pressed after a while."""
        with subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", line],
            cwd=self.work,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as child:
            waits = [(WATCH_SECONDS, signal.SIGINT)] * interrupt
            for seconds, sent in [*waits, (LIMIT_SECONDS, signal.SIGKILL)]:
                try:
                    child.communicate(timeout=seconds)
                except subprocess.TimeoutExpired:
                    os.killpg(child.pid, sent)
                else:
                    break
            self.output = child.communicate()[0]
        self.typed += f"{line}\n"
        if "--prepare" in line and (made := re.search(r"run-[0-9a-f]{8}", self.output)):
            phrase = re.search(r"APPLY\s+([0-9a-f]{8})", self.output)
            self.run_id, self.phrase = made[0], f'"APPLY {phrase[1]}"' if phrase else ""
        return child.returncode

    def app(self, example: Example) -> Outcome:
        command = ["gpuplan", *example.args]
        with contextlib.chdir(self.work), of_tests("rigging").terminal(command, self.env) as app:
            opened = app.shows("Estimate", 120)
            app.read(2)
            app.type("\x11")
            ended = app.ends(60) and app.child.returncode == 0
            self.output = "" if opened and ended else app.output[-2000:].decode(errors="replace")
        return (RAN, "in a terminal") if opened and ended else (FAILED, "did not open and quit")

    def prepare(self, line: str, names: tuple[str, ...]) -> None:
        """Make what the page takes its reader to have already."""
        if _RUN.search(line) and not self.run_id:
            self.shell("gpuplan agent optimize train.py --prepare")
            if names == ("agent", "apply"):
                self.shell(f"gpuplan agent approve {self.run_id} --confirm {self.phrase}")
        while names[:1] == ("history",) and len(_SAVED.findall(self.typed)) < 2:
            self.shell('gpuplan compare --run "echo loss=2" "echo loss=1" --metric loss --save')
        if re.search(r"\bdesk\b", line) and "save-card desk" not in self.typed + line:
            self.shell("gpuplan save-card desk")
        if names == ("model", "train") and ".json" not in line:
            os.environ["GPUPLAN_HOME"] = self.env["GPUPLAN_HOME"]
            outcomes = of_tests("outcomes")
            for number in range(30):
                script = outcomes.SCRIPT + b"def other_%d(): pass\n" % number
                outcomes.remember(1.2 + number / 100, script=script)
        for earlier in self.work.glob("gpuplan-bundle-*.zip"):
            earlier.unlink()
        if "| gpuplan explain-oom" in line:
            (self.work / "train.py").write_text(f"print({f'torch.OutOfMemoryError: {OOM}'!r})\n")

    def follow(self, example: Example, names: tuple[str, ...]) -> Outcome:
        line, notes = shell_line(example)
        self.output = ""
        blanks = [w for w in example.args if is_placeholder(w)]
        if blanks := [word for word in blanks if word not in ("MODEL", "RUN", "PHRASE")]:
            return NOT_RUN, f"a pattern, with {' '.join(blanks)}"
        if any(_ADDRESS.search(word) for word in example.args if word != "--comfy-url"):
            return NOT_RUN, "it names an address"
        if _OUTSIDE.search(line):
            return NOT_RUN, "it names a path outside the scratch folder"
        if not (names or example.engine or {"--help", "-h", "--version"} & {*example.args}):
            return self.app(example)
        self.prepare(line, names)
        line = _RUN.sub(self.run_id, _PHRASE.sub(self.phrase, line))
        line = re.sub(r"\bMODEL\b", "example:gpt2", line)
        if "--benchmark" in example.args and "--runs" not in example.args:
            line = line.replace("--benchmark", "--runs 3 --benchmark")
            notes.append("with --runs 3")
        interrupt = bool(re.search(r"--watch (inf|\d\d+)", line))
        notes += ["ended by Ctrl+C"] * interrupt
        with contextlib.ExitStack() as stack:
            if names == ("profile",) and not {"--list", "--import"} & {*example.args}:
                url = stack.enter_context(busy_comfy())
                line = re.sub(r"--comfy-url \S+", "", line)
                line = line.replace(" profile", f" profile --comfy-url {url}", 1)
                notes.append("at a stand-in's address")
            status = self.shell(line, interrupt=interrupt)
        if status == 0 or (status == 1 and _GATED.search(line)):
            return RAN, ", ".join(notes + ["its gate gave exit 1"] * status)
        said = " ".join(self.output.split())[-300:]
        if status == 2 and example.inline and _names_only(example, names):
            return NOT_RUN, f"named without its arguments: {said[:80]}"
        return FAILED, f"exit {status}: {said}"


def _names_only(example: Example, names: tuple[str, ...]) -> bool:
    return all(word in names or word.startswith("--") for word in example.args)


def shell_line(example: Example) -> tuple[str, list[str]]:
    """What to type, and how that differs from the page."""
    parts = [" ".join(words) for words in simple_commands(example.text)]
    if all(map(_HARMLESS.match, parts)) and not _OUTSIDE.search(example.text):
        return example.text.removeprefix("$ "), []
    program = ["python", "-m", "gpuplan_engine"] if example.engine else ["gpuplan"]
    line = shlex.join([*program, *example.args])
    return line, ["without the rest of its line"] * (line != example.text)


def _second_gpu() -> str:
    """The desktop's GPU again, for commands that name GPU 1."""
    text = (Path(of_tests("rigging").RIG) / "scenarios/desktop.txt").read_text()
    second = text[text.index("[gpu]") : text.index("proc =")]
    return second.replace("GPU-fa4e", "GPU-fb4e").replace("0000:01:", "0000:02:")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, metavar="PAGE")
    parser.add_argument("--parse-only", action="store_true")
    parser.add_argument("--log", type=Path, default=Path(os.devnull), help="for all the output")
    given = parser.parse_args()
    chosen = [page.resolve() for page in given.pages] or pages()
    if unknown := [page for page in chosen if page not in pages()]:
        parser.error(f"{unknown[0]} is not a page of the manual.")
    counts: Counter[str] = Counter()
    seen: set[tuple[str, ...]] = set()
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuplan-docs-")))
        log = stack.enter_context(given.log.open("w", encoding="utf-8", buffering=1))
        rigging = of_tests("rigging")
        variables = stack.enter_context(rigging.rig("desktop", _second_gpu())).variables
        variables |= stack.enter_context(hub_and_prices(scratch / "served"))
        for number, page in enumerate(chosen):
            os.environ["GPUPLAN_HOME"] = str(scratch / str(number) / "home")
            desk = Desk(scratch / str(number), variables)
            for example in examples(page):
                if example.inline and example.args in seen:
                    continue
                seen.add(example.args)
                start = time.monotonic()
                try:
                    names = parse(example)
                    state, why = (NOT_RUN, "") if given.parse_only else desk.follow(example, names)
                except click.UsageError as error:
                    state, why = FAILED, error.format_message()
                counts[state] += 1
                where = f"{example.page}:{example.line}"
                said = f"{state:8}{time.monotonic() - start:4.0f} s  {where}  {example.text}"
                print(said + f"  ({why})" * bool(why), flush=True)
                print(f"### {said}\n{desk.output}", file=log)
    print(", ".join(f"{counts[state]} {state.lower()}" for state in (RAN, FAILED, NOT_RUN)))
    return 1 if counts[FAILED] else 0


if __name__ == "__main__":
    sys.exit(main())
