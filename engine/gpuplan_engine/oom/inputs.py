"""Gets the text to search, from a request, a file or a stream, within a limit on size."""

import os
import re
from typing import BinaryIO

from ..core.errors import InputError
from ..core.paths import typed_path
from ..core.text import decode
from ..core.units import MIB
from ..schema.oom import OomRequest

LARGEST_LOG_BYTES = 64 * MIB
_LONGEST_PATH = 4096
_PATH_LIKE = re.compile(r"[/\\]|\.\w{1,5}$")


def request_for(given: str) -> OomRequest:
    """What someone typed or pasted is a path if it names a file, or is one word that looks so."""
    path = typed_path(given) if len(given) <= _LONGEST_PATH else ""
    looks_so = " " not in path and _PATH_LIKE.search(path)
    if path.isprintable() and (looks_so or os.path.exists(path)):
        return OomRequest(path=path)
    return OomRequest(text=given)


def _check_size(size: int, shown_as: str) -> None:
    if size > LARGEST_LOG_BYTES:
        raise InputError(
            "log-too-large",
            f"{shown_as} is over {LARGEST_LOG_BYTES // MIB} MiB.",
            "Give its end: tail -n 5000 LOG | gpuplan explain-oom",
        )


def read_stream(stream: BinaryIO, shown_as: str) -> str:
    data = stream.read(LARGEST_LOG_BYTES + 1)
    _check_size(len(data), shown_as)
    return decode(data)


def text_of(request: OomRequest) -> str:
    if isinstance(request.text, str) and request.path is None:
        _check_size(len(request.text), "The text")
        return request.text
    if request.text is not None or request.path is None:
        raise InputError(
            "bad-setting",
            "The request needs either text or a path.",
            "Give the message as a string in `text`, or a log file in `path`.",
        )
    path = typed_path(request.path)
    try:
        with open(path, "rb") as file:
            return read_stream(file, path)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InputError(
            "bad-log",
            f"{path[:200]} cannot be read: {reason}.",
            "Give the path of one log file, or the error message itself.",
        ) from error
