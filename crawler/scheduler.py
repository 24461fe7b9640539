"""Which domain may send now. It schedules domains, not URLs; it does no I/O and reads no clock."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterable
from heapq import heappop, heappush
from random import Random

from crawler import urls
from crawler.config.settings import Settings
from crawler.policy.domain import Domain
from crawler.policy.gate import Gate, Permit, Rules
from crawler.policy.identities import Pool
from crawler.policy.judge import Judge
from crawler.policy.outcomes import AGAIN, Dead, Fate, Kind, Listener, Outcome, Requeue
from crawler.policy.scope import Scope
from crawler.task import Attempt, Task

ALONE_AFTER = 3  # crashes, after which a request is tried with nothing else in flight
# When there are more domains than slots, a host's first try is this short. One that stays
# silent gets its other tries in full, but in half of the slots, so live hosts are not held up.
GLANCE = 1.5


class Scheduler:
    def __init__(
        self, settings: Settings, scope: Scope, listener: Listener, chance: Random
    ) -> None:
        self.domains: dict[str, Domain] = {}
        self.changed: set[Domain] = set()  # since their state was last saved
        self.wanted: dict[str, list[Task]] = {}  # errands for domains that are not held yet
        self.fates: deque[tuple[Task, Fate]] = deque()  # of requests that are not in flight
        self.pool = Pool()
        self.in_flight = 0
        self._rules = Rules(settings, scope, self.pool, self._decide)
        self._gate = Gate(self._rules)
        self.judge = Judge(self._rules, listener, chance, self._revisit)
        self._listener = listener
        self._chance = chance
        self._heap: list[tuple[float, int, Domain]] = []
        self._sleeping_errands: list[tuple[float, int, Task]] = []
        self._with_errands: set[Domain] = set()
        self._slow_lane: dict[Domain, None] = {}
        self._in_slow_lane = 0
        self._order = itertools.count()
        self._now = 0.0

    @property
    def settings(self) -> Settings:
        return self._rules.settings

    @property
    def has_free_slots(self) -> bool:
        """Whether slots stand empty for want of a domain that may send."""
        due = self._heap and self._heap[0][0] <= self._now
        return self.in_flight < self.settings.config.concurrency and not due

    def domain_name(self, task: Task) -> str:
        return "" if task.invalid else self.settings.domain_of(urls.locate(task.url)[1])

    def hold(self, name: str, shelf: dict[str, str], now: float) -> Domain:
        """Take charge of a domain, with the state that it was left in."""
        self._now = now
        domain = Domain(name, self.settings.limits(name), self.settings.route(name))
        domain.restore(shelf)
        domain.turn = self._chance.randrange(1 << 16)
        self.domains[name] = domain
        for errand in self.wanted.pop(name, ()):
            self.submit(errand, now)
        return domain

    def release(self, domain: Domain) -> None:
        """Let go of a domain that has nothing in flight. Its requests go back to the job."""
        del self.domains[domain.name]
        domain.closing = True
        self.changed.discard(domain)
        self._with_errands.discard(domain)
        self._slow_lane.pop(domain, None)
        for task in domain.take_all():
            # Whoever holds the domain next asks for robots.txt again.
            if task.purpose == "page" or task.hops:
                self._decide(task, AGAIN)

    def load(self, domain: Domain, tasks: Iterable[Task], now: float) -> None:
        """Put requests from the job at the head of a domain's queue."""
        self._now = now
        for task in tasks:
            if task.invalid:
                self.fates.append((task, Dead("terminal", "It is not an http or https URL")))
            elif task.marked and not task.repeatable:
                why = (
                    f"The crawler stopped while the {task.method} was in flight; it was not resent"
                )
                task.attempts += (Attempt(now, None, "crash: no answer was recorded", "unknown"),)
                self.fates.append((task, Dead("unsafe", why)))
            elif task.crashes > ALONE_AFTER:
                why = f"It was in flight in {task.crashes} crashes, and alone in the last"
                self.fates.append((task, Dead("poison", why)))
            elif self.domain_name(task) != domain.name:
                self._move(domain, task)
            else:
                if task.pause_until:
                    self.pause(domain, task.pause_until, now)
                    task.pause_until = None
                domain.enqueue(task)
        self.wake(domain)

    def submit(self, errand: Task, now: float) -> None:
        """Queue a request that lives in memory only, ahead of the job's."""
        self._now = now
        name = self.domain_name(errand)
        if domain := self.domains.get(name):
            domain.errands.append(errand)
            self._with_errands.add(domain)
            self.wake(domain)
        else:
            self.wanted.setdefault(name, []).append(errand)

    def next(self, now: float, errands_only: bool = False) -> Permit | float:
        """A request that may go now, or the time at which to ask again."""
        self._now = now
        while self._sleeping_errands and self._sleeping_errands[0][0] <= now:
            self.submit(heappop(self._sleeping_errands)[2], now)
        if self.in_flight >= self.settings.config.concurrency:
            return math.inf
        picked = self._next_errand(now) if errands_only else self._next_in_turn(now)
        if not isinstance(picked, Permit):
            return min(self._sleeping_errands[0][0], picked) if self._sleeping_errands else picked
        self.in_flight += 1
        domain = picked.domain
        self.changed.add(domain)
        if not domain.state.answered:
            self._ration(picked)
        return picked

    def depart(self, permit: Permit, now: float) -> float | None:
        """Asked as the request is about to be written: 0 to go, a time to wait, None to stop."""
        self._now, waited = now, permit.waiting
        wait = self._gate.depart(permit, now)
        if waited and wait == 0:
            self.wake(permit.domain)
        return wait

    def settle(self, permit: Permit, outcome: Outcome, now: float) -> Fate | None:
        """Take an attempt's outcome. A fate is the caller's to carry out."""
        fate = self._land(permit, outcome, now, defer=False)
        return fate and self.place(permit.task, fate, now)

    def set_aside(self, permit: Permit, outcome: Outcome, now: float) -> None:
        """Free an attempt's slot while the caller keeps its request, for the spider's hooks."""
        self._land(permit, outcome, now, defer=True)

    def conclude(self, permit: Permit, outcome: Outcome, now: float) -> Fate | None:
        """The rest of `settle`, for an answer that was set aside."""
        self._now, domain = now, permit.domain
        fate = self.judge.page(permit, outcome, now)
        if self.domains.get(domain.name) is domain:
            self._look_again(permit)
        else:
            for task in domain.take_all():
                self._decide(task, AGAIN)
        return fate and self.place(permit.task, fate, now)

    def _land(self, permit: Permit, outcome: Outcome, now: float, defer: bool) -> Fate | None:
        self._now = now
        self.in_flight -= 1
        identity = permit.identity
        if permit.slow_lane:
            self._in_slow_lane -= 1
            self._admit_slow()
        if identity.faults or not identity.worked:
            self._try_out(permit, outcome)
        fate = self.judge.settle(permit, outcome, now, defer)
        self._look_again(permit)
        return fate

    def _look_again(self, permit: Permit) -> None:
        self.changed.add(permit.domain)
        self.wake(permit.domain)
        if not permit.task.id:
            self._with_errands.add(permit.domain)  # it may be waiting there for a probe

    def place(self, task: Task, fate: Fate, now: float) -> Fate | None:
        """Keep a request that is to be sent again, if the job need not hear of it."""
        if not isinstance(fate, Requeue):
            return fate
        if not task.id:
            if fate.due > now:
                heappush(self._sleeping_errands, (fate.due, next(self._order), task))
            else:
                self.submit(task, now)
            return None
        domain = self.domains.get(self.domain_name(task))
        if domain is None or fate.due > now or task.marked or task.pause_until:
            return fate
        domain.enqueue(task)
        self.wake(domain)
        return None

    def pause(self, domain: Domain, until: float, now: float) -> None:
        self.judge.health.pause(domain, until, "the spider asked for it", now)
        self.changed.add(domain)
        self.wake(domain)

    def reconfigure(self, settings: Settings, now: float) -> None:
        self._rules.settings, self._now = settings, now
        self.pool.forget_routes()
        for domain in self.domains.values():
            domain.limits, domain.route = settings.limits(domain.name), settings.route(domain.name)
            head, domain.head = domain.head, []
            for task in head:
                if self.domain_name(task) == domain.name:
                    domain.head.append(task)
                else:
                    self._move(domain, task)
            self.changed.add(domain)
            self.wake(domain)

    def wake(self, domain: Domain, at: float | None = None) -> None:
        at = self._now if at is None else at
        if at < domain.wake_at and domain.has_work:
            domain.wake_at = at
            heappush(self._heap, (at, next(self._order), domain))

    def waits_for_slow_lane(self, domain: Domain) -> bool:
        return domain in self._slow_lane

    def _next_in_turn(self, now: float) -> Permit | float:
        heap = self._heap
        while heap and heap[0][0] <= now:
            at, _, domain = heappop(heap)
            if at != domain.wake_at:
                continue  # it was woken sooner
            domain.wake_at = math.inf
            if domain.state.silent and self._slow_lane_full() and not domain.closing:
                self._slow_lane[domain] = None
                continue
            picked = self._gate.pick(domain, now)
            if isinstance(picked, Permit):
                self.wake(domain)
                return picked
            self.wake(domain, picked)
        if self._slow_lane and not self._slow_lane_full():
            self._admit_slow()
            return now
        return heap[0][0] if heap else math.inf

    def _next_errand(self, now: float) -> Permit | float:
        wake_at = math.inf
        for domain in list(self._with_errands):
            if not domain.has_errands:
                self._with_errands.discard(domain)
                continue
            picked = self._gate.pick(domain, now, errands_only=True)
            if isinstance(picked, Permit):
                return picked
            wake_at = min(wake_at, picked)
        return wake_at

    def _slow_lane_full(self) -> bool:
        return self._in_slow_lane >= max(1, self.settings.config.concurrency // 2)

    def _admit_slow(self) -> None:
        if domain := next(iter(self._slow_lane), None):
            del self._slow_lane[domain]
            self.wake(domain)

    def _ration(self, permit: Permit) -> None:
        domain = permit.domain
        if domain.state.silent:
            permit.slow_lane = True
            self._in_slow_lane += 1
        elif (
            len(self.domains) > self.settings.config.concurrency
            and permit.task.safe
            and not permit.task.spec.retry
            and permit.origin.state.tries + 1 < domain.limits.retry.attempts
        ):
            permit.timeout = min(permit.timeout, GLANCE)

    def _try_out(self, permit: Permit, outcome: Outcome) -> None:
        """Note that a proxy which was new or dead has carried a request."""
        identity = permit.identity
        if outcome.kind is Kind.PROXY_FAULT:
            return
        was_dead = bool(identity.faults)
        if outcome.status is not None:
            if was_dead:
                self._listener.announce("proxy", identity.name, "works again")
            self.pool.works(identity)
        elif permit.trial:
            identity.dead_until = 0.0  # it proved nothing, so the next request tries it
        if was_dead:
            for domain in self.domains.values():
                self.wake(domain)

    def _move(self, domain: Domain, task: Task) -> None:
        """A new entry in the config has given the request another domain. A pause goes along."""
        state = domain.state
        until = max(state.paused_until, state.breaker.until, task.pause_until or 0)
        task.pause_until = until if until > self._now else None
        self.fates.append((task, AGAIN))

    def _revisit(self, host: str) -> Domain | None:
        if domain := self.domains.get(self.settings.domain_of(host)):
            self.changed.add(domain)
            self.wake(domain)
        return domain

    def _decide(self, task: Task, fate: Fate) -> None:
        if task.purpose == "robots" and isinstance(fate, Dead):
            # It was redirected to a domain that is given up, or has no identity left to try.
            kind = Kind.BLOCKED if fate.reason == "forbidden" else Kind.TRANSIENT
            attempt = Attempt(self._now, None, f"{fate.reason}: {fate.explanation}", "")
            self.judge.contact.end_robots(task, Outcome(kind), attempt, answered=False)
        elif kept := self.place(task, fate, self._now):
            self.fates.append((task, kept))
