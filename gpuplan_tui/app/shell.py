"""The frame around the tabs: switching, keys, help, the palette and themes."""

from collections.abc import Iterable
from functools import partial
from typing import ClassVar

from textual import events
from textual.app import ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Footer, Static

from gpuplan_engine.core.errors import InputError
from gpuplan_engine.schema.settings import Settings

from . import themes
from .keys import described, key_rows
from .screens.dialogs import Confirm, Reader, key_table
from .shared import Shared
from .tabs.base import Tab
from .tabs.registry import FIRST, FIRST_IN_DEMO, ORDER, TABS, Tabs
from .terminal import TerminalApp

SMALLEST = (80, 24)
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
        super().__init__(ascii_only=ascii_only, theme=settings.theme)
        self._tabs = {name: tabs[name] for name in ORDER if name in tabs}
        self._current = (tab or settings.tab or (FIRST_IN_DEMO if demo else FIRST)).lower()
        if self._current not in self._tabs:
            raise InputError(
                "unknown-tab",
                f"This version has no {tab} tab.",
                f"Use --tab with: {', '.join(self._tabs)}.",
            )
        self._mounted: dict[str, Tab] = {}
        self.shared = Shared(demo=demo, readonly=readonly)

    def compose(self) -> ComposeResult:
        yield Static(id="tab-bar")
        yield Container(id="body")
        yield Footer(show_command_palette=False, compact=True)

    async def on_mount(self) -> None:
        await self.action_show(self._current)

    def on_resize(self, event: events.Resize) -> None:
        self.call_after_refresh(self._draw_tab_bar)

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
        for other, tab in self._mounted.items():
            tab.display = other == name
        self._mounted[name].enter()
        self._draw_tab_bar()

    async def on_tab_open(self, message: Tab.Open) -> None:
        await self.action_show(message.tab)
        self._mounted[message.tab].take(message.settings)

    def on_unmount(self) -> None:
        self.shared.session.close()

    async def action_step(self, by: int) -> None:
        names = list(self._tabs)
        await self.action_show(names[(names.index(self._current) + by) % len(names)])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "show":
            return parameters[0] in self._tabs
        return len(self._tabs) > 1 if action == "step" else True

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
