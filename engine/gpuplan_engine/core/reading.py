"""Reading a small file within a limit, and JSON however it was saved.

A `Fault` says what is wrong. Each format adds the file's name, and its own code and hint.
"""

import codecs
import json
import os
import re
from typing import Any

from .errors import InputError
from .text import decode
from .units import KIB, MIB

SAVE_AS_UTF8 = "Save it as UTF-8. In Notepad, that is Encoding, in the Save As window."
_SLIPS = {
    r"/[/*]|#": "JSON has no comments",
    r"\xa0": "that is a no-break space, as web pages have",
    r"[\u201c\u201d']": 'JSON takes only plain double quotes (")',
    r"```": "it is still inside a Markdown code fence",
    r"\\": "in JSON, a backslash is written twice",
}


class Fault(Exception):
    """Its words follow the file's name, as in "is empty"."""


class TooLarge(Fault):
    pass


def unreadable(name: object, error: OSError) -> InputError:
    message = f"{name} cannot be read: {error.strerror}."
    return InputError("unreadable", message, "Check the path and its permissions.")


def read_limited(path: str | os.PathLike[str], most_bytes: int) -> bytes:
    """Raises `TooLarge` or `OSError`. It waits on a pipe, so refuse one that nobody named."""
    with open(path, "rb") as file:
        data = file.read(most_bytes + 1)
    if len(data) > most_bytes:
        limit = f"{most_bytes // MIB} MiB" if most_bytes >= MIB else f"{most_bytes // KIB} KiB"
        raise TooLarge(f"is over {limit}")
    return data


def refuse_wide_script(path: str, name: str) -> None:
    """PowerShell's `>` and Notepad's "Unicode" save UTF-16, which Python does not run."""
    try:
        with open(path, "rb") as file:
            start = file.read(4)
    except OSError as error:
        raise unreadable(name, error) from error
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start[:2]:
        encoding = "UTF-32" if b"\0\0" in start else "UTF-16"
        message = f"{name} is saved as {encoding}, which Python cannot run."
        raise InputError("bad-script", message, SAVE_AS_UTF8)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [v for v in level if isinstance(v, dict | list)]:
        depth += 1
        level = [item for v in level for item in (v.values() if isinstance(v, dict) else v)]
    return depth


def slip(error: ValueError) -> str:
    """What someone who edited the JSON by hand did, in brackets, if that is plain to see."""
    if not isinstance(error, json.JSONDecodeError) or error.msg.startswith("Unterminated"):
        return ""
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 200]
    # Python 3.13 points at the comma, and older ones at the bracket.
    if re.match(r",\s*[]}]", "," * before.endswith(",") + after):
        return " (JSON has no comma after the last item)"
    return next((f" ({words})" for start, words in _SLIPS.items() if re.match(start, after)), "")


def parse_json(data: bytes, deepest: int | None = None, **hooks: Any) -> Any:
    """Raises `Fault`. With no `deepest`, the limit is Python's own. `hooks` are `json.loads`'s."""
    text = decode(data)
    too_deep = Fault(f"is nested more than {deepest} deep" if deepest else "is nested too deep")
    try:
        found = json.loads(text, **hooks)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        if not (start := text.lstrip()):
            raise Fault("is empty") from None
        if start.startswith("version https://git-lfs"):
            raise Fault("is a Git LFS pointer, not the file itself") from None
        why = slip(error)
        if start.startswith("<"):
            why = " (it is an HTML or XML page, perhaps saved in place of the raw file)"
        elif not why and not start.startswith(("{", "[")):
            why = " (it is some other text, such as a table or a log)"
        raise Fault(f"is not valid JSON: {error}{why}") from None
    if deepest and _depth(found) > deepest:
        raise too_deep
    return found
