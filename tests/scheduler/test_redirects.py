"""A redirected request that is tried again."""

import json
from random import Random

import pytest
from project import Walker, paths_of, starting_with
from sites import DROP, Reply, page, redirect

from crawler import Request, Retry
from crawler.config.settings import Sources
from crawler.model.spec import Spec
from crawler.model.task import Task
from crawler.scheduler.outcomes import DELIVER, Dead, Kind, Outcome, Requeue
from crawler.scheduler.permit import Permit
from crawler.scheduler.scheduler import Scheduler
from crawler.scheduler.scope import Scope
from crawler.store.letters import Letter

PAGE = "http://a.example/page"


class FromCallback(Walker):
    def parse(self, response):
        if response.url.endswith("/login"):
            raise Retry("logged out")
        yield from super().parse(response)


class FromHook(Walker):
    async def on_response(self, response):
        if response.url.endswith("/login"):
            raise Retry("logged out")


class Inline(FromHook):
    async def parse(self, response):
        yield {"url": (await self.fetch(response.url + "page")).url}


def once_to(location, status=302):
    return lambda hit: redirect(location, status) if hit.visit == 1 else page()


@pytest.mark.parametrize("base", [FromCallback, FromHook, Inline])
@pytest.mark.parametrize("status", [302, 307])
def test_retry_asks_for_the_page_again_and_not_for_the_login(project, site, base, status):
    site.routes |= {"/": page("/page"), "/page": once_to("/login", status)}
    result = project.run(starting_with(site.url(), base=base))
    assert site.paths == ["/", "/page", "/login", "/page"]
    assert ("/page" in paths_of(result.items), result.dead_letters) == (True, {})


@pytest.mark.parametrize("failure", [Reply(503), DROP])
def test_a_failed_hop_on_another_host_is_retried_by_a_new_link(project, new_site, failure):
    site = new_site("127.0.0.1", "127.0.0.2")
    site.routes["/"] = lambda hit: redirect(site.url(f"/signed{hit.visit}", "127.0.0.2"))
    site.routes["/signed1"] = failure
    assert paths_of(project.run(site.url()).items) == ["/signed2"]


@pytest.mark.parametrize(("idempotent", "posts"), [(None, 1), (True, 2)])
def test_a_retry_never_repeats_a_post_that_was_redirected(project, site, idempotent, posts):
    site.routes["/buy"] = redirect("/thanks", 303)
    site.routes["/thanks"] = lambda hit: Reply(500) if hit.visit == 1 else page()
    result = project.run(starting_with(Request(site.url("/buy"), form={}, idempotent=idempotent)))
    assert (paths_of(result.items), site.paths.count("/buy")) == (["/thanks"], posts)


def test_a_retry_does_not_follow_a_redirect_from_the_cache(project, site):
    site.routes["/page"] = once_to("/login")
    project.crawl("run", site.url("/page"), "--cache")
    body = """
        def parse(self, response):
            if response.history:
                raise Retry("logged out")
            yield {"url": response.url}
    """
    project.spider(body, [site.url("/page")])
    for _ in range(2):
        assert paths_of(project.crawl("run", "spider.py", "--cache", "-o", "-").lines) == ["/page"]
    assert site.paths == ["/page", "/login", "/page"]


def test_a_hook_sees_a_login_on_another_host_though_the_cache_has_it(project, new_site):
    site = new_site("127.0.0.1", "127.0.0.2")
    site.routes["/page"] = once_to(login := site.url("/login", "127.0.0.2"))
    project.run(login, cache="replay")
    result = project.run(starting_with(site.url("/page"), base=FromHook), cache="replay")
    assert paths_of(result.items) == ["/page"]


def test_a_replay_does_not_wait_for_the_host_that_it_was_once_redirected_to(project, new_site):
    site = new_site("127.0.0.1", "127.0.0.2")
    site.routes["/page"] = once_to(site.url("/busy", "127.0.0.2"))
    site.routes["/busy"] = Reply(429, headers={"Retry-After": 999_999})
    spider = starting_with(site.url(), site.url("/page"))
    assert project.run(spider, job="j").dead_letters == {"host_down": 1}
    project.crawl("dlq", "replay", "--all")
    assert paths_of(project.run(spider, job="j").items) == ["/", "/page"]


class Chain:
    """The scheduler, on a fake clock, with a page of a.example that redirects."""

    def __init__(self, trusted=False, **config):
        settings = Sources(given={"robots": False, "defaults": {"rate": 100}} | config).load()
        self.scheduler, self.now = Scheduler(settings, Scope(None), self, Random(1)), 1e6
        self.a, self.b = (self.scheduler.hold(f"{n}.example", {}, self.now) for n in "ab")
        self.task = self.load(Task(spec=Spec(PAGE), id=1, trusted=trusted))

    def count(self, *_, **__):
        pass

    announce = count

    def load(self, task):
        domain = self.scheduler.domains[self.scheduler.domain_name(task)]
        self.scheduler.load(domain, [task], self.now)
        return task

    def answer(self, url, outcome):
        """Answer the next request, which must be for `url`."""
        while not isinstance(permit := self.scheduler.next(self.now), Permit):
            assert permit < self.now + 300, self.scheduler.decisions
            self.now = permit + 0.001
        assert permit.task.url == url
        self.identity = permit.identity.name
        self.scheduler.release(permit, outcome, self.now)
        decision = self.scheduler.decide(permit, outcome, self.now)
        if isinstance(decision, Requeue):
            self.now = max(self.now, decision.due)
            self.load(permit.task)
        return decision

    def through(self, url, outcome, private=False):
        self.answer(PAGE, Outcome(Kind.REDIRECT, 302, location=url, private=private))
        return self.answer(url, outcome)


OK, BROKEN = Outcome(Kind.OK, 200), Outcome(Kind.TRANSIENT, 500)
BLOCKED = Outcome(Kind.BLOCKED, 403)
TWO_PROXIES = {"urls": ["127.0.0.1:1", "127.0.0.1:2"]}


def test_each_host_of_a_chain_hears_of_its_first_failure_only():
    chain = Chain()
    chain.through("http://b.example/1", BROKEN)
    chain.through("http://b.example/2", BROKEN)
    chain.answer(PAGE, BROKEN)
    assert [domain.state.breaker.failures_in_a_row for domain in (chain.a, chain.b)] == [1, 1]


def test_the_redirects_of_a_retry_do_not_pass_for_a_recovery():
    chain = Chain()
    chain.through("http://a.example/maintenance", BROKEN)
    chain.through("http://a.example/maintenance", BROKEN)
    assert chain.a.state.breaker.failures_in_a_row == 1


def test_a_page_is_spared_when_only_its_own_redirects_got_through():
    chain = Chain(defaults={"rate": 100, "retry": {"max_attempts": 2}})
    other = chain.load(Task(spec=Spec("http://a.example/other", priority=1), id=2))
    chain.answer(other.url, OK)
    for _ in range(2):
        chain.through("http://a.example/app", BROKEN)
    chain.answer(other.url, BROKEN)  # the probe
    assert (chain.a.state.breaker.state, chain.task.refunded, chain.task.url) == ("open", 1, PAGE)


def test_a_blocked_hop_starts_over_through_another_identity():
    chain = Chain(proxies=TWO_PROXIES)
    chain.through("http://b.example/1", BLOCKED)
    refused = chain.identity
    assert chain.through("http://b.example/2", OK) is DELIVER
    assert chain.identity != refused
    assert (chain.a.state.rests, list(chain.b.state.rests)) == ({}, [refused])


def test_an_identity_that_only_the_second_host_refused_still_serves_the_first():
    chain = Chain(proxies=TWO_PROXIES)
    other = chain.load(Task(spec=Spec("http://a.example/other", priority=1), id=2))
    chain.answer(other.url, BLOCKED)
    chain.answer(other.url, OK)
    chain.through("http://b.example/1", BLOCKED)
    assert chain.through("http://b.example/2", OK) is DELIVER


def test_a_page_that_is_forbidden_under_ever_new_links_lifts_its_rests():
    chain = Chain(proxies=TWO_PROXIES)
    chain.through("http://b.example/1", BLOCKED)
    assert isinstance(chain.through("http://b.example/2", BLOCKED), Dead)
    assert all(rest.until <= chain.now for rest in chain.b.state.rests.values())


@pytest.mark.parametrize("is_held", [True, False])
def test_a_pause_that_the_spider_asks_for_is_for_the_host_that_answered(is_held):
    chain = Chain()
    scheduler, task = chain.scheduler, chain.task
    chain.through("http://b.example/1", OK)
    if not is_held:
        scheduler.let_go(chain.b)
    scheduler.reject(task, Outcome(Kind.REJECTED, 200, retry_after=60), "direct", True, chain.now)
    if not is_held:
        chain.b = scheduler.hold("b.example", {}, chain.now)
        chain.load(task)
    assert (chain.a.state.paused_until, chain.b.state.paused_until) == (0, chain.now + 60)
    assert task.url == PAGE


def test_a_retry_or_a_replay_is_trusted_as_the_request_first_was():
    chain = Chain(trusted=True)
    chain.through("http://b.example/1", BROKEN)
    assert chain.task.trusted
    chain.through("http://b.example/2", Outcome(Kind.TERMINAL, 404))
    assert not chain.task.trusted
    row = Letter(chain.task.stored(), "", "terminal", "", 0, {}).replay(0)
    assert json.loads(row.data)["trusted"]
