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
from crawler.policy.identities import Identity, Pool
from crawler.policy.judge import Judge
from crawler.policy.outcomes import AGAIN, Dead, Decision, Kind, Listener, Outcome, Requeue
from crawler.policy.scope import Scope
from crawler.task import ROBOTS, Attempt, Task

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
        self.decisions: deque[tuple[Task, Decision]] = deque()  # of requests that are not in flight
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

    def hold(self, name: str, namespace: dict[str, str], now: float) -> Domain:
        """Take charge of a domain, with the state that it was left in."""
        self._now = now
        domain = Domain(name, self.settings.limits(name), self.settings.route(name))
        domain.restore(namespace)
        domain.turn = self._chance.randrange(1 << 16)
        self.domains[name] = domain
        for task in self.wanted.pop(name, ()):
            self.submit(task, now)
        return domain

    def let_go(self, domain: Domain) -> None:
        """Let go of a domain that has nothing in flight. Its requests go back to the job."""
        del self.domains[domain.name]
        domain.closing = True
        self.changed.discard(domain)
        self._with_errands.discard(domain)
        self._slow_lane.pop(domain, None)
        for task in domain.take_all():
            # Whoever holds the domain next asks for robots.txt again.
            if task.role.for_spider or task.hops:
                self._decide(task, AGAIN)

    def load(self, domain: Domain, tasks: Iterable[Task], now: float) -> None:
        """Put requests from the job at the head of a domain's queue."""
        self._now = now
        for task in tasks:
            if task.invalid:
                self.decisions.append((task, Dead("terminal", "It is not an http or https URL")))
            elif self.domain_name(task) != domain.name:
                self._move(domain, task)
            else:
                if task.pause_until:
                    self.pause(domain, task.pause_until, now)
                    task.pause_until = None
                domain.enqueue(task)
        self.wake(domain)

    def submit(self, task: Task, now: float) -> None:
        """Queue a request that lives in memory only, ahead of the job's."""
        self._now = now
        name = self.domain_name(task)
        if domain := self.domains.get(name):
            domain.transient.append(task)
            self._with_errands.add(domain)
            self.wake(domain)
        else:
            self.wanted.setdefault(name, []).append(task)

    def next(self, now: float, transient_only: bool = False) -> Permit | float:
        """A request that may go now, or the time at which to ask again."""
        self._now = now
        while self._sleeping_errands and self._sleeping_errands[0][0] <= now:
            self.submit(heappop(self._sleeping_errands)[2], now)
        if self.in_flight >= self.settings.config.concurrency:
            return math.inf
        picked = self._next_errand(now) if transient_only else self._next_in_turn(now)
        if not isinstance(picked, Permit):
            return min(self._sleeping_errands[0][0], picked) if self._sleeping_errands else picked
        self.in_flight += 1
        domain = picked.domain
        self.changed.add(domain)
        if not domain.state.answered:
            self._ration(picked)
        return picked

    def acquire(self, permit: Permit, now: float) -> float | None:
        """Asked as the request is about to be written: 0 to go, a time to wait, None to stop."""
        self._now, waited = now, permit.waiting
        wait = self._gate.depart(permit, now)
        if waited and wait == 0:
            self.wake(permit.domain)
        return wait

    def release(self, permit: Permit, outcome: Outcome, now: float) -> None:
        """Free an attempt's slot, and tell the rules how it went. `decide` must follow."""
        permit.early = self._land(permit, outcome, now, defer=True)

    def decide(self, permit: Permit, outcome: Outcome, now: float) -> Decision | None:
        """What the caller is to do with the request; None if the scheduler keeps it."""
        self._now, domain, decision = now, permit.domain, permit.early
        if decision is None and permit.task.role.for_spider:
            decision = self.judge.page(permit, outcome, now)
            if self.domains.get(domain.name) is domain:
                self._look_again(permit)
            else:
                for task in domain.take_all():
                    self._decide(task, AGAIN)
        return decision and self.place(permit.task, decision, now)

    def decide_cached(self, task: Task, outcome: Outcome, now: float) -> Decision:
        """`decide` for an answer from the cache. After a redirect it gives AGAIN, unplaced."""
        return self.judge.replay(task, outcome, now)

    def reject(
        self, task: Task, outcome: Outcome, identity: str, pause_domain: bool, now: float
    ) -> Decision | None:
        """`decide` for a request for which the spider raised Retry."""
        decision = self.judge.reject(task, outcome, identity, now)
        if pause_domain:
            wait = outcome.retry_after or 0
            until = decision.due if isinstance(decision, Requeue) else now + wait
            if domain := self.domains.get(self.domain_name(task)):
                self.pause(domain, until, now)
            elif task.id:
                task.pause_until = until
        return self.place(task, decision, now)

    def robots_allow(self, permit: Permit, url: str) -> bool:
        """Whether robots.txt allows another URL of the permit's origin."""
        settings = self.settings
        return not settings.config.robots or permit.origin.allows(url, settings.agent_token)

    def set_closing(self, domain: Domain, closing: bool) -> None:
        """A closing domain sends no more, so that it can be let go."""
        domain.closing = closing
        if not closing:
            self.wake(domain)

    def trim(self, domain: Domain, size: int) -> None:
        """Give back to the job what a domain's head holds beyond a size."""
        while len(domain.head) > size:
            self.decisions.append((domain.head.pop(), AGAIN))

    def take_changes(self) -> tuple[list[Domain], list[Identity], dict[str, str | None]]:
        """The domains, proxies and pinned sessions that have changed since the last call."""
        pool = self.pool
        sessions = {name: pool.sessions.get(name) for name in pool.changed_sessions}
        changes = list(self.changed), list(pool.changed), sessions
        for changed in self.changed, pool.changed, pool.changed_sessions:
            changed.clear()
        return changes

    def restore_sessions(self, pinned: dict[str, str]) -> None:
        self.pool.sessions.update(pinned)

    @property
    def hopeless(self) -> str | None:
        """Why no proxy will ever work, once that is certain."""
        return self.judge.blocks.hopeless

    def _land(self, permit: Permit, outcome: Outcome, now: float, defer: bool) -> Decision | None:
        self._now = now
        self.in_flight -= 1
        identity = permit.identity
        if permit.slow_lane:
            self._in_slow_lane -= 1
            self._admit_slow()
        if identity.faults or not identity.worked:
            self._try_out(permit, outcome)
        decision = self.judge.settle(permit, outcome, now, defer)
        self._look_again(permit)
        return decision

    def _look_again(self, permit: Permit) -> None:
        self.changed.add(permit.domain)
        self.wake(permit.domain)
        if not permit.task.id:
            self._with_errands.add(permit.domain)  # it may be waiting there for a probe

    def place(self, task: Task, decision: Decision, now: float) -> Decision | None:
        """Keep a request that is to be sent again, if the job need not hear of it."""
        if not isinstance(decision, Requeue):
            return decision
        if not task.id:
            if decision.due > now:
                heappush(self._sleeping_errands, (decision.due, next(self._order), task))
            else:
                self.submit(task, now)
            return None
        domain = self.domains.get(self.domain_name(task))
        if domain is None or decision.due > now or task.maybe_sent or task.pause_until:
            return decision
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
            if not domain.has_transient:
                self._with_errands.discard(domain)
                continue
            picked = self._gate.pick(domain, now, transient_only=True)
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
        self.decisions.append((task, AGAIN))

    def _revisit(self, host: str) -> Domain | None:
        if domain := self.domains.get(self.settings.domain_of(host)):
            self.changed.add(domain)
            self.wake(domain)
        return domain

    def _decide(self, task: Task, decision: Decision) -> None:
        if task.role is ROBOTS and isinstance(decision, Dead):
            # It was redirected to a domain that is given up, or has no identity left to try.
            kind = Kind.BLOCKED if decision.reason == "forbidden" else Kind.TRANSIENT
            attempt = Attempt(self._now, None, f"{decision.reason}: {decision.explanation}", "")
            self.judge.contact.end_robots(task, Outcome(kind), attempt, answered=False)
        elif kept := self.place(task, decision, self._now):
            self.decisions.append((task, kept))
