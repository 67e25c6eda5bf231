"""What the edits taken in one file save, by a dry run before them and one after."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace
from rich.console import RenderableType
from rich.text import Text

from gpuplan_engine.api import GpuplanError, InputError, Progress, dry_running
from gpuplan_engine.review.patching import patched
from gpuplan_engine.schema.dry_run import DryRunRequest, PatchEffect

from ....present.look import BAD
from ....present.terminal import progress_words
from ...screens.dialogs import Reader
from ...scripts import words
from ...scripts.asking import AskSettings
from ...scripts.consent import READONLY, with_consent
from ...scripts.settings import refusal
from ...scripts.sources import Sources, text_of
from ...shared import Shared, shared_of
from ...widgets.background import Background, Call
from ...widgets.drawing import Drawing, look_of
from . import saving_words
from .choices import Choice
from .code import bytes_seen
from .fitting import Fitted, cut, keys, rows_of
from .rows import name_of

_TICK_SECONDS = 1


@dataclass(frozen=True)
class _Measured:
    effect: PatchEffect
    sources: Sources
    gpu: str | None


def _measure(
    choice: Choice, request: DryRunRequest, call: Call, tell: Callable[[Progress], None]
) -> _Measured:
    sources = Sources(choice.path)
    if (data := bytes_seen(choice.path, choice.sha256)) is None:
        message = f"{words.has_changed(choice.path)} since it was analysed."
        raise InputError("file-changed", message, "Analyse it again with r.")
    source = text_of(choice.path, patched(choice.path, data, choice.ids).after)
    effect = dry_running.dry_run_patch(request, source, progress=tell, cancel=call.cancel)
    sources.shown(line.at.path for line in effect.before.lines)
    return _Measured(effect, sources, request.gpu)


def _first_settings(path: str, shared: Shared) -> DryRunRequest:
    """Those in the Estimate tab, if it has this script."""
    if shared.script and os.path.realpath(shared.script.script) == os.path.realpath(path):
        return shared.script
    return DryRunRequest(script=path)


class Saving(Drawing):
    """`in_view` gives the file that is on screen, with the edits now taken in it."""

    DEFAULT_CSS = "Saving { display: none; height: auto; padding: 0 1; background: $surface; }"

    def __init__(self, in_view: Callable[[], Choice | None]) -> None:
        super().__init__("saving")
        self._in_view, self.work = in_view, Background(self)
        self._outcomes: dict[str, tuple[Choice, _Measured | GpuplanError]] = {}
        self._file, self._stage = "", ""
        self._state: object = None

    def on_mount(self) -> None:
        self.set_interval(_TICK_SECONDS, self.follow)

    def on_unmount(self) -> None:
        self.work.stop()

    def _outcome(self) -> tuple[_Measured | GpuplanError | None, str | None]:
        """That of the file in view, and why it no longer holds."""
        choice = self._in_view()
        if choice is None or choice.path not in self._outcomes:
            return None, None
        measured, outcome = self._outcomes[choice.path]
        changed = outcome.sources.changed() if isinstance(outcome, _Measured) else None
        if changed or measured.sha256 != choice.sha256:
            return outcome, words.has_changed(changed or choice.path)
        if isinstance(outcome, _Measured) and outcome.gpu != shared_of(self).gpu:
            return outcome, "Another GPU is chosen now"
        return outcome, None if measured.ids == choice.ids else "Other edits are taken now"

    def follow(self) -> None:
        outcome, outdated = self._outcome()
        if (state := (id(outcome), outdated, self.work.busy, self._stage)) != self._state:
            self._state, self.display = state, self.work.busy or outcome is not None
            self.show(lambda width, _: self._lines_for(outcome, outdated, width))

    def _lines_for(
        self, outcome: _Measured | GpuplanError | None, outdated: str | None, width: int
    ) -> RenderableType:
        look = look_of(self)
        if self.work.busy:
            badge = (" RUNNING YOUR CODE ", "bold reverse")
            line = Text.assemble(badge, f" {self._file}. ", keys(("Esc", "stops it")))
            lines = [line, Text(self._stage, "bold")]
        elif outdated:
            lines = [Text.assemble(words.OUTDATED, f"{outdated}. ", keys(("D", "dry-runs again")))]
        elif isinstance(outcome, GpuplanError):
            offers = keys(("M", "all of it, and the output"), ("D", "tries again"))
            lines = [Text.assemble((" NO ANSWER ", f"bold reverse {BAD}"), " ", offers)]
            lines.append(Text(outcome.message))
        else:
            lines = saving_words.glance(outcome.effect, width, look) if outcome else []
        return Text("\n").join(cut(line, width, look) for line in lines)

    def start(self, *, ask: bool) -> None:
        """The settings are the last run's. They are asked for if there is none, or it failed."""
        choice, shared = self._in_view(), shared_of(self)
        shared.restore(self)
        last = choice and shared.last_run(choice.path)
        if shared.readonly:
            self.notify(READONLY, severity="warning")
        elif choice is None or not choice.ids:
            self.notify("No edit is taken in this file. Space takes the one under the cursor.")
        elif error := refusal(DryRunRequest(script=choice.path)):
            self.notify(str(error), markup=False)
        elif ask or not last or isinstance(self._outcome()[0], GpuplanError):
            last = last or _first_settings(choice.path, shared)
            title = f"Dry-run {name_of(choice.path)} before and after its edits"
            screen = AskSettings(title, replace(last, script=choice.path, gpu=shared.gpu))
            self.app.push_screen(screen, lambda asked: self._consent(choice, asked))
        else:
            self._consent(choice, replace(last, script=choice.path, gpu=shared.gpu))

    def _consent(self, choice: Choice, request: DryRunRequest | None) -> None:
        if request:
            asked = replace(request, python=shared_of(self).settings.python)
            with_consent(self, choice.path, lambda: self._run(choice, asked))

    def _run(self, choice: Choice, request: DryRunRequest) -> None:
        def progress(step: Progress) -> None:
            self._stage = progress_words(step)
            self.follow()

        def done(outcome: _Measured | GpuplanError) -> None:
            self._outcomes[choice.path] = choice, outcome
            self._settle()

        shared_of(self).remember(request)
        shared_of(self).set_gpu(request.gpu)
        self._file, self._stage = name_of(choice.path), "Starting"
        self.work.start(lambda call: _measure(choice, request, call, call.relay(progress)), done)
        self._settle()

    def _settle(self) -> None:
        self.follow()
        self.refresh_bindings()

    def stop(self) -> None:
        self.work.stop()
        self._settle()

    def read(self) -> None:
        (outcome, outdated), look = self._outcome(), look_of(self)
        if outcome is None or outdated:
            self.notify("D dry-runs this file before and after the edits that are taken.")
        elif isinstance(outcome, GpuplanError):
            self.app.push_screen(Reader("The dry run failed", words.failure(outcome)))
        else:
            page = Fitted(lambda w: rows_of(saving_words.whole(outcome.effect, w, look), w))
            self.app.push_screen(Reader("Before and after the edits", page))
