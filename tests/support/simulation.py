"""Drives the real scheduler through a random world on a fake clock, and checks it from outside."""

import functools
import heapq
import itertools
import math
from collections import Counter, defaultdict
from random import Random

from pacing import PATIENT, Crawl, above, at_random

from crawler.config.settings import Sources
from crawler.model.spec import Spec
from crawler.model.task import Task
from crawler.scheduler.outcomes import Kind, Outcome, Requeue, classify
from crawler.scheduler.pace.bucket import TIMER_SLACK
from crawler.scheduler.permit import Permit
from crawler.scheduler.scheduler import Scheduler
from crawler.scheduler.scope import Scope

BEGINNING = 1e6
# Sends that the design does not charge: one as a probe, one for a move to another proxy, and
# three last attempts that met an outage.
FREE_SENDS = 5


class Broken(AssertionError):
    pass


def require(holds, rule):
    if not holds:
        raise Broken(rule)


@functools.cache
def settings_for(number):
    chance = Random(number)
    retry = {
        "max_attempts": chance.randint(1, 5),
        "jitter": chance.choice(["full", "equal", "decorrelated", "none"]),
    }
    breaker = {
        "consecutive": chance.randint(2, 5),
        "cooldown": chance.choice([1, 5, 15]),
        "probes": chance.randint(1, 3),
        "give_up_after": chance.choice([20, 600]),
    }
    defaults = {
        "rate": chance.choice([0.5, 2, 10, 100]),
        "burst": chance.choice([1, 1, 5]),
        "concurrency": chance.choice([1, 4, 16]),
        "adaptive": chance.random() < 0.7,
        "max_pause": 100,
        "retry": retry,
        "breaker": breaker,
    }
    proxies = [f"127.0.0.1:{port}" for port in range(1, chance.choice([1, 1, 2, 3, 5]))]
    config = {"concurrency": chance.choice([2, 64]), "robots": chance.random() < 0.5}
    config["proxies"] = {"urls": proxies, "cooldown": 30}
    return Sources(given=config | {"defaults": defaults}).load()


class World:
    """One site's troubles."""

    def __init__(self, chance, proxies):
        self.chance = chance
        kinds = ["500", "503", "429", "refused", "timeout", "pause", "slow", "wall", "no_route"]
        self.spells = [
            (start := BEGINNING + chance.uniform(0, 20), start + chance.expovariate(0.1), kind)
            for kind in chance.choices(kinds, k=chance.randint(0, 4))
        ]
        self.pages = {f"/{n}": chance.choice([500, 404, 403]) for n in chance.sample(range(20), 3)}
        self.background = chance.choice([0, 0, 0, 0.1, 0.3])  # the share refused at random
        self.banned = {name: BEGINNING + chance.uniform(0, 40) for name in proxies}

    def answer(self, path, identity, now):
        """An outcome, and how long it takes."""
        took, status, headers = self.chance.expovariate(10), self.pages.get(path, 200), {}
        for kind in (kind for start, end, kind in self.spells if start <= now < end):
            if kind in ("refused", "timeout"):
                sent = kind == "timeout"
                return Outcome(Kind.TRANSIENT, error=f"{kind}: {kind}", sent=sent), 10 * sent
            if kind == "no_route":
                if identity == "direct":
                    continue
                # A proxy can fail to connect, or answer with its own error after it has forwarded.
                status = self.chance.choice([None, 502])
                return Outcome(Kind.NO_ROUTE, status, "no_route: no route", bool(status)), took
            if kind == "pause":
                status, headers = 429, {"Retry-After": str(self.chance.choice([1, 7, 7, 30, 500]))}
            elif kind == "slow":
                took += self.chance.uniform(0, 8)
            else:
                status = 403 if kind == "wall" else int(kind)
        if status == 200 and self.chance.random() < self.background:
            status = self.chance.choice([429, 503])
        if status == 200 and now > self.banned.get(identity, math.inf):
            status = 403
        return classify(status, headers, None, now), took


class Simulation:
    def __init__(self, seed):
        self.chance = chance = Random(seed)
        self.settings = settings_for(seed % 200)
        self.limits = self.settings.config.defaults
        self.scheduler = Scheduler(self.settings, Scope(None), self, chance)
        self.now = BEGINNING
        self.proxies = [proxy.name for proxy in self.settings.proxies]
        hosts = [f"site{n}.example" for n in range(chance.randint(1, 2))]
        self.worlds = {host: World(chance, self.proxies) for host in hosts}
        self.dead_proxy = chance.choice([None, *self.proxies[1:]])
        self.agenda, self.order = [], itertools.count()
        self.sent_at, self.in_flight = defaultdict(list), Counter()
        self.paused_until, self.open_until, self.rests = Counter(), Counter(), Counter()
        self.sends, self.acted, self.endings, self.refusals = Counter(), Counter(), Counter(), set()
        self.seen = Counter()
        # Only a host that has refused a page that worked may be asked again after a 403.
        self.worked, self.may_be_limited = set(), set()
        self.tasks = []
        for host in hosts:
            self.scheduler.hold(host, {}, self.now)
            for number in range(chance.randint(1, 20)):
                method = "POST" if chance.random() < 0.1 else "GET"
                task = Task(
                    spec=Spec(f"http://{host}/{number}", method=method), id=len(self.tasks) + 1
                )
                self.tasks.append(task)
                self.plan(self.now + chance.choice([0, 0, chance.uniform(0, 30)]), self.load, task)

    def count(self, name, amount=1, group="total"):
        pass

    def announce(self, kind, subject, text, until=None):
        self.seen[kind] += 1
        if kind == "open":
            self.open_until[subject] = until
        elif kind == "rest":
            self.rests[subject, text.split()[0]] = until
            resting = [name for name in self.proxies if self.rests[subject, name] > self.now]
            require(len(resting) < len(self.proxies), "last identity")
        elif kind == "lifted":
            self.rests[subject, text.split()[0]] = 0

    def run(self):
        for _ in range(100_000):
            while isinstance(picked := self.scheduler.next(self.now), Permit):
                self.connect(picked)
            while self.scheduler.decisions:
                self.carry_out(*self.scheduler.decisions.popleft())
            upcoming = min(picked, self.agenda[0][0] if self.agenda else math.inf)
            if upcoming == math.inf:
                break
            self.now = max(self.now + 1e-6, upcoming)
            while self.agenda and self.agenda[0][0] <= self.now:
                _, _, action, arguments = heapq.heappop(self.agenda)
                action(*arguments)
        require(all(self.endings[task.id] == 1 for task in self.tasks), "ends once")
        return self.seen

    def plan(self, at, action, *arguments):
        heapq.heappush(self.agenda, (at, next(self.order), action, arguments))

    def load(self, task):
        domain = self.scheduler.domains[self.scheduler.domain_name(task)]
        self.scheduler.load(domain, [task], self.now)

    def connect(self, permit):
        host, name = permit.host, permit.identity.name
        self.in_flight[host] += 1
        require(self.in_flight[host] <= self.limits.concurrency, "concurrency")
        require(self.in_flight.total() <= self.settings.config.concurrency, "concurrency")
        require(permit.ban_check or self.rests[host, name] <= self.now, "rest")
        was_refused = (permit.task.id, name) in self.refusals
        require(not was_refused or host in self.may_be_limited, "same identity")
        require(not self.proxies or name != "direct", "never direct")
        if name == self.dead_proxy:
            fault = Outcome(Kind.PROXY_FAULT, error="proxy: down", sent=False)
            self.plan(self.now + 0.01, self.release, permit, fault)
        else:
            # Connections take their time, so requests can pile up behind a slow one.
            self.plan(self.now + self.chance.choice([0, 0, 0.01, 2]), self.acquire, permit)

    def acquire(self, permit):
        wait = self.scheduler.acquire(permit, self.now)
        if wait is None:
            return self.release(permit, Outcome(Kind.RECALLED, error="recalled", sent=False))
        if wait:
            return self.plan(self.now + wait, self.acquire, permit)
        self.check_send(permit)
        path = "/" + permit.task.url.split("/", 3)[3]
        outcome, took = self.worlds[permit.host].answer(path, permit.identity.name, self.now)
        if outcome.kind is Kind.NO_ROUTE:
            self.seen["no route, sent" if outcome.sent else "no route, unsent"] += 1
        if permit.task.method == "POST" and outcome.sent and outcome.status != 429:
            self.acted[permit.task.id] += 1
            require(self.acted[permit.task.id] == 1, "unsafe")
        return self.plan(self.now + took, self.release, permit, outcome)

    def check_send(self, permit):
        host, limits, task = permit.host, self.limits, permit.task
        require(self.now >= self.paused_until[host], "pause")
        require(self.now >= self.open_until[host], "breaker")
        self.sent_at[host].append(self.now)
        for count, at in enumerate(reversed(self.sent_at[host][-12:]), 1):
            require(count <= limits.burst + (self.now - at + 2 * TIMER_SLACK) * limits.rate, "rate")
        if task.id:
            self.sends[task.id] += 1
            most = limits.retry.attempts + FREE_SENDS + len(self.proxies)
            require(task.used < limits.retry.attempts and self.sends[task.id] <= most, "attempts")

    def release(self, permit, outcome):
        host, task = permit.host, permit.task
        self.in_flight[host] -= 1
        if outcome.retry_after:
            self.paused_until[host] = max(self.paused_until[host], self.now + outcome.retry_after)
        if outcome.kind is Kind.BLOCKED and task.id and not permit.free:
            self.refusals.add((task.id, permit.identity.name))
        elif outcome.kind is Kind.BLOCKED and task.url in self.worked:
            self.may_be_limited.add(host)
        elif outcome.kind is Kind.OK:
            self.worked.add(task.url)
        self.scheduler.release(permit, outcome, self.now)
        if decision := self.scheduler.decide(permit, outcome, self.now):
            self.carry_out(task, decision)

    def carry_out(self, task, decision):
        if isinstance(decision, Requeue):
            self.plan(max(decision.due, self.now + 0.05), self.load, task)
        else:
            self.endings[task.id] += 1
            self.seen[getattr(decision, "reason", "delivered")] += 1


def simulate_background(seed):
    """A long crawl of a site that refuses at random, and later has a limit as well."""
    chance = Random(seed)
    rate, share = chance.choice([0.5, 2, 10, 50, 200]), chance.choice([0.05, 0.1, 0.2])
    crawl = Crawl(
        at_random(share, seed), rate=rate, status=chance.choice([429, 503]), breaker=PATIENT
    )
    settled = crawl.run(requests=400).elapsed
    crawl.run(requests=1200)
    require(crawl.figures(settled)[0] >= 0.7 * rate, "background")
    crawl.rules, began = (above(rate / 3), *crawl.rules), crawl.elapsed
    crawl.run(requests=1800)
    require(1 - (1 - crawl.figures(began)[1]) / (1 - share) <= 0.2, "overload")
