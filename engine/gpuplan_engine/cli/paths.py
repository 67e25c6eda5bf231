"""The types of the arguments and flags that may name a file or a folder."""

from typing import TYPE_CHECKING, Any

import click

from ..core.paths import typed_path

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class TypedPath(click.types.StringParamType):
    def __init__(self, *, new: bool = False) -> None:
        self.new = new

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return typed_path(value, new=self.new)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        return [CompletionItem(incomplete, type="file")]


PATH, NEW_PATH = TypedPath(), TypedPath(new=True)
