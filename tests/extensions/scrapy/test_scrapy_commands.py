"""The commands and library calls, on a Scrapy project that nobody has edited."""

import re
import sys
import textwrap

import pytest
from project import environment
from sites import Reply, page

import crawler

scrapy = pytest.importorskip("scrapy", reason="needs the extra `scrapy`")

BOOKS = """
    import scrapy
    from ..names import SHOP

    class Books(scrapy.Spider):
        '''Reads titles.'''
        name = "books"
        start_urls = [SHOP]
        shelf = "none"

        def parse(self, response):
            self.logger.info("at https://me:hunter2@shop.example/")
            self.logger.debug("a detail")
            title, colour = response.css("title::text").get(), self.settings["COLOUR"]
            yield {"url": response.url, "title": title, "shelf": self.shelf, "colour": colour}
            yield from response.follow_all(css="a")
"""
PIPELINES = """
    class Stamp:
        def open_spider(self):
            open("opened", "w").close()

        def process_item(self, item):
            return item | {"stamped": True}
"""
OWN = """
    import sys, crawler

    class Own(crawler.Spider):
        async def start(self):
            yield {"has_scrapy": "scrapy" in sys.modules}
"""


@pytest.fixture(autouse=True)
def store(project, site):
    site.routes |= {"/": page("/a"), "/a": page(title="A")}
    project.write("scrapy.cfg", "[settings]\ndefault = store.settings\n")
    project.write("store/__init__.py", "")
    project.write("store/names.py", f"SHOP = {site.url()!r}")
    project.write("store/pipelines.py", PIPELINES)
    project.write(
        "store/settings.py",
        """
        SPIDER_MODULES = ["store.spiders"]
        ITEM_PIPELINES = {"store.pipelines.Stamp": 1}
        USER_AGENT = "store/1"
        DOWNLOAD_DELAY = 0
        FTP_PASSWORD = "hunter2"
        COLOUR = "red"
        """,
    )
    project.write("store/spiders/__init__.py", "")
    project.write("store/spiders/books.py", BOOKS)


@pytest.mark.parametrize(
    "words",
    [
        ["books"],
        ["store/spiders/books.py"],
        ["books", "-C", "store"],
        ["spiders/books.py", "-C", "store"],
    ],
    ids=["name", "file", "name below", "file below"],
)
def test_a_spider_runs_with_its_projects_settings_and_pipelines(project, site, words):
    ran = project.crawl("run", *words, "-a", "shelf=top", "-s", "COLOUR=blue", "-o", "-")
    expected = {"title": "A", "shelf": "top", "colour": "blue", "stamped": True}
    assert (ran.code, ran.lines[1:]) == (0, [{"url": site.url("/a"), **expected}]), ran.err
    assert "at https://***@shop.example/" in ran.err
    assert "a detail" not in ran.err and "Enabled" not in ran.err


def test_a_file_runs_without_a_project(project, site):
    (project.folder / "scrapy.cfg").unlink()
    alone = textwrap.dedent(BOOKS).replace("from ..names import SHOP", f"SHOP = {site.url()!r}")
    ran = project.crawl("run", project.write("alone.py", alone), "-o", "-")
    assert [(item["title"], item["colour"]) for item in ran.lines] == [("page", None), ("A", None)]


def test_the_resume_command_has_scrapys_settings_and_no_log_has_a_secret(project):
    settings = ["-s", "COLOUR=blue", "-s", "SHOP_KEY=hunter2", "-s", "COOKIES_ENABLED=1"]
    ran = project.crawl("run", "books", "--job", "j", "--max-pages", 1, "-v", *settings)
    assert "-s COLOUR=blue -s 'SHOP_KEY=***' -s COOKIES_ENABLED=1" in ran.err
    assert "a detail" in ran.err and "hunter2" not in ran.err
    assert b"hunter2" not in project.stored_bytes()
    resumed = project.crawl("run", "--job", "j", "-s", "COLOUR=green", "-o", "-")
    assert [item["colour"] for item in resumed.lines] == ["blue", "green"]


def test_capitals_are_scrapys_and_our_keys_in_capitals_are_refused(project, site):
    project.configure(user_agent="file/1")
    assert project.crawl("run", "books", "-s", "USER_AGENT=typed/1").code == 0
    assert {hit.headers["User-Agent"] for hit in site.hits} == {"typed/1"}
    ran = project.crawl("run", "books", "-s", "STORE=elsewhere")
    assert ran.code == 2 and 'write "store"' in ran.err


def test_workers_get_scrapys_settings_and_the_arguments(project):
    words = ["--workers", 2, "-s", "COLOUR=blue", "-a", "shelf=top", "-o", "-"]
    ran = project.crawl("run", "books", *words)
    assert [(item["colour"], item["shelf"]) for item in ran.lines] == [("blue", "top")] * 2
    assert ("Scrapy stats:\n{" in ran.err, "\\n" in ran.err) == (True, False)


def test_a_dead_letter_is_shown_and_replayed_and_the_next_run_has_changes(project, site):
    site.routes["/a"] = Reply(403)
    project.crawl("run", "books", "--job", "j")
    assert site.url("/a") in project.crawl("dlq", "show", project.letters()[0]["id"]).out
    assert site.url("/a") in project.crawl("report", "-o", "-").out
    site.routes["/a"] = page(title="A")
    project.crawl("dlq", "replay", "--all")
    assert (
        len(project.crawl("run", "--job", "j", "-o", "-").lines) == project.status()["items"] == 2
    )
    project.crawl("run", "books", "--job", "nightly", "--again")
    site.routes["/a"] = page(title="B")
    ran = project.crawl("run", "books", "--job", "nightly", "--again", "--changes", "-")
    assert [(one["change"], one["before"]) for one in ran.lines] == [("changed", {"title": "A"})]


def test_our_own_spider_runs_there_without_scrapy_and_is_listed_beside_theirs(project):
    project.write("spiders/own.py", OWN)
    assert project.crawl("run", "own", "-o", "-").lines == [{"has_scrapy": False}]
    rows = [line.split(maxsplit=2) for line in project.crawl("list").out.splitlines()[1:]]
    assert rows == [["own", "spiders/own.py"], ["books", "store/spiders/books.py", "Reads titles."]]


def test_a_misspelt_setting_is_still_an_error_for_our_own_spider(project):
    project.write("spiders/own.py", OWN)
    assert project.crawl("run", "own", "-s", "DOWNLOAD_DELAY=1").code == 2


def test_a_module_that_imports_the_reactor_gets_one_that_runs(project):
    source = """
        import scrapy
        from scrapy.utils.defer import maybe_deferred_to_future
        from twisted.internet import reactor, task

        class Alarm(scrapy.Spider):
            name = "alarm"

            async def start(self):
                yield await maybe_deferred_to_future(task.deferLater(reactor, 0.01, dict, rang=1))
    """
    project.write("store/spiders/alarm.py", source)
    for target in "alarm", "store/spiders/alarm.py":
        assert project.crawl("run", target, "-o", "-").lines == [{"rang": 1, "stamped": True}]


def test_an_output_can_name_one_of_the_projects_formats(project):
    words = "-s", 'FEED_EXPORTERS={"own": "scrapy.exporters.XmlItemExporter"}'
    ran = project.crawl("run", "books", *words, "-o", "a.txt:own", "-o", "b.own", "-o", "c.jsonl")
    for name in "a.txt", "b.own":
        assert (project.folder / name).read_text().count("<item>") == 2, ran.err
    assert len(project.items("c.jsonl")) == 2


def test_check_groups_its_findings_and_names_why_a_spider_cannot_be_made(project):
    source = """
        from .books import Books

        class Licensed(Books):
            name = None

            def __init__(self):
                self.logger.info("Looking for a licence")
                raise LookupError("no licence")

            @classmethod
            def from_crawler(cls, crawler):
                return super().from_crawler(crawler).helper

        for number in range(12):
            name = f"shop{number}"
            globals()[name] = type(name, (Licensed,), {"name": name, "__module__": __name__})
    """
    project.write("store/spiders/many.py", source)
    ran = project.crawl("check")
    assert (ran.code, ran.out.count("LookupError: no licence"), "helper" in ran.out) == (
        2,
        1,
        False,
    )
    assert "Looking for" not in ran.err
    assert "Every Scrapy spider but books" in ran.out and "12 Scrapy spiders cannot run" in ran.err


def test_a_scrapy_that_is_too_old_is_refused_by_name(project):
    (project.folder / "old").mkdir()
    fake = project.write("old/scrapy-2.11.2.dist-info/METADATA", "Name: scrapy\nVersion: 2.11.2")
    path = ":".join([str(fake.parent.parent), *filter(None, sys.path)])
    ran = project.crawl("run", "books", env=environment(PYTHONPATH=path))
    assert ran.code == 2 and "Scrapy 2.11.2 is installed, and only 2.13 to 2.19" in ran.err


def test_check_reports_on_every_spider_at_once_and_a_run_refuses_what_stops(project, site):
    project.write(
        "store/spiders/others.py",
        """
        from .books import Books

        class Queued(Books):
            name = "queued"
            custom_settings = {"SCHEDULER": "store.Queue"}

        class Asking(Books):
            name = "asking"

            def __init__(self, shelf):
                self.shelf = shelf
        """,
    )
    ran = project.crawl("check")
    shared, asking, queued = re.split(r"Scrapy spider \w+", ran.out)
    assert re.search(r"mapped +USER_AGENT", shared) and re.search(r"differs +a POST", shared)
    assert "-a name=value" in asking and "stops" not in asking
    assert ran.code == 2 and re.search(r"stops +SCHEDULER", queued)
    assert project.crawl("check", "--spider", "books").code == 0
    refused = project.crawl("run", "queued")
    assert (refused.code, "SCHEDULER" in refused.err, site.log) == (2, True, [])


def test_a_run_has_the_projects_feeds_and_limits(project):
    feeds = 'FEEDS={"feed.jsonl": {"format": "jsonlines"}}'
    project.crawl("run", "books", "-s", feeds, "-s", "CLOSESPIDER_PAGECOUNT=1")
    assert [item["title"] for item in project.items("feed.jsonl")] == ["page"]


def test_a_callbacks_error_is_logged_once(project, site):
    site.routes["/"] = Reply(body=b"\0\1", headers={"Content-Type": "image/png"})
    assert project.crawl("run", "books").err.count("Traceback") == 1


def test_a_misspelt_name_gets_the_nearest(project):
    assert 'did you mean "books"' in project.crawl("run", "boks").err


@pytest.mark.parametrize("words", [["run", "books"], ["run", "store/spiders/books.py"], ["list"]])
def test_without_the_extra_one_message_names_the_install_command(project, words):
    hiding = project.write("hiding/sitecustomize.py", "import sys; sys.modules['scrapy'] = None")
    path = ":".join([str(hiding.parent), *filter(None, sys.path)])
    ran = project.crawl(*words, env=environment(PYTHONPATH=path))
    assert (ran.code, len(ran.err.splitlines())) == (2, 1)
    assert "pip install 'scrapy>=2.13,<2.20'" in ran.err


def test_the_shell_gives_scrapys_response_and_opens_no_pipeline(project, site):
    typed = "type(response).__name__\nlen(list(spider.parse(response)))\n"
    ran = project.crawl("shell", site.url(), "--spider", "books", input=typed)
    assert ran.out.split() == ["'HtmlResponse'", "2"], ran.err
    assert not (project.folder / "opened").exists()


def test_run_takes_a_scrapy_spiders_class_with_arguments_and_settings(project):
    (project.folder / "scrapy.cfg").unlink()

    class Given(scrapy.Spider):
        name = "given"

        async def start(self):
            yield {"shelf": self.shelf, "colour": self.settings["COLOUR"]}

    result = project.run(Given, {"COLOUR": "blue"}, arguments={"shelf": 3})
    assert result.items == [{"shelf": 3, "colour": "blue"}]
    with pytest.raises(crawler.CrawlError, match="as its class"):
        project.run(Given())


def test_all_porting_errors_of_a_file_come_at_once(project):
    source = """
        from crawler import Request, Spider

        class First(Spider):
            custom_settings = {}

            def start_requests(self):
                yield Request("http://127.0.0.1/", meta={"cookiejar": 1})

        class Second(First):
            download_delay = 1
    """
    ran = project.crawl("run", project.write("ported.py", source))
    names = "First.custom_settings", "First.start_requests", '"cookiejar"', "Second.download_delay"
    lines = ran.err.splitlines()
    assert ran.code == 2 and all(name in line for name, line in zip(names, lines, strict=True))
