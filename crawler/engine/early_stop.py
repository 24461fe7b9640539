"""What ends a run early from outside its calls: a limit, or a stop in another process."""

from __future__ import annotations

import asyncio
import math
import time

from crawler.engine.journal.journal import MAX_ITEMS
from crawler.engine.options import RunOptions
from crawler.store.facts import read_facts
from crawler.store.protocol import Store

MAX_TIME = "reached --max-time"

_POLL = 0.1


class EarlyStop:
    def __init__(self, options: RunOptions, store: Store, items_before: int) -> None:
        self._store = store
        self._deadline = time.monotonic() + (options.max_time or math.inf)
        self._enough_items = options.max_items and items_before + options.max_items

    @property
    def can_happen(self) -> bool:
        return bool(self._store.shared or self._enough_items or self._deadline < math.inf)

    async def reason(self) -> str | None:
        """Why the run is to stop now, if it is."""
        store, enough = self._store, self._enough_items
        if reason := (await read_facts(store)).stopped:
            return reason
        if enough and (await store.counts()).get("items", 0) >= enough:
            return MAX_ITEMS
        return MAX_TIME if time.monotonic() >= self._deadline else None

    async def wait(self) -> str:
        while not (reason := await self.reason()):
            await asyncio.sleep(_POLL)
        return reason
