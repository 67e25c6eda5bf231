"""Handles keys in the order typed, even when a slow link delivers several at once.

Textual runs a key's binding only after the key has bubbled up from the focused widget, so a later
letter can overtake an earlier Backspace, or land in a field that the focus was about to leave.
"""

import asyncio
import contextlib
from collections import deque

from textual import events
from textual.app import App
from textual.message_pump import MessagePump

_LONGEST_WAIT_SECONDS = 0.5


async def _drained(pump: MessagePump) -> None:
    done = asyncio.Event()
    if pump.call_later(done.set):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), _LONGEST_WAIT_SECONDS)


class OrderedKeysApp(App[None]):
    def __init__(self) -> None:
        super().__init__()
        self._held_keys: deque[events.Key | events.Paste] = deque()
        self._settling: asyncio.Task[None] | None = None
        self._accepting = False

    def accept_keys(self) -> None:
        """Keys and pastes that come before this call wait for it."""
        self._accepting = True
        if self._held_keys:
            self._settling = asyncio.create_task(self._release_keys())

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            if self._settling is not None or not self._accepting:
                self._held_keys.append(event)
                return
            self._settling = asyncio.create_task(self._release_keys())
        await super().on_event(event)

    async def _release_keys(self) -> None:
        try:
            while self.is_running and self.screen_stack:
                target = self.focused or self.screen
                # Down to the widget, up through its ancestors, then any change of focus.
                for pump in (self, self.screen, *target.ancestors_with_self, self):
                    await _drained(pump)
                if not self._held_keys:
                    break
                self.call_later(super().on_event, self._held_keys.popleft())
        finally:
            self._settling = None
