"""Carries each host's usage between this process and the others that use its store."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from crawler.engine.wakeup import Wakeup
from crawler.model.encoding import encode
from crawler.scheduler.pace.sharing import LEASE, Usage
from crawler.scheduler.scheduler import Scheduler
from crawler.store.protocol import HostChange, HostTable

_POLL = 0.25
_POLL_CONTESTED = 0.02
_POLL_FOR_EACH_DOMAIN = 0.0002  # bounds the CPU that many contested domains take
_CLOCK_TOLERANCE = 0.25

_decode = msgspec.json.Decoder(Usage).decode

log = logging.getLogger("crawler")


class HostSync:
    def __init__(
        self,
        table: HostTable,
        process: str,
        scheduler: Scheduler,
        now: Callable[[], float],
        dispatch: Wakeup,
    ) -> None:
        self._table, self._process, self._scheduler = table, process, scheduler
        self._now, self._dispatch = now, dispatch
        self._due = asyncio.Event()
        self.wakeup = Wakeup(self._due.set)
        self._unsent: dict[str, HostChange] = {}
        self._stopping = False
        self._skew = 0.0  # of the table's clock against ours, as after a laptop has slept

    async def run(self) -> None:
        sharing, heard_at = self._scheduler.sharing, self._now()
        while not self._stopping:
            self.wakeup.cancel()
            self._due.clear()
            if await self.exchange():
                heard_at = self._now()
            elif self._now() - heard_at > LEASE:
                heard_at = self._now()
                log.warning("nothing is sent while a stopped process locks the store's hosts")
            if sharing.is_urgent or self._unsent:
                self.wakeup.within(0.001)
            elif sharing.is_contested(self._now()):
                self.wakeup.within(_POLL_CONTESTED + _POLL_FOR_EACH_DOMAIN * len(sharing.watched))
            else:
                self.wakeup.within(_POLL)
            await self._due.wait()

    def stop(self) -> None:
        """End after this exchange. The Redis client can swallow a cancellation."""
        self._stopping = True
        self._due.set()

    async def exchange(self) -> bool:
        """False if the table was locked."""
        asked_at, skew = self._now(), self._skew
        for host, (usage, keep_until) in self._scheduler.sharing.publish(asked_at).items():
            data = encode(_shifted(usage, skew))
            self._unsent[host] = HostChange(data, not usage.has_left, keep_until - asked_at)
        if (view := await self._table.exchange(self._process, self._unsent)) is None:
            return False
        now, self._unsent = self._now(), {}
        if not asked_at - _CLOCK_TOLERANCE < view.now - skew < now + _CLOCK_TOLERANCE:
            self._skew = view.now - now
        hosts = {
            host: {
                process: _shifted(_decode(data), -self._skew) for process, data in others.items()
            }
            for host, others in view.hosts.items()
        }
        if self._scheduler.hear_others(hosts, view.silences, asked_at, now):
            self._dispatch.soon()
        return True


def _shifted(usage: Usage, seconds: float) -> Usage:
    if not seconds:
        return usage
    times = {name: getattr(usage, name) for name in ("at", "paused_until", "waiting_since")}
    return replace(usage, **{name: time + seconds for name, time in times.items() if time})
