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
        self.skew = world.chance.choice([0, -3600, 3600])

    @property
    def now(self):
        return self.world.now + self.skew

    def later(self, delay, action, *arguments):
        def act():
            if self.world.now < self.stalled_until:
                return self.later(self.stalled_until - self.world.now, action, *arguments)
            action(*arguments)
            return self.dispatch()

        if delay < math.inf:
            self.world.plan(delay, act)

    def begin(self):
        self.domain = self.scheduler.hold(self.scheduler.settings.domain_of(HOST), {}, self.now)

    def dispatch(self):
        now = self.now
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
        self.exchange_at = -math.inf
        notes = self.scheduler.sharing.write(self.now)
        self.later(self.world.to_store(), self.reach_store, notes)

    def reach_store(self, notes):
        self.later(self.world.to_store(), self.hear, self.world.exchange(notes))

    def hear(self, found):
        self.scheduler.hear_others(found, self.now)
        self.exchange_at = math.inf
        self.exchange_in(max(self.scheduler.sharing.exchange_at - self.now, 0.001))

    def acquire(self, permit):
        world = self.world
        if wait := self.scheduler.acquire(permit, self.now):
            self.later(max(wait, 0.001), self.acquire, permit)
        elif wait is None:
            self.release(permit, NOT_SENT)
        else:
            outcome = world.answer(self)
            self.later(world.latency, self.release, permit, outcome)

    def release(self, permit, outcome):
        now = self.now
        if outcome.retry_after:
            self.world.pauses.append((self.world.now, self.world.now + outcome.retry_after))
        self.scheduler.release(permit, outcome, now)
        if isinstance(self.scheduler.decide(permit, outcome, now), Requeue):
            permit.task.used = 0


class World:
    def __init__(self, seed=0, latency=0.01, refusals=0, slow_connects=False):
        self.chance, self.now = Random(seed), BEGINNING
        self.latency, self.refusals, self.slow_connects = latency, refusals, slow_connects
        self.agenda, self.order, self.jobs = [], itertools.count(), []
        self.table, self.sends, self.pauses = defaultdict(dict), [], []
        self.lags, self.notes_written = [0.001], 0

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

    def to_store(self):
        return self.chance.choice(self.lags)

    def exchange(self, notes):
        self.notes_written += len(notes)
        for host, writer, text, keep in notes:
            self.table[host][writer] = text, self.now, keep
        return [
            (host, writer, text, self.now - at)
            for host, *_ in notes
            for writer, (text, at, keep) in self.table[host].items()
            if self.now - at < keep
        ]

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
    monkeypatch.setattr(World, "exchange", lambda *_: [])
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


def test_a_store_that_is_slow_to_reach_breaks_no_limit():
    for seed in range(20):
        world = World(seed, latency=0.4, slow_connects=True)
        world.lags = [0.001] * 20 + [0.05, 0.3, 2]
        for entry in (False, False, True):
            world.add({"rate": 10, "concurrency": 3}, entry=entry)
        assert world.run(30)
        assert not world.broken_rules(), f"seed {seed}"


def test_a_job_gets_in_line_even_if_it_only_ever_asks_during_an_exchange():
    world = World()
    first = world.add({})
    world.run(1)
    first.stalled_until = math.inf
    late = Job(world, "late", {})
    late.begin()
    scheduler = late.scheduler
    scheduler.load(late.domain, [Task(spec=Spec(f"http://{HOST}/"), id=1)], late.now)
    for _ in range(500):
        world.now += 0.01
        notes = scheduler.sharing.write(late.now)
        if isinstance(scheduler.next(late.now), Permit):
            return
        scheduler.hear_others(world.exchange(notes), late.now)
    pytest.fail("it never got a permit")


@pytest.mark.parametrize("killed_after", [0.1, 5, 29.9, 30.1, 45])
def test_a_slow_rate_holds_after_a_kill(killed_after):
    world = World()
    killed = world.add({"rate": 1 / 30})
    world.run(killed_after)
    killed.stalled_until = math.inf
    other = world.add({"rate": 1 / 30})
    assert world.run(35)[other]
    assert not world.broken_rules()


def test_a_lone_job_that_was_killed_holds_up_its_resume_for_under_two_seconds():
    world = World(latency=5)
    killed = world.add({"rate": 50, "concurrency": 1})
    world.run(1)
    killed.stalled_until = math.inf
    resumed = world.add({"rate": 50, "concurrency": 1})
    assert world.run(2) == {resumed: 1}


def test_a_lone_job_writes_a_few_notes_a_second_whatever_its_rate():
    world = World()
    world.add({"rate": "unlimited", "concurrency": 8})
    assert world.run(5).total() > 3900
    assert world.notes_written < 25


def test_a_job_that_waits_for_long_writes_nothing_meanwhile():
    world = World()
    world.add({"rate": 1 / 60})
    world.run(5)
    world.notes_written = 0
    world.run(50)
    assert world.notes_written == 0


@pytest.fixture(params=["sqlite", "redis"])
def store(request, project):
    return request.getfixturevalue("new_redis")().url if request.param == "redis" else ".crawl"


async def test_an_exchange_shows_what_others_have_written_and_left(store, project):
    async def texts(table, *notes):
        return {(host, writer): text for host, writer, text, _ in await table.exchange(list(notes))}

    (project.folder / ".crawl").mkdir()
    async with open_catalog(store) as catalog:
        one, two = catalog.host_table(), catalog.host_table()
        assert await texts(one, ("a", "one", "1", 10)) == {("a", "one"): "1"}
        found = await texts(two, ("a", "two", "2", 0.05), ("b", "two", "2", 10))
        assert found == {("a", "one"): "1", ("a", "two"): "2", ("b", "two"): "2"}
        await two.exchange([("b", "two", "has left", 10)])
        await two.close()
        await asyncio.sleep(0.1)
        assert await texts(one, ("a", "one", "3", 10)) == {("a", "one"): "3"}
        ours, left = sorted(await one.exchange([("b", "one", "3", 10)]))
        assert (ours, left[:3]) == (("b", "one", "3", 0), ("b", "two", "has left"))
        assert 0.09 < left[3] < 10
        await one.close()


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
