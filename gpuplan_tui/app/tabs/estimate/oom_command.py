"""The command that explains a pasted error again, with as little of the paste as will do."""

import contextlib

from msgspec.structs import replace

from gpuplan_engine.api import InputError
from gpuplan_engine.api.oom import explain_oom
from gpuplan_engine.schema.oom import OomReport, OomRequest

from ...handing.handout import Handout

_LONGEST = 6000  # cmd takes a line of 8,191
_COMMAND = ("gpuplan", "explain-oom")
_TOO_LONG = "The paste is too long for a command. Put it in a file, and give that path here."


def _with(word: str, report: OomReport) -> Handout:
    return Handout([*_COMMAND, *["--"] * word.startswith("-"), word], report)


def handout(request: OomRequest, report: OomReport) -> Handout:
    """One line is tried first, as every shell can take that. It must give the same answer."""
    if request.path is not None:
        return _with(str(request.path), report)
    text = request.text or ""
    own_line = text.split("\n", report.line)[max(report.line - 1, 0) :][:1]
    for part in (part for part in (*own_line, text) if len(part) <= _LONGEST):
        short = " ".join(part.split())
        with contextlib.suppress(InputError):
            if replace(explain_oom(OomRequest(text=short)), line=report.line) == report:
                return _with(short, report)
    if len(text) <= _LONGEST:
        return _with(text, report)
    return Handout(_COMMAND, report, uncopied=_TOO_LONG)
