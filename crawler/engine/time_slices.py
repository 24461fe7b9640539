"""Lets callbacks run in order, a slice of time at once, so that sockets and commits can run too."""

from __future__ import annotations

import asyncio
import itertools
import time
from heapq import heappop, heappush

from crawler.engine.wakeup import Wakeup

_SLICE = 0.02


class TimeSlices:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._wakeup = Wakeup(self._begin_next)
        self._tickets = itertools.count()
        self._waiting: list[tuple[int, asyncio.Future[None]]] = []  # a heap
        self._ends_at = 0.0
        self._fitted = 0  # callbacks that began in this slice

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    async def enter(self) -> None:
        ticket = next(self._tickets)
        # Answers that came together are all released first, while that code is in the CPU's cache.
        await (self._wait(ticket) if self._waiting else asyncio.sleep(0))
        while self._is_over():
            await self._wait(ticket)
        self._fitted += 1

    def _is_over(self) -> bool:
        now = time.monotonic()
        if not self._ends_at:
            self._ends_at = now + _SLICE
            self._wakeup.soon()
        return now > self._ends_at

    def _wait(self, ticket: int) -> asyncio.Future[None]:
        waiter: asyncio.Future[None] = self._loop.create_future()
        heappush(self._waiting, (ticket, waiter))
        self._wakeup.soon()
        return waiter

    def _begin_next(self) -> None:
        """Wake a few more than the last slice had time for. The rest would wake in vain."""
        room, self._fitted, self._ends_at = self._fitted * 3 // 2 + 1, 0, 0.0
        for _ in range(min(room, len(self._waiting))):
            if not (waiter := heappop(self._waiting)[1]).done():
                waiter.set_result(None)
        if self._waiting:
            self._wakeup.soon()
