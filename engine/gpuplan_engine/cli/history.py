"""The `history` command, with `list`, `show`, `compare`, `export` and `delete`."""

import re
import sys
from typing import Any, get_args

import click
import msgspec

from ..api import history as api
from ..core.errors import Cancelled, InputError
from ..measuring.verdicts import gate
from ..schema.common import Notice, Verbatim
from ..schema.history import HistoryFilter, Kind
from ..store import history as store
from .compare import Percent
from .output import Command, Output, format_options
from .paths import NEW_PATH

_LISTED = 20


class _Id(click.ParamType):  # type: ignore[type-arg]  # generic only in recent releases
    name = "id"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not (found := re.fullmatch(r"#?([0-9]{1,18})", str(value).strip())):
            self.fail(f"'{value[:40]}' is not an entry's number, as in `history list`.", param, ctx)
        return int(found[1])


def _filters(command: Command) -> Command:
    kinds = click.Choice(get_args(Kind), case_sensitive=False)
    for option in (
        click.option("--since", metavar="WHEN", help="From this date, or this age: 12h, 7d, 2w."),
        click.option("--search", metavar="WORDS", help="Only entries that have all these words."),
        click.option("--device", metavar="NAME", help="Only devices whose name has this in it."),
        click.option("--kind", type=kinds, help="Only this kind of entry."),
    ):
        command = option(command)
    return command


def _list_options(command: Command) -> Command:
    words = f"List the newest N, or all with 0.  [default: {_LISTED}]"
    limit = click.option("--limit", "-n", type=click.IntRange(0), metavar="N", help=words)
    return _filters(limit(format_options(command)))


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _list(output: Output, /, limit: int = _LISTED, **only: Any) -> None:
    output.answer(api.list_history(HistoryFilter(**only), limit=limit or None))


@click.group("history", invoke_without_command=True)
@_list_options
@click.pass_context
def history(ctx: click.Context, /, **settings: Any) -> None:
    """List, show, compare, export or delete the results that you saved.

    Nothing is kept unless a command is given --save.

    \b
    Examples:
      gpuplan history --kind benchmark --since 7d
      gpuplan history compare 1 2
      gpuplan history export results.csv
    """
    if ctx.invoked_subcommand is None:
        _list(ctx.obj, **_given(settings))
    elif ctx.invoked_subcommand != "list":
        ctx.obj.command = f"history-{ctx.invoked_subcommand}"
        if given := _given(settings):
            ctx.fail(f"--{next(iter(given))} cannot come before `{ctx.invoked_subcommand}`.")


@history.command("list")
@_list_options
@click.pass_context
def list_entries(ctx: click.Context, /, **settings: Any) -> None:
    """List saved results, newest first."""
    _list(ctx.obj, **_given(ctx.parent.params if ctx.parent else {}) | _given(settings))


@history.command("show")
@click.argument("entry_id", metavar="ID", type=_Id())
@click.option("--details", is_flag=True, help="Show all that the result holds.")
@format_options
@click.pass_obj
def show(output: Output, entry_id: int, details: bool) -> None:
    """Show one saved result."""
    output.answer(api.show_history(entry_id), details=details)


@history.command("compare")
@click.argument("before", type=_Id())
@click.argument("after", type=_Id())
@click.option("--tolerance", type=Percent(), help="A change within this is none.")
@click.option("--drift", type=Percent(), help="How far two saved runs may differ by chance.")
@click.option("--ci", "--fail-on-regression", "ci", is_flag=True, help="Exit 1 on a regression.")
@click.option("--strict", is_flag=True, help="Exit 1 unless a regression is ruled out.")
@click.option("--details", is_flag=True, help="Show every metric's samples.")
@format_options
@click.pass_obj
def compare(output: Output, /, ci: bool, strict: bool, details: bool, **settings: Any) -> int:
    """Compare the measurements that two saved results share."""
    report = api.compare_history(settings.pop("before"), settings.pop("after"), **_given(settings))
    if ci or strict:
        report = msgspec.structs.replace(report, gate=gate(report, strict=strict))
    output.answer(report, details=details)
    return 1 if report.gate and not report.gate.passed else 0


@history.command("export")
@click.argument("file", type=NEW_PATH, required=False)
@click.option("--output", "-o", "named", type=NEW_PATH, hidden=True)
@click.option("--id", "ids", type=_Id(), multiple=True, help="Only this entry. Can be repeated.")
@_filters
@click.option(
    "--format",
    type=click.Choice(["json", "csv"], case_sensitive=False),
    help="Default: CSV for a .csv file, else JSON.",
)
@click.option("--full", is_flag=True, help="Add the parts that can name commands and paths.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@click.option("--json", is_flag=True, expose_value=False, help="Print one JSON document.")
@click.pass_context
def export(ctx: click.Context, /, file: str | None, named: str | None, **settings: Any) -> None:
    """Write saved results to FILE, or print them, as JSON or CSV."""
    if file and file.removeprefix("#").isdecimal():
        ctx.fail(f"To export that entry, use --id {file.removeprefix('#')}.")
    if file is not None and named is not None:
        ctx.fail("Name the file once.")
    file = named if file is None else file
    only = HistoryFilter(**{name: settings.pop(name) for name in HistoryFilter.__struct_fields__})
    report = api.export_history(None if file == "-" else file, only=only, **settings)
    output: Output = ctx.obj
    if report.text is not None and output.front_end:
        holds = Notice(code="export-holds", severity="note", message=report.holds)
        output.answer(Verbatim(text=report.text, notices=(*report.notices, holds)))
    elif report.text is not None and report.format == "json":
        entries = msgspec.json.decode(report.text)["entries"]
        output.answer(report, text=None, entries=entries)
    else:
        output.answer(report)


def _confirm(output: Output, count: int) -> None:
    what = "the only entry" if count == 1 else f"all {count:,} entries"
    if not (output.front_end and sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("not-confirmed", f"That would delete {what}, for good.", "Add --yes.")
    if not click.confirm(f"Delete {what}, for good?"):
        raise Cancelled(message="Nothing was deleted.", hint="Answer y to delete.")


@history.command("delete")
@click.argument("ids", metavar="[ID]...", type=_Id(), nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Delete every entry, after asking.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@format_options
@click.pass_context
def delete(ctx: click.Context, ids: tuple[int, ...], everything: bool, yes: bool) -> None:
    """Delete saved results for good."""
    if bool(ids) == everything:
        ctx.fail("Name the entries to delete, or give --all.")
    chosen, notices = store.numbers() if everything else (list(ids), ())
    if everything and chosen and not yes:
        _confirm(ctx.obj, len(chosen))
    report = api.delete_history(chosen)  # only those counted: one saved since then stays
    ctx.obj.answer(msgspec.structs.replace(report, notices=notices + report.notices))


def command(name: str) -> click.Command:
    return history
