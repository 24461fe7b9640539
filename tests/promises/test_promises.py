"""What was released keeps working, and what was stored keeps opening."""

import asyncio
import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
import redis
from sites import Reply, page
from stored_values import VALUES
from surface import shown, surface

from crawler import CrawlError, Render, Spider
from crawler.model.task import Task
from crawler.spider.request import from_spec
from crawler.store.catalog import open_job
from crawler.store.protocol import FORMAT
from crawler.store.sqlite import schema as sqlite_schema

HERE = Path(__file__).parent
SHOP = "http://shop.test"


class Kept(Spider):
    """The spider of the stored jobs. They stopped with one item, two letters and three requests."""

    def parse(self, response, label=None):
        yield {"url": response.url, "label": label, "meta": response.meta, "state": self.state}
        yield from response.follow_all(css="a")


def test_no_public_name_flag_or_key_is_gone_or_unlisted():
    promised = set((HERE / "promised.txt").read_text().splitlines())
    assert not promised - surface(), "users depend on these"
    assert promised == shown(), "promised.txt lists what the manual shows, and nothing else"


@pytest.fixture
def through_site(site):
    """The test site stands in as a proxy, since the stored URLs name a host that does not exist."""
    site.routes[f"{SHOP}/robots.txt"] = Reply(404)
    site.routes[f"{SHOP}/plain"] = page("/")
    return {"proxies": {"urls": [site.url()]}}


@pytest.fixture
def version():
    return 1


@pytest.fixture(params=["sqlite", "redis"])
def stored(request, project, version):
    folder = HERE / f"format_{version}"
    if request.param == "sqlite":
        shutil.copytree(folder, ".crawl")
        return ".crawl"
    url = request.getfixturevalue("new_redis")().url
    with redis.Redis.from_url(url) as client:
        for command in json.loads((folder / "redis.json").read_text()):
            client.execute_command(*command)
    return url


def test_a_job_of_format_1_opens_whole(project, site, stored, through_site):
    project.configure(store=stored)
    status = project.status()
    assert (status["job"], status["items"], status["queued"]) == ("kept", 1, 3)
    letters = sorted((one["reason"], one["url"], one["body"]) for one in project.letters())
    assert letters == [
        ("terminal", f"{SHOP}/gone", None),
        ("unsafe", f"{SHOP}/order", "quantity=1"),
    ]
    assert project.crawl("report").code == project.crawl("dlq", "replay", "--all", "-y").code == 0

    result = project.run(Kept, through_site | {"store": stored}, job="kept")
    items = {item["url"].removeprefix(SHOP): item for item in result.items}
    assert (result.item_count, result.dead_letters) == (6, {})
    assert items.keys() == {"/", "/gone", "/order", "/plain", "/rich", "/post"}
    assert [items["/rich"][key] for key in ("label", "meta", "state")] == [
        "é",
        {"n": [1]},
        {"runs": 1},
    ]
    sent = {hit.path.removeprefix(SHOP): hit for hit in site.log}
    assert (sent["/post"].method, sent["/post"].body) == ("POST", b'{"a": 1}')
    assert sent["/rich"].headers["X-Kept"] == "yes"
    assert "/" not in sent


def test_the_items_of_a_job_of_format_1_keep_their_ids(project, stored, through_site):
    got = []

    class Sink:
        async def write(self, items):
            got.extend(id for id, _ in items)

    async def job_id():
        async with open_job(stored, "kept") as store:
            return (await store.namespaces("job"))[0]["id"]

    spider = Kept()
    spider.sinks = [Sink()]
    result = project.run(spider, through_site | {"store": stored}, job="kept")
    assert (got[0], len(set(got))) == (f"{asyncio.run(job_id())}-1", result.item_count)


def format_of(location):
    if location == ".crawl":
        with closing(sqlite3.connect(".crawl/kept.sqlite")) as db:
            return sqlite_schema.format_of(db)
    with redis.Redis.from_url(location) as client:
        return int(client.hget("crawl:{kept}:shelf:job", "format"))


def test_reading_a_job_leaves_its_format_and_writing_migrates_it(project, stored):
    project.configure(store=stored)
    for words in ["status"], ["jobs"], ["dlq", "list"], ["export", "-o", "-"]:
        assert (project.crawl(*words).code, format_of(stored)) == (0, 1)
    assert (project.crawl("dlq", "purge", "--all", "-y").code, format_of(stored)) == (0, FORMAT)


def test_running_a_job_migrates_it(project, stored, through_site):
    project.run(Kept, through_site | {"store": stored}, job="kept")
    assert format_of(stored) == FORMAT


@pytest.mark.parametrize("stored", ["redis"], indirect=True)
def test_a_fleet_of_an_older_version_is_not_joined_or_migrated(project, stored, through_site):
    with redis.Redis.from_url(stored) as client:
        client.zadd("crawl:{kept}:procs", {"older": time.time() + 60})
    with pytest.raises(CrawlError, match="older version"):
        project.run(Kept, through_site | {"store": stored}, job="kept")
    project.configure(store=stored)
    assert (project.crawl("dlq", "replay", "--all", "-y").code, format_of(stored)) == (0, 1)


@pytest.mark.parametrize("stored", ["sqlite"], indirect=True)
def test_a_job_that_an_older_version_runs_is_not_run_or_migrated(project, stored, through_site):
    with closing(sqlite3.connect(".crawl/kept.lock", isolation_level=None)) as older:
        older.execute("BEGIN EXCLUSIVE")
        with pytest.raises(CrawlError, match="already running"):
            project.run(Kept, through_site, job="kept")
        assert (project.crawl("dlq", "replay", "--all", "-y").code, format_of(stored)) == (0, 1)


@pytest.mark.parametrize("stored", ["sqlite"], indirect=True)
def test_a_migration_that_fails_changes_nothing(project, stored, through_site, monkeypatch):
    steps = "DELETE FROM queue", "DROP TABLE absent"
    monkeypatch.setitem(sqlite_schema._STEPS, 2, steps)
    with pytest.raises(CrawlError, match="intact"):
        project.run(Kept, through_site, job="kept")
    with closing(sqlite3.connect(".crawl/kept.sqlite")) as db:
        assert (format_of(stored), *db.execute("SELECT count(*) FROM queue")) == (1, (3,))


@pytest.mark.parametrize("version", [2])
def test_a_job_of_format_2_keeps_how_its_requests_are_rendered(project, stored):
    async def queued():
        async with open_job(stored, "kept") as store:
            await store.join("reader")
            await store.lease(1, [])
            return (await store.claim({"shop.test": 9}))["shop.test"]

    project.configure(store=stored)
    status = project.status()
    assert (format_of(stored), status["items"], status["queued"]) == (2, 1, 4)
    assert [one["reason"] for one in project.letters()] == ["terminal"]
    requests = [
        from_spec(Task.claimed("shop.test", *one).spec, None) for one in asyncio.run(queued())
    ]
    assert {request.url.removeprefix(SHOP): request.render for request in requests} == {
        "/plain": None,
        "/never": False,
        "/rendered": True,
        "/acted": Render(wait_for=".price", scroll=3, act="click", screenshot=True),
    }
    assert [repr(request.meta) for request in requests if request.meta] == [repr(VALUES)]


@pytest.mark.parametrize("version", [2])
def test_a_job_of_format_2_is_whole_after_its_migration(project, stored):
    project.configure(store=stored)
    assert project.crawl("dlq", "replay", "--all", "-y").code == 0
    status = project.status()
    assert (format_of(stored), status["items"], status["queued"]) == (FORMAT, 1, 5)


@pytest.mark.parametrize("version", [3])
def test_a_job_of_format_3_keeps_the_links_that_wait_for_their_depth(
    project, site, stored, through_site
):
    class Kept(Spider):
        def parse(self, response):
            yield {"url": response.url, "meta": repr(response.meta)}

    site.routes["*"] = page()
    project.configure(store=stored)
    assert (format_of(stored), project.status()["queued"]) == (3, 4)
    result = project.run(Kept, through_site | {"store": stored}, job="kept")
    items = {item["url"].removeprefix(SHOP): item for item in result.items}
    assert (items.keys(), result.finished) == ({"/", "/post", "/a", "/b", "/plain"}, True)
    assert (items["/plain"]["meta"], result.dead_letters) == (repr(VALUES), {"terminal": 1})


def test_a_cache_of_format_1_opens(project, site, through_site):
    shutil.copytree(HERE / "format_1", ".crawl")
    result = project.run(f"{SHOP}/", through_site, cache="replay")
    assert (result.items, site.log) == ([{"url": f"{SHOP}/", "title": "stored"}], [])
