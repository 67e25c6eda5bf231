"""A workflow's files, each read once. One that is absent or damaged is a notice, not an error."""

from dataclasses import dataclass
from typing import Literal

from ..core.cancel import CancelToken
from ..core.errors import InputError, MissingError
from ..core.text import clean, first_few
from ..schema.common import OnProgress, Progress
from ..schema.weights import Weights
from ..schema.workflows import Model
from ..sources.hub_links import hub_link, is_url
from ..weights.reading import read_weights
from .folders import Folders

_MOST_NAMED = 6


@dataclass(frozen=True, eq=False, kw_only=True)
class File:
    """`why` is a sentence for when there are no `weights`."""

    name: str
    folder: str | None = None
    found: Literal["disk", "hub", "missing"]
    path: str | None = None
    weights: Weights | None = None
    why: str = ""


def _hub_link(url: str | None) -> str | None:
    """A workflow is someone else's text: its links lead to one file on the hub, or nowhere."""
    link = hub_link(url) if url and is_url(url) else None
    return url if link and link.names_file else None


def listed(names: list[str]) -> str:
    return first_few([name[:120] for name in names], _MOST_NAMED)


class Shelf:
    """Notices go to the `folders`."""

    def __init__(
        self,
        folders: Folders,
        *,
        hub: bool = False,
        progress: OnProgress | None = None,
        cancel: CancelToken | None = None,
    ) -> None:
        self.folders, self._hub, self._progress, self._cancel = folders, hub, progress, cancel
        self._files: dict[tuple[str, str | None], File] = {}
        self._linked: list[str] = []
        self._offline = False

    def read(self, source: str, name: str) -> Weights:
        if self._cancel:
            self._cancel.check()
        if self._progress:
            self._progress(Progress(stage=f"Reading {clean(name[-80:])}"))
        return read_weights(source, cancel=self._cancel)

    def file(self, model: Model) -> File:
        key = model.name, model.folder
        if key not in self._files:
            self._files[key] = file = self._file(model)
            warnings = file.weights.notices if file.weights else ()
            self.folders.notices += (one for one in warnings if one.severity == "warning")
        return self._files[key]

    def _file(self, model: Model) -> File:
        name, folder, note = model.name, model.folder, self.folders.note
        if found := self.folders.find(name, folder):
            path = str(found.path)
            if found.doubt:
                note("model-misplaced", f"{name} {found.doubt}. ComfyUI may not find it.")
            try:
                weights = self.read(path, name)
            except InputError as error:
                note("model-unreadable", f"{name} is of unknown size. {error}")
                return File(name=name, folder=folder, found="disk", path=path, why=error.message)
            return File(name=name, folder=folder, found="disk", path=path, weights=weights)
        link = _hub_link(model.url)
        if link and self._hub and not self._offline:
            try:
                weights = self.read(link, name)
            except (InputError, MissingError) as error:
                self._offline = error.code == "no-network"  # each further try would wait as long
                note("hub-unread", f"{name} could not be sized from the hub. {error}")
            else:
                return File(name=name, folder=folder, found="hub", path=link, weights=weights)
        elif link and not self._hub:
            self._linked.append(name)
        return File(name=name, folder=folder, found="missing", why="It was not found.")

    def close(self) -> None:
        """Says what was not on disk."""
        note = self.folders.note
        missing, hub = (
            [*dict.fromkeys(file.name for file in self._files.values() if file.found == found)]
            for found in ("missing", "hub")
        )
        if missing:
            message = f"Not found, so of unknown size: {listed(missing)}."
            if not self.folders.searched:
                message += " No models folder is known: name one with --models-dir."
            if self._linked:
                message += f" --hub would size {len(self._linked)} from the workflow's links."
            elif self._hub and not self._offline:
                message += " The workflow has no hub link that answers."
            note("model-missing", message)
        if hub:
            note("model-on-hub", f"Not downloaded, and sized from the hub: {listed(hub)}.")
