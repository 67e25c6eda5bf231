"""A zip to share: a card, its validation, workflow profiles and a manifest, all masked."""

import datetime
import io
import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import msgspec

from .. import __version__
from ..core.errors import InputError
from ..core.files import write_new
from ..core.paths import typed_path
from ..core.text import clean
from ..schema.cards import CARD_SCHEMA, BundledFile, BundleReport, BundleRequest
from ..schema.common import Notice
from ..store import profile_files
from . import vramcards
from .documents import read_json
from .masking import Masker, own_names
from .reading import OUR_PREFIX, WORKFLOW_PROFILE, examined, schema_of

BUNDLE_SCHEMA = "gpuplan.bundle/1"
MOST_PROFILES = 500
_PROFILES = "profiles"


def _warning(code: str, message: str) -> Notice:
    return Notice(code=code, severity="warning", message=clean(message))


def _profiles(given: str | None) -> tuple[list[tuple[str, Any]], list[Notice]]:
    """Nothing else in the folder is taken: it may hold anything."""
    folder = Path(typed_path(given or _PROFILES))
    try:
        paths = sorted(p for p in folder.iterdir() if p.suffix.lower() == ".json" and p.is_file())
    except (OSError, ValueError) as error:
        if given is None and isinstance(error, FileNotFoundError | NotADirectoryError):
            return [], []
        message = f"The folder {folder} cannot be read: {getattr(error, 'strerror', error)}."
        raise InputError("unreadable", message, "Check --profiles-dir.") from error
    if len(paths) > MOST_PROFILES:
        message = f"{folder} has more than {MOST_PROFILES} JSON files."
        raise InputError("too-large", message, "Give --profiles-dir a folder with fewer.")
    found, notices = [], []
    for path in paths:
        try:
            data, why = read_json(path), f"{path} is not a workflow profile."
        except InputError as error:
            data, why = None, error.message
        if (schema_of(data) or "").startswith(WORKFLOW_PROFILE):
            found.append((path.stem, data))
        else:
            notices.append(_warning("profile-skipped", f"{why} It is left out."))
    return found, notices


def _own_profiles() -> tuple[dict[str, Any], list[Notice]]:
    """By their names in the zip."""
    stored, notices = profile_files.stored()
    if len(stored) > MOST_PROFILES:
        message = f"Only the newest {MOST_PROFILES} of {len(stored)} stored profiles are bundled."
        notices.append(_warning("profile-skipped", message))
    return {
        f"{_PROFILES}/{one.source}-{profile_files.stem(one.config_hash)}.json": (
            profile_files.document(one)
        )
        for _, one in stored[:MOST_PROFILES]
    }, notices


def _profile_name(place: int, stem: str, data: Any) -> str:
    """A name that someone chose could say anything, so only the profile's own hash is kept."""
    hashed = re.fullmatch(r"[0-9a-f]{12}", stem) and data.get("config_hash") == stem
    return f"{_PROFILES}/{stem if hashed else f'profile-{place}'}.json"


def _encoded(data: Any) -> bytes:
    return json.dumps(data, indent=2, ensure_ascii=False).encode() + b"\n"


def _zipped(files: dict[str, bytes]) -> bytes:
    """Uncompressed, so that anyone can search it; with no owner, and no time to tell a zone by."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            archive.writestr(entry, data)
    return buffer.getvalue()


def bundled(card: Any, source: Path, request: BundleRequest, notices: list[Notice]) -> BundleReport:
    """`card` is plain data. One that is invalid goes in all the same, as it may be the bug."""
    valid, issues = examined(card, source)
    schema = schema_of(card) or ""
    if not schema.startswith((OUR_PREFIX, vramcards.PREFIX)):
        message = f"{source} is not a card, so it is not bundled."
        raise InputError("not-a-card", message, f"A card's schema is {CARD_SCHEMA} or vramcard@...")
    profiles, skipped = _profiles(request.profiles_dir)
    validation = {
        "schema": schema,
        "valid": bool(valid),
        "issues": msgspec.to_builtins(list(issues)),
    }
    kind = "card" if schema.startswith(OUR_PREFIX) else "vramcard"
    parts = {
        f"system.{kind}.json": ("the card", card),
        "validation.json": ("what `validate` says of the card", validation),
    }
    for place, (stem, data) in enumerate(profiles, 1):
        parts[_profile_name(place, stem, data)] = ("a workflow's models, settings and runs", data)
    own, unread = _own_profiles()
    parts |= {name: ("a stored profile's models, size and runs", own[name]) for name in own}
    masker = Masker([data for _, data in parts.values()], own_names(), os.path.expanduser("~"))
    files = {name: _encoded(masker.data(data)) for name, (_, data) in parts.items()}
    listed = [BundledFile(name=n, size_bytes=len(files[n]), holds=parts[n][0]) for n in files]
    today, masked = datetime.datetime.now(datetime.UTC).date(), dict(sorted(masker.counts.items()))
    files["manifest.json"] = manifest = _encoded(
        {
            "schema": BUNDLE_SCHEMA,
            "generated_at": today.isoformat(),
            "generated_by": f"gpuplan {__version__}",
            "files": msgspec.to_builtins(listed),
            "masked": masked,
        }
    )
    listed.append(
        BundledFile(
            name="manifest.json", size_bytes=len(manifest), holds="this list, and what was masked"
        )
    )
    target = typed_path(request.output or f"gpuplan-bundle-{today}.zip", new=True)
    path = write_new(Path(target), _zipped(files))
    if not valid:
        skipped.append(_warning("bad-card", "The card is invalid, and validation.json says why."))
    return BundleReport(
        path=clean(str(path)),
        files=tuple(listed),
        masked=masked,
        valid=bool(valid),
        notices=(*notices, *skipped, *unread),
    )
