"""Idioms of Scrapy projects. Each expected value is what Scrapy itself gives."""

import pytest
from sites import Reply, page, redirect

pytest.importorskip("scrapy", reason="needs the extra `scrapy`")

SETTINGS = """
    SPIDER_MODULES = ["library.spiders"]
    ITEM_PIPELINES = {"library.pipelines.Branch": 1}
    BRANCH = "central"
    ROBOTSTXT_OBEY = True
    USER_AGENT = "library/3"
"""
PIPELINES = """
    class Branch:
        @classmethod
        def from_crawler(cls, crawler):
            pipeline = cls()
            pipeline.name = crawler.settings["BRANCH"]
            return pipeline

        def process_item(self, item):
            return {**item, "branch": self.name}
"""


@pytest.fixture
def scrape(project, site):
    def run(source):
        project.write("scrapy.cfg", "[settings]\ndefault = library.settings\n")
        for package in "library", "library/spiders", "library/spiders/inner":
            project.write(f"{package}/__init__.py", "")
        project.write("library/settings.py", SETTINGS)
        project.write("library/pipelines.py", PIPELINES)
        project.write("library/spiders/inner/own.py", source)
        ran = project.crawl("run", "own", "-a", f"root={site.url('')}", "-o", "-")
        assert ran.code == 0, ran.err
        assert {hit.headers["User-Agent"] for hit in site.hits} == {"library/3"}
        return sorted(ran.lines, key=lambda item: list(item.values()))

    return run


def test_rules_by_xpath_with_an_argument_and_the_spiders_own_settings(site, scrape):
    site.routes["/robots.txt"] = Reply(body="User-agent: *\nDisallow: /shelf/locked")
    site.routes["/"] = Reply(
        body='<a href="/book/1">1</a><a href="/about">About</a>'
        '<ol><a href="/shelf/2">More</a><a href="/shelf/locked">Rare</a></ol>'
    )
    site.routes |= {"/shelf/2": page("/book/2"), "*": lambda hit: page(title=hit.path)}
    items = scrape("""
        from scrapy.linkextractors import LinkExtractor
        from scrapy.spiders import CrawlSpider, Rule

        class Own(CrawlSpider):
            name = "own"
            custom_settings = {"BRANCH": "east"}
            rules = [
                Rule(LinkExtractor("/book/"), "book"),
                Rule(LinkExtractor(restrict_xpaths="//ol")),
            ]

            def __init__(self, root):
                super().__init__(start_urls=[root + "/"])

            def book(self, response):
                title = response.selector.root.find(".//title").text
                return {"title": title, "depth": response.meta["depth"]}
    """)
    assert items == [
        {"title": "/book/1", "depth": 1, "branch": "east"},
        {"title": "/book/2", "depth": 2, "branch": "east"},
    ]
    assert sorted(site.paths) == ["/", "/book/1", "/book/2", "/shelf/2"]


def test_a_sitemap_from_robots_txt_and_a_status_that_the_spider_handles(site, scrape):
    places = "".join(f"<url><loc>{site.url(path)}</loc></url>" for path in ("/b/1", "/b/2", "/c"))
    site.routes["/robots.txt"] = Reply(body=f"Sitemap: {site.url('/all.xml')}")
    site.routes["/all.xml"] = Reply(200, f"<urlset>{places}</urlset>", {"Content-Type": "text/xml"})
    site.routes["/b/2"] = Reply(410, headers={"Content-Type": "text/plain"})
    items = scrape("""
        from scrapy.spiders import SitemapSpider

        class Own(SitemapSpider):
            name = "own"
            handle_httpstatus_list = [410]
            sitemap_rules = [("/b/", "parse")]

            def __init__(self, root):
                super().__init__(sitemap_urls=[root + "/robots.txt"])

            def parse(self, response):
                return {"status": response.status, "kind": repr(response.headers["content-type"])}
    """)
    assert items == [
        {"status": 200, "kind": "b'text/html'", "branch": "central"},
        {"status": 410, "kind": "b'text/plain'", "branch": "central"},
    ]
    assert sorted(site.paths) == ["/all.xml", "/b/1", "/b/2"]


def test_a_login_that_redirects_fills_its_own_jar_and_an_errback_sees_the_meta(site, scrape):
    def answer(hit):
        if hit.method == "POST":
            return redirect(f"/desk?{hit.body.decode()}", **{"Set-Cookie": hit.body.decode()})
        return page(title=hit.headers.get("Cookie"), status=404 if "loans" in hit.path else 200)

    site.routes["*"] = answer
    items = scrape("""
        from scrapy import FormRequest, Spider
        from scrapy.spidermiddlewares.httperror import HttpError

        class Own(Spider):
            name = "own"

            async def start(self):
                for card in "12":
                    jar = {"cookiejar": card}
                    yield FormRequest(self.root + "/enter", formdata={"card": card}, meta=jar)

            def parse(self, response):
                jar = {"cookiejar": response.meta["cookiejar"]}
                yield {"jar": jar["cookiejar"], "saw": response.css("title::text").get()}
                yield response.follow("/loans/" + jar["cookiejar"], meta=jar, errback=self.lost)

            def lost(self, failure):
                title = failure.trap(HttpError) and failure.value.response.css("title::text").get()
                yield {"jar": failure.request.meta["cookiejar"], "saw": f"lost with {title}"}
    """)
    assert [(item["jar"], item["saw"]) for item in items] == [
        ("1", "card=1"),
        ("1", "lost with card=1"),
        ("2", "card=2"),
        ("2", "lost with card=2"),
    ]
