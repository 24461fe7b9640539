"""What a Scrapy spider gains here, which Scrapy itself does not do."""

from collections import Counter

import scrapy
from scrapy.settings import Settings
from scrapy_project.components import Retrying
from sites import DROP, HANG, Reply, numbered, page, redirect, wait_until

from crawler.extensions.scrapy.project import make_bridge


def bridge_for(kind, *middlewares):
    settings = Settings({"DOWNLOADER_MIDDLEWARES": dict.fromkeys(middlewares, 540)})
    return make_bridge(kind, settings, {"name": "own"})


def test_a_retry_middleware_repeats_a_get_but_never_a_post(project, site):
    class Shop(scrapy.Spider):
        def start_requests(self):
            for path in "/busy", "/broken", "/dropped":
                yield scrapy.Request(site.url(path), method="POST", errback=self.failed)
            yield scrapy.Request(site.url("/busy?read"))
            yield scrapy.Request(site.url("/broken?read"))
            yield scrapy.Request(site.url("/"), self.inline)

        def parse(self, response):
            return None

        async def inline(self, response):
            order = scrapy.Request(site.url("/busy?inline"), method="POST")
            await self.crawler.engine.download_async(order)

        def failed(self, failure):
            yield {"error": failure.type.__name__}

    site.routes |= {"/": page(), "*": Reply(body="busy"), "/dropped": DROP}
    site.routes |= dict.fromkeys(["/broken", "/broken?read"], Reply(500))
    result = project.run(bridge_for(Shop, Retrying))
    posts = [hit.path for hit in site.hits if hit.method == "POST"]
    assert sorted(posts) == ["/broken", "/busy", "/busy?inline", "/dropped"]
    assert (site.paths.count("/busy?read"), site.paths.count("/broken?read")) == (3, 3)
    errors = Counter(item["error"] for item in result.items)
    assert errors == {"DownloadFailedError": 2, "HttpError": 1}
    assert result.dead_letters == {"unsafe": 3, "exhausted": 1, "callback_error": 1}


def test_no_request_stays_in_memory_after_it_or_its_duplicate_has_ended(project, site):
    class Closures(scrapy.Spider):
        start_urls = [site.url("/0")]

        def parse(self, response):
            yield from response.follow_all(css="a", callback=lambda one: self.parse(one))
            if response.url.endswith("/raises"):
                raise ValueError

    site.routes["*"] = page(*numbered(6), "/1?a=1&b=2", "/1?b=2&a=1", "/back", "/raises", "/new")
    site.routes |= {"/back": redirect("/1", 301), "/raises": page("/lost"), "/new": redirect("/9")}
    result = project.run(bridge := bridge_for(Closures))
    assert (result.pages, result.dead_letters) == (11, {"callback_error": 1})
    assert not bridge.requests.held


def test_duplicates_skip_the_middlewares_unless_the_project_would_see_them(project, site):
    class Links(scrapy.Spider):
        start_urls = [site.url()]

        def parse(self, response):
            yield from response.follow_all(css="a")

    def hear(request):
        heard.append(request.url)

    site.routes["*"], heard = page("/1"), []
    plain, listening = bridge_for(Links), bridge_for(Links)
    listening.crawler.signals.connect(hear, scrapy.signals.request_scheduled)
    assert project.run(plain).pages == project.run(listening).pages == 2
    assert heard == [site.url(), site.url("/1"), site.url("/1")]
    depths = [one.crawler.stats.get_value("request_depth_max") for one in (plain, listening)]
    assert depths == [1, 2]


def test_a_proxys_password_reaches_neither_the_job_nor_the_site(project, site, new_proxy):
    proxy = new_proxy()
    bare = f"127.0.0.1:{proxy.port}"

    class Proxied(scrapy.Spider):
        async def start(self):
            for number, options in enumerate(
                [
                    {"meta": {"proxy": proxy.url}},
                    {"meta": {"proxy": f"{bare}:user:hunter2-secret"}},
                    {"meta": {"proxy": bare}, "headers": {"Proxy-Authorization": header}},
                    {"meta": {"proxy": proxy.url}, "cb_kwargs": {"next": [proxy.url]}},
                ]
            ):
                yield scrapy.Request(site.url(f"/{number}"), **options)
            yield scrapy.Request(site.url(), lambda _: [], meta={"proxy": proxy.url})

    header = "Basic dXNlcjpodW50ZXIyLXNlY3JldA=="
    site.routes |= {"*": Reply(404), "/": page()}
    result = project.run(bridge_for(Proxied), job="kept")
    assert result.dead_letters == {"terminal": 4}
    assert [hit.source for hit in site.hits] == [proxy.source] * 5
    assert not any("Proxy-Authorization" in hit.headers for hit in site.hits)
    assert b"hunter2" not in project.stored_bytes()
    assert header.encode() not in project.stored_bytes()


def test_after_a_kill_each_item_is_there_once_and_a_lost_lambda_is_a_letter(project, site):
    project.write(
        "shop.py",
        f"""
        import datetime, scrapy

        class Product(scrapy.Item):
            url = scrapy.Field()
            day = scrapy.Field()

        class Shop(scrapy.Spider):
            name = "shop"
            start_urls = [{site.url()!r}]

            def parse(self, response):
                yield response.follow("/lambda", lambda _: [], priority=-1)
                for link in response.css("a::attr(href)").getall():
                    meta = dict(item=Product(url=link), day=datetime.date(2020, 1, 2))
                    yield response.follow(link, self.product, meta=meta)

            def product(self, response):
                item = response.meta["item"]
                item["day"] = response.meta["day"].year
                return item if type(item) is Product else None
        """,
    )
    site.routes |= {"/": page(*numbered(30)), "/lambda": HANG}
    site.routes["*"] = lambda _: page(delay=0.03) if len(site.hits) < 16 else HANG
    words = "run", "shop.py", "--job", "shop", "-o", "items.jsonl"
    process = project.start(*words)
    wait_until(lambda: len(site.hits) >= 16 or process.poll() is not None)
    process.kill()
    process.wait()
    site.routes["*"] = page()
    assert project.crawl(*words).code == 0
    assert sorted((one["url"], one["day"]) for one in project.items()) == sorted(
        (path, 2020) for path in numbered(30)
    )
    (letter,) = project.letters()
    assert letter["url"] == site.url("/lambda")
    assert "could not be stored" in letter["explanation"]
