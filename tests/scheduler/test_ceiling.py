"""The hosts of one site get at most ten times the default limits together."""

import heapq
import itertools
import math
from collections import Counter
from random import Random
from unittest.mock import Mock

import pytest

from crawler.config.settings import Sources
from crawler.model.spec import Spec
from crawler.model.task import INLINE, Task
from crawler.scheduler.outcomes import classify
from crawler.scheduler.permit import Permit
from crawler.scheduler.scheduler import Scheduler
from crawler.scheduler.scope import Scope

BEGINNING = 1e6


def subdomains(count, site="blog.example"):
    return [f"u{n}.{site}" for n in range(count)]


class Crawl:
    """A real scheduler with endless work for some hosts, on a fake clock."""

    def __init__(self, hosts, latency=0.01, connects_at=0, **config):
        settings = Sources(given={"robots": False, "concurrency": 1000} | config).load()
        self.scheduler = Scheduler(settings, Scope(None), Mock(), Random(0))
        self.now, self.latency, self.connects_at = BEGINNING, latency, BEGINNING + connects_at
        self.agenda, self.ids, self.sends, self.most_at_once = [], itertools.count(1), [], 0
        for host in hosts:
            self.feed(self.scheduler.hold(host, {}, self.now))

    def feed(self, domain):
        task = Task(spec=Spec(f"http://{domain.name}/"), id=next(self.ids))
        self.scheduler.load(domain, [task], self.now)

    def plan(self, at, action, permit):
        heapq.heappush(self.agenda, (at, next(self.ids), action, permit))

    def acquire(self, permit):
        if wait := self.scheduler.acquire(permit, self.now):
            return self.plan(self.now + max(wait, 0.001), self.acquire, permit)
        self.sends.append((self.now, permit.host))
        return self.plan(self.now + self.latency, self.release, permit)

    def release(self, permit):
        self.scheduler.release(permit, classify(200, {}, None, self.now), self.now)

    def run(self, seconds):
        while self.now < BEGINNING + seconds:
            while isinstance(picked := self.scheduler.next(self.now), Permit):
                self.feed(picked.domain)
                self.plan(max(self.now, self.connects_at), self.acquire, picked)
            self.most_at_once = max(self.most_at_once, self.scheduler.in_flight)
            if self.agenda and self.agenda[0][0] <= picked:
                self.now, _, action, permit = heapq.heappop(self.agenda)
                action(permit)
            else:
                assert picked < math.inf
                self.now = max(picked, self.now + 0.001)
        return Counter(host for _, host in self.sends)

    def busiest_second(self):
        times = [at for at, _ in self.sends]
        return max(sum(first <= at < first + 1 for at in times) for first in times)


def test_many_subdomains_share_ten_times_the_rate_evenly():
    crawl = Crawl([*subdomains(59), "blog.example"])
    sent = crawl.run(12)
    assert crawl.busiest_second() <= 21
    assert len(sent) == 60
    assert min(sent.values()) >= 4


def test_slow_subdomains_share_ten_times_the_slots_evenly():
    crawl = Crawl(subdomains(60), latency=1, defaults={"rate": "unlimited", "concurrency": 2})
    sent = crawl.run(12)
    assert crawl.most_at_once == 20
    assert len(sent) == 60
    assert min(sent.values()) >= 3


def test_connections_that_open_together_do_not_bunch_requests():
    crawl = Crawl(subdomains(60), connects_at=3)
    crawl.run(6)
    assert crawl.busiest_second() <= 21


@pytest.mark.parametrize(
    "hosts",
    [
        subdomains(10),
        subdomains(30, "github.io"),
        [f"www.shop{n}.co.uk" for n in range(30)],
        [f"10.{n}.0.1" for n in range(30)],
    ],
)
def test_ten_subdomains_and_hosts_of_different_sites_are_not_slowed(hosts):
    sent = Crawl(hosts).run(10)
    assert min(sent[host] for host in hosts) >= 19


def test_a_host_with_an_entry_is_neither_held_back_nor_counted():
    crawl = Crawl([*subdomains(60), "api.blog.example"], domains={"api.blog.example": {"rate": 50}})
    sent = crawl.run(10)
    assert sent.pop("api.blog.example") >= 495
    assert 195 <= sent.total() <= 202


def test_an_inline_fetch_does_not_wait_for_pages_that_are_held_back():
    crawl = Crawl(subdomains(60))
    crawl.run(1)
    inline = Task(spec=Spec("http://u0.blog.example/inline"), role=INLINE)
    crawl.scheduler.submit(inline, crawl.now)
    assert crawl.scheduler.next(crawl.now + 0.1, transient_only=True).task is inline
