import asyncio
import logging
import threading
import time
from email.utils import formatdate

import pytest
from project import Walker, paths_of, starting_with
from sites import DROP, HANG, Reply, numbered, page, wait_until

from crawler import CrawlError, Request, Retry, Spider

OUTAGE = {"defaults": {"rate": 50, "timeout": 0.5, "breaker": {"cooldown": 0.5}}}


def with_outage(site, after, seconds, failure, healthy):
    began = []

    def answer(hit):
        if not began and len(site.hits) > after:
            began.append(hit.at)
        return failure if began and hit.at < began[0] + seconds else healthy(hit)

    site.routes["*"] = answer


@pytest.mark.parametrize(
    "failure", [Reply(500), Reply(503), HANG, DROP], ids=str.split("500 503 hang drop")
)
def test_an_outage_gets_few_requests_and_costs_no_page(project, site, failure, caplog):
    site.routes["/"] = page(*numbered(40))
    with_outage(site, 10, 3, failure, lambda _: page())
    with caplog.at_level(logging.INFO):
        result = project.run(site.url(), OUTAGE)
    assert (result.item_count, result.dead_letters) == (41, {})
    assert sum(hit.status != 200 for hit in site.hits) <= 16
    assert "breaker open for 0.5 s" in caplog.text
    assert "breaker closed" in caplog.text


def test_an_outage_of_refused_connections_costs_no_page(project, site):
    def interrupt():
        wait_until(lambda: len(site.hits) > 10)
        site.refuse()
        time.sleep(2)
        site.listen()

    site.routes["/"] = page(*numbered(40))
    threading.Thread(target=interrupt).start()
    result = project.run(site.url(), OUTAGE)
    assert (result.item_count, result.dead_letters) == (41, {})
    assert project.status()["requests"]["no_answer"] <= 16


def test_an_outage_does_not_break_a_chain_of_pages(project, site):
    with_outage(site, 3, 2, Reply(500), lambda hit: page(f"/{min(int(hit.path[1:]) + 1, 7)}"))
    result = project.run(site.url("/0"), OUTAGE)
    assert paths_of(result.items) == numbered(8)
    assert sum(hit.status == 500 for hit in site.hits) <= 8


def test_a_run_of_broken_pages_is_not_an_outage(project, site, caplog):
    broken = [f"/broken{n}" for n in range(8)]
    site.routes |= {"/": page(*numbered(12), *broken, "/a", "/b")} | dict.fromkeys(
        broken, Reply(500)
    )
    result = project.run(site.url(), {"defaults": {"concurrency": 1}})
    assert (result.item_count, result.dead_letters) == (15, {"exhausted": 8})
    assert "breaker open" not in caplog.text


def test_a_site_that_stays_down_is_given_up_and_can_be_replayed(project, site):
    site.routes |= {"/": page(*numbered(20)), "*": Reply(500)}
    site.routes["/"] = lambda hit: page(*numbered(20)) if hit.visit == 1 else Reply(500)
    config = {"defaults": {"rate": 100, "breaker": {"give_up_after": 1}}}
    assert project.run(site.url(), config, job="j").dead_letters == {"host_down": 20}
    site.routes |= {"*": page(), "/": page()}
    project.crawl("dlq", "replay", "--reason", "host_down")
    result = project.run(site.url(), config, job="j")
    assert (result.item_count, result.dead_letters) == (21, {})


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_pauses_the_whole_domain(project, site, form):
    def throttle(hit):
        wait = "2" if form == "seconds" else formatdate(time.time() + 2, usegmt=True)
        return page() if hit.visit > 1 else Reply(429, headers={"Retry-After": wait})

    site.routes |= {"/": page(*numbered(5)), "/0": throttle}
    assert project.run(site.url(), {"defaults": {"concurrency": 1}}).item_count == 6
    assert site.hits[2].at - site.hits[1].at > 0.9
    status = project.status()
    assert (status["retry_after_waits"], status["retries"]) == (1, {})


def test_a_pause_outlasts_a_kill(project, site):
    site.routes["/"] = lambda hit: (
        page() if hit.visit > 1 else Reply(503, headers={"Retry-After": 4})
    )
    site.routes["/robots.txt"] = Reply(404)
    process = project.start("run", site.url(), "--job", "j")
    wait_until(lambda: site.hits and project.status()["retry_after_waits"])
    process.kill()
    process.wait()
    assert project.crawl("run", site.url(), "--job", "j").code == 0
    assert site.hits[1].at - site.hits[0].at > 3.9


def test_a_wait_beyond_max_pause_gives_the_domain_up(project, site):
    site.routes |= {"/": page(*numbered(5)), "*": Reply(429, headers={"Retry-After": "9" * 30})}
    assert project.run(site.url(), {"defaults": {"concurrency": 1}}).dead_letters == {
        "host_down": 5
    }
    assert len(site.hits) == 2


def test_the_adaptive_rate_finds_a_pace_from_unlimited(project, site):
    def limited(hit):
        served = [other for other in site.hits[-80:] if other.status == 200]
        return Reply(429) if sum(hit.at - other.at < 0.25 for other in served) >= 10 else page()

    site.routes |= {"/": page(*numbered(120)), "*": limited}
    result = project.run(site.url(), {"defaults": {"retry": {"max_attempts": 10}}})
    assert result.item_count == 121
    assert sum(hit.status == 429 for hit in site.hits) < 40


def test_each_status_meets_its_own_end(project, site):
    site.routes["/"] = page("/404", "/403", "/500", "/418")
    site.routes["*"] = lambda hit: Reply(int(hit.path[1:]))
    project.run(site.url(), {"defaults": {"retry": {"statuses": [418]}}})
    ends = {
        letter["url"][-3:]: (letter["reason"], len(letter["attempts"]))
        for letter in project.letters()
    }
    assert ends == {
        "404": ("terminal", 1),
        "403": ("forbidden", 1),
        "500": ("terminal", 1),
        "418": ("exhausted", 3),
    }


def test_statuses_that_the_spider_names_reach_it_and_are_not_retried(project, site):
    class Tolerant(Walker):
        handle_httpstatus_list = [404, 500]

    site.routes |= {"/": page("/404", "/500"), "*": lambda hit: Reply(int(hit.path[1:]))}
    assert project.run(starting_with(site.url(), base=Tolerant)).item_count == len(site.hits) == 3


@pytest.mark.parametrize(
    ("first", "options", "sends"),
    [
        (Reply(500), {}, 1),
        (DROP, {}, 1),
        (Reply(429), {}, 2),
        (Reply(500), {"idempotency_key": "k1"}, 2),
        (Reply(500), {"idempotent": True}, 2),
        (Reply(500), {"method": "GET", "idempotent": False}, 1),
    ],
)
def test_a_request_is_sent_again_only_when_that_is_safe(project, site, first, options, sends):
    site.routes["/order"] = lambda hit: first if hit.visit == 1 else page()
    order = Request(site.url("/order"), **{"method": "POST"} | options)
    result = project.run(starting_with(site.url(), order))
    keys = [hit.headers.get("Idempotency-Key") for hit in site.hits if hit.path == "/order"]
    assert keys == [options.get("idempotency_key")] * sends
    assert result.dead_letters == ({"unsafe": 1} if sends == 1 else {})


def test_a_callback_can_reject_an_answer_and_pause_its_domain(project, site):
    class Quota(Walker):
        def parse(self, response):
            yield from super().parse(response)
            if "quota" in response.text:
                raise Retry(after=1, pause_domain=True)

    site.routes["/"] = page(*numbered(3))
    site.routes["/0"] = lambda hit: page("/never", title="quota") if hit.visit == 1 else page()
    result = project.run(starting_with(site.url(), base=Quota), {"defaults": {"concurrency": 1}})
    assert paths_of(result.items) == ["/", "/0", "/1", "/2"]
    assert site.hits[2].at - site.hits[1].at > 0.95


def test_an_errback_hears_of_the_final_failure_and_can_yield(project, site):
    class Careful(Walker):
        async def failed(self, failure):
            yield {"url": failure.request.url, "reason": failure.reason, "status": failure.status}
            yield Request(site.url("/instead"))

    site.routes["/"] = Reply(500)
    request = Request(site.url(), errback="failed", retry={"schedule": [0.01], "jitter": "none"})
    result = project.run(starting_with(request, base=Careful))
    assert result.items[0] == {"url": site.url(), "reason": "exhausted", "status": 500}
    assert site.paths == ["/", "/", "/instead"]


def test_a_callback_that_raises_loses_only_its_own_output(project, site):
    class Clumsy(Walker):
        def parse(self, response):
            yield from super().parse(response)
            if response.url.endswith("/bad"):
                raise KeyError("price")

    site.routes |= {"/": page("/bad", "/good"), "/bad": page("/never", title="evidence")}
    assert paths_of(project.run(starting_with(site.url(), base=Clumsy)).items) == ["/", "/good"]
    (letter,) = project.crawl("dlq", "show", "1", "--json").lines
    assert letter["reason"] == "callback_error"
    assert 'raise KeyError("price")' in letter["traceback"]
    assert "evidence" in letter["page"]


def test_a_host_that_never_answers_gets_max_attempts_in_all(project, site):
    site.routes |= {"/robots.txt": DROP, "*": DROP}
    with pytest.raises(CrawlError, match="never answered"):
        project.run(starting_with(*map(site.url, numbered(20))), {"robots": False})
    assert len(site.log) == 3


@pytest.mark.parametrize("hook", ["on_start", "on_finish"])
def test_an_inline_fetch_fails_even_while_nothing_else_is_sent(project, site, hook):
    async def fetch_both(self):
        await self.fetch(site.url("/fine"))
        await self.fetch(site.url("/broken"))

    site.routes["/broken"] = Reply(500)
    with pytest.raises(CrawlError, match="Gave up after 3 attempts"):
        project.run(starting_with(site.url(), base=type("Own", (Walker,), {hook: fetch_both})))


def test_an_inline_fetch_that_is_given_up_is_not_sent(project, site):
    class Hasty(Walker):
        async def parse(self, response):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(self.fetch(Request(site.url("/order"), method="POST")), 0.01)
            yield response.follow("/next") if response.depth == 0 else {}

    project.run(starting_with(site.url(), base=Hasty), {"defaults": {"rate": 2}, "robots": False})
    assert site.paths == ["/", "/next"]


def test_an_errback_that_is_cancelled_ends_its_request(project, site):
    class Odd(Walker):
        async def failed(self, failure):
            raise asyncio.CancelledError

    site.routes["/gone"] = Reply(404)
    spider = starting_with(site.url(), Request(site.url("/gone"), errback="failed"), base=Odd)
    assert project.run(spider).dead_letters == {"callback_error": 1}


def test_a_status_counts_though_its_body_is_cut_or_stalls(project, site):
    stalling = Reply(429, headers={"Retry-After": 1, "Content-Length": 99})
    site.routes["/"] = b"HTTP/1.1 302 Found\r\nLocation: /busy\r\nContent-Length: 99\r\n\r\n"
    site.routes["/busy"] = lambda hit: stalling if hit.visit == 1 else page()
    assert project.run(site.url()).item_count == 1
    status = project.status()
    assert (status["retry_after_waits"], status["retries"]) == (1, {})


def test_an_errback_has_the_status_though_its_request_waited_for_a_probe(project, site):
    class Checking(Walker):
        start_urls = [site.url()]

        def parse(self, response):
            yield response.follow("/down", errback=self.failed)

        def failed(self, failure):
            yield {"reason": failure.reason, "status": failure.status}

    site.routes |= {"/": page(), "/down": Reply(500)}
    assert list(project.run(Checking).items) == [{"reason": "exhausted", "status": 500}]
    assert site.paths == ["/", "/down", "/down", "/down", "/"]


def test_a_redirect_that_reaches_the_callback_has_its_body(project, site):
    class Staying(Spider):
        start_urls = [site.url()]
        handle_httpstatus_list = [302]

        def parse(self, response):
            yield {"text": response.text}

    site.routes["/"] = Reply(302, "Sold out", {"Location": "/other"})
    assert (project.run(Staying).items, site.paths) == ([{"text": "Sold out"}], ["/"])
