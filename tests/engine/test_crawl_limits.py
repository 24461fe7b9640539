"""A domain's `max_pages`, and the shortest way under --max-depth."""

import asyncio
import itertools
import json

import pytest
from project import paths_of, starting_with
from sites import HANG, Reply, numbered, page, redirect, wait_until

from crawler import Request, Spider
from crawler.store.batch import Row


def test_max_pages_counts_handled_pages_of_its_own_domain(project, new_site, either_store):
    site = new_site("127.0.0.1", "127.0.0.2")
    site.routes |= {"/": page(*numbered(30)), "/0": Reply(404), "/1": redirect("/", 301)}
    config = either_store | {"domains": {"127.0.0.1": {"max_pages": 10}}}
    result = project.run(starting_with(site.url(), site.url(host="127.0.0.2")), config, job="j")
    assert sum("127.0.0.1" in item["url"] for item in result.items) == 10
    assert result.item_count == 10 + 29
    assert sum(hit.host == "127.0.0.1" for hit in site.hits) == 10 + 3
    assert project.status()["skipped"]["max_pages"] == 19


def test_what_max_pages_skips_is_unconfirmed(project, site, either_store):
    site.routes["/"] = page(*numbered(9))
    project.run(site.url(), either_store, job="j", again=True)
    for _ in range(2):
        config = either_store | {"defaults": {"max_pages": 4}}
        changes = project.run(site.url(), config, job="j", again=True).changes
        assert changes == {"added": 0, "changed": 0, "removed": 0, "unconfirmed": 6}


def test_delayed_requests_do_not_use_up_max_pages(project, site, either_store):
    class Later(Spider):
        async def start(self):
            for number in range(3):
                yield Request(site.url(f"/later/{number}"), delay=3600)
            for path in numbered(3):
                yield Request(site.url(path))

        def parse(self, response):
            yield {"url": response.url}

    config = either_store | {"defaults": {"max_pages": 3}}
    result = project.run(Later, config, max_pages=3, max_time=30)
    assert paths_of(result.items) == numbered(3)


def long_way_first(site, shortcut):
    """Were /slow not waited for, /c would be fetched at depth 3, and then be found at depth 2."""

    async def slow(_):
        while "/a" not in site.paths:
            await asyncio.sleep(0.02)
        await asyncio.sleep(0.5)
        return page(shortcut)

    site.routes |= {"/": page("/slow", "/a"), "/a": page("/b"), "/b": page("/c"), "/slow": slow}
    site.routes |= {"/c": page("/d"), "/d": page("/too-deep"), "/moved": redirect("/c", 301)}
    return ["/", "/a", "/b", "/c", "/d", "/slow"]


@pytest.mark.parametrize("shortcut", ["/c", "/moved"])
def test_a_shorter_way_that_is_found_later_counts(project, site, either_store, shortcut):
    wanted = long_way_first(site, shortcut)
    result = project.run(site.url(), either_store, job="j", max_depth=3)
    assert (paths_of(result.items), site.paths.count("/c")) == (wanted, 1)
    status = project.status()
    assert (status["pages"], status["skipped"]["depth"]) == (6, 1)


def test_a_page_that_fails_on_both_ways_is_one_letter(project, site):
    long_way_first(site, "/c")
    site.routes["/c"] = Reply(404)
    project.run(site.url(), job="j", max_depth=3)
    assert project.status()["dead_letters"] == {"terminal": 1}


def test_both_limits_hold_across_a_kill(project, site):
    wanted = long_way_first(site, "/c")
    site.routes |= {"/slow": HANG, "/d": page(), "/c": page("/d", "/e")}
    words = "run", site.url(), "--job", "j", "--max-depth", 3, "-s", "defaults.max_pages=6"
    process = project.start(*words)
    wait_until(lambda: "/slow" in site.paths and project.status("--job", "j")["pages"] == 2)
    process.kill()
    process.wait()
    site.routes["/slow"] = page("/c")
    assert paths_of(project.crawl(*words, "-o", "-").lines) == wanted


def test_both_limits_hold_in_a_fleet(project, site, either_store):
    wanted = long_way_first(site, "/c")
    site.routes["/c"] = page("/d", *numbered(20))
    words = "--workers", 2, "--max-depth", 3, "-s", "defaults.max_pages=12", "-o", "items.jsonl"
    project.crawl("run", site.url(), *words)
    assert paths_of(project.items()) == sorted([*wanted, *numbered(6)])


def test_no_callback_runs_twice_so_a_form_with_a_fresh_token_is_posted_once(
    project, site, either_store
):
    long_way_first(site, "/c")
    tokens = itertools.count()

    class Orders(Spider):
        start_urls = [site.url()]

        def parse(self, response):
            yield from response.follow_all(css="a")
            if response.url.endswith("/c"):
                yield Request(site.url("/order"), form={"token": next(tokens)})

    project.run(Orders, either_store, max_depth=3)
    assert [hit.body for hit in site.hits if hit.method == "POST"] == [b"token=0"]


def test_links_that_wait_for_their_depth_outlast_a_resume_without_the_limit(
    project, site, either_store
):
    wanted = long_way_first(site, "/c")
    first = project.run(site.url(), either_store, job="j", max_depth=1, max_pages=1)
    assert (first.finished, project.status()["queued"]) == (False, 2)
    result = project.run(site.url(), either_store, job="j")
    assert (result.finished, paths_of(result.items)) == (True, [*wanted, "/too-deep"])


def test_a_request_of_format_2_for_links_alone_gives_no_item_and_no_form(project, site):
    site.routes["/known"] = page("/new")

    class Orders(Spider):
        def parse(self, response):
            yield {"url": response.url}
            yield from response.follow_all(css="a")
            if response.url.endswith("/known"):
                yield Request(site.url("/order"), form={})

    project.run(Orders, job="j")
    data = json.dumps({"links_only": True, "spec": {"url": site.url("/known")}, "trusted": True})
    project.queue("j", Row("127.0.0.1", 0, 0, data))
    assert paths_of(project.run(Orders, job="j").items) == ["/new"]
    assert site.paths == ["/known", "/new"]


def test_a_form_that_is_redirected_to_a_waiting_link_does_not_take_its_place(project, site):
    site.routes["/currency"] = redirect("/list", 303)

    class Shop(Spider):
        async def start(self):
            yield Request(site.url())
            while "/list" not in site.paths:  # so that depth 1 begins after the redirect
                await asyncio.sleep(0.02)
            await asyncio.sleep(0.2)

        def parse(self, response):
            yield response.follow("/list", self.listing)
            yield Request(site.url("/currency"), self.done, form={"to": "EUR"})

        def listing(self, response):
            yield {"by": "listing"}

        def done(self, response):
            yield {"by": "done"}

    assert project.run(Shop, max_depth=9).items == [{"by": "done"}, {"by": "listing"}]


def test_a_later_run_that_has_waiting_links_can_be_resumed_without_the_limit(project, site):
    words = "run", site.url(), "--job", "j", "--again"
    project.crawl(*words, "--max-depth", 3)
    site.routes["/a"], site.routes["/"] = HANG, page("/a", "/b")
    site.routes["/b"] = page("/c")
    process = project.start(*words, "--max-depth", 3)
    wait_until(lambda: "/b" in site.paths and project.status("--job", "j")["pages"] == 2)
    process.kill()
    process.wait()
    site.routes["/a"] = page()
    ran = project.crawl(*words, "--max-time", 20, "-o", "-")
    assert (project.status()["state"], paths_of(ran.lines)) == ("finished", ["/", "/a", "/b", "/c"])
