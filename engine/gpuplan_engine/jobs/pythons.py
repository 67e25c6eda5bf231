"""Which Pythons may trace: the one that was named, else the active environment's, else our own.

The exe has no Python of its own, so it looks for one that the user installed, and says which.
"""

import functools
import os
import shutil
import sys

from ..core.errors import InputError, MissingError
from ..core.text import clean
from ..schema.common import Notice
from . import asking, places

_OLDEST = (3, 10)  # as the worker demands
_asked = functools.cache(asking.ask)


def frozen() -> bool:
    return bool(getattr(sys, "frozen", False))


def is_exe(python: str) -> bool:
    """Whether `candidates` found nothing, and gave the exe itself, which can run no worker."""
    return frozen() and os.path.normcase(python) == os.path.normcase(sys.executable)


def _named(named: str) -> str:
    path = os.path.expanduser(named)
    if os.path.isdir(path):
        found = places.in_folder(path) or next(places.inside(path, places.IN_PROJECT), None)
    elif sys.platform == "win32" and not (os.path.dirname(path) or os.path.isfile(path)):
        found = next(places.on_path(path), None)
    else:
        found = shutil.which(path) or (
            shutil.which(f"{path}.exe") if sys.platform == "win32" else None
        )
    if found is None:
        raise InputError(
            "bad-python",
            f"There is no Python at {named}.",
            "Give --python an interpreter, or the folder of an environment.",
        )
    return os.path.abspath(found)


def _has(answer: asking.Answer, package: str) -> bool:
    """Looked up each time, so that a package installed while the app is open is seen."""
    return any(os.path.isfile(os.path.join(entry, package, "__init__.py")) for entry in answer.path)


def _unfit(python: str) -> str | None:
    if isinstance(answer := _asked(python), str):
        return answer
    if not (answer.torch or _has(answer, "torch")):
        return "has no torch"
    minor = tuple(int(part) for part in answer.version.split(".")[:2] if part.isdecimal())
    return f"is Python {answer.version}, and tracing needs 3.10" if minor < _OLDEST else None


def _found() -> list[str]:
    """The first with torch; and if that lacks transformers, the first with both."""
    found: list[str] = []
    for python in places.trusted():
        if not _unfit(python) and isinstance(answer := _asked(python), asking.Answer):
            if _has(answer, "transformers"):
                return [*found, python]
            found = found or [python]
    return found


def candidates(named: str | None) -> list[str]:
    """In the order to try them, and never none. Links are not resolved: a venv's Python is one."""
    if named:
        return [_named(named)]
    if frozen():
        return _found() or [sys.executable]
    active = places.active()
    if active and os.path.realpath(active) != os.path.realpath(sys.prefix):
        return [python for python in (places.in_folder(active), sys.executable) if python]
    return [sys.executable]


def _offer(python: str) -> str:
    return (
        f"{python} has torch, but came with the working folder, so it was not run. "
        f'If you trust it, add --python "{python}".'
    )


def none_found() -> MissingError:
    """For when `is_exe`."""
    tried = [f" {python} {why}." for python in places.trusted() if (why := _unfit(python))]
    hint = next(
        map(_offer, places.nearby()),
        "Give --python a Python that has torch, the folder of its environment, or ComfyUI's "
        "folder.",
    )
    return MissingError(
        "no-torch",
        "gpuplan.exe holds no torch, and found no Python that has it." + "".join(tried[:3]),
        f"{hint} `gpuplan settings set python PATH` keeps the choice.",
    )


def passed_over(why: str, verb: str) -> Notice:
    """The first of `candidates` would not do, so the last one `verb`."""
    other = "Another Python" if frozen() else "gpuplan's own Python"
    return Notice(code="other-python", severity="note", message=f"{why} {other} {verb} instead.")


def said(python: str) -> list[Notice]:
    """Which Python the exe ran."""
    if not frozen():
        return []
    known = {os.path.normcase(path): words for path, words in places.trusted().items()}
    how = known.get(os.path.normcase(python), "as named")
    message = clean(f"Torch ran in {python} ({how}).")
    return [Notice(code="outside-python", severity="note", message=message)]


def not_run(named: str | None) -> list[Notice]:
    """Those that the user may have expected the exe to run, where it chose another."""
    if named or not frozen() or not (chosen := list(map(os.path.normcase, _found()))):
        return []
    environment = places.active()
    active = environment and places.in_folder(environment)
    messages = []
    if active and (why := _unfit(active)):
        messages.append(f"The active environment was passed over: {active} {why}.")
    messages += [_offer(one) for one in places.nearby() if os.path.normcase(one) not in chosen]
    return [Notice(code="python-not-run", severity="note", message=clean(m)) for m in messages]
