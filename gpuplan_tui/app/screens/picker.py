"""Chooses a file or a folder by keyboard. Only the rows in view are drawn or measured."""

import os
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import ClassVar

import msgspec
from rich.cells import set_cell_size
from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input

from gpuplan_engine.api import GpuplanError, InputError
from gpuplan_engine.core.paths import typed_path
from gpuplan_engine.core.text import clean
from gpuplan_engine.core.units import format_size

from ...present.look import BAD, TENSORS
from ...present.stages.words import shortened
from .. import paths
from ..widgets.background import Background, Call
from ..widgets.drawing import Drawing, look_of
from ..widgets.fields import PathField

_COLOURS = {part.key: part.colour for part in TENSORS}
_KIND_COLOURS = {
    "folder": _COLOURS["weights"],
    "json": _COLOURS["temporaries"],
    "image": _COLOURS["logits"],
    "video": _COLOURS["logits"],
    "weights": _COLOURS["activations"],
    "python": _COLOURS["temporaries"],
    "notebook": _COLOURS["activations"],
    "file": "dim",
}
_COLUMNS = 20
_PAGE = 10


class Wanted(msgspec.Struct, frozen=True):
    """The files to list: each name's kind, what to call them all, and a folder as an example."""

    kind: Callable[[str], str | None]
    words: str
    example: str


MODELS = Wanted(paths.kind_of, "scripts, workflows, images, videos or model files", "~/ComfyUI/")
CODE = Wanted(paths.code_kind_of, "Python files or notebooks", "~/projects/")


class _Row(msgspec.Struct, frozen=True, gc=False):
    name: str
    folded: str
    kind: str


_HERE, _UP = _Row(os.curdir, "", "here"), _Row(os.pardir, "", "up")
_WORDS = {"here": "Use this folder", "up": "Up one folder"}


def _listing(folder: str, wanted: Wanted | None, call: Call) -> list[_Row]:
    """Folders first, each by name."""
    folders, others = list[_Row](), list[_Row]()
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                call.cancel.check()
                if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                    folders.append(_Row(entry.name, entry.name.casefold(), "folder"))
                elif wanted and (kind := wanted.kind(entry.name)):
                    others.append(_Row(entry.name, entry.name.casefold(), kind))
    except OSError as error:
        message = f"This folder cannot be read: {error.strerror}."
        raise InputError("unreadable", message, "Left goes up.") from error
    return [row for rows in (folders, others) for row in sorted(rows, key=attrgetter("folded"))]


class _Filter(PathField):
    """While it is empty, Left and Backspace have no text to act on, and go up instead."""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return bool(self.value) or action not in ("cursor_left", "delete_left", "home", "end")

    def spelled(self, found: Sequence[str]) -> str:
        return os.path.abspath(found[0])


class Picker(ModalScreen[str | None]):
    """`usable` says which folders may themselves be chosen. Without `files`, it lists none."""

    AUTO_FOCUS = "_Filter"
    BINDING_GROUP_TITLE = "The file picker"
    DEFAULT_CSS = """
    Picker {
        align: center middle;
        & > Vertical {
            width: 96; max-width: 100%; height: 32; max-height: 100%;
            padding: 0 1; border: round $primary; background: $surface;
        }
        #place { height: 1; }
        _Filter, _Filter:focus { height: 1; margin-bottom: 1; background: $primary 30%; }
        #rows { height: 1fr; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,tab", "open", "Choose the file, or enter the folder", id="pick"),
        Binding("left,backspace", "up", "Up one folder, while nothing is typed", id="pick-up"),
        Binding("down", "move(1)", "Next file", id="next-file"),
        Binding("up", "move(-1)", "Previous file", id="previous-file"),
        Binding("pagedown", f"move({_PAGE})", "Down by ten", id="next-files"),
        Binding("pageup", f"move({-_PAGE})", "Up by ten", id="previous-files"),
        Binding("home", f"move({-(1 << 40)})", "First file", id="first-file"),
        Binding("end", f"move({1 << 40})", "Last file", id="last-file"),
        Binding("escape", "back", "Clear what is typed, then close", id="close-picker"),
    ]

    def __init__(
        self,
        title: str,
        start: str,
        usable: Callable[[str], bool],
        *,
        files: bool = True,
        wanted: Wanted = MODELS,
    ) -> None:
        super().__init__()
        self._heading, self._start, self._usable, self._files = title, start, usable, files
        self._wanted, self._folder = wanted, ""
        self._work = Background(self)
        self._listed: list[_Row] | GpuplanError | None = None
        self._ways: list[_Row] = []
        self._rows: list[_Row] = []
        self._sizes: dict[str, str] = {}
        self._cursor = self._first = 0
        self._place, self._list = Drawing("place"), Drawing("rows")
        self._filter = _Filter("", f"Type to filter, or a path such as {wanted.example}", "filter")

    def compose(self) -> ComposeResult:
        with Vertical() as frame:
            frame.border_title = self._heading
            frame.border_subtitle = "Enter chooses   Left goes up   Esc closes"
            yield from (self._place, self._filter, self._list)

    def on_mount(self) -> None:
        folder, name = os.path.abspath(self._start), ""
        while not os.path.isdir(folder) and folder != os.path.dirname(folder):
            folder, name = os.path.split(folder)
        self._enter(folder, name)

    def on_unmount(self) -> None:
        self._work.stop()

    def _enter(self, folder: str, chosen: str = "", typed: str = "") -> None:
        def work(call: Call) -> tuple[bool, list[_Row]]:
            wanted = self._wanted if self._files else None
            return self._usable(folder), _listing(folder, wanted, call)

        def done(outcome: tuple[bool, list[_Row]] | GpuplanError) -> None:
            usable = False
            if isinstance(outcome, GpuplanError):
                self._listed = outcome
            else:
                usable, self._listed = outcome
            self._ways = [_HERE] * usable + [_UP] * (folder != os.path.dirname(folder))
            self._narrow(chosen)

        self._folder, self._listed, self._ways, self._sizes = folder, None, [], {}
        self._filter.put(typed)
        self._narrow()
        self._work.start(work, done)

    def _narrow(self, chosen: str = "") -> None:
        """Every word must match. Names that start so come first; hidden ones need a dot."""
        typed = self._filter.value.casefold().strip()
        rows = self._listed if isinstance(self._listed, list) else []
        for word in typed.split():
            rows = [row for row in rows if word in row.folded]
        if not typed.startswith("."):
            rows = [row for row in rows if row.name[0] != "."]
        if typed:
            others = [row for row in rows if not row.folded.startswith(typed)]
            if 0 < len(others) < len(rows):
                rows = [row for row in rows if row.folded.startswith(typed)] + others
        ways = [_UP] * (typed == os.pardir) if typed else self._ways
        self._rows, self._first = [*ways, *rows], 0
        usual = 1 if ways == [_UP] and rows and not typed else 0
        found = (at for at, row in enumerate(self._rows) if row.name == chosen)
        self._cursor = next(found, usual) if chosen else usual
        self._redraw()

    def on_input_changed(self, message: Input.Changed) -> None:
        """What is typed up to a slash, if it is a folder, is entered at once."""
        message.stop()
        typed = self._filter.value
        cut = max(typed.rfind("/"), typed.rfind(os.sep)) + 1
        start = typed_path(typed[:cut].lstrip("\"'"), folder=self._folder)
        folder = os.path.join(self._folder, start)
        if cut and os.path.isdir(folder):
            self._enter(os.path.abspath(folder), typed=typed[cut:].rstrip("\"'"))
        else:
            self._narrow()

    def on_input_submitted(self, message: Input.Submitted) -> None:
        """A file that is dropped is chosen at once."""
        message.stop()
        found = [*filter(os.path.isabs, paths.existing(message.value))]
        if not (found or self._rows):  # no name has the text, but it may be a path from here
            path = os.path.join(self._folder, typed_path(message.value, folder=self._folder))
            found = [os.path.normpath(path)] * os.path.exists(path)
        if found and os.path.isdir(found[0]):
            self._enter(os.path.abspath(found[0]))
        elif found and self._files:
            self.dismiss(found[0])
        else:
            self.action_open()

    def action_open(self) -> None:
        if not self._rows:
            return
        row = self._rows[self._cursor]
        path = os.path.normpath(os.path.join(self._folder, row.name))
        if row is _UP:
            self.action_up()
        elif row.kind == "folder":
            self._enter(path)
        else:
            self.dismiss(path)

    def action_up(self) -> None:
        self._enter(*os.path.split(self._folder))

    def action_move(self, by: int) -> None:
        self._cursor = max(min(self._cursor + by, len(self._rows) - 1), 0)
        self._redraw()

    def action_back(self) -> None:
        if self._filter.value:
            self._filter.value = ""
        else:
            self.dismiss(None)

    def _redraw(self) -> None:
        self._place.show(self._draw_place)
        self._list.show(self._draw_rows)

    def _draw_place(self, width: int, _: int) -> RenderableType:
        listed = len(self._listed) if isinstance(self._listed, list) else 0
        shown = len(self._rows) - sum(row in (_HERE, _UP) for row in self._rows[:2])
        count = f"{shown:,} of {listed:,}" if self._filter.value else f"{shown:,}"
        room = max(width - len(count) - 2, 8)
        place = shortened(clean(self._folder), room, look_of(self))
        return Text.assemble((set_cell_size(place, room + 2), "bold"), (count, "dim"))

    def _weight(self, name: str) -> str:
        if name not in self._sizes:
            try:
                self._sizes[name] = format_size(os.path.getsize(os.path.join(self._folder, name)))
            except OSError:
                self._sizes[name] = "broken"
        return self._sizes[name]

    def _line(self, row: _Row, width: int, *, chosen: bool) -> Text:
        room, look = max(width - _COLUMNS - 2, 8), look_of(self)
        name = _WORDS.get(row.kind) or clean(row.name) + os.sep * (row.kind == "folder")
        is_file = row.kind not in (*_WORDS, "folder")
        colour = _KIND_COLOURS.get(row.kind, "italic")
        line = Text.assemble(
            f"{look.sign('▸', '>') if chosen else ' '} ",
            (set_cell_size(shortened(name, room, look), room), "" if is_file else colour),
            (f"  {row.kind * is_file:8}", colour),
            ((self._weight(row.name) if is_file else "").rjust(_COLUMNS - 10), "dim"),
        )
        return Text(line.plain, "bold reverse") if chosen else line

    def _nothing(self) -> Text | None:
        if isinstance(self._listed, GpuplanError):
            return Text(str(self._listed), BAD)
        if self._listed is None:
            return Text("Reading the folder", "dim")
        if any(row not in (_HERE, _UP) for row in self._rows[:3]):
            return None
        if self._filter.value:
            return None if self._rows else Text("No name here has that. Esc clears it.", "dim")
        wanted = self._wanted.words if self._files else "folders"
        return Text(f"There are no {wanted} here.", "dim")

    def _draw_rows(self, width: int, height: int) -> RenderableType:
        first = self._first = min(max(self._first, self._cursor + 1 - height), self._cursor)
        lines = [
            self._line(row, width, chosen=at == self._cursor)
            for at, row in enumerate(self._rows[first : first + height], first)
        ]
        return Text("\n").join([*lines, *filter(None, [self._nothing()])])
