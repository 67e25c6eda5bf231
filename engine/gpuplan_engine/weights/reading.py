"""Reads a model from its headers: a file, a folder, or either on the hub."""

import os
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ..core.cancel import CancelToken
from ..core.errors import GpuplanError, InputError, MissingError
from ..core.paths import typed_path
from ..core.text import clean
from ..core.units import KIB
from ..schema.common import Notice
from ..schema.weights import Weights
from ..sources.blobs import LocalShelf, Shelf, read_object
from ..sources.headers import START_BYTES, SUFFIXES, format_by_magic
from ..sources.hub_links import HubLink, hub_link, is_url
from . import choosing
from .components import divide
from .counting import count
from .gathering import Gathered, gather

LONGEST_METADATA = 64 * KIB

_PIPELINE = "model_index.json"
_NO_WEIGHTS = re.compile("tokenizer|scheduler|processor|extractor|guider", re.IGNORECASE)
_FORMS = "Name a model file or folder, a hub id such as owner/model, or a link to the hub."


def _warning(code: str, message: str) -> Notice:
    return Notice(code=code, severity="warning", message=message)


def _model(shelf: Shelf, name: str, configured: bool, cancel: CancelToken | None) -> Gathered:
    blob = shelf.open(name)
    if blob is None:
        message = f"There is no file {posixpath.join(shelf.name, name)}."
        raise InputError("model-not-found", message, "Check the path, and any link that it is.")
    whole = gather(shelf, name, blob, cancel)
    if not whole.tensors:
        warnings = [notice.message for notice in whole.notices if notice.severity == "warning"]
        hint = " ".join(warnings) or "Name the file that holds the weights."
        raise InputError("no-weights", f"{blob.name} holds no tensors.", hint)
    config = posixpath.join(posixpath.dirname(name), "config.json")
    if configured and whole.format != "gguf":
        try:
            whole.config = read_object(found) if (found := shelf.open(config)) else {}
        except InputError as error:
            whole.notices.append(_warning("config-ignored", f"{error.message} It was ignored."))
    return whole


def _weights(source: str, models: dict[str, Gathered], notices: Sequence[Notice] = ()) -> Weights:
    """`models` has a pipeline's parts by their folders, or one model under no name."""
    parts, metadata, said = [], dict[str, str](), list(notices)
    for folder, whole in models.items():
        counted = count(whole)
        parts += divide(whole, counted, folder)
        said += whole.notices + counted.notices
        stated = {k: whole.config.get(k) for k in ("model_type", "_class_name")}
        facts = {key: v for key, v in stated.items() if isinstance(v, str)} | whole.metadata
        metadata |= {f"{folder}.{k}" if folder else k: v for k, v in facts.items()}
    return Weights(
        source=source,
        files=tuple(file for whole in models.values() for file in whole.files),
        format=max(models.values(), key=lambda whole: whole.file_bytes).format,
        file_bytes=sum(whole.file_bytes for whole in models.values()),
        components=tuple(component for component, _ in parts),
        tensors={component.name: tensors for component, tensors in parts},
        metadata={key: value[:LONGEST_METADATA] for key, value in metadata.items()},
        notices=tuple(
            dict.fromkeys(msgspec.structs.replace(n, message=clean(n.message)) for n in said)
        ),
    )


def _file(source: str, shelf: Shelf, name: str, cancel: CancelToken | None) -> Weights:
    """A config.json describes the files that have the usual names, and no others beside it."""
    if name.lower() == _PIPELINE:
        return _folder(source, shelf, cancel)
    configured = choosing.usual(choosing.candidates([name]), "") is not None
    return _weights(source, {"": _model(shelf, name, configured, cancel)})


def _pipeline_folders(shelf: Shelf, names: list[str], found: list[choosing.Candidate]) -> list[str]:
    index = next((shelf.open(name) for name in names if name.lower() == _PIPELINE), None)
    if index is None:
        folders = {each.folder for each in found}
        bare = "" not in folders and {"unet", "transformer"} & folders
        return sorted(f for f in folders if bare and "/" not in f and choosing.usual(found, f))
    return [
        name
        for name, value in read_object(index).items()
        if isinstance(value, list) and len(value) == 2 and all(isinstance(v, str) for v in value)
        if not name.startswith("_") and not _NO_WEIGHTS.search(name)
    ]


def _folder(source: str, shelf: Shelf, cancel: CancelToken | None, tag: str = "") -> Weights:
    names = shelf.names()
    found = choosing.candidates(names)
    folders = [] if tag else _pipeline_folders(shelf, names, found)
    chosen = {
        folder: choosing.choose(inside, shelf.name, folder)
        for folder in folders
        if (inside := [each for each in found if each.folder == folder])
    }
    chosen = chosen or {"": choosing.choose(found, shelf.name, tag=tag)}
    models = {folder: _model(shelf, each.name, True, cancel) for folder, each in chosen.items()}
    read = {name for whole in models.values() for name in whole.names}
    unread = [each for each in found if each.name not in read and not tag]
    notices = choosing.passed_over(unread, list(chosen.values()))
    if absent := [folder for folder in folders if folder not in chosen and "" not in chosen]:
        message = f"The pipeline has no weights for {choosing.listed(absent, 8)}: not counted."
        notices.append(_warning("missing-component", message))
    return _weights(source, models, notices)


def _from_hub(source: str, link: HubLink, cancel: CancelToken | None) -> Weights:
    from ..sources.hub_files import HubShelf, cached_snapshot

    folder, name = posixpath.split(link.path) if link.names_file else (link.path, "")

    def read(shelf: Shelf) -> Weights:
        if name:
            return _file(source, shelf, name, cancel)
        return _folder(source, shelf, cancel, link.tag)

    try:
        return read(HubShelf(link, folder, cancel))
    except MissingError as failure:
        if not (snapshot := cached_snapshot(link)):
            raise
        try:
            cached = read(LocalShelf(snapshot / folder, f"{link.repo}/{folder}", cancel))
        except InputError:
            raise failure from None
    message = "The hub could not be asked, so this is what its cache on this machine holds."
    notice = Notice(code="from-cache", severity="note", message=message)
    return msgspec.structs.replace(cached, notices=(*cached.notices, notice))


def _local(source: str) -> str | None:
    return path if os.path.lexists(path := typed_path(source)) else None


def _linked(source: str) -> HubLink | None:
    """A file that is missing from a local folder is not looked for on the hub."""
    link = hub_link(source)
    return None if link and link.path and os.path.isdir(source.partition("/")[0]) else link


def read_weights(source: str, *, cancel: CancelToken | None = None) -> Weights:
    """A local path wins over a hub id. Raises `InputError`, or `MissingError` for the network."""
    if not is_url(source) and (path := _local(source)):
        if os.path.isdir(path):
            return _folder(source, LocalShelf(Path(path), path, cancel), cancel)
        folder, name = os.path.split(path)
        return _file(source, LocalShelf(Path(folder), folder, cancel), name, cancel)
    if link := _linked(source):
        return _from_hub(source, link, cancel)
    if is_url(source):
        message = f"{source[:200]} is no link to a model on the Hugging Face hub."
        hint = "No other address is fetched. Download the file, and name it."
        raise InputError("not-a-hub-link", message, hint)
    raise InputError("model-not-found", f"There is no file or folder {source[:200]}.", _FORMS)


def names_weights(source: str) -> bool:
    """Whether `source` means weights rather than a model to trace. Never asks the hub or raises."""
    path = None if is_url(source) else _local(source)
    if path is None and (link := hub_link(source)):
        if link.tag and "/" in link.repo:
            return True
        source = link.path
    if not (path and os.path.isdir(path)) and (
        (path or source).lower().endswith(SUFFIXES) or choosing.is_index(source)
    ):
        return True
    if path is None:
        return False
    try:
        if os.path.isdir(path):
            names = LocalShelf(Path(path), path).names()
            traceable = any(name.lower() == "config.json" for name in names)
            return not traceable and bool(choosing.candidates(names))
        blob = LocalShelf(Path(), "").open(path)
        start = blob.read(0, START_BYTES) if blob else b""
    except GpuplanError:
        return False
    return bool(format_by_magic(start)) and (start[:2] != b"PK" or b"/data.pkl" in start)
