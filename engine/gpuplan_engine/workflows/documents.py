"""Finding the workflow in a JSON document, however it is wrapped."""

import json
from typing import Any, NamedTuple

import msgspec

from ..core.errors import InputError
from ..core.reading import slip
from ..core.text import decode
from .graph import is_prompt
from .saved import Saved

_SAVED = msgspec.json.Decoder(Saved)
_MOST_WRAPPERS = 4
_SAVE_HINT = "In ComfyUI, save it with Workflow > Export or Export (API)."


class Found(NamedTuple):
    """A job in either form, or both. `others` counts further jobs in the same document."""

    prompt: dict[str, Any] | None = None
    saved: Saved | None = None
    others: int = 0


def not_a_workflow(why: str) -> InputError:
    return InputError("not-a-workflow", f"It is not a ComfyUI workflow: {why}.", _SAVE_HINT)


def broken(why: str) -> InputError:
    return InputError("broken-workflow", why, "Download or export it again.")


def _too_deep() -> InputError:
    return InputError("workflow-too-deep", "Its JSON is nested too deeply to read.", _SAVE_HINT)


def _not_json(text: str, error: ValueError) -> InputError:
    start = text.lstrip()[:200].lower()
    if not start:
        return not_a_workflow("it is empty")
    if start.startswith("version https://git-lfs"):
        return broken("It is a Git LFS pointer, not the file itself: run `git lfs pull`.")
    if start.startswith("<"):
        return not_a_workflow("it is an HTML or XML page, perhaps saved in place of the raw file")
    if not start.startswith(("{", "[")) and not ("{" in start and slip(error)):
        return not_a_workflow("it is neither JSON nor a PNG, WebP, MP4 or WebM file")
    if not isinstance(error, json.JSONDecodeError):
        return broken("Its JSON holds a number that is too long to read.")
    at_end = error.pos >= len(text.rstrip()) - 5 and not slip(error)
    if at_end or error.msg.startswith("Unterminated"):
        return broken("Its JSON is cut short.")
    return broken(
        f"Its JSON is not valid at line {error.lineno}: {error.msg.lower()}{slip(error)}."
    )


def _loads(text: str) -> Any:
    """The json module takes the bare NaN that ComfyUI writes."""
    try:
        return json.loads(text, strict=False)
    except ValueError as error:
        raise _not_json(text, error) from error


def _is_saved(document: dict[str, Any]) -> bool:
    nodes = document.get("nodes")
    if not isinstance(nodes, list):
        return False
    typed = [node for node in nodes if isinstance(node, dict) and "type" in node]
    if "last_node_id" in document or (typed and "links" in document):
        return True
    return any("widgets_values" in node for node in typed)


def _saved(document: dict[str, Any]) -> Saved:
    try:
        return msgspec.convert(document, Saved, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise broken(f"It is not laid out as ComfyUI saves a workflow: {error}.") from error


def _from_item(item: list[Any], depth: int) -> Found:
    """An item of the queue or the history: `[number, id, prompt, extra_data, outputs]`."""
    if len(item) < 3 or not is_prompt(item[2]):
        return Found()
    extra = item[3].get("extra_pnginfo") if len(item) > 3 and isinstance(item[3], dict) else None
    return Found(item[2], _beside(extra, depth))


def _beside(document: object, depth: int) -> Saved | None:
    """Beside a prompt, the UI form only gives download links, so it may be broken."""
    try:
        return _search(document, depth + 1).saved
    except InputError:
        return None


def _search(document: object, depth: int = 0) -> Found:
    if depth > _MOST_WRAPPERS:
        return Found()
    if isinstance(document, str) and document.lstrip().startswith(("{", '"{')):
        return _search(_loads(document), depth + 1)
    if isinstance(document, list):
        return _from_item(document, depth)
    if not isinstance(document, dict):
        return Found()
    if _is_saved(document):
        return Found(saved=_saved(document))
    if is_prompt(document):
        return Found(document)
    for key in ("prompt", "output", "workflow", "input"):
        found = _search(document.get(key), depth + 1)
        if found.prompt and not found.saved and key != "workflow":
            return found._replace(saved=_beside(document.get("workflow"), depth))
        if found.prompt or found.saved:
            return found
    jobs = [
        entry["prompt"]
        for entry in document.values()
        if isinstance(entry, dict) and isinstance(entry.get("prompt"), list)
    ]
    return _from_item(jobs[-1], depth)._replace(others=len(jobs) - 1) if jobs else Found()


def parse(data: bytes) -> Found:
    """Raises `InputError` unless there is a workflow in it."""
    try:
        try:
            saved = _SAVED.decode(data)
            if saved.links is not None and saved.nodes and all(n.type for n in saved.nodes):
                return Found(saved=saved)
        except (msgspec.DecodeError, UnicodeError):
            pass
        if data[:1] == b"[" and data[1:200].lstrip()[:1] == b"{":
            raise not_a_workflow("it is a JSON list")
        found = _search(_loads(decode(data)))
    except RecursionError as error:
        raise _too_deep() from error
    if not found.prompt and not found.saved:
        raise not_a_workflow("its JSON has no nodes")
    return found
