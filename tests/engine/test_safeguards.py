"""Safeguards that an ordinary crawl never needs, so that nothing else would notice their loss."""

import asyncio
import itertools
import time
from random import Random

import pytest
import redis as redis_py
from project import Walker, starting_with
from sites import HANG, Reply, numbered, page, wait_until

from crawler import CrawlError, Request, Spider
from crawler.config.settings import Sources
from crawler.model.spec import Spec
from crawler.model.task import Task
from crawler.scheduler.outcomes import Requeue, classify
from crawler.scheduler.scheduler import Scheduler
from crawler.scheduler.scope import Scope

HOST = "site.example"
HOUR = 3600


class Driver:
    """Runs a scheduler on a fake clock. `status_of` answers each request at once."""

    def __init__(self, status_of, **config):
        self.now, self.sent, self.announced = 1e6, [], []
        self._status_of, self._ids = status_of, itertools.count(1)
        self._scheduler = Scheduler(Sources(given=config).load(), Scope(None), self, Random(0))
        self._domain = self._scheduler.hold(HOST, {}, self.now)

    def count(self, name, amount=1, group="total"):
        pass

    def announce(self, kind, subject, text, until=None):
        self.announced.append((kind, until and until - self.now))

    def fetch(self, *paths):
        for path in paths:
            task = Task(spec=Spec(f"http://{HOST}{path}"), id=next(self._ids))
            while isinstance(decision := self._send(task), Requeue):
                self.now = max(self.now, decision.due)

    def _send(self, task):
        scheduler = self._scheduler
        scheduler.load(self._domain, [task], self.now)
        for _ in range(100):
            permit = scheduler.next(self.now)
            if isinstance(permit, float):
                self.now = max(self.now + 1e-6, permit)
                continue
            while wait := scheduler.acquire(permit, self.now):
                self.now += wait
            self.sent.append(permit.task.url.removeprefix(f"http://{HOST}"))
            outcome = classify(self._status_of(permit), {}, None, self.now)
            scheduler.release(permit, outcome, self.now)
            if decision := scheduler.decide(permit, outcome, self.now):
                return decision
        raise AssertionError(f"{task.url} was never decided")


def test_robots_txt_is_read_again_after_a_day():
    driver = Driver(lambda permit: 404 if permit.task.url.endswith("/robots.txt") else 200)
    for path, hours_later in ("/a", 0), ("/b", 23), ("/c", 1.1):
        driver.now += hours_later * HOUR
        driver.fetch(path)
    assert driver.sent == ["/robots.txt", "/a", "/b", "/robots.txt", "/c"]


def test_an_identity_rests_longer_each_time_that_it_is_blocked():
    driver = Driver(
        lambda permit: 403 if permit.identity.name.endswith(":1") else 200,
        robots=False,
        proxies={"urls": ["127.0.0.1:1", "127.0.0.1:2"], "cooldown": 60},
    )
    for _ in range(3):
        driver.fetch(*numbered(4))
        driver.now += HOUR
    rests = [length for kind, length in driver.announced if kind == "rest"]
    assert rests == pytest.approx([60, 120, 240])


def test_only_a_requests_first_failure_counts_towards_the_breaker():
    limits = {"retry": {"max_attempts": 5}, "breaker": {"consecutive": 2}}
    driver = Driver(lambda permit: 500, robots=False, defaults=limits)
    driver.fetch("/broken")
    assert (driver.sent, driver.announced) == (["/broken"] * 5, [])


def gap_after_a_kill(project, site, limits, status):
    """Kill a crawl as the first request after a wait arrives, and time its resume's first one."""

    def answer(hit):
        if len(site.hits) == 1:
            return page(*numbered(4))
        if process.poll() is not None:
            return page()
        if hit.at - site.hits[-2].at < 1.2:
            return Reply(status)
        process.kill()
        return HANG

    site.routes["*"] = answer
    config = {"robots": False, "defaults": limits}
    project.configure(**config)
    body = "name = 'walker'\ndef parse(self, response): yield from response.follow_all(css='a')"
    project.spider(body, [site.url()])
    process = project.start("run", "spider.py", "--job", "j")
    assert process.wait(60) < 0
    sent = len(site.hits)
    project.run(site.url(), config, job="j", max_pages=1)
    return site.hits[sent].at - site.hits[sent - 1].at


def test_a_restart_does_not_beat_a_slow_rate(project, site):
    assert gap_after_a_kill(project, site, {"rate": 0.6}, 200) > 1.2


def test_a_restart_does_not_repeat_a_probe_at_once(project, site):
    breaker = {"consecutive": 2, "cooldown": 1.5}
    limits = {"rate": 4, "concurrency": 1, "breaker": breaker}  # probes go at a quarter of the rate
    assert gap_after_a_kill(project, site, limits, 500) > 0.8


def test_a_post_in_flight_at_a_clean_stop_is_not_sent_again(project, site):
    site.routes["/order"] = lambda hit: HANG if hit.visit == 1 else page()

    class Ordering(Walker):
        async def start(self):
            is_resumed = bool(site.hits)
            yield Request(site.url("/order"), method="POST")
            while not site.hits:
                await asyncio.sleep(0.01)
            if not is_resumed:
                raise RuntimeError("stop here")

    with pytest.raises(CrawlError, match="stop here"):
        project.run(Ordering, job="j")
    with pytest.raises(CrawlError, match="it was not resent"):
        project.run(Ordering, job="j")
    assert site.paths == ["/order"]
    assert [letter["reason"] for letter in project.letters()] == ["unsafe"]


def test_a_request_does_not_leave_while_its_lease_is_in_doubt(project, site, new_redis):
    url, silences = new_redis().url, []
    site.routes["/"] = page("/next")

    class Stalling(Walker):
        async def on_request(self, request):
            # Not the host's first request, which would wait for its cookies from Redis anyway.
            if site.hits and not silences:
                time.sleep(3.1)
                with redis_py.Redis.from_url(url) as client:
                    client.client_pause(2000)
                silences.append(time.monotonic())

    project.run(starting_with(site.url(), base=Stalling), {"store": url, "robots": False})
    _, hit = site.hits
    assert hit.at - silences[0] > 1


def test_running_out_of_sockets_uses_no_attempt(project, site):
    project.configure(robots=False, defaults={"retry": {"max_attempts": 1}})
    body = """
        tries = 0

        async def on_request(self, request):
            import resource

            self.tries += 1
            _, most = limits = resource.getrlimit(resource.RLIMIT_NOFILE)
            if self.tries == 1:
                resource.setrlimit(resource.RLIMIT_NOFILE, (3, most))
                loop = asyncio.get_running_loop()
                loop.call_later(0.5, resource.setrlimit, resource.RLIMIT_NOFILE, limits)

        def parse(self, response):
            yield {"tries": self.tries}
    """
    project.spider(body, [site.url()])
    assert project.crawl("run", "spider.py", "-o", "-").lines == [{"tries": 2}]
    assert site.paths == ["/"]


def test_a_post_is_sent_once_through_proxies_that_offer_no_tunnels(project, new_site):
    def relay(hit):
        codes = {"CONNECT": 501, "POST": 500}
        return Reply(codes.get(hit.method, 200))

    proxies = new_site(), new_site()
    for proxy in proxies:
        proxy.routes["*"] = relay
    spider = starting_with(Request("http://shop.test/order", form={"n": 1}), "http://other.test/")
    config = {"robots": False, "proxies": {"urls": [proxy.url() for proxy in proxies]}}
    assert project.run(spider, config).dead_letters == {"unsafe": 1}
    assert sum(hit.method == "POST" for proxy in proxies for hit in proxy.log) == 1


def test_a_logins_cookie_outlives_the_lease_of_a_sibling_host(project, site, new_redis, dns):
    class Member(Spider):
        async def start(self):
            login = self.fetch(Request(site.url("/login", "www.shop.test"), form={"user": "me"}))
            await asyncio.gather(login, self.visit_sibling())
            yield Request(site.url("/account", "www.shop.test"))

        async def visit_sibling(self):
            await asyncio.to_thread(wait_until, lambda: "/login" in site.paths)
            await self.fetch(site.url("/sibling", "img.shop.test"))

        def parse(self, response):
            pass

    async def log_in(hit):
        await asyncio.to_thread(wait_until, lambda: "/sibling" in site.paths)
        return Reply(headers={"Set-Cookie": "ticket=1; Domain=shop.test"}, delay=0.1)

    dns.update(dict.fromkeys(["www.shop.test", "img.shop.test"], "127.0.0.1"))
    site.routes["/login"] = log_in
    project.run(Member, {"store": new_redis().url})
    assert site.hits[-1].headers.get("Cookie") == "ticket=1"
