"""A command whose `--help` has examples and titled sections, and that answers likely slips."""

from collections.abc import Mapping, Sequence
from typing import Any

import click


class Sectioned(click.Command):
    """`sections` has each title's flags, parted by spaces; a flag in none comes under Options.

    `instead` says what to write in place of flags that the command lacks.
    """

    def __init__(
        self,
        name: str,
        *,
        sections: Mapping[str, str],
        examples: Sequence[str],
        instead: Mapping[str, str],
        **settings: Any,
    ) -> None:
        super().__init__(name, **settings)
        self.sections, self.examples, self._instead = sections, examples, instead

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            for flags, words in self._instead.items():
                if error.option_name.replace("_", "-") in flags.split():
                    message = f"No such option '{error.option_name}'. {words}"
                    raise click.NoSuchOption(error.option_name, message, ctx=ctx) from None
            raise

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write("\nExamples:\n")
        for example in self.examples:
            formatter.write(f"  gpuplan {example}\n")
        records = {
            param.opts[0]: record
            for param in self.get_params(ctx)
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx))
        }
        for title, flags in (*self.sections.items(), ("Options", None)):
            names = [*records] if flags is None else flags.split()
            if rows := [records.pop(name) for name in names if name in records]:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=22)
