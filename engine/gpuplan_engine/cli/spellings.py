"""The spellings of torch-kitsune, vramsuite and gpuboost, rewritten as ours before parsing."""

import click

_JOBS = ("estimate", "predict", "lora", "plan")
_OF_JOBS = {
    "-b": "--batch-size",
    "-s": "--input-shape",
    "-d": "--dtype",
    "-o": "--optimizer",
    "-g": "--gpu",
    "-r": "--lora-rank",
    "-v": "--details",
    "--verbose": "--details",
    "--max-batch-size": "--sweep=batch",
}
_FLAGS = dict.fromkeys(_JOBS, _OF_JOBS) | {
    "kv-cache": {"-b": "--batch-size", "-s": "--seq-len", "-d": "--dtype", "-g": "--gpu"},
    "doctor": {"-v": "--details", "--verbose": "--details", "-o": "--save", "--output": "--save"},
    "processes": {"-w": "--watch"},
}
_MEBIBYTES = {"estimate": {"--available-mb": "--budget", "--reserve-mb": "--reserve"}}
_SUBCOMMANDS = {
    "dataset": {"collect-outcomes": "collect"},
    "model": {
        "evaluate-baselines": "evaluate",
        "train-neural": "train",
        "list-artifacts": "list",
        "show-artifact": "show",
        "check-artifact": "check",
        "validate-artifact": "validate",
    },
}
# Commands of theirs that would mean something else here.
INSTEAD = {"multi-gpu": "Use `estimate --training --gpus N`, whose --batch-size is for each GPU."}


def _value(name: str, flag: str, value: str) -> str:
    if flag == "--format" and value in ("table", "plain"):
        return "text"
    is_ours = value == "auto" or (value.isdecimal() and len(value) <= 2)  # 4090 is a card
    if flag == "--gpu" and name in (*_JOBS, "kv-cache") and is_ours:
        from ..cards.naming import located

        if not located(value):
            return "local" if value == "auto" else f"local:{value}"
    if (name, flag) == ("benchmark", "--device") and value.isdecimal():
        return f"cuda:{value}"
    return value


def ours(name: str, command: click.Command, args: list[str]) -> list[str]:
    """`args` follow the command's name. Other flags' values, and all after `--`, stay as typed."""
    if isinstance(command, click.Group):
        return [_SUBCOMMANDS.get(name, {}).get(word, word) for word in args[:1]] + args[1:]
    options = [param for param in command.params if isinstance(param, click.Option)]
    valued = {flag for option in options if not option.is_flag for flag in option.opts}
    valued -= {"--sweep"}  # its value may be left out
    words = iter(args)
    done: list[str] = []
    for word in words:
        if word == "--":
            return [*done, word, *words]
        flag, equals, attached = word.partition("=") if word.startswith("--") else (word, "", "")
        sized = _MEBIBYTES.get(name, {}).get(flag)
        flag = sized or _FLAGS.get(name, {}).get(flag, flag)
        if flag not in valued:
            done.append(flag + equals + attached)
        elif (value := attached if equals else next(words, None)) is None:
            done.append(flag)
        else:
            done += [flag, f"{value}MiB" if sized else _value(name, flag, value)]
    return done
