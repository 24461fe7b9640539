"""Plays random sites, edits, failures and crashes over many runs, against a reader of the changes.

The reader's copy never loses an item that the site has, and equals the site once all is well.
"""

import contextlib
import json
from random import Random

import pytest
from sites import Reply, redirect

from crawler import CrawlError, Failure, Request, SitemapSpider
from crawler.store.redis import runs as redis_runs
from crawler.store.redis import store as redis_store
from crawler.store.sql import runs as sql_runs
from crawler.store.sqlite import store as sqlite

FAULTS = {
    "error": Reply(500),
    "wall": Reply(403),
    "breaks": Reply(body='{"breaks": true}'),
    "detour": redirect("/closed"),
    "stand-in": Reply(body="{}"),
}


class Reader(SitemapSpider):
    async def start(self):
        yield Request(self.home)
        async for request in super().start():
            yield request

    async def parse(self, response):
        page = response.json()
        items = page.get("items", {})
        if "fetch" in page:
            with contextlib.suppress(Failure):
                items |= (await self.fetch(response.urljoin(page["fetch"]))).json().get("items", {})
        for sku, price in items.items():
            yield {"sku": sku, "price": price}
        for link in page.get("links", ()):
            yield Request(response.urljoin(link))
        if "breaks" in page:
            raise ValueError("the spider cannot read it")


class World:
    """`pages` is the site as it really is, and `faults` what stands in for some of them tonight."""

    sitemap = None

    def __init__(self, chance):
        self.chance, self.faults, self.prices, self.served = chance, {}, {}, {}

    def truth(self):
        pages, items, queue = self.pages(), {}, ["/", *(self.sitemap or ())]
        for path in queue:
            items |= pages[path].get("items", {})
            links = [*pages[path].get("links", ()), *filter(None, [pages[path].get("fetch")])]
            queue += [link for link in links if link not in queue and link in pages]
        return items

    def stock(self, skus):
        return {sku: self.prices.setdefault(sku, 0) for sku in skus}

    def fault_for(self, path):
        return self.chance.choice(list(FAULTS))

    def answer(self, hit):
        fault = self.faults.get(hit.path)
        if hit.path == "/sitemap.xml" and fault not in ("error", "wall", "detour"):
            host = hit.headers["Host"]
            listed = "".join(f"<url><loc>http://{host}{path}</loc></url>" for path in self.sitemap)
            text = f"<urlset>{listed}</urlset>"
            return Reply(body=text[: len(text) // 2] if fault else text)
        if fault or hit.path == "/closed":
            return FAULTS[fault or "stand-in"]
        page = self.pages().get(hit.path)
        if page is None:
            return Reply(404)
        self.served |= page.get("items", {})
        return Reply(body=json.dumps(page))


class Web(World):
    """Pages that link each other in any way, between which items move at random."""

    def __init__(self, chance):
        super().__init__(chance)
        self.paths = ["/", *(f"/{number}" for number in range(8))]
        self.all = [f"sku{number}" for number in range(16)]
        self.links = {path: chance.sample(self.paths[1:], 2) for path in self.paths}
        self.skus = {path: chance.sample(self.all, 2) for path in self.paths}

    def pages(self):
        return {p: {"items": self.stock(self.skus[p]), "links": self.links[p]} for p in self.paths}

    def edit(self):
        chance = self.chance
        for _ in range(chance.randint(1, 3)):
            self.links[chance.choice(self.paths)][0] = chance.choice(self.paths[1:])
            self.skus[chance.choice(self.paths)] = chance.sample(self.all, 2)
            self.prices[chance.choice(sorted(self.prices))] += 1


class Shop(World):
    """A catalogue whose books shift from page to page, a sitemap, and a list that is fetched."""

    def __init__(self, chance, has_details, has_tokens):
        super().__init__(chance)
        self.has_details, self.has_tokens, self.token = has_details, has_tokens, 0
        self.books = [f"b{number}" for number in range(10)]
        self.mapped, self.fetched, self.deleted = ["m0", "m1", "m2", "m3"], ["f0", "f1"], []

    @property
    def sitemap(self):
        return [f"/book/{sku}" for sku in self.mapped]

    def pages(self):
        listings = [f"/list/{self.token}/{start}" for start in range(0, len(self.books), 3)]
        pages = {
            "/": {"links": listings[:1] + self.deleted, "fetch": "/stock"},
            "/stock": {"items": self.stock(self.fetched)},
            "/sitemap.xml": {},
        }
        for number, path in enumerate(listings):
            shown = self.books[3 * number : 3 * number + 3]
            pages[path] = {"links": listings[number + 1 : number + 2]}
            if self.has_details:
                pages[path]["links"] += [f"/book/{sku}" for sku in shown]
            else:
                pages[path]["items"] = self.stock(shown)
        for sku in self.mapped + self.books * self.has_details:
            pages[f"/book/{sku}"] = {"items": self.stock([sku])}
        return pages

    def fault_for(self, path):
        # An inline fetch that answers 200 has worked, as far as anyone can tell.
        return (
            super().fault_for(path) if path != "/stock" else self.chance.choice(["error", "wall"])
        )

    def edit(self):
        chance = self.chance
        self.token += self.has_tokens
        for _ in range(chance.randint(1, 4)):
            skus = chance.choice([self.books, self.books, self.mapped, self.fetched])
            if len(skus) > 2 and chance.random() < 0.5:
                sku = skus.pop(chance.randrange(len(skus)))
                self.deleted += [f"/book/{sku}"] * (chance.random() < 0.3)  # a link to it stays
            else:
                skus.insert(0, f"n{chance.getrandbits(32)}")
        self.prices[chance.choice(sorted(self.prices))] += 1


WORLDS = {
    "web": Web,
    "listings": lambda chance: Shop(chance, False, False),
    "details": lambda chance: Shop(chance, True, False),
    "listings with tokens": lambda chance: Shop(chance, False, True),
    "details with tokens": lambda chance: Shop(chance, True, True),
}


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
    ("seed", "shape", "kind"),
    [(0, shape, "sqlite") for shape in WORLDS] + [(1, "web", "redis"), (1, "details", "redis")],
)
def test_no_false_removal_and_no_change_missed_or_reported_twice(
    project, site, request, monkeypatch, seed, shape, kind
):
    chance = Random(f"{shape} {seed}")
    world, copy, removals = WORLDS[shape](chance), {}, []
    site.routes["*"] = world.answer
    defaults = {"retry": {"max_attempts": 1}, "breaker": {"consecutive": 99, "min_requests": 999}}
    config = {"changes": {"key": "sku"}, "defaults": defaults}
    runs = sql_runs.SqlRuns if kind == "sqlite" else redis_runs.RedisRuns
    store = sqlite.SqliteStore if kind == "sqlite" else redis_store.RedisStore
    places = [(runs, "enter"), (store, "append"), (runs, "end")]
    if kind == "sqlite":
        places += [(sqlite.SqliteStore, "commit")] * 3
    else:
        config["store"] = request.getfixturevalue("new_redis")().url

    def run():
        sitemaps = [site.url("/sitemap.xml")] if world.sitemap else []
        spider = Reader(home=site.url(), sitemap_urls=sitemaps)
        project.run(spider, config, job="job", again=True, changes="changes.jsonl")

    def night():
        world.served = {}
        try:
            with crashing(chance, monkeypatch, places):
                run()
        except CrawlError as error:
            assert str(error) == "killed"
            run()
        for row in project.items("changes.jsonl"):
            sku, price = row["item"]["sku"], row["item"]["price"]
            assert (row["change"] == "added") == (sku not in copy)
            if row["change"] == "removed":
                assert sku not in world.truth(), world.faults
                removals.append(copy.pop(sku))
            else:
                assert copy.get(sku) != price
                copy[sku] = price
        assert world.served.items() <= copy.items()

    night()
    for _ in range(3):
        stand_ins = set()
        for _ in range(2):  # a third failure in a row, or a second stand-in, would be believed
            world.edit()
            paths = [path for path in world.pages() if path != "/"]
            listings = [path for path in paths if not path.startswith("/book/")]
            chosen = chance.sample(paths, 2) + chance.sample(listings, 1)
            world.faults = {path: world.fault_for(path) for path in chosen}
            if stand_ins:
                world.faults = {p: f for p, f in world.faults.items() if f not in stand_ins}
            stand_ins = (
                {"stand-in", "detour"}
                if {"stand-in", "detour"} & {*world.faults.values()}
                else set()
            )
            night()
        world.faults = {}
        world.edit()
        night()
        night()  # which believes a page that has really lost all that it had
        assert copy == world.truth()
    assert removals
