"""A Scrapy project's FEEDS and limits, in whole runs."""

import gzip
import json
from datetime import date

import pytest
import scrapy
from sites import Reply, page


class Pages(scrapy.Spider):
    name = "pages"

    def parse(self, response):
        number = int(response.url.rpartition("/")[2])
        yield {"n": number} | ({"tags": ["=a", "b"]} if number else {})
        yield from response.follow_all(css="a")

    def closed(self, reason):
        type(self).reason = reason


@pytest.fixture
def spider_with(site):
    site.routes |= {"/0": page("/1"), "/1": page("/2"), "/2": page()}
    return lambda **settings: type(
        "Own", (Pages,), {"start_urls": [site.url("/0")], "custom_settings": settings}
    )


def numbers(items):
    return [item["n"] for item in items]


def test_feeds_have_the_formats_fields_and_names_that_the_project_asks_for(project, spider_with):
    project.write("old.json", "old")
    feeds = {
        "out/%(name)s.csv": {"format": "csv"},
        "old.json": {"format": "json", "overwrite": True, "fields": {"n": "N"}},
        "a.gz": {"format": "jl", "postprocessing": ["scrapy.extensions.postprocessing.GzipPlugin"]},
        "batch-%(batch_id)d.jsonl": {"format": "jsonlines", "batch_item_count": 2},
    }
    project.run(spider_with(FEEDS=feeds))
    folder = project.folder
    rows = ["n,tags", "0,", '1,"\'=a,b"', '2,"\'=a,b"']
    assert (folder / "out/pages.csv").read_text().splitlines() == rows
    assert json.loads((folder / "old.json").read_text()) == [{"N": 0}, {"N": 1}, {"N": 2}]
    assert len(gzip.decompress((folder / "a.gz").read_bytes()).splitlines()) == 3
    assert numbers(project.items("batch-2.jsonl")) == [2]


@pytest.mark.parametrize("between", ["", '{"n": 8}\n'])
def test_a_resume_keeps_what_a_feed_held_and_adds_each_item_once(project, spider_with, between):
    path = project.write("items.jsonl", '{"n": 9}\n')
    spider = spider_with(FEEDS={"items.jsonl": {}, "at-%(batch_time)s.json": {}})
    project.run(spider, job="one", max_pages=1)
    path.write_text(path.read_text() + between)
    project.run(spider, job="one")
    project.run(spider, job="one")
    assert numbers(project.items()) == [9, 0, *([8] if between else []), 1, 2]
    (dated,) = project.folder.glob("at-*.json")
    assert numbers(json.loads(dated.read_text())) == [0, 1, 2]


def test_an_append_that_was_cut_off_is_mended_and_a_new_job_appends(project, spider_with):
    path = project.write("items.jsonl", '{"n": 9}\n')
    spider = spider_with(FEEDS={"items.jsonl": {}})
    project.run(spider, job="one")
    path.write_bytes(path.read_bytes()[:-7])
    project.run(spider, job="one")
    project.run(spider, job="two")
    assert numbers(project.items()) == [9, 0, 1, 2, 0, 1, 2]


@pytest.mark.parametrize("limit", ["ITEMCOUNT", "PAGECOUNT"])
def test_a_limit_closes_the_spider_with_scrapys_reason(project, spider_with, limit):
    spider = spider_with(**{f"CLOSESPIDER_{limit}": 2})
    assert numbers(project.run(spider).items) == [0, 1]
    assert spider.reason == f"closespider_{limit.lower()}"


def test_the_user_agent_and_robots_are_ours_until_the_project_sets_them(project, spider_with, site):
    site.routes["/robots.txt"] = Reply(body="User-agent: *\nDisallow: /1")
    project.run(spider_with())
    project.run(spider_with(USER_AGENT="own/1", ROBOTSTXT_OBEY=False))
    agents = [hit.headers["User-Agent"].partition("/")[0] for hit in site.log]
    assert [hit.path for hit in site.log] == ["/robots.txt", "/0", "/0", "/1", "/2"]
    assert agents == ["crawler", "crawler", "own", "own", "own"]


def test_a_project_hears_that_a_feed_is_closed_once_it_is_whole(project, spider_with):
    class Uploading:
        @classmethod
        def from_crawler(cls, crawler):
            crawler.signals.connect(one_closed, scrapy.signals.feed_slot_closed)
            crawler.signals.connect(all_closed, scrapy.signals.feed_exporter_closed)
            return cls()

    def one_closed(slot):
        heard.append((slot.itemcount, numbers(project.items(slot.uri))))

    def all_closed():
        heard.append("all")

    heard, feeds = [], {"%(batch_id)d.jsonl": {"format": "jl", "batch_item_count": 2}}
    project.run(spider_with(FEEDS=feeds, EXTENSIONS={Uploading: 1}))
    assert heard == [(2, [0, 1]), (1, [2]), "all"]


def test_a_feed_has_the_jobs_own_items_after_a_limit_and_refused_items(project, site):
    class Many(scrapy.Spider):
        name, start_urls = "many", [site.url("/0")]
        custom_settings = {"FEEDS": {"days.csv": {"format": "csv", "overwrite": True}}}

        def parse(self, response):
            number = int(response.url[-1])
            for day in range(1, 4):
                yield {"day": date(2020, number + 1, day)} | ({(): "no key"} if day == 2 else {})
            if number < 2:
                yield response.follow(f"/{number + 1}")

    project.run(Many, job="j", max_items=1)
    days = [item["day"] for item in project.run(Many, job="j").items]
    rows = (project.folder / "days.csv").read_text().splitlines()[1:]
    assert len(days) > 3 and [row.partition(",")[0] for row in rows] == days


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_feed_over_ftp_has_each_item_once_after_a_resume(
    project, spider_with, monkeypatch, overwrite
):
    def store(file, overwrite, **_):
        file.seek(0)
        with (
            file,
            (project.folder / "uploaded.jsonl").open("wb" if overwrite else "ab") as uploaded,
        ):
            uploaded.write(file.read())

    monkeypatch.setattr("scrapy.extensions.feedexport.ftp_store_file", store)
    feeds = {"ftp://127.0.0.1/a": {"format": "jsonlines", "overwrite": overwrite}}
    for limit in 1, None, None:
        project.run(spider_with(FEEDS=feeds), job="j", max_pages=limit)
    assert numbers(project.items("uploaded.jsonl")) == [0, 1, 2]
