"""Spiders that use much of Scrapy. Each item names its case."""

import json
import os
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path

import scrapy
from itemloaders.processors import MapCompose, TakeFirst
from scrapy import FormRequest, Request, signals
from scrapy.exceptions import CloseSpider, DontCloseSpider
from scrapy.http import JsonRequest
from scrapy.loader import ItemLoader
from scrapy.spiders import SitemapSpider
from scrapy.utils.defer import maybe_deferred_to_future

SITE = os.environ.get("SITE", "")
META = "depth", "redirect_urls", "redirect_times", "redirect_reasons", "retry_times"


class Place(scrapy.Item):
    case = scrapy.Field(output_processor=TakeFirst())
    name = scrapy.Field(input_processor=MapCompose(str.upper))
    opened = scrapy.Field(
        output_processor=TakeFirst(), serializer=lambda day: day.strftime("%d.%m.%Y")
    )
    brand = scrapy.Field()


@dataclass
class Price:
    case: str
    amount: Decimal
    brand: str = ""


class PagedRequest(Request):
    def __init__(self, number, callback):
        super().__init__(f"{SITE}/paged/{number}", callback)
        self.number = number


class Base(scrapy.Spider):
    item_attributes = {"brand": "Acme"}

    def get(self, path, kind=Request, **options):
        url = path if "://" in path else SITE + path
        options = {"callback": self.page, "errback": self.failed} | options
        return kind(url, cb_kwargs={"case": path}, **options)

    def download(self, request):
        if engine_call := getattr(self.crawler.engine, "download_async", None):
            return engine_call(request)
        return maybe_deferred_to_future(self.crawler.engine.download(request))

    def page(self, response, case):
        yield {
            "case": case,
            "url": response.url,
            "status": response.status,
            "class": [type(response).__name__, response.request.method],
            "title": response.selector.css("title::text").get(),
            **{key: response.meta[key] for key in META if key in response.meta},
        }

    def failed(self, failure):
        response = getattr(failure.value, "response", None)
        yield {
            "case": failure.request.cb_kwargs["case"],
            "error": failure.type.__name__,
            "status": getattr(response, "status", None),  # in 2.13 it may be Twisted's own
        }

    def closed(self, reason):
        stats = self.crawler.stats.get_stats()
        wanted = ("own/", "item_", "finish_reason", "file_", "offsite/", "httperror/", "spider_ex")
        wanted += getattr(self, "compared_stats", ())
        closing = {name: value for name, value in stats.items() if name.startswith(wanted)}
        closing |= {"reason": reason, "signals": getattr(self, "heard", None)}
        Path(f"{self.name}.closed").write_text(json.dumps(closing))


class Components(Base):
    name = "components"
    allowed_domains = ["127.0.0.1"]
    custom_settings = {
        "DOWNLOADER_MIDDLEWARES": {"components.Downloading": 543},
        "SPIDER_MIDDLEWARES": {"components.Scraping": 543},
        "ITEM_PIPELINES": {"components.Cleaning": 1, "components.Attributes": 2},
        "EXTENSIONS": {"components.Listening": 1},
    }
    idled = 0

    @classmethod
    def from_crawler(cls, crawler):
        spider = super().from_crawler(crawler)
        crawler.signals.connect(spider.idle, signals.spider_idle)
        return spider

    async def start(self):
        yield Request(SITE + "/")

    async def parse(self, response):
        for path in "answered", "replaced", "ignored", "rewritten", "refused-input":
            yield self.get(f"/{path}")
        yield self.get("/given-a-cookie", meta={"cookiejar": "own"})
        yield self.get("/dropped", meta={"rescue": True, "dont_retry": True})
        yield self.get(SITE.replace("127.0.0.1", "127.0.0.2") + "/offsite")
        yield Request(SITE + "/raises", lambda _: 1 / 0)
        yield Request(SITE + "/raises-too", lambda _: [][0])
        yield {"case": "dropped"}
        yield {"case": "breaks the pipeline"}
        yield Price("dataclass", Decimal("1.50"))
        loader = ItemLoader(Place(case="loader", opened=date(2020, 2, 1)), response=response)
        loader.add_css("name", "title::text")
        yield loader.load_item()
        self.crawler.stats.inc_value("own/pages")
        self.crawler.engine.crawl(self.get("/crawled"))
        inline = await self.download(Request(SITE + "/moved"))
        yield {"case": "download", "url": inline.url, "via": inline.meta["redirect_urls"]}
        inline = await self.download(Request(SITE + "/missing"))
        yield {"case": "download missing", "status": inline.status}

    def idle(self):
        self.idled += 1
        if self.idled == 1:
            self.crawler.engine.crawl(self.get("/after-idle"))
            raise DontCloseSpider
        raise CloseSpider("all done")


class Requests(Base):
    name = "requests"
    custom_settings = {"DEFAULT_REQUEST_HEADERS": {"Accept": "text/*", "Accept-Language": "de"}}

    async def start(self):
        yield Request(SITE + "/form")

    def parse(self, response):
        get = self.get
        for path in "/moved", "/refresh", "/missing", "/flaky", "/broken", "/private":
            yield get(path)
        yield get("/plain?b=2&a=1#part")
        yield get("/plain?a=1&b=2")
        yield get("/latin")
        yield get("/zipped")
        yield get("/abroad", headers={"Authorization": "Bearer t"})
        yield get("/moved?kept", meta={"dont_redirect": True, "handle_httpstatus_list": [302]})
        yield get("/moved?unhandled", meta={"dont_redirect": True})
        yield get("/moved?all", meta={"handle_httpstatus_all": True})
        yield get("/missing?listed", meta={"handle_httpstatus_list": [404]})
        yield get("/broken?all", meta={"handle_httpstatus_all": True})
        yield get("/broken?once", meta={"dont_retry": True})
        yield get("/broken?twice", meta={"max_retry_times": 1})
        yield get("/hangs", meta={"download_timeout": 0.3, "dont_retry": True})
        yield get("/dropped", meta={"dont_retry": True})
        yield get("/cut", meta={"dont_retry": True})
        yield get(os.environ["CLOSED"], meta={"dont_retry": True})
        yield get("/proxied", meta={"proxy": os.environ["PROXY"]})
        yield get("/api", JsonRequest, data={"query": "ü", "page": 1})
        yield get("/api?read", JsonRequest)
        yield get("/search", FormRequest, formdata={"q": "a b"}, method="GET")
        yield get("/order", FormRequest, formdata={"ids": ["1", "2"]})
        yield FormRequest.from_response(
            response, formdata={"user": "ann"}, callback=self.page, cb_kwargs={"case": "form"}
        )
        for jar in "ab":
            yield Request(f"{SITE}/login?{jar}", self.logged_in, meta={"cookiejar": jar})
        for number, row in enumerate(response.css("input")):
            yield Request(f"{SITE}/selector/{number}", self.with_row, meta={"row": row})
        yield Request(SITE + "/lambda", lambda one: self.page(one, "lambda"))
        yield Request(SITE + "/partial", partial(self.page, case="partial"))
        yield PagedRequest(7, self.paged)
        values = Place(case="item"), datetime(2020, 1, 2, tzinfo=UTC), Decimal(1), b"\xff", {1}
        yield Request(SITE + "/values", self.with_values, meta={"values": values})

    def logged_in(self, response):
        jar = {"cookiejar": response.meta["cookiejar"]}
        yield self.get(f"/account?{jar['cookiejar']}", meta=jar, cookies={"own": 1})
        yield self.get(f"/bare?{jar['cookiejar']}", meta=jar | {"dont_merge_cookies": True})
        yield self.get(f"/no-jar?{jar['cookiejar']}")

    def with_row(self, response):
        return {"case": response.url, "name": response.meta["row"].attrib["name"]}

    def paged(self, response):
        return {"case": "own class", "number": response.request.number}

    def with_values(self, response):
        return {"case": "values", "values": repr(response.meta["values"])}


class Idioms(Base):
    name = "idioms"
    start_urls = ["data:,seed", Path(__file__).as_uri()]
    compared_stats = (
        "retry/",
        "downloader/response_status_count/30",
        "downloader/response_status_count/50",
    )
    custom_settings = {
        "DOWNLOADER_MIDDLEWARES": {
            "components.SeesFirst": 650,
            "components.SeesRetries": 560,
            "components.SeesLast": 500,
        },
        "ITEM_PIPELINES": {"components.InThreads": 1},
        "FEED_EXPORTERS": {"own": "components.Typed"},
        "FEEDS": {
            "idioms.jsonl": {"format": "jsonlines", "overwrite": True},
            "feeds/typed.txt": {"format": "own"},
            "feeds/places.csv": {"format": "csv", "item_classes": [Place]},
            "feeds/batch-%(batch_id)d.txt": {"format": "own", "batch_item_count": 5},
        },
    }

    def parse(self, response):
        if response.url.startswith("file:"):
            yield {"case": "file", "start": response.body[:10].decode()}
            return
        for path in "/token", "/session", "/moved?seen", "/shaky":
            yield self.get(path)
        yield self.get("/told", meta={"handle_httpstatus_list": [500]})
        yield self.get("/private?allowed", meta={"dont_obey_robotstxt": True})
        yield self.get("/unset", headers={"Accept": None, "Accept-Language": None})
        exported = [
            {"name": "ours", "value": "1"},
            {"name": "bank", "value": "2", "domain": "bank.example", "path": "/"},
            {"name": "admin", "value": "3", "path": "/admin"},
        ]
        yield self.get("/scoped", cookies=exported, meta={"cookiejar": "scoped"})
        jar = {"cookiejar": "header"}
        yield Request(
            SITE + "/by-jar", self.sent, headers={"Cookie": "a=1"}, cookies={"b": "2"}, meta=jar
        )
        shared = {"case": "shared", "parts": 0}
        for number in range(3):
            yield Request(f"{SITE}/part/{number}", self.part, cb_kwargs={"item": shared})
        shared["late"] = True
        yield Request(SITE + "/half", self.half)
        yield Place(case="typed", name=["A", "B"], opened=date(2020, 2, 1))
        yield {"case": "values", "at": datetime(2020, 1, 2, 3, 4), "price": Decimal("1.50")}

    def sent(self, response):
        yield {"case": "sent", "cookie": response.request.headers["Cookie"].decode()}
        yield self.get("/copied", headers=response.request.headers, meta={"cookiejar": "other"})

    def part(self, response, item):
        item["parts"] += 1
        return item if item["parts"] == 3 else None

    def half(self, response):
        yield {"case": "before the error"}
        yield self.get("/after-half")
        raise KeyError("next")


class OwnParts(Base):
    name = "own_parts"
    start_urls = [SITE + "/shelves"]
    compared_stats = ("retry/count",)
    custom_settings = {
        "DOWNLOAD_HANDLERS": {"http": "components.Handler"},
        "REQUEST_FINGERPRINTER_CLASS": "components.ByStore",
        "DOWNLOADER_MIDDLEWARES": {
            "scrapy.downloadermiddlewares.retry.RetryMiddleware": None,
            "components.Retrying": 550,
        },
    }

    def parse(self, response):
        for store in "aba":
            yield self.get("/stock", headers={"X-Store": store})
        yield self.get("/shaky?own")
        yield self.get("/moved?own")
        yield self.get("/zipped?own")
        yield Request(f"{SITE}/login?h", self.logged_in)

    def logged_in(self, response):
        yield self.get("/account?own") if "own" in response.flags else None


class Media(Base):
    name = "media"
    start_urls = [SITE + "/gallery"]
    custom_settings = {
        "ITEM_PIPELINES": {
            "scrapy.pipelines.files.FilesPipeline": 1,
            "scrapy.pipelines.images.ImagesPipeline": 2,
        },
        "FILES_STORE": "media/files",
        "IMAGES_STORE": "media/images",
        "IMAGES_THUMBS": {"small": (2, 2)},
    }

    def parse(self, response):
        files = [response.urljoin(path) for path in ("/a.txt", "/missing", "/moved")]
        yield {"case": "files", "file_urls": files, "image_urls": [SITE + "/a.png"]}
        yield {"case": "the same file", "file_urls": files[:1]}


class Sitemap(Base, SitemapSpider):
    name = "sitemap"
    sitemap_urls = [SITE + "/sitemap.xml.gz"]
    sitemap_rules = [("/stores/", "store")]

    def store(self, response):
        yield from self.page(response, response.url)


class Closing(Base):
    name = "closing"
    start_urls = [SITE + "/last"]

    def parse(self, response):
        yield {"case": "before"}
        raise CloseSpider("enough")
