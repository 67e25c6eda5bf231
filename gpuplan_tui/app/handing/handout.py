"""An answer as it leaves the app."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gpuplan_engine.schema.settings import Settings

if TYPE_CHECKING:
    from rich.console import RenderableType

    from ...present.look import Look


@dataclass(frozen=True)
class Handout:
    """`words` is the command that gives `report`, which is None until there is one.

    `more` draws what the screen has beyond the command's text, for a width. `uncopied` says why
    no command can repeat it, if none can.
    """

    words: Sequence[str]
    report: object | None = None
    more: "Callable[[int, Look], RenderableType] | None" = None
    uncopied: str | None = None

    @property
    def command(self) -> str:
        """Its name, which is also that of its JSON schema."""
        return next(word for word in self.words[1:] if not word.startswith("-"))


def of_line(line: str, report: object | None = None) -> Handout:
    """From a command as the engine writes them, for a POSIX shell."""
    return Handout(shlex.split(line), report)


def as_argument(path: str) -> str:
    """So that it is not read as a flag."""
    return os.path.join(os.curdir, path) if path.startswith("-") else path


def whatever_the_settings(handout: Handout, settings: Settings) -> Handout:
    """The settings file fills a flag that is left out, even if it was left blank on purpose."""
    words, command = [*handout.words], handout.command
    ours = words[: words.index("--")] if "--" in words else words
    filled = {
        "--gpu": settings.gpu and command in ("estimate", "dry-run", "kv-cache"),
        "--models-dir": settings.models_dirs and "--workflow" in ours,
        "--python": settings.python and command == "doctor" and "--demo" not in ours,
    }
    if any(fills and flag not in ours for flag, fills in filled.items()):
        return replace(handout, words=[words[0], "--no-settings", *words[1:]])
    return handout
