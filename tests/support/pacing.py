"""One domain's real scheduler against a model of a site, on a fake clock."""

import heapq
import itertools
import math
from collections import Counter
from random import Random

from crawler.config.settings import Sources
from crawler.model.spec import Spec
from crawler.model.task import Task
from crawler.scheduler.outcomes import NOT_SENT, Dead, Kind, Outcome, Requeue, classify
from crawler.scheduler.permit import Permit
from crawler.scheduler.scheduler import Scheduler
from crawler.scheduler.scope import Scope

BEGINNING = 1e6
HOST = "shop.example"
DROP = None  # as a status: the connection is closed without an answer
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
    """A request is refused if any of the rules, which are told the time, says so.

    It is also refused if `connections` others are being served. Pages whose numbers `forbidden`
    accepts always get a 403. Latencies vary by the share `spread`.
    """

    def __init__(
        self,
        *rules,
        status=503,
        headers=None,
        connections=math.inf,
        forbidden=lambda number: False,
        latency=0.02,
        spread=0.3,
        slots=64,
        proxies=0,
        method="GET",
        **defaults,
    ):
        defaults = {"retry": {"max_attempts": 9}, "concurrency": 16} | defaults
        config = {"robots": False, "concurrency": slots, "defaults": defaults}
        config["proxies"] = {"urls": [f"127.0.0.1:{port + 1}" for port in range(proxies)]}
        self.rules, self.status, self.headers = rules, status, headers or {}
        self.connections, self.forbidden, self.method = connections, forbidden, method
        self.latency, self.spread, self.serving = latency, spread, []
        self.chance, self.counts, self.events = Random(1), Counter(), []
        self.scheduler = Scheduler(Sources(given=config).load(), Scope(None), self, self.chance)
        self.now, self.hits, self.agenda, self.order = BEGINNING, [], [], itertools.count(1)
        self.numbers, self.sends, self.letters = itertools.count(1), Counter(), {}
        self.domain = self.scheduler.hold(HOST, {}, self.now)

    def count(self, name, amount=1, group="total"):
        self.counts[name] += amount

    def announce(self, kind, subject, text, until=None):
        self.events.append((self.now - BEGINNING, kind, text))

    def run(self, seconds=math.inf, requests=math.inf):
        while self.now < BEGINNING + seconds and len(self.hits) < requests:
            while len(self.domain.head) < 20:
                number = next(self.numbers)
                spec = Spec(f"http://{HOST}/{number}", method=self.method if number > 3 else "GET")
                self.load(Task(spec=spec, id=number))
            while isinstance(picked := self.scheduler.next(self.now), Permit):
                self.send(picked)
            while self.scheduler.decisions:
                self.carry_out(*self.scheduler.decisions.popleft())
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

    def kinds(self):
        return Counter(kind for _, kind, _ in self.events)

    def plan(self, wait, action, *arguments):
        heapq.heappush(self.agenda, (self.now + wait, next(self.order), action, arguments))

    def load(self, task):
        self.scheduler.load(self.domain, [task], self.now)

    def send(self, permit):
        if (wait := self.scheduler.acquire(permit, self.now)) is None:
            return self.release(permit, NOT_SENT)
        if wait:
            return self.plan(wait, self.send, permit)
        self.sends[permit.task.id, permit.identity.name] += 1  # probes have the number 0
        self.serving = [until for until in self.serving if until > self.now]
        is_full = len(self.serving) >= self.connections
        refused = is_full or any(rule(self.elapsed) for rule in self.rules)
        self.hits.append((self.elapsed, refused))
        took = self.latency * self.chance.uniform(1 - self.spread, 1 + self.spread)
        if not refused:
            self.serving.append(self.now + took)
            is_forbidden = permit.task.id and self.forbidden(permit.task.id)
            outcome = classify(403 if is_forbidden else 200, {}, None, self.now)
        elif self.status is DROP:
            outcome = Outcome(Kind.TRANSIENT, error="reset: the connection was closed")
        else:
            outcome = classify(self.status, self.headers, None, self.now)
        return self.plan(took / 10 if is_full else took, self.release, permit, outcome)

    def release(self, permit, outcome):
        self.scheduler.release(permit, outcome, self.now)
        self.carry_out(permit.task, self.scheduler.decide(permit, outcome, self.now))

    def carry_out(self, task, decision):
        if isinstance(decision, Requeue):
            self.plan(max(decision.due - self.now, 0), self.load, task)
        elif isinstance(decision, Dead):
            self.letters[task.id] = decision.reason
