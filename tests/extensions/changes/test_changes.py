"""Runs that repeat, as a cron line makes them."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from project import paths_of, starting_with
from sites import HANG, Reply, numbered, page, redirect, wait_until

from crawler import CrawlError, Spider


def test_a_change_has_its_key_its_item_and_the_earlier_values(site, night, store):
    site.routes["/"] = page("/a", "/b")
    assert night({"store": store}) == {"added": ["/", "/a", "/b"]}
    assert night({"store": store}) == {}
    site.routes |= {"/a": page(title="new"), "/b": Reply(410)}
    night({"store": store})
    a, b = site.url("/a"), site.url("/b")
    assert night.rows == [
        {
            "change": "changed",
            "key": {"url": a},
            "item": {"url": a, "title": "new"},
            "before": {"title": "page"},
        },
        {"change": "removed", "key": {"url": b}, "item": {"url": b, "title": "page"}, "before": {}},
    ]
    assert paths_of(night.result.items) == ["/", "/a"]
    assert night.result.changes == {"added": 0, "changed": 1, "removed": 1, "unconfirmed": 0}
    site.routes["/a"] = page(title="newer")
    assert night({"store": store, "changes": {"ignore": ["title"]}}) == {}


@pytest.mark.parametrize("limit", [{"max_pages": 2}, {"max_depth": 1}])
def test_what_a_limit_leaves_out_is_unconfirmed(site, night, store, limit):
    site.routes |= {"/": page("/a"), "/a": page("/b"), "/b": page("/c")}
    night({"store": store})
    assert (night({"store": store}, **limit), night.result.changes["unconfirmed"]) == ({}, 2)
    assert (night({"store": store}), night.result.item_count) == ({}, 4)


def test_a_temporary_redirect_hides_a_page_and_a_permanent_one_replaces_it(site, night):
    site.routes |= {"/": page("/a", "/b"), "/a": page("/under")}
    night()
    site.routes |= {"/a": redirect("/"), "/b": redirect("/moved", 301)}
    assert [night(), night(), night()] == [{"added": ["/moved"]}, {}, {"removed": ["/b"]}]
    site.routes["/moved"] = Reply(500)
    assert night() == {}
    site.routes |= {"/a": page("/under"), "/moved": redirect("/further", 301)}
    assert night() == {"added": ["/further"], "removed": ["/moved"]}


@pytest.mark.parametrize("target", ["/closed", "/broken"])
def test_a_page_that_moved_to_one_that_fails_removes_nothing(site, night, target):
    site.routes["/robots.txt"] = Reply(body="User-agent: *\nDisallow: /closed")
    site.routes |= {"/": page("/a", "/broken"), "/a": page("/under")}

    class Picky(starting_with(site.url())):
        def parse(self, response):
            if response.request.url.endswith("/broken"):
                raise ValueError("a new layout")
            yield {"url": response.url}
            yield from response.follow_all(css="a")

    night(spider=Picky)
    site.routes["/a"] = redirect(target, 301)
    for _ in range(2):
        assert (night(spider=Picky), night.result.changes["unconfirmed"]) == ({}, 2)


def test_a_temporary_redirect_to_a_missing_page_removes_nothing(site, night):
    site.routes |= {"/": page("/a", "/b"), "/missing": Reply(404)}
    night()
    site.routes |= {"/a": redirect("/missing"), "/b": redirect("/missing", 301)}
    assert (night(), night.result.changes["unconfirmed"]) == ({"removed": ["/b"]}, 1)


def test_a_page_that_robots_txt_closes_is_not_removed(site, new_site, night):
    class Rewriting(starting_with(site.url())):
        async def on_request(self, request):
            request.url = request.url.replace("/a", prefix + "/a")

    prefix = ""
    site.routes |= {"/": page("/a"), "/robots.txt": Reply(body="User-agent: *\nDisallow: /no")}
    night(spider=Rewriting)
    prefix = "/no"
    assert (night(spider=Rewriting), night.result.skipped) == ({}, {"robots": 1})


def test_a_list_whose_cursors_are_new_each_night_loses_nothing_to_a_failure(site, night):
    class Lister(Spider):
        start_urls = [site.url("/list")]

        def parse(self, response):
            yield {"url": site.url("/" + response.css("title::text").get())}
            yield from response.follow_all(css="a")

    def serve(cursor, last):
        site.routes["/list"] = page(f"/list?after={cursor}1", title="one")
        site.routes[f"/list?after={cursor}1"] = page(f"/list?after={cursor}2", title="two")
        site.routes[f"/list?after={cursor}2"] = last
        return night(spider=Lister)

    assert serve("a", page(title="three")) == {"added": ["/one", "/three", "/two"]}
    assert serve("b", Reply(500)) == serve("b", Reply(500)) == serve("c", Reply(500)) == {}
    assert serve("d", page(title="four")) == {"added": ["/four"], "removed": ["/three"]}


@pytest.mark.parametrize(
    ("home", "expect", "words"),
    [
        (page("/0"), {"max_removed_ratio": 0.4}, "2 of 4 items would be removed"),
        (page(), {"min_items": 2}, "min_items"),
        (Reply(404), {}, "every request failed"),
    ],
)
def test_a_bad_run_writes_no_changes_and_is_no_baseline(site, night, home, expect, words):
    site.routes["/"] = good = page(*numbered(3))
    night()
    site.routes["/"] = home
    with pytest.raises(CrawlError, match=words):
        night({"expect": expect})
    assert not Path("changes.jsonl").exists()
    site.routes["/"] = good
    assert (night(), night.result.item_count) == ({}, 4)


def test_items_without_a_key_or_with_a_shared_one_are_counted_and_named(project, site):
    body = """
        def parse(self, response):
            items = [{"url": "x", "n": 1}, {"url": "x", "n": 2}, {"n": 3}, *[{"url": "y"}] * 2]
            yield from items[::-1] if os.path.exists("changes.jsonl") else items
    """
    project.spider(body, [site.url()])
    command = "run", "spider.py", "--job", "job", "--again", "--changes", "changes.jsonl"
    log = project.crawl(*command).err
    assert '1 item without the key, such as {"n":3}' in log
    assert '1 key shared by items that differ, such as {"url":"x"}' in log
    assert len(project.items("changes.jsonl")) == 2
    assert (project.crawl(*command).code, project.items("changes.jsonl")) == (0, [])


def test_a_job_that_noted_no_pages_is_a_careful_first_baseline(project, site, night):
    site.routes |= {"/": page("/a", "/b", "/c"), "/a": page("/under")}
    project.run(site.url(), job="job")
    site.routes |= {"/": page("/a", "/b"), "/a": Reply(500), "/b": Reply(404)}
    assert (night(), night.result.changes["unconfirmed"]) == ({"removed": ["/b"]}, 3)
    site.routes |= {"/": page("/a"), "/a": page("/under")}
    assert night() == {"removed": ["/c"]}


def test_a_job_of_format_1_can_be_the_baseline(project, site, night):
    class Kept(Spider):
        def parse(self, response, label=None):
            yield {"url": response.url}

    shutil.copytree(Path(__file__).parents[2] / "promises/format_1", ".crawl")
    site.routes["http://shop.test/robots.txt"] = Reply(404)
    config = {"proxies": {"urls": [site.url()]}}
    stored = project.run(Kept, config, job="kept").items
    again = Kept(start_urls=["http://shop.test/plain"])
    assert night(config, again, job="kept") == {"removed": sorted({*paths_of(stored)} - {"/plain"})}


def test_an_unchanged_site_costs_only_304s(site, night):
    def answer(hit):
        is_known = hit.headers.get("If-None-Match") == '"1"'
        return Reply(304) if is_known else page("/a", headers={"ETag": '"1"'})

    site.routes["*"] = answer
    night(cache="revalidate")
    site.log.clear()
    assert (night(cache="revalidate"), [hit.status for hit in site.log]) == ({}, [304, 304])


def test_the_commands_show_the_kept_runs(project, site):
    project.configure(changes={"keep": 2})
    command = "run", site.url(), "--job", "job"
    project.crawl(*command)
    assert "--again" in project.crawl(*command).err
    assert "--again" in project.crawl("changes").err
    for link in "ab":
        site.routes["/"] = page(f"/{link}")
        log = project.crawl(*command, "--again").err
    assert "added: 1, changed: 0, removed: 1, unconfirmed: 0" in log
    assert [(run["run"], run["removed"]) for run in project.status()["runs"]] == [(2, 0), (3, 1)]
    assert [row["change"] for row in project.crawl("changes", "--run", 2).lines] == [
        "changed",
        "added",
    ]
    assert project.crawl("changes", "--run", 1).code == 2
    project.crawl("changes", "-o", "changes.csv")
    rows = list(csv.DictReader(Path("changes.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [(row["change"], json.loads(row["key"])["url"][-2:]) for row in rows] == [
        ("removed", "/a"),
        ("added", "/b"),
    ]
    assert "<th>unconfirmed</th>" in project.crawl("report", "-o", "-").out


def test_a_killed_run_is_resumed_and_an_overlapping_one_is_refused(project, site, night):
    site.routes["/"] = page("/a")
    command = "run", site.url(), "--job", "job", "--again", "--changes", "changes.jsonl"
    project.crawl(*command)
    site.routes |= {"/": page("/a", "/b"), "/b": lambda hit: HANG if hit.visit == 1 else page()}
    running = project.start(*command)
    wait_until(lambda: "/b" in site.paths)
    assert "already running" in project.crawl(*command).err
    running.kill()
    running.wait()
    assert "Resuming" in project.crawl(*command).err
    assert [row["change"] for row in project.items("changes.jsonl")] == ["changed", "added"]


def test_overlapping_fleets_make_one_run_together(project, site, new_redis):
    project.configure(store=new_redis().url)
    site.routes["/"] = page(*numbered(5))
    command = "run", site.url(), "--job", "job", "--again", "--changes"
    project.crawl(*command, "first.jsonl")
    site.routes |= {"/0": Reply(404)}
    site.routes["/1"] = lambda hit: (
        page(delay=0) if Path("go").exists() else Reply(429, headers={"Retry-After": 1})
    )
    retries = "-s", "defaults.retry.max_attempts=99"
    runs = [
        project.start(*command, "0.jsonl", *retries),
        project.start(*command, "1.jsonl", *retries, "--workers", 2),
    ]
    wait_until(lambda: len(project.status()["processes"]) == 3)
    project.write("go", "")
    assert [run.wait(60) for run in runs] == [0, 0]
    assert [run["run"] for run in project.status()["runs"]] == [1, 2]
    for name in "0.jsonl", "1.jsonl":
        assert [(row["change"], row["item"]["url"]) for row in project.items(name)] == [
            ("removed", site.url("/0"))
        ]


@pytest.mark.parametrize("options", [{"again": True}, {"job": "job", "changes": "changes.jsonl"}])
def test_a_flag_that_needs_another_says_so(project, site, options):
    with pytest.raises(CrawlError, match="needs --"):
        project.run(site.url(), **options)
    assert site.log == []
