"""A host's limits hold over all the jobs that use one store."""

import asyncio
import heapq
import itertools
import math
import time
from collections import Counter, defaultdict
from random import Random

import pytest
from project import QUICK, starting_with
from sites import Reply, most_in_any, numbered, page, wait_until

from crawler import crawl
from crawler.config.settings import Sources
from crawler.model.spec import Spec
from crawler.model.task import Task
from crawler.scheduler.outcomes import NOT_SENT, Requeue, classify
from crawler.scheduler.pace import sharing
from crawler.scheduler.pace.bucket import TIMER_SLACK
from crawler.scheduler.permit import Permit
from crawler.scheduler.scheduler import Scheduler
from crawler.scheduler.scope import Scope
from crawler.store.catalog import open_catalog
from crawler.store.protocol import HostChange

HOST = "www.site.example"
BEGINNING = 1e6


class Job:
    """A real scheduler with endless work, driven on a fake clock as the engine would drive it."""

    def __init__(self, world, name, limits, entry=False):
        config = {"domains": {"site.example": limits}} if entry else {"defaults": limits}
        settings = Sources(given=config | {"robots": False}).load()
        self.world, self.name, self.limits = world, name, settings.limits("site.example")
        self.scheduler = Scheduler(settings, Scope(None), world, world.chance, name)
        self.domain, self.ids = None, itertools.count(1)
        self.stalled_until, self.exchange_at, self.wake_at = 0, math.inf, math.inf

    def later(self, delay, action, *arguments):
        def act():
            if self.world.now < self.stalled_until:
                return self.later(self.stalled_until - self.world.now, action, *arguments)
            action(*arguments)
            return self.dispatch()

        if delay < math.inf:
            self.world.plan(delay, act)

    def begin(self):
        self.domain = self.scheduler.hold(
            self.scheduler.settings.domain_of(HOST), {}, self.world.now
        )

    def dispatch(self):
        now = self.world.now
        while True:
            if not self.domain.head:
                task = Task(spec=Spec(f"http://{HOST}/"), id=next(self.ids))
                self.scheduler.load(self.domain, [task], now)
            if not isinstance(picked := self.scheduler.next(now), Permit):
                break
            self.later(self.world.connecting(), self.acquire, picked)
        if picked < self.wake_at or self.wake_at <= now:
            self.wake_at = picked
            self.later(max(picked - now, 0.001), lambda: None)
        if self.scheduler.sharing.is_urgent:
            self.exchange_in(0.001)

    def exchange_in(self, delay):
        if (at := self.world.now + delay) < self.exchange_at:
            self.exchange_at = at
            self.later(delay, self.exchange, at)

    def exchange(self, at):
        if at != self.exchange_at:
            return
        world, asked_at, self.exchange_at = self.world, self.world.now, -math.inf
        for host, (usage, _) in self.scheduler.sharing.publish(asked_at).items():
            world.table[host][self.name] = usage
        world.seen_at[self.name] = asked_at
        hosts = {
            host: {name: usage for name, usage in usages.items() if name != self.name}
            for host, usages in world.table.items()
        }
        silences = {name: asked_at - at for name, at in world.seen_at.items()}
        self.later(0.002, self.hear, hosts, silences, asked_at)

    def hear(self, *view):
        self.scheduler.hear_others(*view, self.world.now)
        self.exchange_at = math.inf
        self.exchange_in(0.02 if self.scheduler.sharing.is_contested(self.world.now) else 0.25)

    def acquire(self, permit):
        world = self.world
        if wait := self.scheduler.acquire(permit, world.now):
            self.later(max(wait, 0.001), self.acquire, permit)
        elif wait is None:
            self.release(permit, NOT_SENT)
        else:
            outcome = world.answer(self)
            self.later(world.latency, self.release, permit, outcome)

    def release(self, permit, outcome):
        now = self.world.now
        if outcome.retry_after:
            self.world.pauses.append((now, now + outcome.retry_after))
        self.scheduler.release(permit, outcome, now)
        if isinstance(self.scheduler.decide(permit, outcome, now), Requeue):
            permit.task.used = 0


class World:
    def __init__(self, seed=0, latency=0.01, refusals=0, slow_connects=False):
        self.chance, self.now = Random(seed), BEGINNING
        self.latency, self.refusals, self.slow_connects = latency, refusals, slow_connects
        self.agenda, self.order, self.jobs = [], itertools.count(), []
        self.table, self.seen_at, self.sends, self.pauses = defaultdict(dict), {}, [], []

    def count(self, *_, **__):
        pass

    announce = count

    def add(self, limits, after=0, entry=False):
        self.jobs.append(job := Job(self, f"job{len(self.jobs)}", limits, entry))
        job.later(after, job.begin)
        return job

    def plan(self, delay, action):
        heapq.heappush(self.agenda, (self.now + delay, next(self.order), action))

    def connecting(self):
        return self.chance.choice([0, 0, 0, 0.6]) if self.slow_connects else 0

    def answer(self, job):
        self.sends.append((self.now, job))
        status = 429 if self.chance.random() < self.refusals else 200
        return classify(status, {"Retry-After": "1"}, None, self.now)

    def run(self, seconds):
        end = self.now + seconds
        while self.agenda[0][0] < end:
            self.now, _, action = heapq.heappop(self.agenda)
            action()
        self.now = end
        return Counter(job for at, job in self.sends if at > end - seconds)

    def broken_rules(self):
        broken, times = set(), [at for at, _ in self.sends]
        rate, burst, slots = (
            max(getattr(job.limits, key) for job in self.jobs)
            for key in ("rate", "burst", "concurrency")
        )
        for last, at in enumerate(times):
            for count, first in enumerate(reversed(times[max(0, last - 20) : last + 1]), 1):
                if count > burst + (at - first + 2 * TIMER_SLACK) * rate:
                    broken.add("rate")
                if count > slots and at - first < self.latency - 1e-6:
                    broken.add("slots")
            if any(told + 0.05 < at < until for told, until in self.pauses):
                broken.add("pause")
        return broken


def random_world(seed):
    chance = Random(seed)
    world = World(seed, chance.choice([0.01, 0.4]), chance.choice([0, 0.05]), chance.random() < 0.3)
    for _ in range(chance.randint(2, 4)):
        limits = {"rate": chance.choice([0.5, 5, 20]), "burst": chance.choice([1, 1, 4])}
        limits["concurrency"] = chance.choice([1, 2, 8])
        world.add(limits, chance.choice([0, chance.uniform(0, 3)]), entry=chance.random() < 0.3)
    world.run(4)
    if not world.refusals and chance.random() < 0.5:  # a stall, or a kill
        world.jobs[0].stalled_until = world.now + chance.choice([0.5, 2.5, 5, math.inf])
    world.run(8)
    return world


def test_no_mix_of_jobs_stalls_and_kills_breaks_a_hosts_limits():
    for seed in range(60):
        assert not random_world(seed).broken_rules(), f"seed {seed}"


def test_the_simulation_notices_when_jobs_ignore_each_other(monkeypatch):
    monkeypatch.setattr(sharing.Sharing, "_sum_up", lambda *_: None)
    broken = set().union(*(random_world(seed).broken_rules() for seed in range(20)))
    assert broken == {"rate", "slots", "pause"}


@pytest.mark.parametrize(
    ("limits", "latency", "capacity"),
    [
        ({"rate": 20}, 0.01, 20),
        ({"rate": 0.5}, 0.01, 0.5),
        ({"rate": "unlimited", "concurrency": 1}, 0.05, 20),
        ({"rate": 100, "concurrency": 2}, 0.5, 4),
    ],
)
def test_equal_jobs_get_equal_shares_of_nearly_all_that_is_allowed(limits, latency, capacity):
    world = World(latency=latency)
    jobs = [world.add(limits) for _ in range(3)]
    sent = world.run(30)
    assert sent.total() >= 0.8 * capacity * 30
    assert min(sent[job] for job in jobs) >= 0.25 * sent.total()


def test_each_job_keeps_its_own_rate_and_together_they_keep_the_highest():
    world = World()
    slow, fast = world.add({"rate": 1}), world.add({"rate": 20})
    sent = world.run(20)
    assert 15 <= sent[slow] <= 21
    assert 340 <= sent[slow] + sent[fast] <= 401


def test_a_killed_job_holds_the_only_slot_for_no_longer_than_a_lease():
    world = World(latency=1)
    killed, other = (world.add({"concurrency": 1}, after) for after in (0, 0.2))
    world.run(0.9)
    killed.stalled_until = math.inf
    assert world.run(sharing.LEASE + 0.1) == {other: 1}


@pytest.fixture(params=["sqlite", "redis"])
def store(request, project):
    return request.getfixturevalue("new_redis")().url if request.param == "redis" else ".crawl"


async def test_an_exchange_shows_what_others_have_written_and_left(store, project):
    (project.folder / ".crawl").mkdir()
    async with open_catalog(store) as catalog:
        one, two, three = tables = [catalog.host_table(job) for job in "123"]
        assert (await one.exchange("one", {"a": HostChange("1", True, 10)})).hosts == {}
        view = await two.exchange("two", dict.fromkeys("ab", HostChange("2", True, 10)))
        assert (view.hosts, list(view.silences)) == ({"a": {"one": "1"}}, ["one"])
        assert (await one.exchange("one", {})).hosts == {"a": {"two": "2"}}
        await two.exchange("two", {"b": HostChange("left", False, 10)})
        view = await three.exchange("three", {"b": HostChange("3", True, 10)})
        assert view.hosts == {"b": {"two": "left"}}
        for table in tables:
            await table.close()


async def test_calls_in_one_program_share_a_host_and_can_leave_no_job(project, site, store):
    async def items():
        config = {"store": store, "defaults": QUICK | {"rate": 40, "concurrency": 2}}
        spider = starting_with(*map(site.url, numbered(8)))
        return [item async for item in crawl(spider, config=config, keep_job=False)]

    site.routes["*"] = page(delay=0.03)
    results = await asyncio.gather(*(items() for _ in range(8)))
    assert [len(found) for found in results] == [8] * 8
    assert most_in_any(site.log, 1) <= 46
    assert site.most_at_once <= 2
    async with open_catalog(store) as catalog:
        assert await catalog.names() == {}


def test_a_job_that_did_not_finish_is_kept(project, site):
    site.routes["/"] = page("/next")
    result = project.run(site.url(), keep_job=False, max_pages=1)
    assert project.run(site.url(), job=result.job).item_count == 2


def test_a_pause_binds_a_job_that_starts_after_the_paused_one_was_killed(project, site, store):
    site.routes["/first"] = Reply(429, headers={"Retry-After": 5})
    project.configure(store=store)
    first = project.start("run", site.url("/first"), "--job", "first")
    wait_until(lambda: "paused for" in first.log() and project.status()["retry_after_waits"])
    first.kill()
    project.run(site.url("/second"), {"store": store})
    assert time.monotonic() > site.log[-2].at > site.hits[0].at + 4.9
