"""One domain's real scheduler against a model of a site, on a fake clock."""

import heapq
import itertools
import math
from collections import Counter
from random import Random

from crawler.config.settings import Sources
from crawler.model.spec import Spec
from crawler.model.task import Task
from crawler.scheduler.outcomes import NOT_SENT, Requeue, classify
from crawler.scheduler.permit import Permit
from crawler.scheduler.scheduler import Scheduler
from crawler.scheduler.scope import Scope

BEGINNING = 1e6
HOST = "shop.example"
PATIENT = {"consecutive": 20, "min_requests": 200}  # a breaker that leaves bad luck to the pace


def at_random(share, seed=0):
    chance = Random(seed)
    return lambda now: chance.random() < share


def above(capacity, burst=5):
    tokens, last = burst, 0

    def refuses(now):
        nonlocal tokens, last
        tokens, last = min(burst, tokens + (now - last) * capacity), now
        if tokens < 1:
            return True
        tokens -= 1
        return False

    return refuses


def quota(requests, seconds):
    used = Counter()

    def refuses(now):
        used[now // seconds] += 1
        return used[now // seconds] > requests

    return refuses


def between(start, end, refuses):
    return lambda now: start <= now < end and refuses(now)


class Crawl:
    """A request is refused if any of the rules, which are told the time, says so."""

    def __init__(self, *rules, status=503, latency=0.02, slots=64, **defaults):
        defaults = {"retry": {"max_attempts": 9}, "concurrency": 16} | defaults
        config = {"robots": False, "concurrency": slots, "defaults": defaults}
        self.rules, self.status, self.latency = rules, status, latency
        self.chance, self.counts, self.events = Random(1), Counter(), []
        self.scheduler = Scheduler(Sources(given=config).load(), Scope(None), self, self.chance)
        self.now, self.hits, self.agenda, self.order = BEGINNING, [], [], itertools.count(1)
        self.domain = self.scheduler.hold(HOST, {}, self.now)

    def count(self, name, amount=1, group="total"):
        self.counts[name] += amount

    def announce(self, kind, subject, text, until=None):
        self.events.append((self.now - BEGINNING, kind, text))

    def run(self, seconds=math.inf, requests=math.inf):
        while self.now < BEGINNING + seconds and len(self.hits) < requests:
            while len(self.domain.head) < 20:
                number = next(self.order)
                self.load(Task(spec=Spec(f"http://{HOST}/{number}"), id=number))
            while isinstance(picked := self.scheduler.next(self.now), Permit):
                self.send(picked)
            self.scheduler.decisions.clear()
            self.now = max(self.now + 1e-6, min([picked, *(at for at, *_ in self.agenda[:1])]))
            while self.agenda and self.agenda[0][0] <= self.now:
                _, _, action, arguments = heapq.heappop(self.agenda)
                action(*arguments)
        return self

    @property
    def elapsed(self):
        return self.now - BEGINNING

    def figures(self, start=0, end=math.inf):
        """Requests a second, and the share of them that was refused."""
        end = min(end, self.now - BEGINNING)
        hits = [refused for at, refused in self.hits if start <= at < end]
        return len(hits) / (end - start), sum(hits) / max(len(hits), 1)

    def plan(self, wait, action, *arguments):
        heapq.heappush(self.agenda, (self.now + wait, next(self.order), action, arguments))

    def load(self, task):
        self.scheduler.load(self.domain, [task], self.now)

    def send(self, permit):
        if (wait := self.scheduler.acquire(permit, self.now)) is None:
            return self.release(permit, NOT_SENT)
        if wait:
            return self.plan(wait, self.send, permit)
        refused = any(rule(self.now - BEGINNING) for rule in self.rules)
        self.hits.append((self.now - BEGINNING, refused))
        outcome = classify(self.status if refused else 200, {}, None, self.now)
        return self.plan(
            self.latency * self.chance.uniform(0.7, 1.3), self.release, permit, outcome
        )

    def release(self, permit, outcome):
        self.scheduler.release(permit, outcome, self.now)
        if isinstance(decision := self.scheduler.decide(permit, outcome, self.now), Requeue):
            self.plan(decision.due - self.now, self.load, permit.task)
