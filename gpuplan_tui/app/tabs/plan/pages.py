"""What the Plan tab says in place of a plan, and beneath one."""

from rich.text import Text

from gpuplan_engine.api import InputError, PlanReport

from ....present.estimate import alerts

PLANNING = Text.assemble(
    (" PLANNING ", "bold reverse"),
    "\n\nEach machine for rent is judged for the Estimate tab's job: whether it fits, how fast it "
    "would run, and what the whole job would cost.\n\n"
    "Press e to set the job's size, or 4 to change the job.",
)


def not_traced() -> InputError:
    return InputError(
        "unsupported-model",
        "A plan needs a model that can be traced, and the Estimate tab has a workflow or model "
        "files.",
        "Press 4, then ) and ( to find the smallest GPU that fits them. To plan, name a hub id or "
        "a config there.",
    )


def held(model: str) -> InputError:
    return InputError(
        "restored",
        f"Your last job, {model}, is restored, and waits: planning it may run the model's code or "
        "ask the hub.",
        "Press r to plan it, or 4 to see it. Ctrl+N starts afresh.",
    )


def status(report: PlanReport, own_gpu: str | None) -> Text:
    """`own_gpu` is the target, if it is on this machine."""
    count = len(report.notices) + len(report.assumptions)
    parts = [Text.assemble(("a", "bold"), (f" shows {count} notes", "dim"))]
    if only := report.request.job.gpu:
        parts.insert(0, Text.assemble((f"Only {only}; g", "bold"), (" plans on every card", "dim")))
    elif own_gpu:
        parts.append(Text.assemble(("g", "bold"), (f" plans on {own_gpu}", "dim")))
    best = next((option for option in report.options if option.id == report.best_value), None)
    if not (report.request.all_gpus or report.script):
        parts.append(Text.assemble(("One GPU; G", "bold"), (" uses all", "dim")))
    elif (gpus := report.request.job.gpus) > 1:
        parts.append(Text.assemble((f"Only {gpus} GPUs", "bold"), (", as in Estimate", "dim")))
    elif best and best.gpus > 1:
        parts.append(Text.assemble(("G", "bold"), (" for one GPU", "dim")))
    parts += [Text.assemble(label, " ", said) for label, said in alerts(report)[:1]]
    return Text("  ").join(parts)
