"""Copying, with a word to the user: OSC 52 gets no answer, so the text is shown as well."""

from textual.widget import Widget


def copy(widget: Widget, text: str, *, shown: str | None = None) -> None:
    """`shown` stands for a text that is on screen already."""
    widget.app.copy_to_clipboard(text)
    widget.notify(shown or text, title="Sent to the terminal's clipboard", markup=False)
