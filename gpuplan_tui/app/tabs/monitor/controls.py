"""The Monitor tab's keys."""

from textual.binding import Binding, BindingType

from ..targeting import OPEN_GPU

_FAR = 10**9

KEYS: list[BindingType] = [
    Binding("down,j", "move(1)", "Next process", False, id="next-process"),
    Binding("up,k", "move(-1)", "Previous process", False, id="previous-process"),
    Binding("pagedown", "page(1)", "Next page", False, id="next-processes"),
    Binding("pageup", "page(-1)", "Previous page", False, id="previous-processes"),
    Binding("home", f"move(-{_FAR})", "First process", False, id="first-process"),
    Binding("end", f"move({_FAR})", "Last process", False, id="last-process"),
    Binding("right,g", "gpu(1)", "Only the next GPU, then all", False, id="next-gpu"),
    Binding("left,G", "gpu(-1)", "Only the previous GPU", False, id="previous-gpu"),
    Binding("enter", "read", "Details", key_display="Enter", id="read-process"),
    Binding("slash", "find", "Find", id="find-process", tooltip="Find rows; -word leaves out"),
    Binding("s", "sort", "Sort", id="sort-processes", tooltip="Sort by the next column"),
    Binding("S", "reverse", "Reverse the order", False, id="reverse-processes"),
    Binding("h", "plots", "Plots", id="history", tooltip="Plots of every GPU, or the table"),
    Binding("p,space", "pause", "Pause", id="pause", tooltip="Hold the screen, or go on"),
    Binding("plus,equals_sign", "rate(-1)", "Sample more often", False, id="faster"),
    Binding("minus", "rate(1)", "Sample less often", False, id="slower"),
    Binding("x", "signal('terminate')", "Stop", id="terminate", tooltip="Stop it: SIGTERM"),
    Binding("X", "signal('kill')", "Kill it: SIGKILL", False, id="kill"),
    Binding("i", "signal('interrupt')", "Interrupt it: SIGINT", False, id="interrupt-process"),
    Binding("a", "notices", "Show the notices", False, id="monitor-notices"),
    Binding("y", "copy_pid", "Copy the pid", False, id="copy-pid"),
    OPEN_GPU,
    Binding("escape", "show_all", "Show all rows again", False, id="all-processes"),
]
