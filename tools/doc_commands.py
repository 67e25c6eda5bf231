"""Finds the `gpuplan` commands in the manual, and parses them as the real command line does."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click

from gpuplan_engine.cli.main import group

ROOT = Path(__file__).resolve().parents[1]
_SHELLS = ("", "sh", "bash", "zsh", "fish", "shell", "console", "powershell", "pwsh", "bat", "cmd")
_PROGRAM = re.compile(r"(\S*/)?gpuplan(\.exe)?")
_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
_INDENTED = re.compile(r"(?<=\n\n)(?: {4}.*\n)+")
_SPAN = re.compile(r"`([^`]+)`")
_WORD = re.compile(r"""#.*|\d?>&\d|\d?>>?|&&|\|\||[|;&()<]|(?:[^\s'"|;&()<>]|'[^']*'|"[^"]*")+""")
_SEPARATORS = ("&&", "||", "|", ";", "&", "(", ")")
_REDIRECT = re.compile(r"\d?>.*|<")
_PLACEHOLDER = re.compile(r"[A-Z][A-Z_]*(\.\.\.)?|\[.*\](\.\.\.)?|\.\.\.")


@dataclass(frozen=True)
class Example:
    """`text` is the whole shell line, and `args` follow the program's name in it."""

    page: str
    line: int
    text: str
    args: tuple[str, ...]
    inline: bool
    engine: bool  # as `python -m gpuplan_engine`


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def is_placeholder(word: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(word))


def _blank(match: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", match[0])


def without_blocks(text: str) -> str:
    """Every other character keeps its place."""
    return _INDENTED.sub(_blank, _FENCE.sub(_blank, text))


def _code(text: str) -> Iterator[tuple[int, str, bool]]:
    """Each line of shell and each span of code: its offset, its text, and whether it is a span."""
    blocks = [(m.start(2), m[2]) for m in _FENCE.finditer(text) if m[1] in _SHELLS]
    blocks += [(m.start(), m[0]) for m in _INDENTED.finditer(_FENCE.sub(_blank, text))]
    for start, block in blocks:
        for line in re.finditer(r"(?:.*\\\n)*.+", block):
            yield start + line.start(), line[0].replace("\\\n", " ").strip(), False
    for span in _SPAN.finditer(without_blocks(text)):
        yield span.start(), " ".join(span[1].replace("\\|", "|").split()), True


def simple_commands(line: str) -> list[list[str]]:
    """The words of each program that a shell line runs, still quoted, with their redirections."""
    line = re.sub(r'"\$\((.*)\)"', r"(\1)", line.removeprefix("$ "))
    found: list[list[str]] = [[]]
    for word in _WORD.findall(line):
        if word in _SEPARATORS:
            found.append([])
        elif not word.startswith("#"):
            found[-1].append(word)
    return [words for words in found if words]


def _ours(words: list[str]) -> tuple[tuple[str, ...], bool] | None:
    """The arguments, if this runs gpuplan, and whether it is the bare engine."""
    end = next((at for at, word in enumerate(words) if _REDIRECT.fullmatch(word)), None)
    words = ["".join(shlex.split(word.replace("\\", "/"))) for word in words[:end]]
    while words and re.match(r"\w+=", words[0]):
        words = words[1:]
    if words[:1] == ["ssh"]:
        words = next((words[at:] for at, w in enumerate(words) if _PROGRAM.fullmatch(w)), [])
    if words[1:3] == ["-m", "gpuplan_engine"]:
        return tuple(words[3:]), True
    is_folder = bool(words) and words[0].startswith(("~", "%", "$", "/")) and not words[1:]
    if words and _PROGRAM.fullmatch(words[0]) and not is_folder:
        return tuple(words[1:]), False
    return None


def examples_in(text: str, page: str) -> list[Example]:
    found = []
    for offset, code, inline in sorted(_code(text)):
        for words in simple_commands(code) if "gpuplan" in code else ():
            if ours := _ours(words):
                line = text.count("\n", 0, offset) + 1
                found.append(Example(page, line, code, ours[0], inline, ours[1]))
    return found


def examples(page: Path) -> list[Example]:
    return examples_in(page.read_text("utf-8"), page.relative_to(ROOT).as_posix())


def _check_values(ctx: click.Context, values: dict[str, object], *, inline: bool) -> None:
    for param in ctx.command.params:
        given = values.get(param.name or "")
        items = given if isinstance(given, list | tuple) else [given]
        words = [item for item in items if isinstance(item, str)]
        if param.required and not words and not inline:
            raise click.MissingParameter(ctx=ctx, param=param)
        for word in words:
            if not is_placeholder(word) and not isinstance(param.type, click.Path | click.File):
                param.type(word, param, ctx)


def parse(example: Example) -> tuple[str, ...]:
    """The names of the command and its subcommand. Raises `click.UsageError`, and runs nothing.

    In a sentence, a command may be named without its arguments, or its last flag's value.
    """
    args = [word for word in example.args if not word.startswith("[")]
    ctx = click.Context(group, info_name="gpuplan", **group.context_settings)
    names: list[str] = []
    while True:
        command = ctx.command
        try:
            values, rest, _ = command.make_parser(ctx).parse_args(list(args))
        except click.BadOptionUsage as error:
            if not (example.inline and args[-1] == error.option_name):
                raise
            args.pop()
            continue
        _check_values(ctx, values, inline=example.inline or bool({"--help", "-h"} & {*args}))
        if not rest or all(word == "..." for word in rest):
            return tuple(names)
        if not isinstance(command, click.Group):
            raise click.UsageError(f"There is no place for {shlex.join(rest)}.")
        if is_placeholder(rest[0]):
            return tuple(names)
        name, inner, args = command.resolve_command(ctx, rest)
        assert name and inner
        names.append(name)
        ctx = click.Context(inner, parent=ctx, info_name=name, **inner.context_settings)


def commands(
    command: click.Command = group, names: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], click.Command]]:
    """Every command and subcommand, by its names."""
    yield names, command
    if isinstance(command, click.Group):
        ctx = click.Context(command)
        for name in command.list_commands(ctx):
            if inner := command.get_command(ctx, name):
                yield from commands(inner, (*names, name))
