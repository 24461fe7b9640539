"""Whose answers the cache replays, and what revalidation asks and keeps."""

import itertools
import logging
import time
from email.utils import formatdate

import pytest
from project import Walker, paths_of, starting_with
from sites import Reply, numbered, page

from crawler import Request, Spider
from crawler.extensions.site.spider import SiteSpider

MODES = ["replay", "revalidate"]


class Reader(Spider):
    name = "reader"

    def parse(self, response):
        yield {"body": response.text, "left": response.headers.getall("X-Left", [])}


def read(project, request, config=None, cache="replay", base=Reader):
    (item,) = project.run(starting_with(request, base=base), config, cache=cache).items
    return item["body"]


def echo(name, **headers):
    """A page that shows a request header, and calls itself unchanged whenever it is asked."""
    return lambda hit: (
        Reply(304)
        if "If-None-Match" in hit.headers
        else Reply(body=hit.headers.get(name, "nobody"), headers={"ETag": '"1"', **headers})
    )


@pytest.mark.parametrize("mode", MODES)
def test_a_body_that_was_never_read_is_fetched_for_a_spider_that_wants_it(project, site, mode):
    site.routes["/"] = page("/data")
    site.routes["/data"] = echo("X", **{"Content-Type": "text/csv"})
    for _ in range(2):
        project.run(SiteSpider(site.url()), {"defaults": {"rate": 999}}, cache="replay")
    assert site.paths == ["/", "/data"]
    assert read(project, site.url("/data"), cache=mode) == "nobody"
    assert (read(project, site.url("/data")), len(site.hits)) == ("nobody", 3)


def test_an_empty_page_is_replayed(project, site):
    site.routes["/"] = Reply()
    assert ([read(project, site.url()) for _ in range(2)], len(site.hits)) == (["", ""], 1)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("key", "header"), [("headers", "Token"), ("cookies", "Cookie")])
def test_accounts_in_the_config_keep_their_own_pages(project, site, mode, key, header):
    site.routes["/"] = echo(header)
    for account in "hunter1", "hunter2", "hunter1":
        config = {"defaults": {key: {"Token": account}}}
        assert read(project, site.url(), config, mode).endswith(account)
    assert read(project, site.url(), cache=mode) == "nobody"
    assert [hit.status for hit in site.hits].count(200) == 3


@pytest.mark.parametrize("mode", MODES)
def test_vary_tells_logins_apart(project, site, mode):
    def logged_in(account):
        class Member(Reader):
            async def on_start(self):
                if account:
                    await self.fetch(Request(site.url("/login"), method="POST", body=account))

        return read(project, site.url(), cache=mode, base=Member)

    site.routes["/login"] = lambda hit: Reply(headers={"Set-Cookie": f"id={hit.body.decode()}"})
    site.routes["/"] = echo("Cookie", Vary="Accept-Encoding, cookie")
    pages = [logged_in(account) for account in ("", "a", "a", "b", "")]
    assert pages == ["nobody", "id=a", "id=a", "id=b", "nobody"]
    assert [hit.status for hit in site.hits if hit.path == "/"].count(200) == 3


@pytest.mark.parametrize(("vary", "fetches"), [("User-Agent", 2), ("Origin", 1), ("*", 3)])
def test_an_answer_is_replayed_while_what_it_varies_on_is_the_same(project, site, vary, fetches):
    site.routes["/"] = echo("User-Agent", Vary=vary)
    for agent in "aab":
        read(project, site.url(), {"user_agent": agent})
    assert len(site.hits) == fetches


def test_a_post_is_never_made_conditional(project, site):
    site.routes["/"] = echo("X")
    search = Request(site.url(), method="POST", body="q", idempotent=True)
    for _ in range(2):
        read(project, search, cache="revalidate")
    assert [hit.status for hit in site.hits] == [200, 200]


def test_a_304_renews_the_stored_headers(project, site):
    first = Reply(body="kept", headers={"ETag": '"1"', "X-Left": "9"})
    later = Reply(304, headers=[("ETag", '"2"'), ("X-Left", "8"), ("X-Left", "7")])
    site.routes["/"] = lambda hit: first if hit.visit == 1 else later
    spider = starting_with(site.url(), base=Reader)
    runs = [project.run(spider, cache=mode) for mode in ["revalidate"] * 3 + ["replay"]]
    assert [run.items for run in runs[1:]] == [[{"body": "kept", "left": ["8", "7"]}]] * 3
    assert [hit.headers.get("If-None-Match") for hit in site.hits] == [None, '"1"', '"2"']


def test_an_etag_that_is_not_utf8_is_stored_unchanged(project, site):
    class Stamps(Reader):
        def parse(self, response):
            yield {"body": response.headers["ETag"].encode(errors="surrogateescape").hex()}

    site.routes["/"] = page(headers={"ETag": '"\udce9"'})
    assert [read(project, site.url(), base=Stamps) for _ in range(2)] == ["22e922"] * 2
    assert len(site.hits) == 1


def visiting(*requests):
    """A spider that makes its requests one after the other, and yields the last one's body."""

    class Visit(Spider):
        async def start(self):
            for request in requests:
                response = await self.fetch(request)
            yield {"body": response.text}

    return Visit


def visit(project, *requests, cache="replay"):
    return project.run(visiting(*requests), cache=cache).items[0]["body"]


def setting(cookie):
    return Reply(body="set", headers={"Set-Cookie": f"{cookie}; Path=/"})


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("place", ["Authorization", "X-Tenant", "cookie", "query"])
def test_what_on_request_adds_tells_accounts_apart(project, site, mode, place):
    def as_account(account):
        class Member(Reader):
            async def on_request(self, request):
                request.headers["X-Request-Id"] = str(next(numbers))
                if place == "query":
                    request.url += f"?{account}"
                else:
                    (request.cookies if place == "cookie" else request.headers)[place] = account

        return read(project, site.url(), cache=mode, base=Member)

    numbers = itertools.count()
    site.routes["*"] = site.routes["/"] = lambda hit: (
        Reply(304)
        if "If-None-Match" in hit.headers
        else Reply(body=hit.headers.get(place, hit.path), headers={"ETag": '"1"'})
    )
    assert [as_account(one)[-3:] for one in ("ada", "bob", "ada")] == ["ada", "bob", "ada"]
    assert [hit.status for hit in site.hits].count(200) == 2


@pytest.mark.parametrize("name", ["csrftoken", "sessionid"])
def test_cookies_that_pages_set_in_passing_make_no_new_visitor(project, site, name):
    def fresh():
        return {"Vary": "Cookie", "Set-Cookie": f"{name}=token-{next(numbers)}"}

    numbers = itertools.count()
    site.routes["/robots.txt"] = lambda hit: setting(f"balancer=node-{next(numbers)}")
    site.routes["*"] = site.routes["/"] = lambda hit: page(*numbered(12), headers=fresh())
    first = project.run(site.url(), cache="replay")
    site.log.clear()
    second = project.run(site.url(), cache="replay")
    assert (paths_of(second.items), site.log) == (paths_of(first.items), [])


def test_a_stored_answer_sets_its_cookies_for_as_long_as_it_did(project, site):
    def short_lived(hit):
        nonlocal ends
        ends = int(time.time()) + 2
        cookies = [f"a=1; Expires={formatdate(ends, usegmt=True)}", "gone=1; Max-Age=0"]
        return Reply(body="set", headers=[("Set-Cookie", one) for one in cookies])

    ends = 0
    site.routes |= {"/": short_lived, "/new": echo("Cookie")}
    visit(project, site.url())
    time.sleep(max(0, ends - time.time()))
    assert (visit(project, site.url(), site.url("/new")), site.paths) == ("a=1", ["/", "/new"])


def test_a_replayed_request_leaves_its_own_cookies_for_the_next(project, site):
    site.routes["/me"] = echo("Cookie")
    first = Request(site.url(), cookies={"who": "ada"})
    assert [visit(project, first, site.url("/me")) for _ in range(2)] == ["who=ada"] * 2
    assert (site.paths, visit(project, site.url("/me"))) == (["/", "/me"], "nobody")


def test_a_stored_cookie_does_not_replace_a_live_one(project, site):
    site.routes |= {"/old": setting("csrftoken=old"), "/live": setting("csrftoken=live")}
    site.routes["/new"] = echo("Cookie")
    visit(project, site.url("/old"))
    assert visit(project, *map(site.url, ["/live", "/old", "/new"])) == "csrftoken=live"


@pytest.mark.parametrize("mode", MODES)
def test_a_304_or_a_replay_never_loses_a_login_that_pages_renew(project, site, mode):
    def renewing(hit):
        who = hit.headers.get("Cookie", "=nobody").partition("=")[2].partition(".")[0]
        headers = {"Set-Cookie": f"sid={who}.{next(numbers)}", "ETag": '"1"'}
        return Reply(304 if "If-None-Match" in hit.headers else 200, body=who, headers=headers)

    numbers = itertools.count()
    site.routes |= {"/in": lambda hit: setting(f"sid={hit.body.decode()}"), "*": renewing}
    for who in "ada", "bob", "nobody", "ada":
        login = [Request(site.url("/in"), method="POST", body=who)] * (who != "nobody")
        assert visit(project, *login, site.url("/a"), site.url("/b"), cache=mode) == who
    assert [hit.status for hit in site.hits if hit.path == "/b"].count(200) == 3


@pytest.mark.parametrize("idempotent", [None, True])
def test_a_login_under_the_session_id_that_a_page_has_set(project, site, idempotent):
    def log_in(hit):
        accounts[hit.headers["Cookie"]] = hit.body.decode().partition("&")[0]
        return Reply()

    accounts, numbers = {}, itertools.count()
    site.routes["/"] = lambda hit: setting(f"PHPSESSID={next(numbers)}")
    site.routes["/in"] = log_in
    site.routes["/me"] = lambda hit: Reply(body=accounts.get(hit.headers["Cookie"], "nobody"))
    for who in "ada", "bob", "ada", "nobody":
        post = Request(
            site.url("/in"), method="POST", body=f"{who}&password=x", idempotent=idempotent
        )
        assert visit(project, site.url(), *[post] * (who != "nobody"), site.url("/me")) == who


def test_a_post_with_only_a_csrf_cookie_costs_no_stored_page(project, site):
    site.routes |= {"/": setting("csrftoken=0123456789abcdef"), "/vote": Reply()}
    for _ in range(2):
        visit(project, site.url(), Request(site.url("/vote"), form={"a": "1"}), site.url("/b"))
    assert site.paths == ["/", "/vote", "/b", "/vote"]


@pytest.mark.parametrize(
    ("path", "answer"),
    [
        ("/enter?token={}", lambda one: setting(f"sid=of-{one}")),
        ("/sign-in/{}", lambda one: setting(f"sid=of-{one}")),
        ("/currency/{}", lambda one: setting(f"currency={one}")),
        (
            "/switch/{}",
            lambda one: Reply(302, headers={"Location": "/", "Set-Cookie": f"s=-{one}; Path=/"}),
        ),
    ],
)
def test_a_cookie_that_a_link_asked_for_makes_a_new_visitor(project, site, path, answer):
    site.routes["/me"] = echo("Cookie")
    for one in "a", "b", "a":
        site.routes[path.format(one)] = answer(one)
        assert visit(project, site.url(path.format(one)), site.url("/me")).endswith(one)
    assert site.paths.count("/me") == 2


def test_a_resumed_job_still_knows_which_cookies_were_set_in_passing(project, site):
    site.routes["/"] = page("/a", headers={"Set-Cookie": "sessionid=1"})
    site.routes["/a"] = page("/b")
    project.run(site.url(), cache="replay", job="j", max_pages=1)
    project.run(site.url(), cache="replay", job="j")
    assert len(project.run(site.url(), cache="replay").items) == len(site.hits) == 3


def test_revalidation_finds_a_page_that_is_back(project, site):
    stamp = {"Last-Modified": "Mon, 05 Jan 2026 10:00:00 GMT"}
    site.routes["/"] = page("/a")
    site.routes["/a"] = Reply(404, body="gone", headers=stamp)
    project.run(site.url(), cache="revalidate")
    site.routes["/a"] = lambda hit: Reply(304) if "If-Modified-Since" in hit.headers else page()
    assert paths_of(project.run(site.url(), cache="revalidate").items) == ["/", "/a"]


def test_a_run_that_mostly_misses_says_why(project, site, caplog):
    class Member(Walker):
        async def on_start(self):
            await self.fetch(Request(site.url("/in"), form={}))

    def said(base):
        caplog.clear()
        project.run(starting_with(site.url(), base=base), cache="replay")
        return "".join(text for text in caplog.messages if "The cache" in text)

    caplog.set_level(logging.INFO, "crawler")
    site.routes["/in"] = lambda hit: setting(f"sessionid=hunter{hit.visit}")
    site.routes["/"] = page("/a")
    assert "0 of 2 requests. For 2, nothing was stored yet" in said(Member)
    again = said(Member)
    assert "This run is known by the cookie sessionid" in again and "hunter" not in again
    assert "this run has none" in said(Walker)
    assert said(Walker) == ""
