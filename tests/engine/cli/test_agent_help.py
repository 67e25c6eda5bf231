"""What the patching and card commands say to someone who is new to them."""

import shlex

import click
import pytest

from gpuplan_engine.cli.agent import agent
from gpuplan_engine.cli.cards import bundle, validate

MAIN = ("optimize", "show-plan", "trial", "approve", "apply", "rollback", "status", "list")


@pytest.mark.parametrize("command", [*map(agent.commands.get, MAIN), validate, bundle], ids=str)
def test_each_has_examples_that_parse(command):
    lines = [shlex.split(line) for line in command.help.splitlines() if "  gpuplan " in line]
    assert lines
    for words in lines:
        command.make_context(command.name, words[words.index(command.name) + 1 :])


@pytest.mark.parametrize(
    "line", ["approve run-1a2b3c4d --confirm APPLY 9f8e", "apply run-1a2b3c4d --test python a.py"]
)
def test_words_without_quotes_are_refused_with_the_cause(line):
    name, *words = line.split()
    with pytest.raises(click.UsageError, match="needs quotes"):
        agent.commands[name].make_context(name, words)
