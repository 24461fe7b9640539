"""What was released keeps working, and what was stored keeps opening."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest
import redis
from sites import Reply, page
from surface import surface

from crawler import Spider
from crawler.store.catalog import open_job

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
    assert not surface() - promised, "add these to promised.txt, or make them private"


@pytest.fixture
def through_site(site):
    """The test site stands in as a proxy, since the stored URLs name a host that does not exist."""
    site.routes[f"{SHOP}/robots.txt"] = Reply(404)
    site.routes[f"{SHOP}/plain"] = page("/")
    return {"proxies": {"urls": [site.url()]}}


@pytest.fixture(params=["sqlite", "redis"])
def stored(request, project):
    if request.param == "sqlite":
        shutil.copytree(HERE / "format_1", ".crawl")
        return ".crawl"
    url = request.getfixturevalue("new_redis")().url
    with redis.Redis.from_url(url) as client:
        for command in json.loads((HERE / "format_1/redis.json").read_text()):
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


def test_a_cache_of_format_1_opens(project, site, through_site):
    shutil.copytree(HERE / "format_1", ".crawl")
    result = project.run(f"{SHOP}/", through_site, cache="replay")
    assert (result.items, site.log) == ([{"url": f"{SHOP}/", "title": "stored"}], [])
