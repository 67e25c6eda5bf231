"""vramsuite's workflow profiles, stored as ours with the inputs that they are matched on."""

import datetime
from pathlib import Path
from typing import Any

from ..cards.documents import NotJson, read_json
from ..cards.reading import WORKFLOW_PROFILE, schema_of
from ..core.errors import InputError
from ..core.paths import typed_path
from ..core.text import clean
from ..core.units import MIB
from ..schema.common import Notice
from ..schema.profiles import Profile, ProfileImportReport, Run, Value
from ..store import profile_files
from ..store.profile_files import MOST_BYTES, MOST_SECONDS
from ..store.profile_matching import size_of, steps_of
from ..store.profiles import listed
from .locating import in_catalog

MOST_FILES = 2000
_MOST_ENTRIES = 256
_KNOWN_SCHEMA = f"{WORKFLOW_PROFILE}0.3"
_LATENT_KEYS = "node_type width height length num_frames batch_size".split()
_STEP_RANGE_KEYS = "start_at_step end_at_step start_step end_step".split()
_SAMPLER_KEYS = "node_type steps cfg sampler_name scheduler denoise".split() + _STEP_RANGE_KEYS
# vramsuite counts cached nodes and does not name them, so only the time shows that none sampled.
_LEAST_WARM_SECONDS = 1.0
_HINT = "Name vramsuite's profiles folder, or one file in it."


def _refused(path: Path, why: str) -> InputError:
    return InputError("not-a-profile", f"{path} {why}", _HINT)


def _notice(code: str, message: str) -> Notice:
    return Notice(code=code, severity="warning", message=clean(message))


def _figure(value: Any, below: float) -> float | None:
    return value if type(value) in (int, float) and 0 <= value < below else None


def _bytes(mib: Any) -> int | None:
    figure = _figure(mib, MOST_BYTES / MIB - 1)
    return None if figure is None else round(figure * MIB)


def _count(value: Any) -> int | None:
    figure = _figure(value, 1 << 31)
    return None if figure is None else int(figure)


def _run(row: Any) -> Run | str:
    """Or why it does not count."""
    try:
        when = datetime.datetime.fromisoformat(row["measured_at"])
        when = when.astimezone(datetime.UTC) if when.tzinfo else when.replace(tzinfo=datetime.UTC)
    except (TypeError, KeyError, ValueError, OverflowError):
        return "damaged"
    if row.get("status") != "success":
        return "failed or interrupted"
    seconds, peak = _figure(row.get("run_seconds"), MOST_SECONDS), _bytes(row.get("peak_mb"))
    cached, total = _count(row.get("cached_nodes")), _bytes(row.get("gpu_total_mb"))
    if cached and seconds is not None and seconds < _LEAST_WARM_SECONDS:
        return "cached"
    if not (peak or seconds):
        return "with no peak or time"
    if peak and total and peak > total:
        return "with a peak above the card's memory"
    gpu = row["gpu"][:120] if isinstance(row.get("gpu"), str) else None
    return Run(
        id=profile_files.digest(row.get("prompt_id"), when.isoformat()),
        measured_at=when.isoformat(timespec="milliseconds"),
        gpu=gpu or None,
        catalog_gpu=in_catalog(gpu, total),
        gpu_memory_bytes=total or None,
        peak_bytes=peak or None,
        # vramsuite reads it once the job is under way, so only a warm run's is from before.
        start_bytes=None if row.get("freed_before") else _bytes(row.get("start_mb")),
        basis="process" if peak else None,
        run_seconds=seconds,
        samples=_count(row.get("samples")),
        cached_nodes=cached,
    )


def _value(value: Any) -> Value:
    if isinstance(value, str):
        return value[:80]
    if type(value) not in (int, float) or abs(value) >= 1 << 31:
        return None
    return int(value) if value == int(value) else float(value)


def _entries(path: Path, data: dict[str, Any], key: str) -> list[dict[str, Any]]:
    rows = data.get(key) or []
    if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
        raise _refused(path, f"is damaged: its {key} are not a list of objects.")
    if len(rows) > _MOST_ENTRIES:
        raise _refused(path, f"has more than {_MOST_ENTRIES} {key}.")
    return rows


def _settings(rows: list[dict[str, Any]], keys: list[str]) -> tuple[dict[str, Value], ...]:
    kept = ({key: _value(row[key]) for key in keys if key in row} for row in rows)
    return tuple(sorted(kept, key=ascii))


def _read(path: Path) -> tuple[Profile, list[str], list[Notice]]:
    """With why each run that was left out does not count."""
    try:
        data = read_json(path)
    except NotJson as error:
        raise _refused(path, error.why) from None
    except InputError as error:
        if error.code == "not-a-card":
            raise _refused(path, "is a zip: unpack it first.") from None
        raise
    schema = schema_of(data) or ""
    if not schema.startswith(WORKFLOW_PROFILE):
        has = f"its schema is {schema[:40]}" if schema else "it has no schema"
        raise _refused(path, f"is not a vramsuite profile: {has}, not {WORKFLOW_PROFILE}...")
    names = [model.get("name") for model in _entries(path, data, "models")]
    models = sorted({name[:260] for name in names if isinstance(name, str) and name})
    if not models or not all(isinstance(name, str) for name in names):
        raise _refused(path, "does not name its models, so no workflow can be matched to it.")
    if not isinstance(data.get("runs"), list):
        raise _refused(path, "is damaged: it has no list of runs.")
    latents = _settings(_entries(path, data, "latents"), _LATENT_KEYS)
    samplers = _settings(_entries(path, data, "samplers"), _SAMPLER_KEYS)
    runs, sizes = list(map(_run, data["runs"])), map(size_of, latents)
    width, height, frames, batch = max(sizes, key=lambda s: s[0] or 0, default=(None,) * 4)
    profile = Profile(
        config_hash=profile_files.digest(models, latents, samplers),
        source="vramsuite",
        models=tuple(models),
        width=width,
        height=height,
        frames=frames,
        batch_size=batch,
        steps=steps_of(samplers),
        latents=latents,
        samplers=samplers,
        runs=tuple(one for one in runs if isinstance(one, Run)),
    )
    message = f"{path} is {schema[:40]}, and is read as {_KNOWN_SCHEMA}."
    notices = [_notice("profile-version", message)] * (schema != _KNOWN_SCHEMA)
    return profile, [one for one in runs if isinstance(one, str)], notices


def _files(given: str) -> tuple[Path, list[Path]]:
    path = Path(typed_path(given))
    try:
        if given and path.is_file():
            return path, [path]
        if not (given and path.is_dir()):
            why = "is not a file or folder" if given and path.exists() else "does not exist"
            raise InputError("not-found", f"'{given[:200]}' {why}.", _HINT)
        # As in vramsuite's working folder, or a bundle that was unpacked.
        inner = path / "profiles"
        inside = (inner if inner.is_dir() else path).iterdir()
        files = sorted(one for one in inside if one.suffix.lower() == ".json" and one.is_file())
    except (OSError, ValueError) as error:
        message = f"{given[:200]} cannot be read: {getattr(error, 'strerror', error)}."
        raise InputError("unreadable", message, _HINT) from None
    if len(files) > MOST_FILES:
        raise InputError("too-large", f"{path} has more than {MOST_FILES} JSON files.", _HINT)
    return path, files


def run(given: str) -> ProfileImportReport:
    source, files = _files(given)
    read, notices, refusals = [], [], []
    for path in files:
        try:
            read.append((path, *_read(path)))
        except InputError as error:
            if path == source:
                raise
            refusals.append(error.message)
            notices.append(_notice("profile-skipped", f"{error.message} It is left out."))
    if not read:
        raise _refused(source, " ".join(["holds no vramsuite profile.", *refusals[:1]]))
    hashes, imported, known, skipped = set(), 0, 0, 0
    for path, profile, left_out, more in read:
        try:
            _, added, said = profile_files.save(profile)
        except OSError as error:
            message = f"Nothing can be stored in {profile_files.folder()}: {error.strerror}."
            raise InputError("unwritable", message, "Check it, or set GPUPLAN_HOME.") from None
        hashes.add(profile.config_hash)
        imported, known = imported + added, known + len(profile.runs) - added
        skipped += len(left_out)
        notices += [*more, *said]
        if left_out:
            counts = ", ".join(f"{left_out.count(why)} {why}" for why in dict.fromkeys(left_out))
            message = clean(f"Runs in {path.name} that do not count: {counts}.")
            notices.append(Notice(code="runs-skipped", severity="note", message=message))
    stored, _ = profile_files.stored(profile_files.IMPORTED)
    return ProfileImportReport(
        folder=clean(str(profile_files.folder())),
        profiles=tuple(listed(*one) for one in stored if one[1].config_hash in hashes),
        imported_runs=imported,
        known_runs=known,
        skipped_runs=skipped,
        notices=tuple(dict.fromkeys(notices)),
    )
