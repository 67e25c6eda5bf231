"""The job's size and the filters, as a strip of fields."""

import re
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid, Horizontal
from textual.message import Message
from textual.widgets import Input, Label

from gpuplan_engine.api import EstimateRequest, InputError, PlanRequest
from gpuplan_engine.schema.amounts import parse_count, parse_duration, parse_usd

from ...shared import shared_of
from ...widgets.fields import Choice, TextField

Value = TypeVar("Value")

# Each field's label, and what stands in it while it is empty.
_FIELDS = {
    "size": ("Size", "1000 steps"),
    "deadline": ("Deadline", "none"),
    "daily": ("$ a day", "any"),
    "least": ("Min batch", "any"),
    "find": ("Find", "in rows"),
    "provider": ("Provider", "all"),
    "region": ("Region", "all"),
}
_SELDOM_STEPS = 10**6  # a bare number this large is more likely tokens
_MARKETS = ("on demand", "spot")


def _size(typed: str) -> dict[str, int]:
    unit = re.search(r"(step|token|sample)s?$", typed.lower())
    try:
        count = parse_count(typed[: unit and unit.start()])
    except ValueError:
        raise ValueError(
            f"'{typed[:40]}' is not like 20K steps, 1B tokens or 5M samples."
        ) from None
    if not unit and count >= _SELDOM_STEPS:
        raise ValueError(f"say what {typed} counts: {typed} tokens, samples or steps.")
    return {f"{unit[1] if unit else 'step'}s": count}


class Filters(Grid):
    BINDING_GROUP_TITLE = "Filters"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down", "move(1)", "Next field; Tab works too", False, id="next-filter"),
        Binding("up", "move(-1)", "Previous field", False, id="previous-filter"),
    ]
    DEFAULT_CSS = """
    Filters {
        grid-size: 4 2; grid-columns: 1fr 1fr 1fr 22; grid-gutter: 0 1; height: 2;
        padding: 0 1; background: $surface;
        Label { width: 10; color: $text-muted; }
        Horizontal.first Label { width: 5; }
        Horizontal.second Label { width: 9; }
        Horizontal.third Label { width: 8; }
        Horizontal:focus-within Label { color: $text-primary; text-style: bold; }
        TextField, Choice { width: 1fr; height: 1; background: $surface; }
        TextField:focus, Choice:focus { background: $primary 30%; }
    }
    """

    class Edited(Message):
        """A value was settled. `explicit` is for Enter."""

        def __init__(self, explicit: bool) -> None:
            super().__init__()
            self.explicit = explicit

    def __init__(self) -> None:
        super().__init__()
        self._fields: dict[str, TextField | Choice] = {
            name: TextField("", empty, f"plan-{name}") for name, (_, empty) in _FIELDS.items()
        }
        self._fields["market"] = Choice(_MARKETS, _MARKETS[0], "plan-market")
        for name, typed in (shared_of(self).keeper.state.plan or {}).items():
            if name in _FIELDS or (name == "market" and typed in _MARKETS):
                self._fields[name].value = typed

    def compose(self) -> ComposeResult:
        columns = ("first", "second", "third", "fourth") * 2
        for (name, field), column in zip(self._fields.items(), columns, strict=True):
            label = Label(_FIELDS[name][0] if name in _FIELDS else "Price")
            yield Horizontal(label, field, classes=column)

    @property
    def find(self) -> str:
        return self._fields["find"].value

    def _read(self, name: str, parse: Callable[[str], Value]) -> Value | None:
        try:
            return parse(typed) if (typed := self._fields[name].value.strip()) else None
        except ValueError as error:
            label = _FIELDS[name][0]
            raise InputError("bad-setting", f"{label}: {error}", "Press e to edit it.") from error

    def request(self, job: EstimateRequest) -> PlanRequest:
        """Raises `InputError` for text that is no value at all; the engine checks the rest."""
        size: dict[str, Any] = self._read("size", _size) or {}
        return PlanRequest(
            job=job,
            **size,
            deadline_seconds=self._read("deadline", parse_duration),
            daily_budget_usd=self._read("daily", parse_usd),
            min_batch_size=self._read("least", parse_count),
            providers=self._read("provider", lambda typed: (typed,)) or (),
            regions=self._read("region", lambda typed: (typed,)) or (),
            spot=self._fields["market"].value == "spot",
            price_files=shared_of(self).settings.prices,
        )

    def focus_field(self, name: str) -> None:
        self._fields[name].focus()

    def action_move(self, by: int) -> None:
        fields = list(self._fields.values())
        here = next((place for place, field in enumerate(fields) if field.has_focus), 0)
        fields[(here + by) % len(fields)].focus()

    @on(Choice.Changed)
    @on(Input.Submitted)
    @on(Input.Blurred)
    def _settled(self, message: Message) -> None:
        typed = {name: field.value for name, field in self._fields.items() if name != "find"}
        kept = {name: text for name, text in typed.items() if text not in ("", _MARKETS[0])}
        shared_of(self).keeper.keep(plan=kept or None)
        self.post_message(self.Edited(isinstance(message, Input.Submitted)))
