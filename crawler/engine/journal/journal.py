"""Gathers all that has happened since the last commit. Nothing else writes to a commit."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from crawler.engine.journal.cpu import CpuMeter
from crawler.engine.journal.recent_keys import RecentKeys
from crawler.engine.wakeup import Wakeup
from crawler.model.encoding import encode
from crawler.model.masking import mask_text, printable
from crawler.model.task import Task
from crawler.scheduler.domain import Domain
from crawler.scheduler.outcomes import Kind, Outcome
from crawler.scheduler.permit import Permit
from crawler.store.batch import TOTAL, Batch, Entry, Row, own_counts
from crawler.store.facts import FACTS, Facts
from crawler.store.history import Event, latency_band, outcome_name, time_slot
from crawler.store.protocol import Store, domain_namespace
from crawler.store.skips import SkipList, Skipped

COMMIT_EVERY = 0.05
MAX_ITEMS = "reached --max-items"

_URGENT = 10**12 + 1  # above any priority that a spider can give
_BIG_BATCH = 5000  # requests and items; a batch this big does not wait for its time
_NEVER_REACHED_THE_SITE = (Kind.RECALLED, Kind.PRIVATE, Kind.LOCAL_FAULT, Kind.PROXY_FAULT)
_GOOD_NEWS = ("closed", "restored", "background", "lifted", "crawl_delay", "check", "config")

log = logging.getLogger("crawler")


class Journal:
    def __init__(
        self,
        store: Store,
        created: float,
        pages: int,
        max_items: int | None = None,
        on_stop: Callable[[], None] = lambda: None,
    ) -> None:
        self._created = created
        self.now = store.now
        self.pages = pages  # handled in this run
        self.seen = RecentKeys(50_000)  # duplicate keys that the job holds; it knows of more
        self.skipped = defaultdict[str, RecentKeys](lambda: RecentKeys(10_000))  # URLs, by reason
        self.skip_list = SkipList()
        self.due = asyncio.Event()  # it is time to commit
        self.wakeup = Wakeup(self.due.set)
        self._store = store
        self._batch = Batch()
        self._waiters: list[asyncio.Future[None]] = []
        self._attempts: Counter[tuple[str, str]] = Counter()
        self._latencies: list[float] = []
        self._recalled = self._size = 0
        self._hook_counts: dict[int, Counter[str]] = {}  # by request, until its outcome is known
        self._items_left = max_items
        self._on_stop, self._has_stopped = on_stop, False
        self._cpu = CpuMeter(time.monotonic(), time.process_time())

    @property
    def has_changes(self) -> bool:
        return bool(self._batch)

    async def has_seen(self, key: str) -> bool:
        return key in self.seen or await self._store.seen(key)

    def add(self, entry: Entry) -> None:
        self._batch.entries.append(entry)
        if not entry.keys:  # with keys, the job may yet drop all of it
            self.seen.update([keys[0] for keys, _ in entry.rows if keys])
            if self._items_left is not None:  # sooner than the job's own count can tell
                self._items_left -= len(entry.items)
                if self._items_left <= 0:
                    self.stop(MAX_ITEMS)
        self._size += len(entry.rows) + len(entry.items) + len(entry.then)
        if self._size > _BIG_BATCH:
            self.wakeup.soon()

    def finish(self, task: Task, is_page: bool) -> None:
        """Take a request off the queue, in the same pass of the loop as all that came of it."""
        self._batch.finished.append(task.id)
        self.pages += is_page

    def stop(self, reason: str) -> None:
        """End the run early. Other processes learn of it from the job."""
        if not self._has_stopped:
            self._has_stopped = True
            self.note(Facts(stopped=printable(mask_text(reason))))
            self.wakeup.soon()
            self._on_stop()

    def count_own(self, counts: Mapping[str, int] | None, key: str | None = None) -> None:
        """Add to the spider's counters. With a key, that happens once in the job."""
        if counts:
            self._batch.entries.append(Entry((key,) if key else (), counts=own_counts(counts)))

    def count_for(self, task: Task, counts: Counter[str]) -> None:
        """What a hook has counted is committed with its request's outcome."""
        if task.is_transient:
            self.count_own(counts)
        else:
            self._hook_counts.setdefault(task.id, Counter()).update(counts)

    def take_counts(self, task: Task) -> Counter[str] | None:
        return self._hook_counts.pop(task.id, None)

    def requeue(self, task: Task, domain: str, due: float) -> None:
        self.count_own(self.take_counts(task))
        # A request that carries a pause must reach its domain's holder before any other.
        priority = _URGENT if task.pause_until else task.spec.priority
        due = due if due > self.now() and not task.pause_until else 0
        self._batch.requeued.append((task.id, Row(domain, priority, due, encode(task.stored()))))

    def mark_maybe_sent(self, task: Task) -> None:
        task.maybe_sent = True
        self._batch.maybe_sent.append((task.id, encode(task.stored())))

    def save(self, namespace: str, key: str, value: str | None) -> None:
        self._batch.namespaces.setdefault(namespace, {})[key] = value

    def note(self, facts: Facts) -> None:
        self._batch.namespaces.setdefault(FACTS, {}).update(facts.stored())

    def save_domain(self, domain: Domain, now: float) -> None:
        changes = self._batch.namespaces.setdefault(domain_namespace(domain.name), {})
        changes.update(domain.changes(now))

    def release_domain(self, domain: Domain, now: float, wake_at: float) -> None:
        self.save_domain(domain, now)
        self._batch.released.append((domain.name, wake_at))

    def count_skip(self, reason: str, url: str, referer: str | None, why: str = "") -> None:
        """Count and list a link's URL once, though many pages have it."""
        if url not in self.skipped[reason]:
            self.skipped[reason].update({url} if len(url) < 500 else set())
            if entry := self.skip_list.entry(Skipped(url, reason, referer, why), is_counted=True):
                self._batch.entries.append(entry)
            else:
                self.count(f"skip:{reason}")

    def list_skip(self, task: Task, reason: str, why: str) -> None:
        """List a request that was queued, and then left out."""
        skipped = Skipped(task.spec.url, reason, task.referer, why, was_queued=True)
        self._batch.entries += filter(None, [self.skip_list.entry(skipped, is_counted=False)])

    def count(self, name: str, amount: int = 1, group: str = TOTAL) -> None:
        self._batch.counts[group][name] += amount

    def announce(self, kind: str, subject: str, text: str, until: float | None = None) -> None:
        event = Event(self.now(), kind, subject, mask_text(text), until)
        self._batch.events.append(encode(event))
        level = logging.INFO if kind in _GOOD_NEWS else logging.WARNING
        details = {"event": kind, "subject": subject, "until": until}
        log.log(level, "%s: %s", subject, event.text, extra=details)

    def count_attempt(self, permit: Permit, outcome: Outcome, now: float) -> None:
        if outcome.kind not in _NEVER_REACHED_THE_SITE:
            self._attempts[permit.identity.name, outcome_name(outcome)] += 1
            if outcome.status is not None:
                self._latencies.append(now - permit.sent_at)

    def count_recall(self) -> None:
        """An extension has answered a request."""
        self._recalled += 1

    async def committed(self, durable: bool = False) -> None:
        """Wait until all that has been noted so far is in the job."""
        self._batch.durable |= durable
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        self.wakeup.soon()
        await waiter

    async def commit(self) -> None:
        self._tally()
        batch, waiters = self._batch, self._waiters
        self._batch, self._waiters, self._size = Batch(), [], 0
        if batch:
            await self._store.commit(batch)
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    def _tally(self) -> None:
        slot = time_slot(self.now(), self._created)
        for (identity, outcome), amount in self._attempts.items():
            self.count(f"sent:{outcome}", amount)
            self.count(f"{slot} {outcome}", amount, "timeline")
            if identity != "direct":
                self.count(f"{identity} {outcome}", amount, "identities")
        for band, amount in Counter(map(latency_band, self._latencies)).items():
            self.count(str(band), amount, "latency")
        if self._latencies:
            self.count("latency_us", int(sum(self._latencies) * 1e6))
        is_saturated = self._cpu.is_saturated(time.monotonic(), time.process_time())
        if is_saturated and (requests := self._attempts.total() + self._recalled):
            self.count("limit:cpu", requests)
        self._recalled = 0
        self._attempts.clear()
        self._latencies.clear()
