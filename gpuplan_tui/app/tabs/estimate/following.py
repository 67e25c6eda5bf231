"""Connects the form to the engine, and the engine to whichever view is showing."""

from typing import TYPE_CHECKING

import msgspec
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widget import Widget
from textual.widgets import Static

from gpuplan_engine import api
from gpuplan_engine.estimate import opening
from gpuplan_engine.schema.dry_run import DryRunRequest

from ... import paths
from ...shared import shared_of
from ..base import Tab
from .advice_view import AdviceView
from .answer import Answer
from .asking import Asker
from .compare_view import CompareView
from .controls import offers, view_names
from .form import Form
from .map_view import MapView
from .oom_view import OomView
from .serving_view import ServingView
from .subject import Job
from .tracing import Tracing
from .view import View

if TYPE_CHECKING:
    from .script.answer import ScriptAnswer
    from .staged.side import Side

_ROOM_FOR_BOTH = 120  # columns, for the form beside a script's source


class Following(Tab):
    """The Estimate tab without its keys."""

    def __init__(self) -> None:
        super().__init__()
        self._form, self._answer, self._compare = Form(opening.REQUEST), Answer(), CompareView()
        self._shared = shared_of(self)
        session = self._shared.session
        self._tracing = Tracing(self._answer, self._compare, self.refresh_bindings)
        self.asker = Asker(self, self._tracing, session)
        self._views: dict[str, View] = {
            "advice": AdviceView(session),
            "map": MapView(session),
            "compare": self._compare,
            "serving": ServingView(),
            "oom": OomView(),
        }
        self._open: str | None = None  # a view's name; None is the answer
        self._side: Side | None = None  # made for the first workflow or file
        self._script: ScriptAnswer | None = None  # and this for the first script
        self._wanted: Job | None = opening.REQUEST
        self._asked: api.EstimateRequest | None = opening.REQUEST  # what the answer is for
        self._begun = self._recalled = False  # the answer came from the cache alone, or waits
        self._measurements = self._shared.measurements

    @property
    def _view(self) -> View | None:
        """The open view, if it suits the model."""
        suits = self._open and offers(self._form.mode, self._open)
        return self._views[self._open] if self._open and suits else None

    @property
    def _staged(self) -> "Side | None":
        """Answers in the trace's place while the form asks about a workflow or files."""
        return self._side if self._wanted and self._form.staged else None

    @property
    def _scripted(self) -> "ScriptAnswer | None":
        return self._script if isinstance(self._wanted, DryRunRequest) else None

    @property
    def busy(self) -> bool:
        working = self._view and self._view.work.busy, self._side and self._side.busy
        return self.asker.busy or any(working) or bool(self._script and self._script.work.busy)

    def parts(self) -> list[Widget]:
        from .script.answer import key_holders as of_a_script
        from .staged.side import key_holders

        return [*self.walk_children(Widget), *self._views.values(), *key_holders(), *of_a_script()]

    def compose(self) -> ComposeResult:
        yield self._form
        with Vertical(id="pane"):
            yield Static(id="views")
            yield self._answer
        yield from self._form.completions()

    def on_mount(self) -> None:
        self._show_pane()
        if self._shared.restoring:
            self._form.visible = False
            self._answer.clear()
            self.call_after_refresh(self._begin)
        else:
            self._begin()

    def _begin(self) -> None:
        """Put the shared job into the form. The example's answer ships with gpuplan."""
        if self._begun:
            return
        self._begun, self._form.visible = True, True
        self._shared.restore(self)
        request = self._shared.request
        if request == msgspec.structs.replace(opening.REQUEST, python=self._shared.settings.python):
            self._wanted = self._asked = request
            self._tracing.show_report(opening.opening_report())
            return
        from ...memory import jobs

        names = jobs.names_of(request)
        model = paths.listed(names) if names[1:] else names[0]
        self._answer.clear()
        self._form.put(jobs.settings_of(request) | {"model": model, "gpu": request.gpu})
        self._read_form(again=True, keep=False)
        self.call_after_refresh(lambda: self.enter() if self.display else None)

    def on_key(self) -> None:
        self._begin()  # a key that was typed ahead must act on the restored job

    def catch_up(self) -> None:
        shared = self._shared
        measured = shared.local and self._measurements != shared.measurements
        again = measured or (self._recalled and not shared.held)
        self._measurements = shared.measurements
        if moved := self._begun and (self._form.text("gpu") or None) != shared.gpu:
            self._form.put({"gpu": shared.gpu})
        if self._begun and (moved or again):
            if self._answer.report and isinstance(self._wanted, api.EstimateRequest):
                self._tracing.show_progress(api.Progress(stage="Starting"))
            self._read_form(again=True)

    def on_unmount(self) -> None:
        self.asker.close()

    def enter(self) -> None:
        view = self._view if self._wanted else None
        answer = self._staged.answer if self._staged else self._scripted or self._answer
        (view or answer).take_focus()

    def _fold_form(self) -> None:
        """In a narrow window, a script's source has the form's room until that is edited."""
        source = self._scripted and self._scripted.wants_room and not self._view
        narrow = self.size.width < _ROOM_FOR_BOTH
        self._form.display = not (source and narrow) or self._form.has_focus_within

    def on_resize(self) -> None:
        self._fold_form()

    def on_descendant_focus(self) -> None:
        self._fold_form()

    def leave(self) -> None:
        """Settle a half-typed value, and stop tracing ahead: another tab needs the worker."""
        self._begin()
        self._read_form(by_key=True)
        self.asker.give_way()

    def _show_pane(self) -> None:
        """While the form holds no request, the answer says why, in place of any view."""
        showing = self._view if self._wanted else None
        self._answer.display = not (showing or self._staged or self._scripted)
        if self._script:
            self._script.display = bool(self._scripted and not showing)
        for view in self._views.values():
            view.display = view is showing
        if self._side:
            self._side.show(bool(self._staged and not showing), self._open)
        names = view_names(self._form.mode, self._open)
        self.query_one("#views", Static).update(names, layout=False)
        self._fold_form()

    def _change_kind(self) -> None:
        had_focus = self.query_one("#pane").has_focus_within
        self._read_form()
        if had_focus:
            self.enter()

    def on_form_edited(self, message: Form.Edited) -> None:
        answered = self._staged.answer.report if self._staged else self._answer.report
        self._read_form(again=message.explicit and not self.busy and answered is None, by_key=True)

    def _read_form(
        self,
        *,
        again: bool = False,
        fresh: bool = False,
        follow: bool = False,
        by_key: bool = False,
        keep: bool = True,
    ) -> None:
        """A restored job is held until it is asked for or changed `by_key`."""
        before = self._wanted
        self._form.look_at_model(again=fresh)
        if settings := self._form.staged:
            from .staged.side import Side

            self._side = self._side or Side(self, self._form, settings, self._change_kind)
            self._open = None if self._open == "advice" else self._open
            settings.serve(self._open == "serving")
        if self._form.script:
            self._script = self._script or self._mount_script()
            self._open = self._open if self._view else None
        try:
            self._wanted = self._form.request()
        except api.InputError as error:
            self._wanted = self._asked = None
            self.asker.stop()
            self._tracing.show_error(error)
        if self._open and not (self._wanted and self._view):
            self._views[self._open].leave()
        if self._side and not self._staged:
            self._side.forget()
        self._shared.set_gpu(self._form.text("gpu") or None)
        self._shared.set_job(self._wanted, keep=keep)
        if self._script and (self._wanted or not self._form.script):
            self._script.follow(self._shared.script)
        self._shared.staged = self._form.staged is not None
        self._show_pane()
        if changed := again or self._wanted != before:
            self._asked = None
        if by_key and (changed or follow):
            self._shared.held = self._recalled = False
        if isinstance(self._wanted, DryRunRequest):
            self.asker.stop()
        elif self._staged and self._wanted and not isinstance(self._wanted, api.EstimateRequest):
            self.asker.stop()
            if why := self._absent(self._wanted):
                self._staged.hold(why)
            else:
                self._staged.follow(self._wanted, self._view, again=again)
        elif changed or follow:
            self._follow(fresh)
            if isinstance(before, DryRunRequest) and self.asker.busy:
                # Or the verdict from before the script would come back meanwhile.
                self._tracing.show_progress(api.Progress(stage="Starting"))
        if follow or type(before) is not type(self._wanted):
            self.refresh_bindings()

    def _absent(self, request: Job) -> api.InputError | None:
        if not self._shared.held:
            return None
        from .recalling import absent

        return absent(request)

    def _mount_script(self) -> "ScriptAnswer":
        from .script.answer import ScriptAnswer

        self.query_one("#pane").mount(answer := ScriptAnswer(self._fold_form))
        return answer

    def _follow(self, fresh: bool = False) -> None:
        if not isinstance(self._wanted, api.EstimateRequest):
            return
        request = msgspec.structs.replace(self._wanted, fresh=fresh)
        if self._view not in (None, self._compare):
            self._asked = None if self.asker.busy else self._asked
            self.asker.stop()
        elif self._asked != self._wanted:
            self._answer.preview = None
            self._recalled = self._shared.held
            self._asked = None if self._recalled else self._wanted
            (self.asker.recall if self._recalled else self.asker.ask)(request)
        if self._view:
            self._view.follow(request)

    def _settled(self) -> api.EstimateReport | None:
        """The answer to the form as it stands, if that is in view."""
        in_view = self._view in (None, self._compare) and not (
            self._tracing.under_way or self._staged or self._scripted
        )
        return self._answer.report if in_view else None
