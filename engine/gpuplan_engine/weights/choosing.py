"""Decides, from names alone, which of a folder's files are the model."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..core.errors import InputError
from ..core.text import first_few
from ..schema.common import Notice
from ..sources.headers import SAFETENSORS, SUFFIXES

MOST_LISTED = 40

SHARD = re.compile(r"(.*)-([0-9]{5,6})-of-([0-9]{5,6})(\..+)", re.DOTALL)
_INDEX = re.compile(r"(.*)(\.(?:safetensors|bin))\.index(\.\w+)?\.json", re.IGNORECASE | re.DOTALL)
_VARIANT = re.compile(r"[._-](fp32|fp16|bf16|f32|f16|fp8|non_ema|ema)$")
_USUAL = ("model", "diffusion_pytorch_model", "pytorch_model", "adapter_model")
_NO_MODEL = re.compile(
    r"training_args|optimizer|scheduler|scaler|rng_state.*|openvino_.*|.*imatrix.*|tokenizer.*"
)


@dataclass(frozen=True)
class Candidate:
    """One copy of a model. `name` is its index, or else its only or first file."""

    name: str
    folder: str
    stem: str
    variant: str
    suffix: str
    sharded: bool

    @property
    def rank(self) -> tuple[bool, int, bool, str, bool, bool, str]:
        """In the order in which transformers and diffusers look."""
        return (
            self.stem == "adapter_model",
            0 if self.suffix in SAFETENSORS else 1,
            bool(self.variant),
            self.variant,
            self.sharded,
            not is_index(self.name),
            self.name,
        )


def is_index(name: str) -> bool:
    return bool(_INDEX.fullmatch(name))


def _candidate(name: str) -> Candidate | None:
    folder, file = posixpath.split(name)
    file = file.lower()
    if index := _INDEX.fullmatch(file):
        file = index[1] + (index[3] or "") + index[2]
    if shard := SHARD.fullmatch(file):
        file = shard[1].removesuffix(".safetensors") + shard[4]
    stem, suffix = posixpath.splitext(file)
    if suffix not in SUFFIXES or _NO_MODEL.fullmatch(stem):
        return None
    variant = _VARIANT.search(stem) if suffix != ".gguf" else None
    if variant:
        stem = stem[: variant.start()]
    elif suffix != ".gguf" and stem.partition(".")[0] in _USUAL and not stem[-1].isdigit():
        stem, _, rest = stem.partition(".")
        return Candidate(name, folder, stem, rest, suffix, bool(index or shard))
    stem += suffix if suffix == ".gguf" else ""
    return Candidate(
        name, folder, stem, variant[1] if variant else "", suffix, bool(index or shard)
    )


def candidates(names: Iterable[str]) -> list[Candidate]:
    """Best first. The shards and the index of one model are one candidate."""
    found = sorted(filter(None, map(_candidate, names)), key=lambda candidate: candidate.rank)
    copies: dict[tuple[object, ...], Candidate] = {}
    for each in found:
        copies.setdefault((each.folder, each.stem, each.variant, each.suffix, each.sharded), each)
    return list(copies.values())


def usual(found: Iterable[Candidate], folder: str) -> Candidate | None:
    return next((each for each in found if each.folder == folder and each.stem in _USUAL), None)


def listed(names: Sequence[str], most: int = MOST_LISTED) -> str:
    return first_few(names, most)


def choose(found: Sequence[Candidate], where: str, folder: str = "", tag: str = "") -> Candidate:
    """The best copy of the only model. With several models, it asks which."""
    if not found:
        hint = "Name a safetensors, GGUF or torch file, or the folder that holds it."
        raise InputError("no-weights", f"{where} holds no model files.", hint)
    if not tag and (first := usual(found, folder)):
        return first
    models = [each for each in found if "mmproj" not in each.stem] or found
    if tag:
        ending = re.compile(rf"(?:^|[._-]){re.escape(tag.lower())}\.gguf$")
        tagged = [each for each in models if ending.search(each.stem)]
        if not tagged:
            names = listed(sorted(each.name for each in models))
            message = f"{where} has no GGUF file tagged {tag}."
            raise InputError("model-not-found", message, f"It has {names}.")
        models = tagged
    if len({(each.folder, each.stem) for each in models}) == 1:
        return models[0]
    choices = sorted(each.name for each in models)
    kind = "GGUF models" if all(each.suffix == ".gguf" for each in models) else "models"
    raise InputError(
        "several-models",
        f"{where} holds {len(choices):,} {kind}. Which one?",
        f"Name one as {where.rstrip('/')}/FILE, where FILE is one of: {listed(choices)}.",
    )


def passed_over(found: Iterable[Candidate], chosen: Sequence[Candidate]) -> list[Notice]:
    others = sorted(each.name for each in found if each not in chosen)
    message = (
        f"Counted {listed([each.name for each in chosen], 8)}. "
        f"Not counted: {listed(others, 8)}. Name a file to read it instead."
    )
    return [Notice(code="other-files", severity="note", message=message)] if others else []
