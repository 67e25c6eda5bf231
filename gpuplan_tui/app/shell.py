"""The frame around the tabs: switching, keys, help, the palette and themes."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual import events
from textual.app import ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Static

from gpuplan_engine.core.errors import InputError
from gpuplan_engine.schema.settings import Settings

from . import themes
from .handing.handout import Handout, whatever_the_settings
from .keys import described, key_names, key_rows
from .memory.keeper import Keeper
from .screens.dialogs import Confirm, Reader, key_table
from .shared import Shared
from .tabs.base import Tab
from .tabs.registry import FIRST, FIRST_IN_DEMO, ORDER, TABS, Tabs
from .terminal import TerminalApp

if TYPE_CHECKING:
    from .handing.copying import Copier

SMALLEST = (80, 24)
_WITH_A_JOB = ("estimate", "plan", "review")
_AFRESH = (
    "Start afresh? The job, the GPU, the plan's filters, the reviewed\n"
    "path and the theme are forgotten, and work on them is stopped.\n"
    "Cards, measurements, runs and the history stay."
)
_NO_SETTINGS = Settings()


class Shell(TerminalApp):
    TITLE = "gpuplan"
    CSS_PATH = "shell.tcss"
    AUTO_FOCUS = None
    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            Binding(f"{key},alt+{key}", f"show('{name}')", f"{name.title()} tab", False, id=name)
            for key, name in enumerate(ORDER, 1)
        ),
        Binding("right_square_bracket,ctrl+pagedown", "step(1)", "Next tab", False, id="next-tab"),
        Binding(
            "left_square_bracket,ctrl+pageup", "step(-1)", "Previous tab", False, id="previous-tab"
        ),
        Binding(
            "H,f2", "history", "History", False, id="saved", tooltip="History of saved results"
        ),
        Binding("Y", "copy_command", "Command", id="copy", tooltip="Copy this view as a command"),
        Binding(
            "W,ctrl+s",
            "save_report",
            "Report",
            id="report",
            tooltip="Save this view's report, as text or JSON",
        ),
        Binding("question_mark,f1", "help", "Help", id="help"),
        Binding(
            "colon,ctrl+p",
            "command_palette",
            "Commands",
            id="palette",
            tooltip="Search the commands",
        ),
        Binding(
            "t", "next_theme", "Theme", False, id="theme", tooltip="Next theme: dark, light, ANSI"
        ),
        Binding("ctrl+n", "afresh", "Start afresh: forget the job and the GPU", False, id="afresh"),
        Binding("ctrl+z", "suspend_process", "Suspend", False, id="suspend"),
        Binding("q", "quit", "Quit", id="quit"),
        Binding(
            "ctrl+c", "quit", "Quit, from a text field too", False, priority=True, id="interrupt"
        ),
    ]

    def __init__(
        self,
        tab: str | None = None,
        *,
        ascii_only: bool = False,
        demo: bool = False,
        readonly: bool = False,
        tabs: Tabs = TABS,
        settings: Settings = _NO_SETTINGS,
        remember: bool = False,
    ) -> None:
        """With `remember`, what was chosen is restored and kept, except in the demo."""
        keeper = Keeper(on=remember and settings.remember and not demo)
        super().__init__(ascii_only=ascii_only, theme=keeper.state.theme or settings.theme)
        self._tabs = {name: tabs[name] for name in ORDER if name in tabs}
        last = keeper.state.tab if keeper.state.tab in self._tabs else None
        self._current = (tab or settings.tab or last or (FIRST_IN_DEMO if demo else FIRST)).lower()
        if self._current not in self._tabs:
            raise InputError(
                "unknown-tab",
                f"This version has no {tab} tab.",
                f"Use --tab with: {', '.join(self._tabs)}.",
            )
        self._mounted: dict[str, Tab] = {}
        self.shared = Shared(demo=demo, readonly=readonly, settings=settings, keeper=keeper)
        self._copier: Copier | None = None
        self._known_theme = self.theme

    def compose(self) -> ComposeResult:
        yield Static(id="tab-bar")
        yield Container(id="body")

    async def on_mount(self) -> None:
        self.shared.keeper.tell(
            lambda notice: self.notify(notice.message, severity="warning", markup=False, timeout=20)
        )
        self._known_theme = self.theme
        self.theme_changed_signal.subscribe(self, lambda _: self._keep_theme())
        self._draw_tab_bar()
        if self.is_headless:  # nobody is waiting for a frame
            await self._open_first_tab()
        else:
            self.call_after_refresh(self.call_later, self._open_first_tab)

    async def _open_first_tab(self) -> None:
        """After the first frame, as a tab's imports take as long again as Textual's own."""
        from .widgets.footer import FittedFooter

        with self.batch_update():
            await self.action_show(self._current)
            await self.screen.mount(FittedFooter())
        self.accept_keys()

    def _keep_theme(self) -> None:
        if self.theme != self._known_theme:
            self._known_theme = self.theme
            self.shared.keeper.keep(theme=self.theme)

    def on_resize(self, event: events.Resize) -> None:
        # Not after a refresh: that waits on the top screen, and is lost if it closes first.
        self.call_later(self._draw_tab_bar)

    def _draw_tab_bar(self) -> None:
        pieces = [Content.styled(" gpuplan ", "bold $text-primary")]
        for name in self._tabs:
            style = "bold reverse" if name == self._current else "dim"
            pieces.append(Content.styled(f" {ORDER.index(name) + 1} {name.title()} ", style))
        if self.shared.demo:  # six tabs leave no room for both words at 80 columns
            pieces[0] = Content.styled("SIMULATED", "bold $text-warning")
        if self.size.width < SMALLEST[0] or self.size.height < SMALLEST[1]:
            pieces.insert(
                1, Content.styled("Window is under {}x{}".format(*SMALLEST), "$text-warning")
            )
        self.screen_stack[0].query_one("#tab-bar", Static).update(Content(" ").join(pieces))

    async def action_show(self, name: str) -> None:
        if name != self._current:
            self._mounted[self._current].leave()
        self._current = name
        if name not in self._mounted:
            self._mounted[name] = self._tabs[name]()
            await self.query_one("#body").mount(self._mounted[name])
        else:
            self._mounted[name].catch_up()
        for other, tab in self._mounted.items():
            tab.display = other == name
        self._mounted[name].enter()
        self._draw_tab_bar()
        self.shared.keeper.keep(tab=name)

    async def on_tab_open(self, message: Tab.Open) -> None:
        await self.action_show(message.tab)
        self._mounted[message.tab].take(message.settings)

    def on_tab_measured(self) -> None:
        self.shared.measurements += 1
        self._mounted[self._current].catch_up()

    def on_unmount(self) -> None:
        self.shared.keeper.wait()
        self.shared.session.close()

    async def action_step(self, by: int) -> None:
        names = list(self._tabs)
        await self.action_show(names[(names.index(self._current) + by) % len(names)])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "show":
            return parameters[0] in self._tabs
        return len(self._tabs) > 1 if action == "step" else True

    def get_key_display(self, binding: Binding) -> str:
        """As the help and the manual write them."""
        named = binding.key in ("escape", "enter", "space", "pagedown", "pageup")
        return key_names(binding) if named else super().get_key_display(binding)

    def _own_bindings(self) -> list[Binding]:
        """Without the keys of tabs that do not exist."""
        absent = {*ORDER} - {*self._tabs} | (
            {"next-tab", "previous-tab"} if len(self._tabs) < 2 else set()
        )
        return [binding for binding in described(self.BINDINGS) if binding.id not in absent]

    def key_sections(self) -> dict[str, list[tuple[str, str]]]:
        tab = self._mounted[self._current]
        sections = {f"{self._current.title()} tab": key_rows(tab.BINDINGS)}
        for widget in tab.parts():
            if widget.BINDING_GROUP_TITLE and (
                rows := key_rows(vars(type(widget)).get("BINDINGS", ()))
            ):
                known = sections.setdefault(widget.BINDING_GROUP_TITLE, [])
                known += [row for row in rows if row not in known]
        return sections | {"Everywhere": key_rows(self._own_bindings())}

    def action_help(self) -> None:
        self.push_screen(Reader("Keys", key_table(self.key_sections())))

    def _handouts(self) -> list[Handout]:
        found = self._mounted[self._current].handouts()
        return [whatever_the_settings(each, self.shared.settings) for each in found]

    def action_copy_command(self) -> None:
        from .handing.copying import Copier

        self._copier = self._copier or Copier(self)
        try:
            if handouts := self._handouts():
                self._copier.copy(handouts)
            else:
                self.notify("There is nothing here to copy as a command yet.")
        except InputError as error:
            self.notify(str(error), severity="warning", markup=False)

    def action_save_report(self) -> None:
        from .handing.saving import save_report

        try:
            handouts = self._handouts()
        except InputError as error:
            self.notify(str(error), severity="warning", markup=False)
            return
        if handouts and all(each.report is not None for each in handouts):
            save_report(self, handouts, unicode=self.look.unicode)
        else:
            self.notify("There is no finished answer here to save.")

    def action_afresh(self) -> None:
        if any(tab.at_stake for tab in self._mounted.values()):
            self.notify("A file is being patched. Let that end first.", severity="warning")
        else:
            self.push_screen(Confirm(_AFRESH), self._start_afresh)

    async def _start_afresh(self, agreed: bool | None) -> None:
        if not agreed:
            return
        for name in _WITH_A_JOB:
            if name in self._mounted:
                await self._mounted[name].remove()
                del self._mounted[name]
        self.shared.keeper.forget()
        self.shared.begin()
        self._known_theme = self.usable_theme(self.shared.settings.theme)
        self.theme = self._known_theme
        await self.action_show(self._current)

    def action_history(self) -> None:
        from .screens.history import HistoryBrowser

        if not any(isinstance(screen, HistoryBrowser) for screen in self.screen_stack):
            self.push_screen(HistoryBrowser(readonly=self.shared.readonly))

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        tab = self._mounted[self._current]
        for owner, bindings in ((tab, described(tab.BINDINGS)), (self, self._own_bindings())):
            for binding, (keys, words) in zip(bindings, key_rows(bindings), strict=True):
                applies = owner is self or tab.check_action(binding.action.partition("(")[0], ())
                if applies and binding.id not in ("palette", "interrupt"):
                    run = partial(self.run_action, binding.action, owner)
                    yield SystemCommand(words, f"Key: {keys}".replace("[", r"\["), run)
        yield SystemCommand(
            "Choose a theme", "From all that are installed", self.action_change_theme
        )

    def action_next_theme(self) -> None:
        cycle = themes.CYCLE
        self.theme = cycle[(cycle.index(self.theme) + 1) % len(cycle) if self.theme in cycle else 0]

    async def action_quit(self) -> None:
        if isinstance(self.screen, Confirm) or not any(tab.busy for tab in self._mounted.values()):
            self.exit()
            return
        stakes = (tab.at_stake for tab in self._mounted.values() if tab.at_stake)
        self.push_screen(
            Confirm("\n".join(["Work is under way. Stop it and quit?", *stakes])),
            lambda yes: self.exit() if yes else None,
        )

    def abandon(self) -> None:
        for tab in self._mounted.values():
            tab.abandon()
        self.shared.keeper.wait()
