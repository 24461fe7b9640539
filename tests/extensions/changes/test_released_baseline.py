"""A baseline that job format 2 stored serves the next run. Never rewrite `format_2/`.

It has two runs of `Shelves` over `SHOP`. In the second, /shelf/c answered 500.
"""

import json
import shutil
from pathlib import Path

import pytest
import redis
from sites import Reply, page

from crawler import Spider

HOST = "http://shop.test"
SHOP = {
    "/robots.txt": Reply(404),
    "/": page("/shelf/a", "/shelf/b", "/shelf/c", "/about"),
    "/shelf/a": page("/book/1", "/book/2", "/book/3"),
    "/shelf/b": page("/book/4", "/book/5"),
    "/shelf/c": page("/book/6"),
}


class Shelves(Spider):
    name = "shelves"
    start_urls = [f"{HOST}/"]

    def parse(self, response):
        yield from response.follow_all(css="a")
        if "/book/" in response.url:
            yield {"url": response.url, "title": response.css("title::text").get()}


@pytest.fixture
def next_run(site, night, store):
    folder = Path(__file__).with_name("format_2")
    if store == ".crawl":
        shutil.copytree(folder, store)
    else:
        with redis.Redis.from_url(store) as client:
            for command in json.loads((folder / "redis.json").read_text()):
                client.execute_command(*command)

    def run(edits):
        site.routes |= {HOST + path: reply for path, reply in (SHOP | edits).items()}
        return night({"store": store, "proxies": {"urls": [site.url()]}}, Shelves, job="kept")

    return run


def test_real_changes_come_at_once_beside_a_failing_book(next_run):
    edits = {"/shelf/a": page("/book/1", "/book/2", "/book/7"), "/book/1": Reply(500)}
    assert next_run(edits | {"/book/4": page(title="new")}) == {
        "added": ["/book/7"],
        "changed": ["/book/4"],
        "removed": ["/book/3"],
    }


@pytest.mark.parametrize("fault", [Reply(500), page()], ids=["error", "stand-in"])
def test_its_listings_are_known(next_run, fault):
    edits = {"/shelf/a": page("/book/1", "/book/2"), "/book/2": Reply(404)}
    assert next_run(edits | {"/shelf/b": fault}) == {"removed": ["/book/2"]}
    assert next_run(edits) == {"removed": ["/book/3"]}


def test_what_it_could_not_confirm_stays_hidden_by_its_page(next_run, night):
    for _ in range(4):
        assert (next_run({"/shelf/c": Reply(500)}), night.result.changes["unconfirmed"]) == ({}, 1)
    assert next_run({}) == {}
