"""Where requests wait, and which domain's turn is next."""

from __future__ import annotations

import itertools
import math
from bisect import insort
from collections import deque
from heapq import heapify, heappop, heappush

from crawler.config.settings import Settings
from crawler.model import urls
from crawler.model.task import NO_DOMAIN, Task
from crawler.scheduler.domain import Domain
from crawler.scheduler.outcomes import AGAIN, Decision, Requeue
from crawler.scheduler.redirects import start_over


class Queues:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.domains: dict[str, Domain] = {}
        self._changed: set[Domain] = set()  # since their state was last saved
        self.wanted: dict[str, list[Task]] = {}  # transient requests for domains not held yet
        self.decisions: deque[tuple[Task, Decision]] = deque()  # of requests that are not in flight
        self.slow_lane: dict[Domain, None] = {}  # silent domains that wait for a slot
        # It holds names, so that an entry does not keep a released domain alive.
        self._heap: list[tuple[float, int, str]] = []
        self._delayed: list[tuple[float, int, Task]] = []  # transient requests that are not due
        self._with_transient: set[Domain] = set()
        self._order = itertools.count()

    def domain_name(self, task: Task) -> str:
        return NO_DOMAIN if task.is_invalid else self.settings.domain_of(urls.locate(task.url)[1])

    def add(self, domain: Domain, now: float) -> None:
        self.domains[domain.name] = domain
        for task in self.wanted.pop(domain.name, ()):
            self.submit(task, now)

    def remove(self, domain: Domain) -> None:
        del self.domains[domain.name]
        domain.closing = True
        self._changed.discard(domain)
        self._with_transient.discard(domain)
        self.slow_lane.pop(domain, None)
        if len(self._heap) > 2 * len(self.domains) + 64:
            held = self.domains
            self._heap = [e for e in self._heap if e[2] in held and held[e[2]].wake_at == e[0]]
            heapify(self._heap)

    def set_closing(self, domain: Domain, closing: bool, now: float) -> None:
        domain.closing = closing
        if not closing:
            self.wake(domain, now)

    def wake(self, domain: Domain, at: float) -> None:
        if at < domain.wake_at and domain.has_work:
            domain.wake_at = at
            heappush(self._heap, (at, next(self._order), domain.name))

    def touch(self, domain: Domain, now: float, transient: bool = False) -> None:
        """Have a domain whose state has changed saved, and looked at again."""
        self._changed.add(domain)
        self.wake(domain, now)
        if transient:
            self._with_transient.add(domain)

    def take_changes(self) -> list[Domain]:
        changed, self._changed = self._changed, set()
        return list(changed)

    @property
    def wake_at(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def pop_due(self, now: float) -> Domain | None:
        while self._heap and self._heap[0][0] <= now:
            at, _, name = heappop(self._heap)
            domain = self.domains.get(name)
            if domain and at == domain.wake_at:  # otherwise it was released, or woken sooner
                domain.wake_at = math.inf
                return domain
        return None

    def join_slow_lane(self, domain: Domain) -> None:
        self.slow_lane[domain] = None

    def admit_slow(self, now: float) -> None:
        if domain := next(iter(self.slow_lane), None):
            del self.slow_lane[domain]
            self.wake(domain, now)

    def with_transient(self) -> list[Domain]:
        self._with_transient = {domain for domain in self._with_transient if domain.has_transient}
        return list(self._with_transient)

    def submit(self, task: Task, now: float) -> None:
        """Queue a request that lives in memory only, ahead of the job's."""
        name = self.domain_name(task)
        if domain := self.domains.get(name):
            self.put(domain, task)
            self.wake(domain, now)
        else:
            self.wanted.setdefault(name, []).append(task)

    def submit_due(self, now: float) -> float:
        """Queue the delayed transient requests that are due, and say when the next one is."""
        while self._delayed and self._delayed[0][0] <= now:
            self.submit(heappop(self._delayed)[2], now)
        return self._delayed[0][0] if self._delayed else math.inf

    def put(self, domain: Domain, task: Task) -> None:
        if task.is_transient:
            domain.transient.append(task)
            self._with_transient.add(domain)
        elif not domain.head or _queue_order(domain.head[-1]) < _queue_order(task):
            domain.head.append(task)  # as nearly all that are claimed
        else:
            insort(domain.head, task, key=_queue_order)

    def take(self, domain: Domain, task: Task) -> None:
        (domain.transient if task.is_transient else domain.head).remove(task)

    def take_all(self, domain: Domain) -> list[Task]:
        tasks = [*domain.transient, *domain.head]
        domain.head, domain.transient = [], []
        return tasks

    def trim(self, domain: Domain, size: int) -> None:
        """Give back to the job what a domain's head holds beyond a size."""
        while len(domain.head) > size:
            self.decisions.append((domain.head.pop(), AGAIN))

    def place(self, task: Task, decision: Decision, now: float) -> Decision | None:
        """Keep a request that is to be sent again, if the job need not hear of it."""
        if not isinstance(decision, Requeue):
            return decision
        if task.starts_over and not task.pause_until:  # a pause must first reach the hop's domain
            start_over(task)
        if task.is_transient:
            if decision.due > now:
                heappush(self._delayed, (decision.due, next(self._order), task))
            else:
                self.submit(task, now)
            return None
        domain = self.domains.get(self.domain_name(task))
        if domain is None or decision.due > now or task.maybe_sent or task.pause_until:
            return decision
        self.put(domain, task)
        self.wake(domain, now)
        return None

    def resolve(self, task: Task, decision: Decision, now: float) -> None:
        """Place a request that is not in flight, or leave its decision for the engine."""
        if left := self.place(task, decision, now):
            self.decisions.append((task, left))

    def move(self, domain: Domain, task: Task, now: float) -> None:
        """A new entry in the config has given the request another domain. A pause goes along."""
        until = max(domain.waits_until, task.pause_until or 0)
        task.pause_until = until if until > now else None
        self.decisions.append((task, AGAIN))

    def reconfigure(self, settings: Settings, now: float) -> None:
        self.settings = settings
        for domain in self.domains.values():
            domain.limits, domain.route = settings.limits(domain.name), settings.route(domain.name)
            for task in [task for task in domain.head if self.domain_name(task) != domain.name]:
                self.take(domain, task)
                self.move(domain, task, now)
            self.touch(domain, now)


def _queue_order(task: Task) -> tuple[int, int]:
    return -task.spec.priority, task.id
