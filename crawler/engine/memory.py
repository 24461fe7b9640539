"""Bounds the memory of large answers that are being parsed, or are in their callbacks."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from crawler.response import Response, media_type

LARGE_BODY = 2**16  # smaller answers are bounded by their number alone

_BUDGET = 128 * 2**20
_MOST_WAITING = 32 * 2**20  # bytes of bodies, beyond which fetching waits too
# A callback may be waiting for another one, so its share is not held against others for long.
_LONGEST_HOLD = 2.0
# What a byte of a body takes once it is parsed, or only decoded.
_PARSED, _DECODED = 12, 2


class MemoryBudget:
    """Lets answers through in order, while they fit. One that is alone always fits."""

    def __init__(self) -> None:
        self._held: dict[asyncio.Event, tuple[int, asyncio.TimerHandle]] = {}
        self._waiting: deque[tuple[asyncio.Event, int, int]] = deque()  # with share and body size
        self._used = self._waiting_bytes = 0

    @property
    def is_crowded(self) -> bool:
        return self._waiting_bytes > _MOST_WAITING

    @asynccontextmanager
    async def room_for(self, response: Response) -> AsyncIterator[None]:
        size, admitted = len(response.body), asyncio.Event()
        is_parsed = media_type(response.headers).endswith(("html", "xml", "json"))
        self._waiting.append(entry := (admitted, size * (_PARSED if is_parsed else _DECODED), size))
        self._waiting_bytes += size
        self._admit()
        try:
            await admitted.wait()
            yield
        finally:
            if not admitted.is_set():
                self._waiting.remove(entry)
                self._waiting_bytes -= size
            self._release(admitted)

    def _admit(self) -> None:
        while self._waiting and (not self._used or self._used + self._waiting[0][1] <= _BUDGET):
            admitted, share, size = self._waiting.popleft()
            timer = asyncio.get_running_loop().call_later(_LONGEST_HOLD, self._release, admitted)
            self._held[admitted] = share, timer
            self._used += share
            self._waiting_bytes -= size
            admitted.set()

    def _release(self, admitted: asyncio.Event) -> None:
        if admitted in self._held:
            share, timer = self._held.pop(admitted)
            timer.cancel()
            self._used -= share
        self._admit()
