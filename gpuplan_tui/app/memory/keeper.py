"""Writes each change of the app's state as it happens, off the app's thread."""

import threading
from collections.abc import Callable
from typing import Any

from msgspec.structs import asdict, replace

from gpuplan_engine.schema.app_state import AppState
from gpuplan_engine.schema.common import Notice
from gpuplan_engine.store import app_state

_LONGEST_WAIT_SECONDS = 2.0


class Keeper:
    """Unless it is `on`, it reads and writes nothing. `state` is this app's own view."""

    def __init__(self, *, on: bool = False) -> None:
        self._file = app_state.path() if on else None
        self.state, found = app_state.load(self._file) if on else (AppState(), ())
        self._notices = [*found]
        self._tell: Callable[[Notice], None] = lambda _: None
        self._lock = threading.Lock()
        self._unwritten: dict[str, Any] = {}
        self._writer: threading.Thread | None = None

    def tell(self, listener: Callable[[Notice], None]) -> None:
        """`listener` gets each notice once, on any thread."""
        self._tell = listener
        for notice in [*self._notices]:
            listener(notice)

    def keep(self, **fields: Any) -> None:
        self._write({name: new for name, new in fields.items() if new != getattr(self.state, name)})

    def forget(self) -> None:
        """All but the tab, and also what another app has written."""
        self._write(asdict(AppState(tab=self.state.tab)))

    def _write(self, changes: dict[str, Any]) -> None:
        self.state = replace(self.state, **changes)
        if not (changes and self._file):
            return
        with self._lock:
            self._unwritten |= changes
            if self._writer is None:
                self._writer = threading.Thread(target=self._drain, daemon=True)
                self._writer.start()

    def _drain(self) -> None:
        while True:
            with self._lock:
                changes, self._unwritten = self._unwritten, {}
                if not changes:
                    self._writer = None
                    return
            for notice in app_state.update(changes, self._file):
                if notice not in self._notices:
                    self._notices.append(notice)
                    self._tell(notice)

    def wait(self) -> None:
        """For the last change to be written, unless the disk hangs."""
        if writer := self._writer:
            writer.join(_LONGEST_WAIT_SECONDS)
