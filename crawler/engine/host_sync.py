"""Carries notes about hosts between this process's scheduler and the store."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable

from crawler.engine.wakeup import Wakeup
from crawler.scheduler.scheduler import Scheduler
from crawler.store.hosts import HostTable

_WARN_AFTER = 10.0

log = logging.getLogger("crawler")


class HostSync:
    def __init__(
        self, table: HostTable, scheduler: Scheduler, now: Callable[[], float], dispatch: Wakeup
    ) -> None:
        self._table, self._scheduler, self._now, self._dispatch = table, scheduler, now, dispatch
        self._due = asyncio.Event()
        self.wakeup = Wakeup(self._due.set)
        self._stopping = False

    async def run(self) -> None:
        heard_at = self._now()
        while not self._stopping:
            self.wakeup.cancel()
            self._due.clear()
            if await self.exchange():
                heard_at = self._now()
            elif self._now() - heard_at > _WARN_AFTER:
                heard_at = self._now()
                log.warning("nothing is sent while a stopped process locks the store's hosts")
            self.wakeup.within(self._scheduler.sharing.exchange_at - self._now())
            await self._due.wait()

    def stop(self) -> None:
        """End after this exchange. The Redis client can swallow a cancellation."""
        self._stopping = True
        self._due.set()

    async def exchange(self) -> bool:
        """False if the table was locked."""
        if notes := self._scheduler.sharing.write(self._now()):
            if (found := await self._table.exchange(notes)) is None:
                return False
            if self._scheduler.hear_others(found, self._now()):
                self._dispatch.soon()
        return True
