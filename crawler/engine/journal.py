"""Gathers all that has happened since the last commit."""

from __future__ import annotations

import asyncio
import logging
from collections import Counter

from crawler.engine.alarm import Alarm
from crawler.masking import mask_text
from crawler.policy.outcomes import Kind, Outcome
from crawler.policy.permit import Permit
from crawler.store.history import Event, latency_band, outcome_name, time_slot
from crawler.store.protocol import Batch, CallbackOutput, Store
from crawler.task import encode

COMMIT_EVERY = 0.05

_BIG_BATCH = 5000  # requests and items; a batch this big does not wait for its time
_NEVER_REACHED_THE_SITE = (Kind.RECALLED, Kind.PRIVATE, Kind.LOCAL_FAULT, Kind.PROXY_FAULT)
_GOOD_NEWS = ("closed", "restored", "lifted", "crawl_delay", "check", "config")

log = logging.getLogger("crawler")


class RecentKeys:
    """A set that keeps between `size` and twice that of its latest keys."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.young: set[str] = set()
        self.old: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return key in self.young or key in self.old

    def update(self, keys: set[str]) -> None:
        self.young |= keys
        if len(self.young) >= self._size:
            self.young, self.old = set(), self.young


class Journal:
    def __init__(self, store: Store, created: float) -> None:
        self.batch = Batch()
        self.recent = RecentKeys(50_000)  # which the job is known to hold; for others, it decides
        self.offsite, self.too_deep = RecentKeys(10_000), RecentKeys(10_000)
        self.due = asyncio.Event()  # it is time to talk to the store
        self.alarm = Alarm(self.due.set)
        self._store = store
        self._created = created
        self._waiters: list[asyncio.Future[None]] = []
        self._attempts: Counter[tuple[str, str]] = Counter()
        self._latencies: list[float] = []
        self._size = 0

    def count(self, name: str, amount: int = 1, group: str = "total") -> None:
        self.batch.counts[group][name] += amount

    def announce(self, kind: str, subject: str, text: str, until: float | None = None) -> None:
        event = Event(self._store.now(), kind, subject, mask_text(text), until)
        self.batch.events.append(encode(event))
        level = logging.INFO if kind in _GOOD_NEWS else logging.WARNING
        details = {"event": kind, "subject": subject, "until": until}
        log.log(level, "%s: %s", subject, event.text, extra=details)

    def save(self, namespace: str, key: str, value: str | None) -> None:
        self.batch.namespaces.setdefault(namespace, {})[key] = value

    def add(self, output: CallbackOutput) -> None:
        self.batch.outputs.append(output)
        self._size += len(output.rows) + len(output.items)
        if self._size > _BIG_BATCH:
            self.alarm.ring()

    def attempted(self, permit: Permit, outcome: Outcome, now: float) -> None:
        if outcome.kind not in _NEVER_REACHED_THE_SITE:
            self._attempts[permit.identity.name, outcome_name(outcome)] += 1
            if outcome.status is not None:
                self._latencies.append(now - permit.sent_at)

    async def committed(self, durable: bool = False) -> None:
        """Wait until all that has been noted so far is in the job."""
        self.batch.durable |= durable
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        self.alarm.ring()
        await waiter

    async def commit(self) -> Batch:
        self._tally()
        batch, waiters = self.batch, self._waiters
        self.batch, self._waiters, self._size = Batch(), [], 0
        if batch:
            await self._store.commit(batch)
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)
        return batch

    def _tally(self) -> None:
        slot = time_slot(self._store.now(), self._created)
        for (identity, outcome), amount in self._attempts.items():
            self.count(f"sent:{outcome}", amount)
            self.count(f"{slot} {outcome}", amount, "timeline")
            if identity != "direct":
                self.count(f"{identity} {outcome}", amount, "identities")
        for band, amount in Counter(map(latency_band, self._latencies)).items():
            self.count(str(band), amount, "latency")
        if self._latencies:
            self.count("latency_us", int(sum(self._latencies) * 1e6))
        self._attempts.clear()
        self._latencies.clear()
