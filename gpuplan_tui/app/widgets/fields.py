"""One-line form fields: text, a choice, and completion for text."""

import os
from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Input
from textual_autocomplete import AutoComplete, DropdownItem, TargetState

from gpuplan_engine.core.text import clean

from .. import paths
from .drawing import look_of

_SHORTEST_FIELD = 12


class TextField(Input):
    def __init__(self, value: str, placeholder: str, id: str) -> None:
        super().__init__(value, placeholder, id=id, compact=True, max_length=2000)
        self.cursor_blink = False  # a blink is traffic over SSH

    def validate_value(self, value: str) -> str:
        return clean(value)

    def put(self, value: str) -> None:
        """Without a `Changed` message."""
        with self.prevent(Input.Changed):
            self.value = value
        self.refresh()

    @property
    def content_width(self) -> int:
        """The same for any text that fits, as each change of it lays the screen out again."""
        return max(super().content_width, _SHORTEST_FIELD)


class PathField(TextField):
    """A file that is dropped on it replaces its text, and is entered."""

    def put(self, value: str) -> None:
        super().put(value)
        self.cursor_position = len(self.value)
        self.call_after_refresh(self._show_end)

    def _show_end(self) -> None:
        self.scroll_to(self.max_scroll_x, animate=False, force=True)

    def spelled(self, found: Sequence[str]) -> str:
        return paths.listed(found)

    def on_paste(self, event: events.Paste) -> None:
        found = paths.existing(event.text)
        whole = self.selected_text == self.value or all(map(os.path.isabs, found))
        if found and whole:
            event.stop()
            event.prevent_default()
            self.put(self.spelled(found))
            self.post_message(self.Submitted(self, self.value))


class Choice(Widget, can_focus=True):
    """Steps through a few values in place, so that no list opens over the answer."""

    BINDING_GROUP_TITLE = "Settings"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,space,enter", "step(1)", "Next value", False, id="next-value"),
        Binding("left", "step(-1)", "Previous value", False, id="previous-value"),
    ]

    class Changed(Message):
        pass

    def __init__(self, values: Sequence[str], value: str, id: str) -> None:
        super().__init__(id=id)
        self._values, self.value = values, value

    def render(self) -> Text:
        look = look_of(self)
        arrows = f"{look.sign('◂', '<')}{look.sign('▸', '>')}" if self.has_focus else ""
        return Text(self.value.ljust(self.size.width - 2) + arrows, no_wrap=True)

    def put(self, value: str) -> None:
        self.value = clean(value)
        self.refresh()

    def action_step(self, by: int) -> None:
        """A restored value may be none of them."""
        at = self._values.index(self.value) + by if self.value in self._values else 0
        self.value = self._values[at % len(self._values)]
        self.refresh()
        self.post_message(self.Changed())

    def on_click(self, event: events.Click) -> None:
        self.action_step(1)


def _squeezed(text: str) -> str:
    return text.lower().replace(" ", "").replace("-", "")


def offered(text: str, names: Sequence[str]) -> list[str]:
    """The names that contain the text. Enter takes the first, so one that the text ends comes
    before one that goes on: 3060 is no 3060 Ti, and ComfyUI no ComfyUI-old.
    """
    typed = _squeezed(text)
    found = {_squeezed(name): name for name in names if typed in _squeezed(name)}
    if typed in found:
        return []

    def rank(key: str) -> tuple[bool, ...]:
        return key != f"{typed}/", not key.startswith(typed), not key.endswith(typed)

    return [found[key] for key in sorted(found, key=rank)]


class Completion(AutoComplete):
    """Offers the names that contain the text. Fuzzy matches would replace a new name."""

    DEFAULT_CSS = "Completion { background: $panel; max-height: 8; }"

    def __init__(self, target: Input, names: Callable[[str], Sequence[str]]) -> None:
        super().__init__(target, [], prevent_default_enter=False)
        self._names = names

    def get_matches(
        self, target_state: TargetState, candidates: list[DropdownItem], search_string: str
    ) -> list[DropdownItem]:
        text = target_state.text
        return [DropdownItem(clean(name)) for name in offered(text, self._names(text))]
