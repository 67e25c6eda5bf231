"""An option as SkyPilot's `resources`. Names follow SkyPilot 0.14 and its v8 catalogue.

Its accelerator names cover several cards each (`H100` is SXM, PCIe or NVL), so it is the instance
type that holds a task to the planned card.
"""

import re
from dataclasses import dataclass, field

from ..core.errors import InputError
from ..core.units import format_size
from ..schema.plan import PlanOption, PlanReport
from .handover import at_spot, region

# The clouds that we write tasks for, each with the form of its instance types.
_INSTANCE_TYPES = {
    "aws": r"[a-z][a-z0-9-]*\.(?:\d*x?large|metal[a-z0-9-]*)",
    "azure": r"Standard_\w+",
    "gcp": r"[a-z]\d[a-z]?-[a-z]+-\d+g?",
    "lambda": r"gpu_\d+x_\w+",
    "nebius": r"gpu-[a-z0-9-]+_\d+gpu-[a-z0-9-]+",
    "oci": r"[BV]M\.GPU[\w.-]+",
    "runpod": r"\d+x_[A-Za-z0-9-]+_SECURE",
    "vast": r"\d+x-\w+-\d+-\d+",
    "verda": r"\d+[A-Z][A-Za-z0-9.]+V",
}
_OTHER_SPELLINGS = {
    "lambdalabs": "lambda",
    "vastai": "vast",
    "vast.ai": "vast",
    "datacrunch": "verda",
}

_SAME_NAME = "B300 B200 GB200 GH200 A30 A40 A10 A10G L40S L40 L4 T4 P100 P4 MI300X"
_WITHOUT_SPACES = "A6000 A5000 A4500 A4000 5090 5080 5070 4090 4080 4070 4060 3090 3080 3070 3060"
_NAMES = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"RTX {model}": f"RTX{model}" for model in _WITHOUT_SPACES.split()},
    "H200 SXM": "H200",
    "H200 NVL": "H200",
    "H100 SXM": "H100",
    "H100 NVL": "H100",
    "H100 PCIe": "H100",
    "A100 SXM 80GB": "A100-80GB",
    "A100 PCIe 80GB": "A100-80GB",
    "A100 SXM 40GB": "A100",
    "A100 PCIe 40GB": "A100",
    "V100 SXM2 16GB": "V100",
    "V100 PCIe 16GB": "V100",
    "V100 SXM2 32GB": "V100-32GB",
    "RTX 6000 Ada": "RTX6000-Ada",
    "RTX PRO 6000 Server": "RTXPRO6000",
}
# None: SkyPilot has no name there that it can launch.
_NAMES_BY_CLOUD: dict[str, dict[str, str | None]] = {
    "lambda": {"RTX A6000": "A6000"},
    "nebius": {"RTX PRO 6000 Server": "RTX6000"},
    "verda": {
        "RTX PRO 6000 Server": "RTX-PRO-6000",
        "RTX 6000 Ada": "RTX-6000-Ada",
        "RTX A6000": "RTX-A6000",
    },
    "runpod": {
        "H200 SXM": "H200-SXM",
        "H100 SXM": "H100-SXM",
        "H100 NVL": "H100-NVL",
        "A100 SXM 80GB": "A100-80GB-SXM",
        "RTX 4000 Ada": "RTX4000-Ada",
        "RTX 5000 Ada": "RTX5000-Ada",
        "RTX PRO 4500": "RTXPRO4500",
        "RTX PRO 6000 Workstation": "RTXPRO6000-WK",
        **dict.fromkeys(("B300", "GH200", "H200 NVL", "A100 SXM 40GB", "A100 PCIe 40GB")),
        **dict.fromkeys(("GB200", "A10", "A10G", "T4", "P100", "P4")),
        **dict.fromkeys(("V100 SXM2 16GB", "V100 PCIe 16GB", "V100 SXM2 32GB")),
        **dict.fromkeys(("RTX 5070", "RTX 4070", "RTX 4060", "RTX 3060")),
    },
    "vast": {
        "A100 SXM 80GB": "A100",
        "A100 PCIe 80GB": "A100",
        "V100 SXM2 32GB": "V100",
        "RTX PRO 6000 Server": "RTXPRO6000S",
        "RTX PRO 6000 Workstation": "RTXPRO6000WS",
        "RTX 5070 Ti": "RTX5070",
        "RTX 4070 Ti SUPER": "RTX4070",
        "RTX 4070 Ti": "RTX4070",
        "RTX 4060 Ti 16GB": "RTX4060",
        "RTX 3090 Ti": "RTX3090",
        "RTX 3060 Ti": "RTX3060",
    },
}
_RUNPOD_COUNTRIES = "AU CA CZ DK FR IN IS JP NL NO RO SE SG US".split()
_ELSEWHERE = "Choose another option with --pick, or use --launch torchrun on that machine."
_CHECK = "Check the instance that `sky launch` proposes before you accept it."


@dataclass(kw_only=True)
class Resources:
    """`warnings` say how the launch may differ from the plan in its card or its price."""

    cloud: str | None = None
    location: tuple[str, ...] = ()
    accelerator: str | None = None
    instance_type: str | None = None
    spot: bool = False
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def resources(report: PlanReport, option: PlanOption) -> Resources:
    """Raises InputError if SkyPilot cannot be sent to that provider or card."""
    if option.kind == "own":
        raise InputError(
            "not-on-skypilot",
            f"This option is your own {option.gpu[:60]}, so SkyPilot has nothing to rent.",
            "Use --launch torchrun or --launch slurm, or choose an offer with --pick.",
        )
    if option.kind == "unpriced":
        return _any_cloud(option)
    cloud = _cloud(option)
    found = Resources(
        cloud=cloud,
        accelerator=(_NAMES | _NAMES_BY_CLOUD.get(cloud, {})).get(option.gpu),
        instance_type=_instance_type(cloud, option.instance or ""),
        spot=at_spot(report, option),
    )
    _locate(found, region(option))
    if cloud == "gcp":
        _on_gcp(found, option)
    elif cloud == "runpod":
        _on_runpod(found, option)
    elif cloud == "vast":
        _on_vast(found, option, keep_region=bool(report.request.regions))
    if not found.instance_type:
        if not found.accelerator:
            raise _no_name(option, f" on {cloud}")
        found.warnings.append(
            f"'{option.instance or ''}' is not in the form of SkyPilot's {cloud} instance types, "
            f"so it will choose any {found.accelerator}: the card and the price may differ. "
            + _CHECK
        )
    return found


def _no_name(option: PlanOption, where: str) -> InputError:
    return InputError(
        "not-on-skypilot",
        f"No name is known by which SkyPilot can rent the {option.gpu[:60]}{where}.",
        _ELSEWHERE,
    )


def _any_cloud(option: PlanOption) -> Resources:
    if option.gpu not in _NAMES:
        raise _no_name(option, "")
    name = _NAMES[option.gpu]
    warning = (
        f"The plan has no price for this card, so the cloud is left open. SkyPilot's {name} can "
        f"be another variant than the {option.gpu}, at any price. {_CHECK}"
    )
    return Resources(accelerator=name, warnings=[warning])


def _cloud(option: PlanOption) -> str:
    provider = (option.provider or "").casefold()
    cloud = _OTHER_SPELLINGS.get(provider, provider)
    if cloud not in _INSTANCE_TYPES:
        raise InputError(
            "not-on-skypilot",
            f"No SkyPilot task can be written for '{(option.provider or '')[:60]}'.",
            f"Plan with --provider and one of {', '.join(_INSTANCE_TYPES)}, or use --launch "
            "torchrun on that machine.",
        )
    return cloud


def _instance_type(cloud: str, listed: str) -> str | None:
    if cloud == "gcp":  # n1-highmem-8+1xT4 is a host and what is attached to it
        listed = listed.partition("+")[0]
    elif cloud == "oci":  # BM.GPU.GB200.4 (NVL72)
        listed = listed.partition(" (")[0]
    elif cloud == "nebius":  # a platform and a preset
        listed = listed.replace(" ", "_")
    return listed if re.fullmatch(_INSTANCE_TYPES[cloud], listed, re.ASCII) else None


def _locate(found: Resources, listed: str | None) -> None:
    # `infra` is split at slashes, and takes a star for any place.
    if listed and re.fullmatch(r"[\w ,.'()-]*[^\W_]", listed):
        found.location = (listed,)
    elif listed:
        _leave_region_open(found, listed)


def _leave_region_open(found: Resources, listed: str) -> None:
    found.location = ()
    found.warnings.append(
        f"SkyPilot has no region '{listed}', so it will choose one, and the price may differ."
    )


def _on_gcp(found: Resources, option: PlanOption) -> None:
    host = found.instance_type or ""
    if host.startswith("a3-megagpu"):
        found.accelerator = "H100-MEGA"
    if host.startswith("n1-") and not found.accelerator:  # alone, that is a machine with no GPU
        raise _no_name(option, " on gcp")
    if found.location and (zone := re.fullmatch(r"(.+\d)-[a-z]", found.location[0])):
        found.location = (zone[1], zone[0])


def _on_runpod(found: Resources, option: PlanOption) -> None:
    """SkyPilot's regions are countries, and RunPod's data centres are its zones."""
    listed = found.location[0] if found.location else ""
    if found.instance_type:
        found.accelerator = found.instance_type.split("_")[1]
    elif found.accelerator:
        found.instance_type = f"{option.instance_gpus:.0f}x_{found.accelerator}_SECURE"
        if len(listed) == 2 or any("community" in note.casefold() for note in option.notes):
            found.warnings.append(
                "The plan's price is for RunPod's community cloud. SkyPilot rents only from its "
                f"secure cloud, which costs more, and can cost twice as much. {_CHECK}"
            )
    if country := next((part for part in listed.split("-")[:2] if part in _RUNPOD_COUNTRIES), None):
        found.location = (country,) if country == listed else (country, listed)
    elif listed:
        _leave_region_open(found, listed)


def _on_vast(found: Resources, option: PlanOption, *, keep_region: bool) -> None:
    """SkyPilot searches Vast by the card's name and the continent, and takes the first host."""
    found.warnings.append(
        "Vast is a marketplace: the host that SkyPilot takes may charge more than the plan's price."
    )
    if option.gpu.endswith("GB") or option.gpu == "RTX 3060":
        found.warnings.append(
            f"Vast lists every memory size of the {option.gpu} under one name, and SkyPilot cannot "
            f"ask for one. Check with nvidia-smi that you got at least "
            f"{format_size(option.usable_bytes)}."
        )
    if found.location and not keep_region:
        found.location = ()
        found.notes.append(
            "The region is left open, as Vast's hosts come and go. Plan with --region to keep it."
        )
    elif found.location:
        found.notes.append("SkyPilot holds a Vast host only to the continent of this region.")
        if re.fullmatch(r"[A-Z]{2}, [A-Z]{2}", found.location[0]):
            found.location = (f", {found.location[0]}",)  # its spelling of a host with no state
