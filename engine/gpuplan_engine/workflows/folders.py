"""Every workflow in some files and folders."""

import os
from collections.abc import Iterator, Sequence

from ..core.cancel import CancelToken
from ..core.errors import InputError
from ..core.paths import typed_path
from ..core.text import clean
from ..schema.common import Notice, OnProgress, Progress
from ..schema.workflows import Workflow, WorkflowsReport
from .reading import SUFFIXES, read_unnamed, read_workflow

MOST_FILES = 100_000
_MOST_NOTICES = 200
_HARMLESS = ("not-a-workflow", "no-workflow")


def _files(top: str) -> Iterator[tuple[str, InputError | None]]:
    """In order of name, without hidden folders. Links are followed, and no folder is read twice."""
    waiting, seen, count = [top], set(), 0
    while waiting:
        folder = waiting.pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            yield folder, InputError("unreadable", f"It cannot be listed: {error.strerror}.", "")
            continue
        if (count := count + len(entries)) > MOST_FILES:
            message = f"{top} holds more than {MOST_FILES:,} files."
            raise InputError("folder-too-large", message, "Name a folder inside it.")
        inside = []
        for entry in entries:
            if entry.name.lower().endswith(SUFFIXES) and os.path.isfile(entry):
                yield entry.path, None
            elif not os.path.isdir(entry):
                message = "It is not a JSON, picture or video file."
                yield entry.path, InputError("not-a-workflow", message, "")
            elif not entry.name.startswith("."):
                inside.append(entry.path)
        waiting += reversed(inside)


def _notices(skipped: list[tuple[str, InputError]]) -> tuple[Notice, ...]:
    """Broken workflows come first, so that a crowd of other files does not hide them."""
    skipped.sort(key=lambda pair: pair[1].code in _HARMLESS)
    notices = [
        Notice(
            code="skipped-file",
            severity="note" if error.code in _HARMLESS else "warning",
            message=f"Skipped {clean(path)}: {error.message}",
        )
        for path, error in skipped[:_MOST_NOTICES]
    ]
    if len(skipped) > _MOST_NOTICES:
        message = f"Skipped {len(skipped) - _MOST_NOTICES:,} more files."
        notices.append(Notice(code="skipped-more", severity="note", message=message))
    return tuple(notices)


def read_all(
    paths: Sequence[str], progress: OnProgress | None = None, cancel: CancelToken | None = None
) -> WorkflowsReport:
    """A file that is named must be a workflow. One in a folder is skipped if it is not."""
    workflows: list[Workflow] = []
    skipped: list[tuple[str, InputError]] = []
    for typed in dict.fromkeys(paths):
        if not os.path.isdir(top := typed_path(typed)):
            workflows.append(read_workflow(typed))
            continue
        for number, (path, problem) in enumerate(list(_files(top))):
            if cancel:
                cancel.check()
            if progress and number % 100 == 0:
                progress(Progress(stage=f"Reading workflows: {len(workflows):,} so far"))
            try:
                if problem:
                    raise problem
                workflows.append(read_unnamed(path))
            except InputError as error:
                skipped.append((path, InputError(error.code, error.message, "")))
    notices = _notices(skipped)
    if not workflows:
        message = f"There is no workflow in {', '.join(paths)}."
        hint = "Name a workflow's JSON file, a picture or video from ComfyUI, or their folder."
        raise InputError(
            "no-workflow", f"{message} {notices[0].message}" if notices else message, hint
        )
    return WorkflowsReport(workflows=tuple(workflows), notices=notices)
