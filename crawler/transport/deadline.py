"""Deadlines that count only the time in which our event loop was running."""

from __future__ import annotations

import asyncio
from typing import Any

_TICK = 0.025
_LONGEST_STEP = 4 * _TICK  # a longer gap between two ticks was a stall of ours


class Clock:
    """Counts all deadlines down with one timer, which is cheaper than a timer for each."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._deadlines: set[Deadline] = set()
        self._ticking = False

    def add(self, deadline: Deadline) -> None:
        self._deadlines.add(deadline)
        if not self._ticking:
            self._tick(self._loop.time())

    def remove(self, deadline: Deadline) -> None:
        self._deadlines.remove(deadline)

    def _tick(self, last: float) -> None:
        now = self._loop.time()
        for deadline in self._deadlines:
            deadline.spend(min(now - last, _LONGEST_STEP))
        self._ticking = bool(self._deadlines)
        if self._ticking:
            self._loop.call_later(_TICK, self._tick, now)


class Deadline:
    """Like `asyncio.timeout`. Set `left` to move it."""

    __slots__ = ("_clock", "_timeout", "left")

    def __init__(self, clock: Clock, seconds: float) -> None:
        self.left = seconds
        self._clock = clock
        self._timeout = asyncio.timeout(None)

    def spend(self, seconds: float) -> None:
        # It expires a tick after it runs out, because its first step began before it did.
        if self.left <= 0 and not self._timeout.expired():
            self._timeout.reschedule(0)
        self.left -= seconds

    async def __aenter__(self) -> Deadline:
        await self._timeout.__aenter__()
        self._clock.add(self)
        return self

    async def __aexit__(self, *error: Any) -> None:
        self._clock.remove(self)
        await self._timeout.__aexit__(*error)
