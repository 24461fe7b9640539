"""Whose answers the cache replays, and what revalidation asks and keeps."""

import pytest
from project import starting_with
from sites import Reply, page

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
    assert [hit.status for hit in site.hits if hit.path == "/"].count(200) == 4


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
