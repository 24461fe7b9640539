import asyncio
import gzip
import re

import pytest
from project import Walker, paths_of, starting_with
from sites import Reply, numbered, page, redirect

from crawler import (
    CrawlError,
    CrawlSpider,
    Download,
    Failure,
    Request,
    Retry,
    Rule,
    SitemapSpider,
    Spider,
    UrlListSpider,
)


def test_rules_pick_links_by_pattern_and_place(project, site):
    class Ruled(CrawlSpider):
        start_urls = [site.url()]
        rules = [
            Rule(allow="/item", deny="private", callback="item"),
            Rule(allow="/list", callback="item", follow=True),
            Rule(css="nav"),
        ]

        def item(self, response):
            return {"url": response.url}

    nav = '<nav><a href="/more"></a><a href="/big.zip"></a></nav><a href="/elsewhere"></a>'
    site.routes |= {
        "/": Reply(body=nav + page("/item1", "/item-private").body),
        "/more": page("/list"),
    }
    site.routes |= {"/item1": page("/item-unseen"), "/list": page("/item2")}
    assert paths_of(project.run(Ruled).items) == ["/item1", "/item2", "/list"]
    assert len(site.hits) == 5


def test_sitemaps_are_found_unpacked_and_filtered(project, site):
    class Mapped(SitemapSpider):
        sitemap_urls = [site.url()]
        since = "2026-03-15"

        def parse(self, response):
            yield {"url": response.url}

    def entry(tag, path, changed=""):
        return f"<{tag}><loc> {site.url(path)} </loc><lastmod>{changed}</lastmod></{tag}>"

    project.write("secret.txt", "leaked")
    entities = f'<!DOCTYPE u [<!ENTITY a "boom"><!ENTITY b SYSTEM "{project.folder}/secret.txt">]>'
    dates = {"/old": "2026-03-14", "/day": "2026-03-15", "/month": "2026-03", "/x&a;&b;": "soon"}
    pages = "".join(entry("url", *pair) for pair in dates.items())
    maps = "".join(entry("sitemap", path) for path in ("/index", "/packed.xml", "/plain.gz"))
    site.routes["/robots.txt"] = Reply(body="Sitemap: /index\n")
    site.routes["/index"] = Reply(
        body=f'\n\n<?xml version="1.0"?><sitemapindex>{maps}</sitemapindex>'
    )
    site.routes["/packed.xml"] = Reply(
        body=gzip.compress(f"{entities}<urlset>{pages}</urlset>".encode())
    )
    site.routes["/plain.gz"] = Reply(body=f"{site.url('/text')}\n")
    assert paths_of(project.run(Mapped).items) == ["/day", "/month", "/text", "/x"]
    assert site.paths.count("/index") == 1


def test_every_row_of_a_url_list_gets_an_outcome(project, site):
    site.routes |= {"/moved": redirect("/"), "/gone": Reply(404)}
    site.routes["/robots.txt"] = Reply(body="User-agent: *\nDisallow: /no")
    urls = [*map(site.url, ["/", "/", "/moved", "/gone", "/no"]), "not a url", ""]
    project.write("in.csv", "sku,url\n" + "".join(f"s{n},{url}\n" for n, url in enumerate(urls)))
    items = sorted(project.run(UrlListSpider(file="in.csv")).items, key=lambda item: item["line"])
    outcomes = ["ok", "ok", "ok", "terminal", "robots", "terminal", "terminal"]
    assert [item["outcome"] for item in items] == outcomes
    assert (items[2]["final_url"], items[2]["redirects"]) == (site.url(), 1)
    assert (items[3]["status"], items[3]["input"]) == (404, {"sku": "s3"})
    assert [items[6][name] for name in ("line", "url", "error")] == [
        8,
        None,
        "This row has no URL.",
    ]


def test_inline_fetches_keep_the_limits_and_never_deadlock(project, site):
    class Joiner(Walker):
        async def parse(self, response):
            detail = await self.fetch(f"{response.url}/detail")
            with pytest.raises(Failure, match="404"):
                await self.fetch(site.url("/gone"))
            yield {"url": detail.url}

    site.routes["/gone"] = Reply(404)
    spider = starting_with(*map(site.url, numbered(10)), base=Joiner)
    assert project.run(spider, {"concurrency": 1}).item_count == 10
    assert site.most_at_once == 1


@pytest.mark.parametrize("robots", [True, False])
def test_hooks_renew_a_token_that_is_never_stored(project, site, robots):
    class Api(Walker):
        token = None

        async def on_start(self):
            self.lock = asyncio.Lock()

        async def on_request(self, request):
            async with self.lock:
                self.token = self.token or (await self.fetch(site.url("/token"))).text
            request.headers["Authorization"] = self.token
            request.url += f"?sig={self.token}"

        async def on_response(self, response):
            if response.status == 401:
                self.token = None
                raise Retry(after=0)

    site.routes["/token"] = lambda hit: Reply(body=f"hunter{hit.visit}")
    site.routes["*"] = lambda hit: (
        Reply(401) if hit.headers["Authorization"] == "hunter1" else page()
    )
    spider = starting_with(*map(site.url, numbered(6)), base=Api)
    result = project.run(spider, {"concurrency": 2, "robots": robots})
    assert paths_of(result.items) == numbered(6)
    assert site.paths[-1].partition("?")[2].startswith("sig=hunter")
    assert b"hunter" not in project.stored_bytes()


def test_a_hook_may_fetch_for_every_request(project, site):
    class Nonces(Walker):
        async def on_request(self, request):
            request.headers["X-Nonce"] = (await self.fetch(site.url("/nonce"))).text

    site.routes["/nonce"] = lambda hit: Reply(body=str(hit.visit))
    project.run(starting_with(*map(site.url, numbered(4)), base=Nonces), {"concurrency": 1})
    assert sorted(hit.headers["X-Nonce"] for hit in site.hits if hit.path != "/nonce") == list(
        "1234"
    )


@pytest.mark.parametrize("hook", ["on_request", "on_response", "is_blocked"])
def test_a_hook_that_raises_costs_one_page(project, site, hook):
    def check(self, subject):
        assert not subject.url.endswith("/bad")

    async def check_later(self, subject):
        check(self, subject)

    faulty = type("Faulty", (Walker,), {hook: check if hook == "is_blocked" else check_later})
    site.routes["/"] = page("/bad", "/good")
    result = project.run(starting_with(site.url(), base=faulty))
    assert (result.pages, result.dead_letters) == (2, {"callback_error": 1})


def test_downloads_are_whole_and_stay_in_their_folder(project, site):
    site.routes["/big"] = Reply(body=b"x" * 3_000_000)
    site.routes["/cut"] = b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nshort"
    downloads = Download(site.url("/big"), path="../../up/file.bin"), Download(site.url("/cut"))
    result = project.run(starting_with(*downloads), {"defaults": {"max_body": "1KB"}})
    assert result.items == [
        {"url": site.url("/big"), "path": "downloads/up/file.bin", "size": 3_000_000}
    ]
    assert [p.name for p in (project.folder / "downloads").rglob("*") if p.is_file()] == [
        "file.bin"
    ]


def test_a_request_comes_back_as_it_was_yielded(project, site):
    class Echo(Spider):
        def got(self, response, size):
            request = response.request
            return {
                "meta": response.meta,
                "size": size,
                "method": request.method,
                "depth": response.depth,
            }

    options = {"meta": {"a": [1, None, 2.5]}, "cb_kwargs": {"size": "é"}, "cookies": {"c": "1"}}
    request = Request(site.url(), "got", json={"q": 1}, delay=0.2, **options)
    (item,) = project.run(starting_with(request, base=Echo)).items
    assert item == {"meta": options["meta"], "size": "é", "method": "POST", "depth": 0}
    (hit,) = site.hits
    assert (hit.body, hit.headers["Cookie"]) == (b'{"q": 1}', "c=1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"meta": {"pair": range(2)}}, "would not come back the same"),
        ({"cb_kwargs": {"by": {range(2): 1}}}, "it is a range"),
        ({"meta": {"proxy": "x"}}, "`proxies` in config.yaml"),
        ({"callback": lambda response: None}, "not a method of the spider"),
        ({"headers": {"A": "b\r\nC: d"}}, "line break"),
        ({"retry": {"max_atempts": 1}}, 'did you mean "max_attempts"'),
    ],
)
def test_what_cannot_be_stored_or_sent_is_refused(project, site, options, message):
    class Careless(Spider):
        async def start(self):
            yield Request(site.url(), **options)

    with pytest.raises(CrawlError, match=message):
        project.run(Careless)
    assert site.log == []


@pytest.mark.parametrize(
    ("theirs", "ours"), [("custom_settings", "settings"), ("start_requests", "start")]
)
def test_a_scrapy_spelling_is_an_error_that_names_ours(theirs, ours):
    with pytest.raises(CrawlError, match=f"use `(async def )?{ours}"):
        type("Ported", (Spider,), {theirs: None})


def test_state_that_would_change_is_refused(project, site):
    class Forgetful(Walker):
        async def on_start(self):
            self.state["seen"] = {1, 2}

    with pytest.raises(CrawlError, match=r"self.state\['seen'\]"):
        project.run(starting_with(site.url(), base=Forgetful))


def test_the_cache_replays_pages_across_jobs_but_no_failure(project, site):
    site.routes |= {"/": page("/moved", "/403", "/500", "/404"), "/moved": redirect("/end")}
    site.routes |= {"/403": Reply(403), "/500": Reply(500), "/404": Reply(404)}
    config = {"defaults": {"retry": {"max_attempts": 1}}}
    first = project.run(site.url(), config, cache="replay")
    site.log.clear()
    second = project.run(site.url(), config, cache="replay")
    assert (paths_of(second.items), second.dead_letters) == (
        paths_of(first.items),
        first.dead_letters,
    )
    assert sorted(site.paths) == ["/403", "/500"]
    assert project.status()["cache_hits"] == 4


def test_revalidation_hands_over_the_stored_page(project, site):
    stamps = {"ETag": '"v1"', "Last-Modified": "Mon, 05 Jan 2026 10:00:00 GMT"}
    site.routes["/"] = lambda hit: (
        page(title="kept", headers=stamps) if hit.visit == 1 else Reply(304)
    )
    project.run(site.url(), cache="revalidate")
    assert project.run(site.url(), cache="revalidate").items[0]["title"] == "kept"
    asked = site.hits[1].headers
    assert [asked["If-None-Match"], asked["If-Modified-Since"]] == list(stamps.values())


def test_a_download_is_no_duplicate_of_a_page_and_overwrites_no_other(project, site):
    class Saver(Spider):
        def parse(self, response):
            yield from (Download(response.url, path=name) for name in ("a", "b", "a"))
            yield Download(site.url("/other"), path="a", delay=0.5)

    result = project.run(starting_with(site.url(), base=Saver))
    assert sorted(item["path"] for item in result.items) == ["downloads/a", "downloads/b"]
    assert result.dead_letters == {"terminal": 1}


def test_rules_apply_to_the_pages_of_a_spiders_own_start(project, site):
    class Own(CrawlSpider):
        rules = [Rule(allow=re.compile("/a"), css=["body", "nav"], callback="parse", follow=True)]

        def parse(self, response):
            yield {"url": response.url}

    site.routes["/"] = page("/a", "/b")
    assert paths_of(project.run(starting_with(site.url(), base=Own)).items) == ["/a"]


def test_a_request_hook_may_return_a_changed_copy(project, site):
    class Copier(Walker):
        async def on_request(self, request):
            return request.replace(headers={"X-Token": "1"})

    project.run(starting_with(site.url(), base=Copier))
    assert site.hits[0].headers["X-Token"] == "1"


def test_the_cache_keeps_no_login_form_or_overruled_answer_and_tells_headers_apart(project, site):
    class Strict(Walker):
        async def on_response(self, response):
            response.status = 403 if "captcha" in response.text else response.status

    site.routes["/login"] = Reply(body="<input type=password>", headers={"Set-Cookie": "csrf=1"})
    site.routes["/captcha"] = page(title="captcha")
    site.routes["/"] = lambda hit: page(title=hit.headers["Accept-Language"])
    both = [Request(site.url(), headers={"Accept-Language": x}, dont_filter=True) for x in "ab"]
    spider = starting_with(site.url("/login"), site.url("/captcha"), *both, base=Strict)
    project.run(spider, cache="replay")
    site.log.clear()
    assert {item["title"] for item in project.run(spider, cache="replay").items} == {"a", "b", None}
    assert sorted(site.paths) == ["/captcha", "/login"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("handle_httpstatus_list", 404),
        ("state", "CA"),
        ("download_delay", 5),
        ("rules", [Rule()]),
        ("item_model", dict),
        ("pipelines", [object()]),
        ("sinks", [object()]),
        ("on_request", print),
    ],
)
def test_a_part_of_the_wrong_shape_is_named_before_anything_is_sent(project, site, name, value):
    with pytest.raises(CrawlError, match=f"Given.{name} "):
        project.run(starting_with(site.url())(**{name: value}))
    assert site.log == []


def test_a_payload_goes_where_its_method_needs_it():
    url = "https://a.example/?x=1"
    assert Request(url, method="GET", form={"q": b"2"}).url == f"{url}&q=2"
    for request in Request(url), Request(url, form={"q": 1}):
        changed = request.replace(json=[1])
        assert (changed.method, changed.headers) == ("POST", {"Content-Type": "application/json"})
