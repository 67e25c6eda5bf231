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
# Words that people try as commands: another tool's, which would mean something else here, or a tab.
INSTEAD = {
    "multi-gpu": "Use `estimate --training --gpus N`, whose --batch-size is for each GPU.",
    "monitor": "`processes` prints who holds the memory, and `--tab monitor` shows it live.",
    "review": "`analyze PATH` prints the findings, and `--tab review` opens them in the app.",
}


def gpu_name(typed: str) -> str:
    """`auto` or an index is this machine's, unless a card has that name. 4090 is no index."""
    if typed == "auto" or (typed.isdecimal() and len(typed) <= 2):
        from ..cards.naming import located

        if not located(typed):
            return "local" if typed == "auto" else f"local:{typed}"
    return typed


def _value(name: str, flag: str, value: str) -> str:
    if flag == "--gpu" and name in (*_JOBS, "kv-cache"):
        return gpu_name(value)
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
        if sized and any(other.partition("=")[0] == sized for other in args):
            raise click.UsageError(f"Choose one of {flag} and {sized}.")
        flag = sized or _FLAGS.get(name, {}).get(flag, flag)
        if flag not in valued:
            done.append(flag + equals + attached)
        elif (value := attached if equals else next(words, None)) is None:
            done.append(flag)
        else:
            unit = "MiB" * bool(sized and value[-1:].isdecimal())
            done += [flag, _value(name, flag, value) + unit]
    return done
