"""A project's own components, and what must not be lost or leaked around them."""

import asyncio
import sqlite3
from contextlib import closing
from decimal import Decimal
from itertools import pairwise

import pytest
import scrapy
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.http import HtmlResponse
from scrapy_project.components import ByStore, Handler, Retrying
from scrapy_spiders import LOGIN, spider_for, walk
from sites import Reply, numbered, page, redirect

RETRY = "scrapy.downloadermiddlewares.retry.RetryMiddleware"


def gaps(hits):
    return [later.at - earlier.at for earlier, later in pairwise(hits)]


def test_a_replay_adds_only_what_a_callback_had_not_come_to(project, site):
    def parse(self, response):
        yield {"n": 1}
        yield {"n": int(response.css("title::text").get())}

    spider, site.routes["/"] = spider_for(site, parse), page(title="two")
    result = project.run(spider, job="j")
    assert (result.items, result.dead_letters) == ([{"n": 1}], {"callback_error": 1})
    site.routes["/"] = page(title="2")
    project.crawl("dlq", "replay", "--all", "--job", "j")
    result = project.run(spider, job="j")
    assert (result.items, result.dead_letters) == ([{"n": 1}, {"n": 2}], {})


def test_no_item_is_called_removed_because_its_callback_was_cut_short(project, site):
    def parse(self, response):
        yield {"url": "first"}
        yield {"url": response.css("a").attrib["href"]}

    spider, site.routes["/"] = spider_for(site, parse), page("/second")
    project.run(spider, job="j", again=True)
    site.routes["/"] = page()
    project.run(spider, job="j", again=True, changes="changes.jsonl")
    assert "removed" not in [one["change"] for one in project.items("changes.jsonl")]


def test_an_item_can_be_filled_after_its_yield_but_not_after_a_wait(project, site):
    async def parse(self, response):
        yield (item := {"n": 1})
        item["late"] = True
        await asyncio.sleep(0.05)
        item["too late"] = True

    site.routes["/"] = page()
    assert project.run(spider_for(site, parse)).items == [{"n": 1, "late": True}]


def test_a_decimal_is_a_number_in_typed_outputs_and_text_stays_text(project, site):
    def parse(self, response):
        yield {"price": Decimal("1.50"), "code": "1.50"}

    site.routes["/"] = page()
    project.run(spider_for(site, parse), output=["items.sqlite", "items.jsonl"])
    with closing(sqlite3.connect(project.folder / "items.sqlite")) as database:
        assert database.execute("select price, code from items").fetchall() == [(1.5, "1.50")]
    assert project.items() == [{"price": "1.50", "code": "1.50"}]


def test_a_size_limit_of_the_config_still_holds(project, site):
    site.routes |= {"/": page("/large"), "/large": Reply(body="x" * 5000)}
    result = project.run(spider_for(site, walk), {"defaults": {"max_body": 2000}})
    assert result.dead_letters == {"too_large": 1}


def test_only_a_start_request_may_read_a_file(project, site):
    secret = project.write("secret.txt", "hunter2").as_uri()

    def parse(self, response):
        yield {"text": response.text[:7]}
        if response.url.startswith("data:"):
            yield scrapy.Request(secret)
            yield scrapy.Request(site.url("/onward"))

    site.routes["/onward"] = redirect(secret)
    spider = spider_for(site, parse)
    spider.start_urls = ["data:,seed"]
    result = project.run(spider)
    assert (result.items, result.dead_letters) == ([{"text": "seed"}], {"terminal": 2})


class Renewing:
    def process_response(self, request, response):
        if b"password" in response.body or response.status == 401:
            url = request.meta.get("redirect_urls", [request.url])[0]
            return request.replace(url=url, headers={"X-Token": "1"}, dont_filter="filt" not in url)
        return response


def test_a_renewed_login_leaves_no_letter_unless_the_new_request_is_filtered(project, site):
    site.routes["*"] = lambda hit: page() if "X-Token" in hit.headers else redirect("/enter")
    site.routes |= {"/": page(*numbered(4), "/filtered"), "/enter": LOGIN, "/filtered": Reply(401)}
    result = project.run(spider_for(site, walk, {"DOWNLOADER_MIDDLEWARES": {Renewing: 500}}))
    assert (len(result.items), result.dead_letters) == (5, {"terminal": 1})


def test_a_projects_own_retries_wait_and_repeat_no_post(project, site, caplog):
    def parse(self, response):
        yield response.follow("/read")
        yield response.follow("/order", method="POST")

    site.routes |= {"/": page(), "*": Reply(500)}
    settings = {"DOWNLOADER_MIDDLEWARES": {RETRY: None, Retrying: 550}}
    config = {"defaults": {"retry": {"base_delay": 0.2, "jitter": "none"}}}
    result = project.run(spider_for(site, parse, settings), config)
    reads = [hit for hit in site.hits if hit.path == "/read"]
    assert (len(reads), site.paths.count("/order")) == (3, 1) and min(gaps(reads)) > 0.15
    assert result.dead_letters == {"exhausted": 1, "unsafe": 1}
    assert "CRAWL_SAFE_POSTS=True" in caplog.text


def test_a_handler_keeps_to_the_rate_and_to_robots_txt(project, site):
    site.routes |= {"*": page(*numbered(3), "/closed")}
    site.routes["/robots.txt"] = Reply(body="User-agent: atlas\nDisallow: /closed")
    settings = {"DOWNLOAD_HANDLERS": {"http": Handler}, "DOWNLOAD_DELAY": 0.1}
    result = project.run(spider_for(site, walk, settings | {"ROBOTSTXT_USER_AGENT": "atlas"}))
    assert {hit.headers["X-Stamp"] for hit in site.log} == {"handler"}
    assert result.skipped["robots"] == 1 and sum(gaps(site.hits)) > 0.2


def test_a_handlers_own_error_reaches_the_errback(project, site):
    class Failing(Handler):
        async def download_request(self, request):
            if request.url.endswith("/bad"):
                raise LookupError("no such shelf")
            return HtmlResponse(request.url)

    def parse(self, response):
        yield response.follow("/bad", errback=lambda failure: [{"why": str(failure.value)}])

    result = project.run(spider_for(site, parse, {"DOWNLOAD_HANDLERS": {"http": Failing}}))
    assert (result.items, result.dead_letters) == ([{"why": "no such shelf"}], {"terminal": 1})


def test_a_named_slot_keeps_its_delay(project, site):
    def parse(self, response):
        yield from response.follow_all(css="a", meta={"download_slot": "gentle"})

    site.routes |= {"/": page(*numbered(3)), "*": page()}
    project.run(spider_for(site, parse, {"DOWNLOAD_SLOTS": {"gentle": {"delay": 0.2}}}))
    assert sum(gaps(site.hits[1:])) > 0.3


@pytest.mark.parametrize(("own", "count"), [("BaseDupeFilter", 3), ("RFPDupeFilter", 2)])
def test_the_projects_filter_says_what_a_duplicate_is(project, site, own, count):
    site.routes |= {"/": page("/a", "/a"), "/a": page()}
    project.run(spider_for(site, walk, {"DUPEFILTER_CLASS": f"scrapy.dupefilters.{own}"}))
    assert len(site.hits) == count


def test_a_projects_fingerprints_outlast_a_resume_and_cover_redirects(project, site):
    site.routes |= {"/": page("/1"), "/1": page("/2"), "/2": page("/1", "/old")}
    site.routes["/old"] = redirect("/1", 301)
    spider = spider_for(site, walk, {"REQUEST_FINGERPRINTER_CLASS": ByStore})
    project.run(spider, job="j", max_pages=2)
    urls = [item["url"] for item in project.run(spider, job="j").items]
    assert urls == [site.url(path) for path in ("/", "/1", "/2")]


def test_a_paused_engine_sends_only_its_downloads(project, site):
    async def parse(self, response):
        if response.url == site.url():
            self.crawler.engine.pause()
            self.renewal = asyncio.create_task(renew(self.crawler.engine))
            yield response.follow("/next")

    async def renew(engine):
        await asyncio.sleep(0.3)
        await engine.download_async(scrapy.Request(site.url("/token")))
        engine.unpause()

    site.routes["*"] = page()
    project.run(spider_for(site, parse))
    assert site.paths == ["/", "/token", "/next"]


def test_every_kind_of_feed_is_whole_after_a_resume_with_workers(project, site):
    project.write(
        "shop.py",
        f"""
        import datetime, scrapy
        from scrapy.exporters import BaseItemExporter

        class Odd(scrapy.Item):
            n = scrapy.Field()

        class Days(BaseItemExporter):
            def __init__(self, file, **options):
                self.file = file

            def export_item(self, item):
                self.file.write(b"%d " % item["n"].day)

        class Shop(scrapy.Spider):
            name = "shop"
            start_urls = [{site.url("/1")!r}]
            custom_settings = {{
                "FEED_EXPORTERS": {{"days": Days}},
                "FEEDS": {{
                    "odd.txt": {{"format": "days", "item_classes": [Odd]}},
                    "batch-%(batch_id)d.txt": {{"format": "days", "batch_item_count": 3}},
                }},
            }}

            def parse(self, response):
                n = int(response.url.rpartition("/")[2])
                yield (Odd if n % 2 else dict)(n=datetime.date(2020, 1, n))
                yield response.follow(f"/{{n + 1}}") if n < 7 else None
        """,
    )
    site.routes["*"] = page()
    project.crawl("run", "shop.py", "--job", "j", "--max-pages", 4)
    ran = project.crawl("run", "shop.py", "--job", "j", "--workers", 2)
    written = {path.stem: path.read_text() for path in project.folder.glob("*.txt")}
    batches = {"batch-1": "1 2 3 ", "batch-2": "4 5 6 ", "batch-3": "7 "}
    assert written == {"odd": "1 3 5 7 ", **batches}, ran.err


def test_a_middlewares_own_download_gets_the_last_answer_and_no_earlier_one(project, site):
    class Token:
        @classmethod
        def from_crawler(cls, crawler):
            cls.crawler = crawler
            return cls()

        async def process_request(self, request):
            if "token" not in request.url:
                asking = scrapy.Request(f"{request.url}/token")
                answer = await self.crawler.engine.download_async(asking)
                request.meta["got"] = [answer.status, answer.text]

    def parse(self, response):
        yield {"got": response.meta["got"]}

    site.routes["/shaky/token"] = lambda hit: Reply(200 if hit.visit > 1 else 503, "again")
    site.routes |= {"/moved/token": redirect("/new"), "/new": Reply(body="moved")}
    site.routes |= {"/gone/token": redirect("/none"), "/none": Reply(404, "gone")}
    settings = {"DOWNLOADER_MIDDLEWARES": {Token: 540}}
    result = project.run(spider_for(site, parse, settings, ("/shaky", "/moved", "/gone")))
    got = sorted(item["got"] for item in result.items)
    assert got == [[200, "again"], [200, "moved"], [404, "gone"]]


def test_a_redirect_that_a_middleware_raises_for_is_not_followed(project, site):
    class Strict:
        def process_response(self, request, response):
            if response.headers.get("Location") == b"/expired":
                raise PermissionError("the session has expired")
            return response

    site.routes |= {"/a": redirect("/expired"), "/b": redirect("/fine")}
    settings = {"DOWNLOADER_MIDDLEWARES": {Strict: 650}}
    result = project.run(spider_for(site, walk, settings, ("/a", "/b")))
    assert result.items == [{"url": site.url("/fine")}]
    assert result.dead_letters == {"callback_error": 1} and "/expired" not in site.paths


def test_a_url_that_a_middleware_changes_in_place_is_the_one_that_is_sent(project, site):
    class Signing:
        def process_request(self, request):
            request._set_url(f"{request.url}?signed")

    result = project.run(spider_for(site, walk, {"DOWNLOADER_MIDDLEWARES": {Signing: 540}}))
    assert (site.paths, result.items) == (["/?signed"], [{"url": site.url("/?signed")}])


def test_a_subclass_of_the_cookies_middleware_keeps_the_only_jar(project, site):
    class Forgetful(CookiesMiddleware):
        def process_request(self, request):
            if request.url.endswith("/anew"):
                self.jars.clear()
            return super().process_request(request)

    site.routes["/"] = page("/member", headers={"Set-Cookie": "id=1"})
    site.routes["/member"] = page("/anew")
    middlewares = {CookiesMiddleware: None, Forgetful: 700}
    project.run(spider_for(site, walk, {"DOWNLOADER_MIDDLEWARES": middlewares}))
    assert [hit.headers.get("Cookie") for hit in site.hits] == [None, "id=1", None]


def test_a_lazy_start_hears_that_the_queue_is_empty(project, site):
    async def start(self):
        for path in numbered(2):
            yield scrapy.Request(site.url(path))
            await self.crawler.signals.wait_for(scrapy.signals.scheduler_empty)
        yield {"hits": len(site.hits)}

    spider = spider_for(site, lambda *_: None)
    spider.start = start
    assert project.run(spider).items == [{"hits": 2}]


@pytest.mark.parametrize("settings", [{}, {"HTTPPROXY_ENABLED": False}])
def test_the_environments_proxy_is_used_unless_the_project_turns_that_off(
    project, site, new_proxy, monkeypatch, settings
):
    proxy = new_proxy()
    monkeypatch.setenv("http_proxy", proxy.url)
    project.run(spider_for(site, walk, settings))
    assert {hit.source for hit in site.log} == {"127.0.0.1" if settings else proxy.source}


def test_a_replay_finds_its_items_in_a_listing_that_has_shifted(project, site):
    def parse(self, response):
        for word in response.css("title::text").get().split():
            yield {"name": word[0], "price": int(word[1:])}

    spider, site.routes["/"] = spider_for(site, parse), page(title="a1 b2 c? d4")
    project.run(spider, job="j")
    site.routes["/"] = page(title="b2 c3 d4")
    project.crawl("dlq", "replay", "--all", "--job", "j")
    assert [item["name"] for item in project.run(spider, job="j").items] == list("abcd")
