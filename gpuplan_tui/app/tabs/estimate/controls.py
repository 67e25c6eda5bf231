"""The Estimate tab's keys, and the line that names its views."""

from textual.binding import Binding, BindingType
from textual.content import Content

# Each view's key, name and purpose.
VIEWS = {
    "advice": ("f", "Fix", "Advice: what would make it fit"),
    "map": ("m", "Map", "Map of the batches and lengths that fit"),
    "compare": ("c", "Compare", "Compare pinned answers"),
    "serving": ("v", "Serve", "Serving: KV cache, context and users"),
    "oom": ("o", "OOM", "Explain an out-of-memory error"),
}


def _stepping(up: str, down: str, what: str, label: str, words: tuple[str, str]) -> list[Binding]:
    signs = {"plus": "+/-", "greater_than_sign": ">/<", "right_parenthesis": ")/("}
    shown = signs[up.partition(",")[0]]
    return [
        Binding(
            up, f"step('{what}', 1)", label, key_display=shown, id=f"{what}-up", tooltip=words[0]
        ),
        Binding(down, f"step('{what}', -1)", words[1], False, id=f"{what}-down"),
    ]


KEYS: list[BindingType] = [
    Binding("e", "edit('model')", "Edit", id="edit", tooltip="Edit the settings, from the model"),
    Binding("b,ctrl+o", "browse('answer')", "Browse"),  # a view's footer has no room for it
    Binding(
        "b,ctrl+o", "browse", "Browse for a script, a workflow or a model file", False, id="browse"
    ),
    Binding("B", "browse_models", "Browse for a workflow's models folder", False, id="models"),
    Binding("g", "edit('gpu')", "Type a GPU's name", False, id="gpu"),
    *_stepping("plus,equals_sign", "minus", "batch", "Batch", ("Larger batch", "Smaller batch")),
    *_stepping(
        "greater_than_sign,full_stop",
        "less_than_sign,comma",
        "length",
        "Length",
        ("Longer sequences or video, or a larger image", "Shorter, or a smaller image"),
    ),
    *_stepping(
        "right_parenthesis", "left_parenthesis", "gpu", "GPU", ("Larger GPU", "Smaller GPU")
    ),
    *(
        Binding(key, f"view('{name}')", purpose, False, id=name)
        for name, (key, _, purpose) in VIEWS.items()
    ),
    Binding("p", "pin", "Pin", id="pin", tooltip="Pin this answer, to compare"),
    Binding("P", "profile", "Start or stop profiling a running ComfyUI", False, id="profile"),
    Binding("V", "verify", "Verify: run the job for real here, after asking", False, id="verify"),
    Binding(
        "r,f5",
        "run",
        "Dry-run the script; trace or read again, whatever is cached",
        False,
        id="run",
    ),
    Binding("escape", "leave_form", "Back", id="back", tooltip="Leave the settings"),
    Binding("escape", "view(None)", "Back to the answer", False, id="answer"),
    Binding("escape", "cancel", "Cancel", id="cancel", tooltip="Cancel the trace"),
    Binding("a", "explain", "Show assumptions, notices and method", False, id="explain"),
    Binding(
        "s", "sort", "Sort", False, id="sort", tooltip="Sort modules by size or in model order"
    ),
    Binding("y", "copy_total", "Copy", False, id="copy-total", tooltip="Copy the total"),
]
_OFFERED = {
    "traced": tuple(VIEWS),
    "script": ("oom",),
    "workflow": ("advice", "oom"),
    "diffusion": ("advice", "oom"),
    "files": ("advice", "serving", "oom"),
    "language": ("advice", "serving", "oom"),
    "serving": ("advice", "serving", "oom"),
}


def offers(mode: str, view: str) -> bool:
    return view in _OFFERED[mode]


def view_names(mode: str, current: str | None) -> Content:
    """The views that suit the form's `mode`. None is the answer."""

    def name(key: str, label: str, *, showing: bool = False) -> Content:
        if showing:
            return Content.styled(f" {label} ", "bold reverse")
        return Content.assemble((key, "bold $text-accent"), (f" {label}", "dim"))

    names = [name("Esc", "Back") if current else name("", "Answer", showing=True)]
    names += [
        name(key, label, showing=view == current)
        for view, (key, label, _) in VIEWS.items()
        if offers(mode, view) or view == current
    ]
    if mode == "workflow":
        names += [name("P", "Profile"), name("B", "Models")]
    if mode == "script" and not current:
        names[1:] = [name("r", "Run"), name("p", "Plot"), name("a", "Notes"), *names[1:]]
    return Content("  ").join(names)
