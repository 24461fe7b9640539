"""What on_request can do to a send, a request's own timeout, and safe_posts."""

import programs
import pytest
from project import Walker, starting_with
from sites import HANG, Reply, page

from crawler import Request, Response
from crawler.model.errors import CrawlError, SpiderError


def test_a_response_from_on_request_reaches_the_callback_and_nothing_is_sent(project, site):
    class Answering(Walker):
        async def on_request(self, request):
            if request.url.endswith("/known"):
                return Response(request.url, body=b"<title>kept</title><a href=/new>")
            return None

    result = project.run(starting_with(site.url("/known"), base=Answering))
    assert [item["title"] for item in result.items] == ["kept", "page"]
    assert site.paths == ["/new"]


def through(proxy):
    class Proxied(Walker):
        async def on_request(self, request):
            request.proxy = proxy if request.url.endswith("/far") else None

    return Proxied


def test_a_proxy_from_on_request_serves_that_send_and_is_not_stored(project, site, new_proxy):
    proxy = new_proxy()
    site.routes |= {"/": page("/far"), "/far": Reply(404)}
    project.run(starting_with(site.url(), base=through(proxy.url)), job="kept")
    assert {hit.path: hit.source for hit in site.hits} == {"/": "127.0.0.1", "/far": proxy.source}
    assert b"/far" in project.stored_bytes()
    assert b"hunter2" not in project.stored_bytes()


def test_a_request_whose_own_proxy_is_dead_never_goes_direct(project, site):
    dead = f"http://user:hunter2@127.0.0.1:{programs.free_port()}"
    site.routes["/"] = page("/far")
    result = project.run(starting_with(site.url(), base=through(dead)), job="kept")
    assert (set(site.paths), result.dead_letters) == ({"/"}, {"exhausted": 1})
    assert b"hunter2" not in project.stored_bytes()


def test_a_proxy_on_a_yielded_request_is_refused(project, site):
    with pytest.raises(SpiderError, match="proxy in on_request"):
        project.run(starting_with(Request(site.url(), proxy="http://127.0.0.1:1")))


def test_a_requests_timeout_stands_in_for_its_domains(project, site):
    site.routes |= {"/hangs": HANG, "/slow": page(delay=0.4)}
    once = {"max_attempts": 1}
    spider = starting_with(Request(site.url("/slow"), timeout=30, retry=once))
    assert project.run(spider, {"defaults": {"timeout": 0.1}}).item_count == 1
    spider = starting_with(Request(site.url("/hangs"), timeout=0.1, retry=once))
    with pytest.raises(CrawlError, match="timed out"):
        project.run(spider, {"defaults": {"timeout": "1h"}})


def test_safe_posts_retries_only_the_posts_that_do_not_say_otherwise(project, site):
    site.routes["*"] = lambda hit: page() if hit.visit > 1 else Reply(500)
    spider = starting_with(
        Request(site.url("/search"), json={}),
        Request(site.url("/order"), json={}, idempotent=False),
        Request(site.url("/patch"), method="PATCH"),
    )
    result = project.run(spider, {"domains": {"127.0.0.1": {"safe_posts": True}}})
    assert sorted(site.paths) == ["/order", "/patch", "/search", "/search"]
    assert result.dead_letters == {"unsafe": 2}


@pytest.mark.parametrize(
    ("option", "value"), [("dont_filter", True), ("method", "HEAD"), ("session", "other")]
)
def test_a_known_link_that_the_spider_has_changed_is_no_duplicate(project, site, option, value):
    class Changing(Walker):
        start_urls = [site.url()]

        def parse(self, response):
            yield from response.follow_all(css="a")
            for request in response.follow_all(css="a", callback=self.leave):
                setattr(request, option, value)
                yield request

        def leave(self, response):
            pass

    site.routes["/"] = page("/")
    project.run(Changing)
    assert site.paths == ["/", "/"]
