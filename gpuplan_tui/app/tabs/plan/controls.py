"""The Plan tab's keys."""

from textual.binding import Binding, BindingType

KEYS: list[BindingType] = [
    Binding("e", "edit('size')", "Edit", id="edit-plan", tooltip="Edit the size and filters"),
    Binding("slash", "edit('find')", "Find", id="find", tooltip="Find rows; -word leaves out"),
    Binding("enter,space", "read", "All about this offer", False, id="read-offer"),
    Binding("h", "hand_over", "Hand over", id="hand-over", tooltip="Launch files and tables"),
    Binding("o", "open", "Open this offer in the Estimate tab", False, id="open-offer"),
    Binding("a", "explain", "Show assumptions and notices", False, id="explain-plan"),
    Binding("r,f5", "run", "Plan again, or plan the script", False, id="run-plan"),
    Binding("R", "refresh", "Download current prices", False, id="refresh-prices"),
    Binding("g", "only", "Only the chosen GPU, or every card", False, id="only-gpu"),
    Binding("G", "single", "One GPU, or all that a machine has", False, id="single-gpu"),
    Binding("escape", "leave_filters", "Back", id="back-plan", tooltip="Leave the fields"),
    Binding("escape", "cancel", "Cancel", id="cancel-plan", tooltip="Cancel the plan"),
]
