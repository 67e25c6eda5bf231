"""The manual's commands parse, its links lead somewhere, and it leaves no command or flag out."""

import re
import runpy
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import click
import pytest

ROOT = Path(__file__).parents[2]
docs = SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "doc_commands.py")))


@cache
def text_of(page):
    return page.read_text("utf-8")


def refusal(example):
    try:
        docs.parse(example)
    except click.UsageError as error:
        return f"{example.page}:{example.line}: {error.format_message()}"
    return None


def anchors(text):
    """As GitHub makes them."""
    found = []
    for title in re.findall(r"^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", text), re.M):
        title = re.sub(r"\]\(.*?\)", "", title)
        found.append(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-"))
    return {*found, *(f"{name}-{n}" for name in found for n in range(1, found.count(name)))}


def links(page):
    prose = re.sub(r"`[^`]+`", "", docs.without_blocks(text_of(page)))
    for link in re.findall(r'\]\(([^)\s]+)\)|<img src="([^"]+)"', prose):
        path, _, anchor = unquote("".join(link)).partition("#")
        if ":" not in path:
            yield (page.parent / path).resolve() if path else page, anchor


def test_commands_are_found_wherever_they_stand():
    text = (
        "Use `gpuplan agent\nlist`, not `gpuplan_engine.api` or `~/.cache/gpuplan`.\n\n"
        "    cat log | gpuplan explain-oom > why.txt  # gpuplan no\n\n"
        '```sh\nA=1 .venv/bin/gpuplan compare --run "a | b" \\\n  c && ssh -t box gpuplan\n'
        'eval "$(python -m gpuplan_engine info)"\n```\n\n```text\ngpuplan says\n```\n'
    )
    assert [(found.line, found.args) for found in docs.examples_in(text, "a.md")] == [
        (1, ("agent", "list")),
        (4, ("explain-oom",)),
        (7, ("compare", "--run", "a | b", "c")),
        (7, ()),
        (9, ("info",)),
    ]


@pytest.mark.parametrize(
    "line",
    [
        "estimat MODEL",
        "estimate MODEL --no-such-flag",
        "estimate MODEL --batch-size many",
        "estimate MODEL --gpu",
        "agent undo RUN",
        "agent status",
        "list-gpus t4",
    ],
)
def test_a_wrong_command_is_caught(line):
    (example,) = docs.examples_in(f"```sh\ngpuplan {line}\n```\n", "a.md")
    assert refusal(example)


def test_every_command_in_the_manual_parses():
    found = [example for page in docs.pages() for example in docs.examples(page)]
    assert len(found) > 100
    assert list(filter(None, map(refusal, found))) == []


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in docs.pages()
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(text_of(target)))
    ]
    assert broken == []


def test_every_page_can_be_reached_from_the_readme():
    reached = [ROOT / "README.md"]
    for page in reached:
        reached += {target for target, _ in links(page) if target in docs.pages()} - {*reached}
    assert {*docs.pages()} - {*reached} == set()


def test_every_command_and_visible_flag_is_on_a_page_that_names_the_command():
    texts = [text_of(page) for page in docs.pages() if page.name != "migrating.md"]
    missing = []
    for names, command in docs.commands():
        named = [
            text
            for text in texts
            if all(re.search(rf"(`|gpuplan )([a-z]+ )?{name}[ `\n]", text) for name in names)
        ]
        shared = text_of(ROOT / "docs" / "estimate.md") if names == ("plan",) else ""
        flags = {"--json", *re.findall(r"(?<![\w-])--?[a-z][\w-]*", "\n".join([*named, shared]))}
        missing += [" ".join(names)] * (not named)
        missing += [
            " ".join([*names, param.opts[-1]])
            for param in command.params
            if isinstance(param, click.Option)
            and not param.hidden
            and flags.isdisjoint({*param.opts, *param.secondary_opts})
        ]
    assert missing == []
