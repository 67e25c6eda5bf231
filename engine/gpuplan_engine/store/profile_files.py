"""Stored workflow profiles: one file for each configuration, replaced whole."""

import datetime
import hashlib
import itertools
import re
import threading
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ..core.files import write_atomically
from ..core.text import clean
from ..schema.common import Notice
from ..schema.profiles import Profile, Run
from . import versioned
from .locks import taking_turns
from .paths import data_folder

_KIND, _VERSION = "gpuplan.workflow-profile", 1
IMPORTED = "vramsuite-"
LARGEST_BYTES = 4 << 20
RUNS_KEPT = 100  # for each GPU
MOST_BYTES, MOST_SECONDS = 1 << 50, 1e8
_saving = threading.Lock()


class _Header(msgspec.Struct, frozen=True):
    schema: str


def folder() -> Path:
    return data_folder() / "profiles"


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def stem(config_hash: str) -> str:
    return config_hash if re.fullmatch(r"[0-9a-f]{1,64}", config_hash) else digest(config_hash)


def moment(run: Run) -> datetime.datetime:
    when = datetime.datetime.fromisoformat(run.measured_at)
    return when if when.tzinfo else when.replace(tzinfo=datetime.UTC)


def document(profile: Profile) -> dict[str, Any]:
    """As it is written, in JSON's own types."""
    fields = msgspec.json.decode(msgspec.json.encode(profile))
    return {"schema": f"{_KIND}/{_VERSION}", **fields}


def _checked(run: Run) -> Run:
    moment(run)
    sizes = (run.peak_bytes, run.gpu_memory_bytes)
    if not (
        all(size is None or 0 < size < MOST_BYTES for size in sizes)
        and 0 <= (run.start_bytes or 0) < MOST_BYTES
        and 0 <= (run.run_seconds or 0) < MOST_SECONDS
        and (run.peak_bytes is None or run.basis)
    ):
        raise ValueError("an impossible figure")
    return replace(run, gpu=run.gpu and clean(run.gpu), measured_at=clean(run.measured_at))


def _parsed(text: str) -> Profile:
    kind, _, version = msgspec.json.decode(text, type=_Header).schema.partition("/")
    if kind != _KIND:
        raise versioned.Unusable(
            "is not one of gpuplan's (`gpuplan profile --import` reads others)"
        )
    versioned.check_version(int(version), _VERSION)
    found = msgspec.json.decode(text, type=Profile)
    return replace(
        found,
        config_hash=clean(found.config_hash),
        models=tuple(map(clean, found.models)),
        runs=tuple(map(_checked, found.runs)),
    )


def _read(path: Path) -> Profile | None:
    return versioned.read(path, LARGEST_BYTES, _parsed)


def _unreadable(message: str) -> Notice:
    return Notice(code="profile-unreadable", severity="warning", message=clean(message))


def _merged(runs: Iterable[Run]) -> tuple[Run, ...]:
    """Each once, oldest first, and only the newest of each GPU."""
    once: dict[str, Run] = {}
    for run in runs:
        once.setdefault(run.id, run)
    by_gpu = defaultdict[str | None, list[Run]](list)
    for run in sorted(once.values(), key=lambda run: (moment(run), run.id)):
        by_gpu[run.gpu].append(run)
    return tuple(sorted((r for some in by_gpu.values() for r in some[-RUNS_KEPT:]), key=moment))


def stored(*prefixes: str) -> tuple[list[tuple[Path, Profile]], list[Notice]]:
    """Those whose names start so, or all; newest first, and each configuration once."""
    found: dict[tuple[str, str], tuple[Path, Profile]] = {}
    notices = []
    try:
        paths = sorted(folder().iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return [], []
    except OSError as error:
        return [], [_unreadable(f"The profiles in {folder()} cannot be read ({error.strerror}).")]
    for path in paths:
        if path.suffix != ".json" or not path.name.startswith(prefixes or ""):
            continue
        try:
            profile = _read(path)
        except versioned.Unusable as why:
            notices.append(_unreadable(f"The stored profile {path} {why} and is not used."))
            continue
        if profile and profile.runs:
            key = profile.source, profile.config_hash
            earlier = found[key][1].runs if key in found else ()
            found[key] = path, replace(profile, runs=_merged((*earlier, *profile.runs)))
    return sorted(found.values(), key=lambda one: moment(one[1].runs[-1]), reverse=True), notices


def save(profile: Profile) -> tuple[Path, int, list[Notice]]:
    """Adds its runs to those stored, and says how many were new. Raises `OSError`.

    A file that cannot be read stays as it is, and the runs go to the next name.
    """
    name = IMPORTED * (profile.source == "vramsuite") + stem(profile.config_hash)
    notices = []
    with _saving, taking_turns(data_folder() / "profiles.lock"):
        for number in itertools.count(1):
            path = folder() / (f"{name}.json" if number == 1 else f"{name}.{number}.json")
            try:
                before = _read(path)
            except versioned.Unusable as why:
                if not path.exists():  # it is the folder that is at fault
                    raise OSError(0, f"it {why}") from None
                notices.append(_unreadable(f"The stored profile {path} {why} and is left alone."))
                continue
            if before is None or before.config_hash == profile.config_hash:
                break
        earlier = before.runs if before else ()
        runs = _merged((*earlier, *profile.runs))
        if added := len({run.id for run in runs} - {run.id for run in earlier}):
            text = msgspec.json.encode(document(replace(profile, runs=runs)))
            write_atomically(path, msgspec.json.format(text) + b"\n")
    return path, added, notices
