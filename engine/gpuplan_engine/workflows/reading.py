"""Read a ComfyUI workflow from a file or a prompt."""

import os
import stat
from typing import Any, BinaryIO

from msgspec.structs import replace

from ..core.errors import InputError
from ..core.paths import typed_path
from ..core.text import decode
from ..schema.common import Notice
from ..schema.workflows import Workflow
from . import documents, media
from .documents import Found
from .flattening import download_links, flatten
from .graph import from_api, is_prompt
from .summing import summarise

SUFFIXES = (".json", ".png", ".apng", ".webp", ".jpg", ".jpeg", ".mp4", ".mov", ".webm", ".mkv")
_SNIFFED_BYTES = 2**16
_MARKS = ('"class_type"', '"last_node_id"', '"widgets_values"')


def _warning(code: str, message: str) -> Notice:
    return Notice(code=code, severity="warning", message=message)


def _embedded(file: BinaryIO, name: str, notices: list[Notice]) -> Found:
    """The prompt is what ran, so it wins. The UI form adds the download links."""
    texts, whole = media.texts(file, name)
    found, errors = Found(), []
    for key in ("prompt", "workflow", "comment", "description"):
        if key not in texts or (found.prompt and key != "workflow"):
            continue
        try:
            more = documents.parse(texts[key])
        except InputError as error:
            if error.code != "not-a-workflow":
                errors.append(error)
            continue
        found = Found(found.prompt or more.prompt, found.saved or more.saved)
    if found.prompt or found.saved:
        if errors and not found.prompt:
            message = "The embedded prompt is damaged, so the workflow beside it was read."
            notices.append(_warning("damaged-prompt", message))
        return found
    if errors:
        raise errors[0]
    if not whole:
        raise documents.broken(f"The {name} file is cut short or damaged before any workflow.")
    what = f"This {name} {'video' if name in ('MP4', 'WebM') else 'picture'} has no workflow in it"
    if "parameters" in texts:
        what += ", only the settings of another program, such as Automatic1111"
    hint = "Use the file as ComfyUI saved it: editors and websites strip the metadata."
    raise InputError("no-workflow", what + ".", hint)


def _load(path: str, notices: list[Notice]) -> Found:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        what = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        raise InputError("not-a-workflow", f"It is {what}.", "Name one workflow's file.")
    with open(path, "rb", buffering=0) as file:
        head = file.read(64)
        if name := media.format_of(head):
            return _embedded(file, name, notices)
        if status.st_size > media.MOST_BYTES:
            if decode(head).lstrip().startswith("{"):
                raise media.too_large()
            raise documents.not_a_workflow("it is neither JSON nor a PNG, WebP, MP4 or WebM file")
        file.seek(0)
        return documents.parse(file.readall())


def read_unnamed(path: str) -> Workflow:
    """As `read_workflow`, with errors that do not name the file."""
    notices: list[Notice] = []
    try:
        found = _load(typed_path(path), notices)
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise InputError("no-such-file", "There is no such file.", "Check the path.") from error
    except OSError as error:
        message = f"It could not be read: {error.strerror}."
        raise InputError("unreadable", message, "Check its permissions.") from error
    if found.others:
        message = f"The file holds {found.others + 1} jobs, and the last one was read."
        notices.append(_warning("several-jobs", message))
    if found.prompt:
        graph = from_api(found.prompt)
        graph.urls = download_links(found.saved) if found.saved else {}
    else:
        assert found.saved
        graph = flatten(found.saved)
    workflow = summarise(graph, path, "api" if found.prompt else "ui")
    return replace(workflow, notices=(*notices, *workflow.notices)) if notices else workflow


def read_workflow(path: str) -> Workflow:
    """From a JSON file in the UI or the API format, or a picture or video that ComfyUI saved.

    Raises `InputError`, which names the file and the cause.
    """
    try:
        return read_unnamed(path)
    except InputError as error:
        raise InputError(error.code, f"{path}: {error.message}", error.hint) from error


def from_prompt(prompt: dict[str, Any], path: str) -> Workflow:
    """From the API format. `path` is only a name for it."""
    if not is_prompt(prompt):
        raise documents.not_a_workflow("the prompt has no nodes")
    return summarise(from_api(prompt), path, "api")


def names_workflow(path: str) -> bool:
    """Whether the file is one to try: any picture or video, or JSON that starts like a workflow."""
    try:
        if not os.path.isfile(path := typed_path(path)):
            return False
        with open(path, "rb") as file:
            head = file.read(_SNIFFED_BYTES)
    except (OSError, ValueError):
        return False
    if media.format_of(head):
        return True
    text = head.replace(b"\0", b"").decode("latin-1").lstrip("\xef\xbb\xbf\xff\xfe \t\r\n")
    if head[8:9] == b"{" and head[5:8] == bytes(3):  # safetensors, whose header may hold a prompt
        return False
    is_ui = '"nodes"' in text and '"links"' in text
    return text.startswith("{") and (is_ui or any(mark in text for mark in _MARKS))
