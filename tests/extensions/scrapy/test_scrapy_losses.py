"""What a Scrapy spider has not fetched is on record in the job, and can be made good."""

import pytest
from sites import Reply, page, redirect

PDF = Reply(200, "%PDF", {"Content-Type": "application/pdf"})
RUN = "run", "spider.py", "--job", "j", "-o", "a.jsonl"
STARTING = """
    import pathlib, scrapy

    class Own(scrapy.Spider):
        name = "own"

        async def start(self):
            for path in pathlib.Path("paths").read_text().split():
                yield scrapy.Request({base!r} + str(int(path)))

        def parse(self, response):
            yield {{"url": response.url}}

        def closed(self, reason):
            pathlib.Path("closed").touch()
"""
FILES = """
    import scrapy
    from scrapy.pipelines.files import FilesPipeline

    class Book(scrapy.Item):
        shelf, file_urls, files = scrapy.Field(), scrapy.Field(), scrapy.Field()

    class Shelving(FilesPipeline):
        def get_media_requests(self, item, info):
            for url in item["file_urls"]:
                yield scrapy.Request(url, meta={{"unstorable": info}}, dont_filter=url[0] != "h")

        def file_path(self, request, response=None, info=None, *, item=None):
            return item["shelf"] + request.url[request.url.rindex("/") :]

    class Own(scrapy.Spider):
        name, start_urls, allowed_domains = "own", [{base!r}], ["127.0.0.1"]
        custom_settings = {{"ITEM_PIPELINES": {{Shelving: 1}}, "FILES_STORE": "files"}}

        def parse(self, response):
            names = "good", "gone", "broken", "moved", "closed", "http://127.0.0.2:1/offsite"
            names += "data:,/dot", "file:///nowhere/local"
            yield Book(shelf="top", file_urls=list(map(response.urljoin, names)))
"""
RULES = """
    from scrapy.linkextractors import LinkExtractor
    from scrapy.spiders import CrawlSpider, Rule

    def logged(method):
        return lambda self, response, **more: method(self, response, **more)

    class Own(CrawlSpider):
        name, start_urls = "own", [{base!r}]
        rules = [Rule(LinkExtractor(), "parse_item")]

        def parse_item(self, response):
            texts = {{"texts": [response.meta["link_text"]]}}
            yield response.follow(response.url + "/1", self.__private, cb_kwargs=texts)

        def __private(self, response, texts):
            yield response.follow(response.url + "/2", self.decorated, cb_kwargs={{"texts": texts}})

        @logged
        def decorated(self, response, texts):
            yield {{"texts": texts}}
"""


@pytest.fixture
def starting(project, site):
    site.routes["*"] = page()
    project.configure()
    project.write("spider.py", STARTING.format(base=site.url("/")))
    return lambda paths, *words: project.write("paths", paths) and project.crawl(*RUN, *words)


def test_the_queue_outlasts_an_error_in_start_and_a_resume_gets_the_rest(project, site, starting):
    ran = starting("1 2 x 3")
    assert (ran.code, len(project.items("a.jsonl"))) == (1, 2)
    assert "error: start() raised ValueError" in ran.err and (project.folder / "closed").exists()
    assert (starting("1 2 3").code, len(project.items("a.jsonl"))) == (0, 3)
    assert starting("1 2 3 4").code == 0
    assert sorted(site.paths) == ["/1", "/2", "/3"]


def test_what_a_failed_start_did_not_reach_is_not_removed(project, site, starting):
    again = "--again", "--changes", "changes.jsonl"
    assert [starting(paths, *again).code for paths in ("1 2", "1 x 2", "1 2")] == [0, 1, 0]
    assert (project.items("changes.jsonl"), site.paths.count("/1")) == ([], 3)


def test_a_file_that_fails_has_a_letter_whose_replay_saves_it(project, site):
    def saved():
        return sorted(path.name for path in project.folder.glob("files/top/*"))

    def letters():
        found = project.letters("--job", "j")
        return {one["url"].rpartition("/")[2]: one["reason"] for one in found}

    site.routes |= {"/": page(), "/good": PDF, "/gone": Reply(404), "/broken": Reply(500)}
    site.routes |= {"/moved": redirect("/good")}
    site.routes["/robots.txt"] = Reply(body="User-agent: *\nDisallow: /closed")
    project.configure()
    project.write("spider.py", FILES.format(base=site.url("/")))
    assert (project.crawl(*RUN).code, saved()) == (0, ["good"])
    assert letters() == {"gone": "terminal", "broken": "exhausted", "moved": "terminal"}
    skipped = project.crawl("skipped", "--job", "j", "--json").lines
    reasons = {"closed": "robots", "offsite": "ignored", "dot": "invalid", "local": "invalid"}
    assert {one["url"].rpartition("/")[2]: one["reason"] for one in skipped} == reasons

    site.routes["/broken"] = PDF
    project.crawl("dlq", "replay", "--job", "j", "--all")
    assert (project.crawl(*RUN).code, saved()) == (0, ["broken", "good"])
    assert (sorted(letters()), len(project.items("a.jsonl"))) == (["gone", "moved"], 1)


def test_each_request_of_a_crawl_spider_outlasts_its_process(project, site):
    site.routes |= {"/": Reply(body='<a href="/book">A <b>book</b></a>'), "*": page()}
    project.configure()
    project.write("spider.py", RULES.format(base=site.url("/")))
    for _ in range(4):
        assert "in memory" not in project.crawl(*RUN, "--max-pages", "1").err
    assert project.items("a.jsonl") == [{"texts": ["A book"]}]
