"""The types of a --gpu that takes an index, which may be written as for `estimate`: local:1."""

import re
from typing import Any

import click


class _AlsoLocal(click.types.IntParamType):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str):
            value = re.sub(r"(?i)^\s*local:", "", value)
            if not re.fullmatch(r"\s*[-+]?\d[\d_]*\s*", value):
                self.fail("here it takes one GPU's index, such as 0 or local:0.", param, ctx)
        return super().convert(value, param, ctx)


class _Bounded(_AlsoLocal, click.IntRange):
    name = click.IntRange.name


INDEX, INDEX_FROM_ZERO = _AlsoLocal(), _Bounded(0)
