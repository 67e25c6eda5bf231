"""The Estimate tab: what its keys do."""

from typing import Any, ClassVar

from textual import events
from textual.binding import BindingType

from gpuplan_engine import api
from gpuplan_engine.core.units import format_size
from gpuplan_engine.estimate.what_if.stepping import next_gpu, stepped
from gpuplan_engine.schema.dry_run import DryRunRequest
from gpuplan_engine.schema.spelling import command_line

from ....present.estimate import explanation
from ...handing.handout import Handout, of_line
from ...screens.dialogs import Reader
from ...widgets.clipboard import copy
from . import browsing
from .controls import KEYS, offers
from .following import Following
from .oom_view import OomView
from .view import View


class EstimateTab(Following):
    DEFAULT_CSS = """
    EstimateTab { layout: horizontal; }
    EstimateTab #views { height: 1; padding-left: 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = KEYS

    def take(self, settings: dict[str, Any]) -> None:
        """With no settings, it is only the GPU, which is shared."""
        self._begin()
        if settings:
            self.post_message(View.Chosen(settings))

    async def action_view(self, name: str | None) -> None:
        """A view's key leaves it again. A workflow's advice is in its answer."""
        if name and self._form.script and not offers("script", name):
            self.notify("That view needs a model, not a script. The Review tab has its fixes.")
            return
        if advised := self._staged if name == "advice" else None:
            name = None
        if self._open:
            self._views[self._open].leave()
        self._open = name if name != self._open else None
        if self._open and not self._views[self._open].is_mounted:
            await self.query_one("#pane").mount(self._views[self._open])
        self._read_form(follow=True, by_key=self._open not in (None, "compare", "oom"))
        self.enter()
        if advised:
            advised.answer.go_to_suggestions()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "leave_form":
            return self._form.has_focus_within
        if action == "view" and parameters == (None,):
            return self._open is not None
        if action == "browse" and parameters:
            return self._view is None
        if action == "browse_models":
            return self._form.mode == "workflow"
        if action == "profile":
            return self._form.mode == "workflow" or bool(self._side and self._side.profiling)
        if action == "cancel":
            return self._tracing.under_way and not (self._view or self._staged or self._scripted)
        if action == "step" and parameters and self._form.script:
            return parameters[0] == "gpu"
        if action in ("explain", "sort", "copy_total", "pin"):
            return self._settled() is not None
        return True

    async def on_view_chosen(self, message: View.Chosen) -> None:
        """Back to the answer, unless another file was chosen to serve."""
        self._form.put(message.settings)
        serving = self._open == "serving" and offers(self._form.mode, "serving")
        if self._open and not (serving and "model" in message.settings):
            self._views[self._open].leave()
            self._open = None
        self._read_form(again=True, by_key=True)
        self.call_later(self.enter)  # once what it needs is mounted

    async def on_paste(self, event: events.Paste) -> None:
        """A paste outside a text field is a file that was dropped, or else an error to explain."""
        self._begin()
        view = self._views["oom"]
        assert isinstance(view, OomView)
        if settings := browsing.drop(self._form, event.text):
            self.post_message(View.Chosen(settings))
        elif not self._form.has_focus_within:
            if self._view is not view:
                await self.action_view("oom")
            view.explain(event.text)

    def action_browse(self, _: str = "") -> None:
        in_models = self.app.focused and self.app.focused.id == "staged-models_dirs"
        (browsing.browse_models if in_models else browsing.browse)(self, self._form)

    def action_browse_models(self) -> None:
        browsing.browse_models(self, self._form)

    def action_profile(self) -> None:
        if self._side:
            self._side.toggle_profiling()

    def action_step(self, what: str, by: int) -> None:
        if isinstance(self._wanted, api.EstimateRequest):
            self._form.put(stepped(self._wanted, self._answer.report, what, by))
        elif isinstance(self._wanted, DryRunRequest):
            self._form.put({"gpu": next_gpu(self._wanted.gpu, by)} if what == "gpu" else {})
        elif self._wanted and self._form.staged:
            self._form.put(self._form.staged.stepped(self._wanted, what, by))
        self._read_form(by_key=True)

    def action_run(self) -> None:
        self._read_form(again=True, fresh=not self._shared.held, by_key=True)
        if self._scripted and not self._view:
            self.call_later(self._scripted.action_start)  # once it is mounted

    def action_edit(self, field: str) -> None:
        self._form.focus_field(field)

    async def action_leave_form(self) -> None:
        if self._wanted or not self._open:
            self.enter()
        else:
            await self.action_view(None)

    def action_cancel(self) -> None:
        self.asker.stop()
        self._tracing.show_error(
            api.Cancelled(message="The trace was cancelled.", hint="Press r to run it.")
        )

    def action_pin(self) -> None:
        if (report := self._settled()) and isinstance(self._wanted, api.EstimateRequest):
            # A quick answer may be on its way, so that the report is still the last job's.
            name = self._compare.pin(report.request if self.asker.busy else self._wanted, report)
            if self._view is None:
                self.notify(f"Pinned as {name}. Press c to compare.", timeout=3)

    def action_explain(self) -> None:
        if report := self._settled():
            self.app.push_screen(Reader("How this estimate was made", explanation(report)))

    def action_verify(self) -> None:
        from .verify_screen import VerifyScreen, why_not

        report = None if self.asker.busy else self._settled()  # else it is of an earlier job
        if report and isinstance(self._wanted, api.EstimateRequest):
            self.asker.give_way()
            screen = VerifyScreen(self._wanted, report, self._shared)
            self.app.push_screen(screen, lambda calibrates: self._read_form(again=bool(calibrates)))
        else:
            self.notify(why_not(self._form.mode, self.asker.busy, self._view is not None))

    def action_sort(self) -> None:
        self._answer.toggle_order()

    def action_copy_total(self) -> None:
        if report := self._settled():
            copy(self, format_size(report.total_bytes))

    def handouts(self) -> list[Handout]:
        wanted = self._wanted
        if wanted is None:
            return []
        if self._view and self._view is not self._compare:
            return self._view.handouts()
        if isinstance(wanted, api.EstimateRequest):
            answer = of_line(command_line(wanted), None if self.asker.busy else self._settled())
            return [*(self._view.handouts() if self._view else ()), answer][:2]
        if isinstance(wanted, DryRunRequest):
            return self._script.handouts() if self._script else []
        return [self._side.handout(wanted)] if self._side else []
