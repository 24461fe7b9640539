"""A timer that keeps only its earliest time."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable

_TICK = 0.001  # uvloop rounds anything shorter down, and the caller would spin


class Wakeup:
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._loop = asyncio.get_running_loop()
        self._handle: asyncio.Handle | None = None
        self._at = math.inf

    def soon(self) -> None:
        """Act once on the loop's next round, however often this is called until then."""
        if self._at:
            self.cancel()
            self._at, self._handle = 0.0, self._loop.call_soon(self._act)

    def within(self, delay: float) -> None:
        if (at := time.monotonic() + delay) < self._at:
            self.cancel()
            self._at, self._handle = at, self._loop.call_later(max(delay, _TICK), self._act)

    def cancel(self) -> None:
        if self._handle:
            self._handle.cancel()
        self._at, self._handle = math.inf, None

    def _act(self) -> None:
        self._at, self._handle = math.inf, None
        self._action()
