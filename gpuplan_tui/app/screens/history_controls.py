"""The History browser's styles and keys."""

from textual.binding import Binding, BindingType

CSS = """
HistoryBrowser {
    background: $background;
    #head { height: 1; background: $panel; }
    #said { height: auto; max-height: 6; margin: 0 1; }
    #search, #search:focus { height: 1; margin: 0 1; background: $primary 30%; }
    #panes { height: 1fr; }
    #rows { margin: 0 1; }
    #page { height: 1fr; padding: 0 1; border-top: solid $primary; scrollbar-gutter: stable; }
    #entry { height: auto; max-width: 110; }
    &.wide #panes { layout: horizontal; }
    &.wide #rows { width: 50; }
    &.wide #page { width: 1fr; border-top: none; border-left: solid $primary; }
    &.bare #rows { display: none; }
    &.bare #page { border: none; padding: 1 2; }
}
"""

KEYS: list[BindingType] = [
    Binding("down,j", "move(1)", "Next entry", False, id="history-down"),
    Binding("up,k", "move(-1)", "Previous entry", False, id="history-up"),
    Binding("home", "move(-1000000000)", "Newest entry", False, id="history-first"),
    Binding("end", "move(1000000000)", "Oldest entry", False, id="history-last"),
    Binding("space,m", "mark", "Mark", id="history-mark", tooltip="Mark the entry, or unmark"),
    Binding(
        "c",
        "compare",
        "Compare",
        id="history-compare",
        tooltip="Compare the two marked entries, or the marked one with this one",
    ),
    Binding("slash", "search", "Find", id="history-filter", tooltip="Filter by words"),
    Binding("a,enter", "details", "Details", id="history-details", tooltip="More or less detail"),
    Binding("pagedown", "page(1)", "Scroll", id="history-page", tooltip="Scroll the entry"),
    Binding("pageup", "page(-1)", "Scroll it back", False, id="history-page-up"),
    Binding("x,delete", "delete", "Delete", id="history-delete", tooltip="Delete it, after asking"),
    Binding("r,f5", "reload", "Read the history again", False, id="history-reload"),
    Binding("Y", "copy", "Command", id="history-copy", tooltip="Copy this view as a command"),
    Binding(
        "W,ctrl+s",
        "save",
        "Report",
        id="history-report",
        tooltip="Save its report, as text or JSON",
    ),
    Binding("question_mark,f1", "help", "Help", id="history-help"),
    Binding(
        "escape,q",
        "back",
        "Back",
        id="history-back",
        tooltip="Leave the comparison, the filter or the history",
    ),
]
