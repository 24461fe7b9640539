"""A Scrapy request for a URL that the job knows is a duplicate only if the rest is the same too."""

import pytest

SPIDER = """
    import scrapy

    VARIANTS = {
        "duplicate": {},
        "duplicate with a fragment": {"url": "KNOWN#top"},
        "post": {"method": "POST"},
        "head": {"method": "HEAD"},
        "get with a body": {"body": "a"},
        "get with another body": {"body": "b"},
        "named jar": {"meta": {"cookiejar": "ann"}},
        "jar zero": {"meta": {"cookiejar": 0}},
        "unfiltered": {"dont_filter": True},
    }


    class Watching:
        def process_spider_output(self, response, result):
            yield from result

        async def process_spider_output_async(self, response, result):
            async for output in result:
                yield output


    class Own(scrapy.Spider):
        name = "own"
        start_urls = ["HOME"]
        custom_settings = {"SPIDER_MIDDLEWARES": {Watching: 500} if IS_WATCHED else {}}

        def parse(self, response):
            yield scrapy.Request("KNOWN", self.known)

        def known(self, response):
            yield {"name": "first"}
            yield from self.variants()
            yield scrapy.Request("HOME" + "later", self.later, meta={"cookiejar": "bob"})

        def later(self, response):
            # All are duplicates by now, and none takes the jar of this page.
            yield from (request for request in self.variants() if not request.dont_filter)

        def variants(self):
            for name, options in VARIANTS.items():
                options = {"url": "KNOWN"} | options
                yield scrapy.Request(callback=self.variant, cb_kwargs={"name": name}, **options)

        def variant(self, response, name):
            yield {"name": name}
"""


@pytest.mark.parametrize("is_watched", [False, True], ids=["plain", "with a spider middleware"])
def test_another_method_body_or_jar_is_sent_and_a_duplicate_is_not(project, site, is_watched):
    text = SPIDER.replace("KNOWN", site.url("/known")).replace("HOME", site.url())
    project.write("spider.py", text.replace("IS_WATCHED", str(is_watched)))
    ran = project.crawl("run", "spider.py", "-o", "items.jsonl")
    assert ran.code == 0, ran.err
    assert sorted(item["name"] for item in project.items()) == [
        "first",
        "get with a body",
        "get with another body",
        "head",
        "jar zero",
        "named jar",
        "post",
        "unfiltered",
    ]
    assert sorted((hit.method, hit.body) for hit in site.hits if hit.path == "/known") == [
        *[("GET", b"")] * 4,
        ("GET", b"a"),
        ("GET", b"b"),
        ("HEAD", b""),
        ("POST", b""),
    ]
