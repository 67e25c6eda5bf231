"""Text output: answers on stdout; progress and errors on stderr."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.text import Text

from gpuplan_engine.core.errors import GpuplanError
from gpuplan_engine.schema.common import Progress, Verbatim

from .blocks import notice_label
from .look import BAD, Look
from .palette import in_256, in_sixteen
from .plain import escaped, locale_lacks_unicode, terminal_lacks_unicode

WIDEST = 100
_PALETTES = {"256": in_256, "standard": in_sixteen, "windows": in_sixteen}


def progress_words(progress: Progress) -> str:
    return progress.stage + (f": {progress.operators:,} operators" if progress.operators else "")


def drawer(report: object) -> Callable[..., RenderableType]:
    """By the report's module in `schema`, so that a command imports no other's drawing."""
    match type(report).__module__.rpartition(".")[2]:
        case "estimate":
            from . import estimate

            return estimate.whole
        case "dry_run":
            from . import dry_run

            return dry_run.whole
        case "plan":
            from .plan.whole import whole

            return whole
        case "gpus":
            from . import gpus

            return gpus.whole
        case "prices":
            from . import prices

            return prices.whole
        case "serving":
            from . import serving

            return serving.whole
        case "oom":
            from . import oom

            return oom.whole
        case "doctor":
            from . import doctor

            return doctor.whole
        case "monitor":
            from . import monitor

            return monitor.whole
        case "bench":
            from . import transfer

            return transfer.whole
        case "weights":
            from . import weights

            return weights.whole
        case "workflows":
            from . import workflows

            return workflows.whole
        case "profiles":
            from . import profiles

            return profiles.whole
        case "stages":
            from . import stages

            return stages.whole
        case "review":
            from . import review

            return review.whole
        case "benchmarks":
            from . import benchmarks

            return benchmarks.whole
        case "agent":
            from . import agent

            return agent.whole
        case "demo":
            from . import demo

            return demo.whole
        case "measuring":
            from . import measuring

            return measuring.whole
        case "history":
            from . import history

            return history.whole
        case "learning":
            from . import learning

            return learning.whole
        case "settings":
            from . import settings

            return settings.whole
        case _:
            from . import cards

            return cards.whole


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with 1


@contextmanager
def _unheard_if_closed(stream: IO[str]) -> Iterator[None]:
    """Work goes on without its terminal, as under nohup, and keeps its exit code."""
    try:
        yield
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def _terminal_may_leave() -> Iterator[None]:
    """A terminal that has gone counts as a reader that has left."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        raise BrokenPipeError from error


class Terminal:
    def __init__(self, *, ascii_only: bool = False) -> None:
        """A locale that is not UTF-8 also means ASCII. A patch or a file is never altered."""
        self._out = _Console(highlight=False)
        self._out.width = min(self._out.width, WIDEST)
        self._err = _Console(stderr=True, highlight=False, soft_wrap=True)
        self._status = ""
        lacking = terminal_lacks_unicode if self._out.is_terminal else locale_lacks_unicode
        self._ascii = ascii_only or lacking()

    def _set_status(self, words: str) -> None:
        if self._err.file.isatty() and words != self._status:
            with _unheard_if_closed(self._err.file):
                self._err.file.write(f"\r{words.ljust(len(self._status))}\r")
                self._err.file.flush()
            self._status = words

    def show_progress(self, progress: Progress) -> None:
        self._set_status(self._spelled(progress_words(progress))[: self._err.width - 1])

    def show_error(self, error: GpuplanError) -> None:
        self._set_status("")
        self._say(Text.assemble(("Error: ", f"bold {BAD}"), error.message, "\n", error.hint))

    @_terminal_may_leave()
    def show(self, report: object, *, details: bool) -> None:
        self._set_status("")
        out = self._out
        look = Look(
            colour=bool(out.color_system) and not out.no_color,
            unicode=out.encoding.startswith("utf") and not self._ascii,
        )
        if isinstance(report, Verbatim):
            out.file.write(report.text)
            out.file.flush()
            for notice in report.notices:
                self._say(Text.assemble(notice_label(notice), " ", notice.message))
        else:
            self._print(drawer(report)(report, out.width, look, details=details))

    def _spelled(self, text: str) -> str:
        """Rich ends a cell that it has cut with an ellipsis, whatever the encoding."""
        if not self._ascii:
            return text
        return escaped(text[:-1] + "~" if text.endswith("…") else text)

    def _fitted(self, segments: Iterable[Segment], console: Console) -> list[Segment]:
        """In the characters and the colours that the terminal has."""
        fit = _PALETTES.get(console.color_system or "")
        return [
            Segment(self._spelled(text), fit(style) if style and fit else style)
            for text, style, _ in segments
        ]

    def _say(self, words: Text) -> None:
        with _unheard_if_closed(self._err.file):
            self._err.print(Segments(self._fitted(words.render(self._err, "\n"), self._err)))

    def _print(self, renderable: RenderableType) -> None:
        """Without the spaces that pad a table's rows."""
        options = self._out.options.copy()
        if self._ascii:
            options.encoding = "ascii"  # for Rich's own boxes, rules and trees
        shown: list[Segment] = []
        for line in self._out.render_lines(renderable, options, pad=False):
            while line and not line[-1].text.strip():
                line.pop()
            if line:
                line[-1] = Segment(line[-1].text.rstrip(), line[-1].style)
            shown += [*self._fitted(line, self._out), Segment.line()]
        self._out.print(Segments(shown), crop=False)
