"""Plays random sites, edits, failures and crashes over many runs, against a model."""

import contextlib
import json
from random import Random

import pytest
from sites import Reply

from crawler import CrawlError, Request, Spider
from crawler.store.redis import runs as redis_runs
from crawler.store.redis import store as redis_store
from crawler.store.sql import runs as sqlite_runs
from crawler.store.sql import store as sqlite

PAGES = [f"/{number}" for number in range(9)]


class Reader(Spider):
    def parse(self, response):
        page = response.json()
        yield from ({"sku": sku, "price": price} for sku, price in page["items"].items())
        yield from (Request(response.urljoin(link)) for link in page["links"])
        if page["breaks"]:
            raise ValueError("the spider cannot read it")


class World:
    def __init__(self, chance):
        self.chance, self.failing = chance, {}
        self.links = {page: set(chance.sample(PAGES, 2)) for page in PAGES}
        self.links["/0"] |= {"/1", "/2"}
        self.prices = {f"sku{number}": 0 for number in range(16)}
        self.skus = {page: set(chance.sample(sorted(self.prices), 2)) for page in PAGES}

    def edit(self):
        chance = self.chance
        for _ in range(chance.randint(1, 3)):
            page = chance.choice(PAGES)
            self.links[page] ^= {chance.choice([*sorted(self.links[page]), chance.choice(PAGES)])}
            self.skus[chance.choice(PAGES)] ^= {chance.choice(sorted(self.prices))}
            self.prices[chance.choice(sorted(self.prices))] += 1

    def answer(self, hit):
        fault = self.failing.get(hit.path)
        items = {sku: self.prices[sku] for sku in self.skus[hit.path]}
        page = {"items": items, "links": sorted(self.links[hit.path]), "breaks": fault == "breaks"}
        return Reply(fault if isinstance(fault, int) else 200, json.dumps(page))


class Model:
    """The design's rule, over whole sets in memory."""

    def __init__(self):
        self.prices, self.found_on, self.links = {}, {}, {}

    def night(self, world):
        handled, failed, queue = set(), set(), ["/0"]
        for page in queue:
            if page not in handled | failed:
                (failed if page in world.failing else handled).add(page)
                queue += [] if page in world.failing else world.links[page]
        hidden, queue = set(), list(failed)
        for page in queue:
            if page not in hidden | handled:
                hidden.add(page)
                queue += self.links.get(page, ())
        self.links = {page: self.links.get(page, ()) for page in hidden}
        self.links |= {page: set(world.links[page]) for page in handled}
        hidden -= {page for page in failed if world.failing[page] in (404, 410)}

        changes = []
        for sku, price in world.prices.items():
            seen_on = {page for page in handled if sku in world.skus[page]}
            self.found_on[sku] = seen_on | (self.found_on.get(sku, set()) & hidden)
            if seen_on and self.prices.get(sku) != price:
                changes.append(("changed" if sku in self.prices else "added", sku, price))
                self.prices[sku] = price
            elif sku in self.prices and not self.found_on[sku]:
                changes.append(("removed", sku, self.prices.pop(sku)))
        return sorted(changes)


@contextlib.contextmanager
def crashing(chance, monkeypatch, places):
    """From some call on, nothing more reaches the job, as when the process is killed."""
    (owner, name), left = chance.choice(places), chance.randint(0, 2)
    real = getattr(owner, name)

    async def call(*arguments):
        nonlocal left
        if (left := left - 1) < 0:
            raise CrawlError("killed")
        return await real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, call)
        yield


@pytest.mark.parametrize(
    ("seed", "kind"), [*((n, "sqlite") for n in range(6)), (6, "redis"), (7, "redis")]
)
def test_no_false_removal_and_no_change_missed_or_reported_twice(
    project, site, request, monkeypatch, seed, kind
):
    chance, model = Random(seed), Model()
    world = World(chance)
    site.routes["*"] = world.answer
    defaults = {"retry": {"max_attempts": 1}, "breaker": {"consecutive": 99, "min_requests": 999}}
    config = {"changes": {"key": "sku"}, "defaults": defaults}
    runs = sqlite_runs.SqliteRuns if kind == "sqlite" else redis_runs.RedisRuns
    store = sqlite.SqliteStore if kind == "sqlite" else redis_store.RedisStore
    places = [(runs, "enter"), (store, "append"), (runs, "end")]
    if kind == "sqlite":
        places += [(sqlite.SqliteStore, "commit")] * 3
    else:
        config["store"] = request.getfixturevalue("new_redis")().url

    def run():
        spider = Reader(start_urls=[site.url("/0")])
        project.run(spider, config, job="job", again=True, changes="changes.jsonl")

    for night in range(10):
        if is_edited := chance.random() < 0.7:
            world.edit()
        was_clean, faults = (
            not world.failing,
            [500, 403, 404, 410, "breaks"][: 5 if is_edited else 2],
        )
        world.failing = {
            page: chance.choice(faults) for page in chance.sample(PAGES[1:], chance.randint(0, 3))
        }
        try:
            with crashing(chance, monkeypatch, places):
                run()
        except CrawlError as error:
            assert str(error) == "killed"
            run()
        rows = project.items("changes.jsonl")
        changes = sorted((row["change"], row["key"]["sku"], row["item"]["price"]) for row in rows)
        assert changes == model.night(world), f"night {night}"
        if night and was_clean and not is_edited:
            assert changes == [], "failures alone changed something"
