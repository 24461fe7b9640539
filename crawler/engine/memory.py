"""Bounds the memory of large answers that are being parsed, or are in their callbacks."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from crawler.spider.response import Response

LARGE_BODY = 2**16  # smaller answers are bounded by their number alone

_BUDGET = 128 * 2**20
_MOST_WAITING = 32 * 2**20  # bytes of bodies, beyond which fetching waits too
# A callback may be waiting for another one, so its share is not held against others for long.
# It is counted in ticks, so that time in which the loop was blocked is left out.
_LONGEST_HOLD = 20
_TICK = 0.1
# What a byte of a body takes once it is parsed, or only decoded.
_PARSED, _DECODED = 12, 2


class _Share:
    def __init__(self, response: Response) -> None:
        is_parsed = response._media_type.endswith(("html", "xml", "json"))
        self.is_released = False
        self.body_size = len(response.body)
        self.size = self.body_size * (_PARSED if is_parsed else _DECODED)
        self.admitted = asyncio.Event()


class MemoryBudget:
    """Lets answers through in order, while they fit. One that is alone always fits."""

    def __init__(self) -> None:
        self._waiting: deque[_Share] = deque()
        self._used = self._waiting_bytes = 0

    @property
    def is_crowded(self) -> bool:
        return self._waiting_bytes > _MOST_WAITING

    @asynccontextmanager
    async def room_for(self, response: Response) -> AsyncIterator[None]:
        self._waiting.append(share := _Share(response))
        self._waiting_bytes += share.body_size
        self._admit()
        try:
            await share.admitted.wait()
            yield
        finally:
            self._release(share)

    def _admit(self) -> None:
        while self._waiting and (not self._used or self._used + self._waiting[0].size <= _BUDGET):
            share = self._waiting.popleft()
            self._used += share.size
            self._waiting_bytes -= share.body_size
            share.admitted.set()
            self._tick(share, _LONGEST_HOLD)

    def _tick(self, share: _Share, left: int) -> None:
        if share.is_released or not left:
            return self._release(share)
        asyncio.get_running_loop().call_later(_TICK, self._tick, share, left - 1)
        return None

    def _release(self, share: _Share) -> None:
        if share.is_released:
            return
        share.is_released = True
        if share.admitted.is_set():
            self._used -= share.size
        else:
            self._waiting.remove(share)
            self._waiting_bytes -= share.body_size
        self._admit()
