"""The settings, each beside its meaning."""

from rich.console import Group
from rich.table import Table
from rich.text import Text

from gpuplan_engine.core.text import clean
from gpuplan_engine.schema.settings import MEANINGS, SettingsReport

from .blocks import notice_label, pairs, spaced
from .look import Look


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "\n".join(map(clean, value if isinstance(value, tuple) else [str(value or "")])) or "-"


def whole(report: SettingsReport, width: int, look: Look, *, details: bool) -> Group:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_column()
    for name, meaning in MEANINGS.items():
        style = "bold" if name in report.set else ""
        value = _shown(getattr(report.settings, name))
        grid.add_row(Text(name, style), Text(value, style), Text(meaning, "dim"))
    place = clean(report.path) + ("" if report.exists else " (not there yet)")
    notices = [(notice_label(notice), notice.message) for notice in report.notices]
    hint = Text("Edit the file, or use `gpuplan settings set KEY VALUE`.", "dim")
    return spaced([Text(place, "bold"), grid, pairs(notices) if notices else None, hint])
