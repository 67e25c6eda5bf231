"""The options as a table, a plot and the details of the selected one, laid out for the size."""

from typing import ClassVar

from rich.console import Group, RenderableType
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical

from gpuplan_engine.schema.plan import PlanOption, PlanReport

from ....present import speed
from ....present.blocks import pairs
from ....present.plan import scatter, table, words
from ...widgets.drawing import Drawing, look_of

LISTS = {"options": "Fit or tight", "with_one_change": "After one change", "rejected": "Do not fit"}
_ROOMY = (104, 24)  # the board's columns and rows from which the plot has a place of its own
_HEADER_ROWS = 2
_BRIEF_ROWS = 8  # up to this height, each fact has one line


class OfferBoard(Vertical, can_focus=True):
    BINDING_GROUP_TITLE = "Offers"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", "Next offer", False, id="next-offer"),
        Binding("up,k", "move(-1)", "Previous offer", False, id="previous-offer"),
        Binding("pagedown", "page(1)", "Next page", False, id="next-page"),
        Binding("pageup", "page(-1)", "Previous page", False, id="previous-page"),
        Binding("home", "move(-1000000)", "First offer", False, id="first-offer"),
        Binding("end", "move(1000000)", "Last offer", False, id="last-offer"),
        Binding("b", "next_pick", "Go to the best value, cheapest, fastest", False, id="pick"),
        Binding("right,l", "list(1)", "Next list: fit, one change, no fit", False, id="next-list"),
        Binding("left", "list(-1)", "Previous list", False, id="previous-list"),
        Binding("s", "sort", "Sort", id="sort-offers", tooltip="Sort by the next column"),
        Binding("S", "reverse", "Reverse the order", False, id="reverse"),
        Binding("p", "plot", "Plot", id="plot", tooltip="Give the plot the table's place, or undo"),
    ]
    DEFAULT_CSS = """
    OfferBoard {
        height: 1fr; padding: 0 1;
        #offers { height: 1fr; }
        #beside { height: 5; }
        #scatter { display: none; width: 1fr; height: 1fr; }
        #details { width: 1fr; height: 1fr; }
        &.plotting #offers { display: none; }
        &.plotting #beside { height: 1fr; layout: vertical; }
        &.plotting #scatter { display: block; }
        &.plotting #details { height: 2; }
        &.roomy { padding: 1 2 0 2; }
        &.roomy #beside { height: 1fr; min-height: 14; margin-top: 1; }
        &.roomy #scatter { display: block; margin-right: 3; }
        &.roomy.plotting #details { height: 6; }
    }
    """

    def __init__(self) -> None:
        super().__init__()
        self.report: PlanReport | None = None
        self.rows: list[PlanOption] = []
        self._list, self._order, self._reversed, self._find = "options", "Cost", False, ""
        self._chosen: str | None = None
        self._first = 0  # the top row in view
        self._columns: tuple[int, table.Rows] | None = None
        self._counts: dict[str, int] = {}
        self._drawings = {name: Drawing(name) for name in ("offers", "scatter", "details")}

    def compose(self) -> ComposeResult:
        yield self._drawings["offers"]
        yield Horizontal(self._drawings["scatter"], self._drawings["details"], id="beside")

    def on_mount(self) -> None:
        draws = (self._draw_offers, self._draw_plot, self._draw_details)
        for drawing, draw in zip(self._drawings.values(), draws, strict=True):
            drawing.show(draw)

    def on_resize(self) -> None:
        width, height = self.outer_size
        self.set_class(width >= _ROOMY[0] and height >= _ROOMY[1], "roomy")

    @property
    def _cursor(self) -> int:
        """At first on the best value, which `--launch` takes too: a cheaper row is tight."""
        places = {row.id: place for place, row in enumerate(self.rows)}
        by_cost = self._order == "Cost" and not self._reversed
        best = self.report.best_value if self.report and by_cost else None
        return places.get(self._chosen or "", places.get(best or "", 0))

    @property
    def selected(self) -> PlanOption | None:
        return self.rows[self._cursor] if self.rows else None

    def show(self, report: PlanReport) -> None:
        """A new job, or an empty list, starts again from the first list that has a priced row."""
        new_job = self.report is None or self.report.request.job != report.request.job
        self.report = report
        if new_job or not getattr(report, self._list):
            priced = (n for n in LISTS if any(row.kind != "unpriced" for row in getattr(report, n)))
            self._list, self._chosen = next(priced, "options"), None
        self._arrange()

    def find(self, typed: str) -> None:
        if typed != self._find:
            self._find = typed
            self._arrange()

    def _arrange(self) -> None:
        found = {
            name: [row for row in getattr(self.report, name, ()) if table.matches(row, self._find)]
            for name in LISTS
        }
        self.rows = table.in_order(found[self._list], self._order, reverse=self._reversed)
        self._counts, self._columns = {name: len(rows) for name, rows in found.items()}, None
        self._redraw()
        self.refresh_bindings()

    def _redraw(self) -> None:
        for drawing in self._drawings.values():
            drawing.redraw()

    def _list_names(self, width: int) -> Text:
        names = [
            Text(f" {LISTS[name]} {count} ", "bold reverse" if name == self._list else "dim")
            for name, count in self._counts.items()
        ]
        line = Text(" ").join(names).append(look_of(self).sign("  ◂ ▸", "  < >"), "dim")
        place = f" {self._cursor + 1} of {len(self.rows)}"
        order = f" by {self._order.lower()},"
        place = order * (len(line) + len(order + place) <= width) + place
        return line.append(place.rjust(width - len(line)) * bool(self.rows), "dim")

    def _draw_offers(self, width: int, height: int) -> RenderableType:
        if self.report is None:
            return ""
        look, lines = look_of(self), [self._list_names(width)]
        if not self.rows:
            why = "Nothing here matches Find." if self._find else "This list is empty."
            return Group(*lines, Text(), Text(f"{why} {words.left_out(self.report)}", "dim"))
        if self._columns is None or self._columns[0] != width:
            self._columns = width, table.Rows(self.report, self.rows, width, look)
        rows, cursor, room = self._columns[1], self._cursor, max(height - _HEADER_ROWS, 1)
        self._first = max(min(self._first, cursor, len(self.rows) - room), cursor - room + 1, 0)
        arrow = look.sign("▾", "v") if self._reversed else look.sign("▴", "^")
        lines.append(rows.header(self._order, arrow))
        in_view = enumerate(self.rows[self._first : self._first + room], self._first)
        lines += [rows.row(row, selected=place == cursor) for place, row in in_view]
        return _cut(lines, width)

    def _draw_plot(self, width: int, height: int) -> RenderableType:
        if self.report is None:
            return ""
        return scatter.plot(self.report, self.rows, self.selected, width, height, look_of(self))

    def _draw_details(self, width: int, height: int) -> RenderableType:
        if (option := self.selected) is None:
            return ""
        look = look_of(self)
        title, facts = words.title(option, look), words.facts(option)
        if height <= _BRIEF_ROWS:
            lines = [Text.assemble(_label(label), said) for label, said in facts[: height - 1]]
            return _cut([title, *lines], width)
        timed = [speed.bar(option.speed, width, look), Text()] if option.speed else []
        return Group(_cut([title], width), Text(), *timed, pairs(facts))

    def action_move(self, by: int) -> None:
        if self.rows:
            self._chosen = self.rows[min(max(self._cursor + by, 0), len(self.rows) - 1)].id
            self._redraw()

    def action_page(self, by: int) -> None:
        self.action_move(by * max(self._drawings["offers"].size.height - _HEADER_ROWS, 5))

    def action_next_pick(self) -> None:
        ids = list(dict.fromkeys(filter(None, (getattr(self.report, k, "") for k in words.PICKS))))
        here = self.selected.id if self.selected else None
        if ids:
            self._chosen = ids[(ids.index(here) + 1) % len(ids) if here in ids else 0]
            self._list = "options"
            self._arrange()

    def action_list(self, by: int) -> None:
        names = list(LISTS)
        self._list = names[(names.index(self._list) + by) % len(names)]
        self.remove_class("plotting")
        self._arrange()

    def action_sort(self) -> None:
        orders = list(table.ORDERS)
        self._order = orders[(orders.index(self._order) + 1) % len(orders)]
        self._reversed = self._order == "Batch"
        self._arrange()

    def action_reverse(self) -> None:
        self._reversed = not self._reversed
        self._arrange()

    def action_plot(self) -> None:
        self.toggle_class("plotting")

    def on_click(self, event: events.Click) -> None:
        row = event.screen_y - self._drawings["offers"].region.y - _HEADER_ROWS
        if event.widget is self._drawings["offers"] and row >= 0:
            self.action_move(self._first + row - self._cursor)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)


def _cut(lines: list[Text], width: int) -> Text:
    for line in lines:
        line.rstrip()
        line.truncate(width, overflow="ellipsis")
    return Text("\n").join(lines)


def _label(label: Text | str) -> Text:
    padded = Text(label, "dim") if isinstance(label, str) else label.copy()
    padded.pad_right(7 - len(padded))
    return padded
