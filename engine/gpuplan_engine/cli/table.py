"""Every command: its module, its schema, and its place in `--help`. Nothing here imports one."""

from typing import NamedTuple

COMPLETE_VARIABLE = "_GPUPLAN_COMPLETE"  # set by a shell that is asking for completions


class Entry(NamedTuple):
    """`module` is in this package, and has `command(name)`. With no `schema`, it is the name."""

    name: str
    module: str
    summary: str
    schema: str | None = None


class Task(NamedTuple):
    title: str
    examples: tuple[str, ...]
    commands: tuple[Entry, ...]


TASKS = (
    Task(
        "Will it fit?",
        (
            "estimate example:llama-3.1-8b --qlora --amp bf16 --gpu l4 --advice",
            "dry-run train.py --gpu t4 -- --batch-size 64",
        ),
        (
            Entry("estimate", "estimate", "Peak memory of a model, weight files or a workflow"),
            Entry("predict", "estimate", "The same, for training", "estimate"),
            Entry("lora", "estimate", "The same, for LoRA beside full fine-tuning", "estimate"),
            Entry("dry-run", "dry_run", "Your own training script, run without a GPU"),
            Entry("kv-cache", "serving", "Serving: how many users and tokens fit"),
            Entry("explain-oom", "oom", "Why PyTorch ran out of memory, and what to do"),
        ),
    ),
    Task(
        "Where does it run cheapest?",
        ("plan example:llama-3.1-8b --qlora --amp bf16 --tokens 100M",),
        (
            Entry("plan", "plan", "The cheapest and the fastest machine for a job"),
            Entry("prices", "prices", "List or refresh the prices, or add your own"),
            Entry("list-gpus", "gpus", "The GPUs that --gpu knows, with their usable memory"),
        ),
    ),
    Task(
        "What is my GPU, and who is using it?",
        ("processes --watch 10",),
        (
            Entry("doctor", "doctor", "This machine's GPUs and software, and what is wrong"),
            Entry("info", "doctor", "The same as doctor", "doctor"),
            Entry("processes", "processes", "Who holds the memory"),
            Entry("transfer", "transfer", "Measure copies between RAM and a GPU"),
            Entry("save-card", "cards", "Save this machine as a card, for --gpu"),
            Entry("validate", "cards", "Check a card or a .vramcard"),
            Entry("bundle", "cards", "Zip a card to share, with names masked"),
        ),
    ),
    Task(
        "Model files and ComfyUI",
        ("estimate --workflow wan.json --models-dir ~/ComfyUI --gpu rtx-4080",),
        (
            Entry("inspect", "weights", "What a model file holds, from its header"),
            Entry("analyze-workflow", "workflows", "What a workflow loads and runs"),
            Entry("profile", "profiles", "Record the peak VRAM of ComfyUI's jobs"),
        ),
    ),
    Task(
        "Which edits are worth it, and did they help?",
        ("analyze train.py --patch",),
        (
            Entry("analyze", "review", "Find problems in PyTorch code, without running it"),
            Entry("agent", "agent", "Approve, apply and roll back a patch"),
            Entry("compare", "compare", "Two commands, saved results or cards"),
            Entry("benchmark", "benchmark", "Which precision, batch and loader settings pay"),
            Entry("history", "history", "The results that you saved"),
            Entry("dataset", "dataset", "What fixes did in past runs"),
            Entry("model", "model", "Learn from past runs which fixes pay"),
            Entry("demo", "demo", "The whole chain, on a bundled workload"),
        ),
    ),
    Task(
        "Setting up",
        ("settings set gpu rtx-4090",),
        (
            Entry("settings", "settings", "Show or change your defaults"),
            Entry("completion", "completion", "Tab completion for bash, zsh, fish or PowerShell"),
        ),
    ),
)
COMMANDS = {entry.name: entry for task in TASKS for entry in task.commands}
SCHEMAS = {name: entry.schema or name for name, entry in COMMANDS.items()}
