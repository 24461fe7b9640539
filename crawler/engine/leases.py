"""The domains that this process holds: how much of each queue to claim, and when to let go."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable

from msgspec import Struct, field

from crawler.engine.journal.journal import Journal
from crawler.engine.wakeup import Wakeup
from crawler.model.task import Task
from crawler.scheduler.domain import Domain
from crawler.scheduler.permit import Permit
from crawler.scheduler.scheduler import Scheduler
from crawler.store.protocol import Work

_MAX_HELD = 1024
_HELD_FOR_EACH_SLOT = 4  # a domain spends most of its time waiting for its next token
_CROWDED = 0.75  # of the most that may be held
_LARGEST_HEAD = 1024
_FOR_PRIORITY = 8  # claimed beyond a full head, when something more urgent has come
_SMALLEST_BATCH = 8  # fewer requests are not worth handing a domain on
_FOR_IO = 0.002  # before a callback that may block, so that sockets and the store have their turn
_IDLE_FOR = 10.0
_IDLE_IN_FLEET = 1.0
_IDLE_IN_CROWD = 0.15
_LONG_WAIT = 2.0
_LONGEST_HOLD_IN_CROWD = 60.0
_TURN = 1.0  # in a fleet, or ten round trips if that is longer


class Lease(Struct):
    domain: Domain
    since: float
    active_at: float
    head_size: int = 0
    more: bool = True  # the job may have ready requests that are not in the head
    urgent: bool = False
    closing_since: float = 0.0
    waiting_callbacks: list[asyncio.Future[None]] = field(default_factory=list)

    @property
    def turn(self) -> float:
        return max(_TURN, 10 * self.domain.latency)


class Leases:
    def __init__(
        self, scheduler: Scheduler, journal: Journal, shared: bool, run_began: float
    ) -> None:
        self._scheduler, self._journal, self._shared = scheduler, journal, shared
        self._run_began = run_began  # in a job that repeats; a domain's older figures are dropped
        self._held: dict[str, Lease] = {}
        self._work = Work()
        self._released_callbacks: list[asyncio.Future[None]] = []
        self._spare_time = Wakeup(self._run_one_callback)

    def __len__(self) -> int:
        return len(self._held)

    @property
    def most(self) -> int:
        """How many domains may be held."""
        return max(_MAX_HELD, _HELD_FOR_EACH_SLOT * self._scheduler.settings.config.concurrency)

    def wants_turn(self, in_callbacks: int) -> bool:
        """With fewer domains than processes, we take one only near the end of our last batch."""
        return not self._work.scarce or in_callbacks <= self._batch_size() // 8

    def take(self, work: Work, now: float) -> None:
        self._work = work
        self._scheduler.share_ceilings(work.processes)
        for name, namespace in work.leases.items():
            domain = self._scheduler.hold(name, namespace, now)
            if self._run_began:
                domain.forget_figures(before=self._run_began)
            self._held[name] = Lease(domain, now, now)
        for name, top in work.new_priorities.items():
            if lease := self._held.get(name):
                head = lease.domain.head
                lease.more = True
                lease.urgent |= bool(head) and top > head[-1].spec.priority

    def claim_sizes(self, unfinished: int) -> dict[str, int]:
        """How many requests to claim for each domain. `unfinished` are those past their heads."""
        sizes = {}
        for name, lease in self._held.items():
            if not lease.more or lease.domain.closing:
                continue
            domain, length = lease.domain, len(lease.domain.head)
            if self._work.scarce:  # what the turn does not fetch would have to be given back
                lease.head_size = self._batch_size(domain) - unfinished
            else:
                least = max(2 * domain.limits.concurrency, min(32, 4096 // len(self._held)))
                # A head is to last from one commit to the next, however fast its domain is.
                if lease.head_size and length < lease.head_size // 4:
                    lease.head_size = min(2 * lease.head_size, _LARGEST_HEAD)
                lease.head_size = max(lease.head_size, min(least, _LARGEST_HEAD))
            if lease.head_size > 0 and length <= lease.head_size // 2:
                sizes[name] = lease.head_size - length
            elif lease.urgent:
                sizes[name] = _FOR_PRIORITY
        return sizes

    def claimed(self, name: str, size: int, tasks: list[Task]) -> Domain:
        lease = self._held[name]
        head = lease.domain.head
        lease.more = len(tasks) == size
        lease.urgent = (
            lease.more and bool(head) and tasks[-1].spec.priority > head[-1].spec.priority
        )
        if not lease.more:
            lease.head_size = len(head) + len(tasks)
        self._scheduler.trim(lease.domain, 2 * max(lease.head_size, _FOR_PRIORITY))
        return lease.domain

    def end_of_turn(self, permit: Permit) -> Awaitable[None] | None:
        """Where processes share one site, callbacks wait until the next process can fetch."""
        # The answer to a POST does not wait, because after a crash it could not be had again.
        if not (self._work.scarce and permit.task.repeatable):
            return None
        if (lease := self._held.get((domain := permit.domain).name)) is None:
            return None
        lease.waiting_callbacks.append(waiter := asyncio.get_running_loop().create_future())
        if not domain.in_flight:
            self._journal.wakeup.within(0.002)
        if self._work.fair_share > self._batch_size(domain):  # a short queue is split at once
            self._spare_time.within(_FOR_IO)
        return waiter

    def review(self, now: float, unfinished: int) -> None:
        """Let go of domains that are idle, that others need, or that wait while many are held."""
        crowded, shared = len(self._held) > _CROWDED * self.most, self._shared
        idle_for = _IDLE_IN_CROWD if crowded else _IDLE_IN_FLEET if shared else _IDLE_FOR
        surplus = self._work.surplus - sum(h.domain.closing for h in self._held.values())
        for lease in list(self._held.values()):
            domain = lease.domain
            if domain.in_flight or domain.has_work or lease.more:
                lease.active_at = now
            if now - lease.active_at > idle_for:
                self.release(lease, now, now)
            elif crowded and (wake_at := self._parked_until(domain, now)):
                self.release(lease, now, wake_at)
            elif crowded or shared:
                was_closing = domain.closing
                is_full = unfinished >= self._batch_size(domain)
                self._share(lease, now, is_full, surplus > 0 or self._overstays(lease, now))
                surplus -= domain.closing and not was_closing

    def release(self, lease: Lease, now: float, wake_at: float) -> None:
        del self._held[lease.domain.name]
        self._scheduler.let_go(lease.domain)
        self._journal.release_domain(lease.domain, now, wake_at)
        self._release_callbacks(lease)

    def release_all(self, now: float) -> None:
        for lease in list(self._held.values()):
            self.release(lease, now, now)

    def run_callbacks(self) -> None:
        """Called once a release is committed."""
        if waiters := self._released_callbacks:
            self._released_callbacks = []
            # The host table must hear of it first, or the next holder would wait for our callbacks.
            asyncio.get_running_loop().call_later(_FOR_IO, _wake, *waiters)

    def _batch_size(self, domain: Domain | None = None) -> int:
        """The answers to gather in a turn. It shrinks with the queue, so that all end together."""
        least = max(_SMALLEST_BATCH, domain.limits.concurrency if domain else 0)
        most = 2 * self._scheduler.settings.config.concurrency  # the dispatcher's capacity
        return min(max(self._work.fair_share, least), most)

    def _run_one_callback(self) -> None:
        """While no process waits for the domain, the time between its answers is not left idle."""
        for name, lease in self._held.items():
            if lease.waiting_callbacks and name not in self._work.contested:
                _wake(lease.waiting_callbacks.pop(0))
                self._spare_time.within(_FOR_IO)

    def _release_callbacks(self, lease: Lease) -> None:
        self._released_callbacks += lease.waiting_callbacks
        lease.waiting_callbacks.clear()

    def _parked_until(self, domain: Domain, now: float) -> float | None:
        if domain.in_flight or domain.transient:
            return None
        if self._scheduler.waits_for_slow_lane(domain):
            return now + _LONG_WAIT
        return domain.wake_at if now + _LONG_WAIT < domain.wake_at < math.inf else None

    def _overstays(self, lease: Lease, now: float) -> bool:
        return now - lease.since > _LONGEST_HOLD_IN_CROWD and len(self._held) >= self.most

    @staticmethod
    def _awaits_robots(lease: Lease, now: float) -> bool:
        """Its robots.txt may have led to another domain, and the next holder would start again."""
        domain = lease.domain
        if domain.closing or domain.in_flight or now - lease.since > 2 * domain.limits.timeout:
            return False
        return domain.awaits_robots

    def _share(self, lease: Lease, now: float, is_full: bool, must_go: bool) -> None:
        domain, waiting = lease.domain, lease.waiting_callbacks
        if self._awaits_robots(lease, now):
            return self._release_callbacks(lease)
        had_its_turn = now - lease.since > lease.turn
        drained = not (domain.has_work or lease.more or domain.in_flight)
        wanted = must_go or domain.name in self._work.contested or bool(waiting)
        if not domain.closing and ((wanted and had_its_turn) or (waiting and (is_full or drained))):
            self._scheduler.set_closing(domain, True)
            lease.closing_since = now
        if not domain.closing:
            return None
        if not domain.in_flight:
            self.release(lease, now, now if domain.transient else max(now, domain.waits_until))
        elif now - lease.closing_since > lease.turn:
            # One hung request must not stop the domain for everyone.
            self._scheduler.set_closing(domain, False)
            lease.since = now
            self._release_callbacks(lease)
        return None


def _wake(*waiters: asyncio.Future[None]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
