"""Where a command's answer goes: one JSON document, or a front end's text."""

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol, TypeVar

import click
import msgspec

from ..core.errors import GpuplanError
from ..schema.common import Failure, Notice, Progress
from ..schema.envelopes import answer_line, failure_line

Command = TypeVar("Command", bound=Callable[..., Any])


class FrontEnd(Protocol):
    """What `gpuplan_tui` lends to the command line."""

    def show(self, report: object, *, details: bool) -> None: ...
    def show_error(self, error: GpuplanError) -> None: ...
    def show_progress(self, progress: Progress) -> None: ...
    def set_up(self, *, ascii_only: bool, use_settings: bool) -> None: ...
    def open_app(self, tab: str | None, *, demo: bool, readonly: bool) -> None: ...


@contextmanager
def _reader_may_leave() -> Iterator[None]:
    """A closed pipe, as with `| head`, must not change the exit code: 1 means a failed gate."""
    try:
        yield
    except OSError as error:
        on_windows = sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename
        if not (isinstance(error, BrokenPipeError) or on_windows):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@dataclass
class Output:
    """With no `front_end`, everything is JSON. `command` names the schema."""

    front_end: FrontEnd | None
    command: str = "gpuplan"
    demo: bool = False
    use_settings: bool = True
    notices: tuple[Notice, ...] = ()  # the command line's own, added to every answer

    def progress(self, progress: Progress) -> None:
        if self.front_end:
            self.front_end.show_progress(progress)

    @_reader_may_leave()
    def answer(self, report: Any, *, details: bool = False, **more: Any) -> None:
        """`more` is added to the JSON result."""
        if self.notices:
            report = msgspec.structs.replace(report, notices=(*report.notices, *self.notices))
        if self.front_end:
            self.front_end.show(report, details=details)
            return
        self._print(answer_line(self._named, report, **more))

    @_reader_may_leave()
    def fail(self, error: GpuplanError) -> None:
        if self.front_end:
            self.front_end.show_error(error)
            return
        failure = Failure(code=error.code, message=error.message, hint=error.hint)
        self._print(failure_line(self._named, failure))

    @property
    def _named(self) -> str:
        return "error" if self.command == "gpuplan" else self.command

    def _print(self, line: str) -> None:
        sys.stdout.write(line)
        sys.stdout.flush()


def wants_json(args: list[str]) -> bool:
    """Read before parsing, so that a usage error is JSON too."""
    options = [arg.lower() for arg in args[: args.index("--") if "--" in args else None]]
    pairs = pairwise(options)
    return "--json" in options or "--format=json" in options or ("--format", "json") in pairs


def format_options(command: Command) -> Command:
    as_json = click.option(
        "--json", is_flag=True, expose_value=False, help="Print one JSON document."
    )
    formats = click.Choice(["text", "json", "table", "plain"], case_sensitive=False)
    return as_json(click.option("--format", type=formats, expose_value=False, hidden=True)(command))
