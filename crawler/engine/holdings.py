"""The domains that this process holds: how much of each queue to claim, and when to let go."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable

from msgspec import Struct, field

from crawler.engine.parts import Parts
from crawler.policy.domain import Domain
from crawler.policy.outcomes import AGAIN
from crawler.store.protocol import Shelf, Work, domain_shelf

MAX_HELD = 1024

_CROWDED = MAX_HELD * 3 // 4
_LARGEST_HEAD = 1024
_FOR_PRIORITY = 8  # claimed beyond a full head, when something more urgent has come
_IDLE_FOR = 10.0
_IDLE_IN_FLEET = 1.0
_IDLE_IN_CROWD = 0.15
_LONG_WAIT = 2.0
_LONGEST_HOLD_IN_CROWD = 60.0
_TURN = 1.0  # in a fleet, or ten round trips if that is longer


class Holding(Struct):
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
        return max(_TURN, 10 * self.domain.state.figures.latency)


class Holdings:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._held: dict[str, Holding] = {}
        self._work = Work()
        self._released_callbacks: list[asyncio.Future[None]] = []

    def __len__(self) -> int:
        return len(self._held)

    def take(self, work: Work, now: float) -> None:
        self._work = work
        for name, shelf in work.leases.items():
            self._hold(name, shelf, now)
        for name, top in work.news.items():
            if holding := self._held.get(name):
                head = holding.domain.head
                holding.more = True
                holding.urgent |= bool(head) and top > head[-1].spec.priority

    def wishes(self) -> dict[str, int]:
        """How many requests to claim for each domain."""
        wishes = {}
        for name, holding in self._held.items():
            if not holding.more or holding.domain.closing:
                continue
            domain, length = holding.domain, len(holding.domain.head)
            least = max(2 * domain.limits.concurrency, min(32, 4096 // len(self._held)))
            # A head is to last from one commit to the next, however fast its domain is.
            if holding.head_size and length < holding.head_size // 4:
                holding.head_size = min(2 * holding.head_size, _LARGEST_HEAD)
            holding.head_size = max(holding.head_size, min(least, _LARGEST_HEAD))
            if length <= holding.head_size // 2:
                wishes[name] = holding.head_size - length
            elif holding.urgent:
                wishes[name] = _FOR_PRIORITY
        return wishes

    def claimed(self, name: str, wished: int, priorities: list[int]) -> Domain:
        holding = self._held[name]
        head = holding.domain.head
        holding.more = len(priorities) == wished
        holding.urgent = holding.more and bool(head) and priorities[-1] > head[-1].spec.priority
        if not holding.more:
            holding.head_size = len(head) + len(priorities)
        while len(head) > 2 * max(holding.head_size, _FOR_PRIORITY):
            self._parts.scheduler.fates.append((head.pop(), AGAIN))
        return holding.domain

    def end_of_turn(self, domain: Domain) -> Awaitable[None] | None:
        """Where processes share one site, callbacks wait until the next process can fetch."""
        holding = self._held.get(domain.name) if self._work.scarce else None
        if holding is None:
            return None
        holding.waiting_callbacks.append(waiter := asyncio.get_running_loop().create_future())
        if not domain.in_flight:
            self._parts.journal.alarm.ring_in(0.002)
        return waiter

    def review(self, now: float, is_full: bool) -> None:
        """Let go of what is idle, of what others need, and of what only waits in a crowd."""
        crowded, shared = len(self._held) > _CROWDED, self._parts.store.shared
        idle_for = _IDLE_IN_CROWD if crowded else _IDLE_IN_FLEET if shared else _IDLE_FOR
        surplus = self._work.surplus - sum(h.domain.closing for h in self._held.values())
        for holding in list(self._held.values()):
            domain = holding.domain
            if domain.in_flight or domain.has_work or holding.more:
                holding.active_at = now
            if now - holding.active_at > idle_for:
                self.release(holding, now, now)
            elif crowded and (wake_at := self._parked_until(domain, now)):
                self.release(holding, now, wake_at)
            elif crowded or shared:
                was_closing = domain.closing
                self._share(holding, now, is_full, surplus > 0 or self._overstays(holding, now))
                surplus -= domain.closing and not was_closing

    def release(self, holding: Holding, now: float, wake_at: float) -> None:
        domain, journal = holding.domain, self._parts.journal
        del self._held[domain.name]
        self._parts.scheduler.release(domain)
        self.save(domain, now)
        journal.batch.released.append((domain.name, wake_at))
        self._released_callbacks += holding.waiting_callbacks

    def release_all(self, now: float) -> None:
        for holding in list(self._held.values()):
            self.release(holding, now, now)

    def save(self, domain: Domain, now: float) -> None:
        shelves = self._parts.journal.batch.shelves
        shelves.setdefault(domain_shelf(domain.name), {}).update(domain.changes(now))

    def run_callbacks(self) -> None:
        """Called once a release is committed."""
        for waiter in self._released_callbacks:
            if not waiter.done():
                waiter.set_result(None)
        self._released_callbacks.clear()

    def _hold(self, name: str, shelf: Shelf, now: float) -> None:
        self._held[name] = Holding(self._parts.scheduler.hold(name, shelf, now), now, now)

    def _parked_until(self, domain: Domain, now: float) -> float | None:
        if domain.in_flight or domain.errands:
            return None
        if self._parts.scheduler.waits_for_slow_lane(domain):
            return now + _LONG_WAIT
        return domain.wake_at if now + _LONG_WAIT < domain.wake_at < math.inf else None

    def _overstays(self, holding: Holding, now: float) -> bool:
        return len(self._held) >= MAX_HELD and now - holding.since > _LONGEST_HOLD_IN_CROWD

    @staticmethod
    def _awaits_robots(holding: Holding, now: float) -> bool:
        """Its robots.txt may have led to another domain, and the next holder would start again."""
        domain = holding.domain
        if domain.closing or domain.in_flight or now - holding.since > 2 * domain.limits.timeout:
            return False
        return any(origin.busy for origin in domain.origins.values())

    def _share(self, holding: Holding, now: float, is_full: bool, must_go: bool) -> None:
        domain, waiting = holding.domain, holding.waiting_callbacks
        if self._awaits_robots(holding, now):
            self._released_callbacks += waiting
            waiting.clear()
            return
        had_its_turn = now - holding.since > holding.turn
        drained = not (domain.has_work or holding.more or domain.in_flight)
        wanted = must_go or domain.name in self._work.contested or bool(waiting)
        if not domain.closing and ((wanted and had_its_turn) or (waiting and (is_full or drained))):
            domain.closing, holding.closing_since = True, now
        if not domain.closing:
            return
        if not domain.in_flight:
            waits_until = max(domain.state.paused_until, domain.state.breaker.until)
            self.release(holding, now, now if domain.errands else max(now, waits_until))
        elif now - holding.closing_since > holding.turn:
            # One hung request must not stop the domain for everyone.
            domain.closing, holding.since = False, now
            self._parts.scheduler.wake(domain)
            self._released_callbacks += waiting
            waiting.clear()
