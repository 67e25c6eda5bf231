"""The types of the arguments and flags that may name a file or a folder."""

from typing import Any

import click

from ..core.paths import typed_path


class TypedPath(click.types.StringParamType):
    def __init__(self, *, new: bool = False) -> None:
        self.new = new

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return typed_path(value, new=self.new)


PATH, NEW_PATH = TypedPath(), TypedPath(new=True)
