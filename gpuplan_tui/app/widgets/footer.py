"""A footer that leaves keys out where it is narrow, and never Help or Quit."""

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.widgets import Footer
from textual.widgets._footer import FooterKey

_KEPT = ("help", "quit")
_FIRST_TO_GO = ("save_report", "copy_command", "command_palette")


def _cells(key: FooterKey) -> int:
    return cell_len(f"{key.key_display} {key.description} ")


class FittedFooter(Footer):
    def __init__(self) -> None:
        super().__init__(show_command_palette=False, compact=True)
        self._fitted_to = 0

    def compose(self) -> ComposeResult:
        keys = [key for key in super().compose() if isinstance(key, FooterKey)]
        spare = [key for action in _FIRST_TO_GO for key in keys if key.action == action]
        spare += [key for key in keys[::-1] if key.action not in (*_KEPT, *_FIRST_TO_GO)]
        self._fitted_to = self.app.size.width
        while spare and sum(map(_cells, keys)) - 1 > self._fitted_to:
            keys.remove(spare.pop(0))
        yield from keys

    def on_resize(self) -> None:
        if self.app.size.width != self._fitted_to:
            self.call_after_refresh(self.recompose)
