"""`self.state` in a job that several processes run."""

import asyncio

import pytest
from fleet import RUN, prepare
from project import Walker, starting_with

from crawler import Spider
from crawler.engine.journal.journal import Journal
from crawler.engine.journal.state import SpiderState
from crawler.engine.journal.state_versions import lost_writes
from crawler.store.catalog import open_catalog
from crawler.store.protocol import Lost
from crawler.store.redis.store import RedisStore

SPIDER = """
    async def on_start(self):
        self.state["token"] = os.getpid()
        os.makedirs(f"started/{os.getpid()}")
        while len(os.listdir("started")) < 2:  # so that neither does all of the work
            await asyncio.sleep(0.01)

    def parse(self, response):
        key = %s
        self.state[key] = self.state.get(key, 0) + 1
        yield {"pid": os.getpid()}
        yield from response.follow_all(css="a")

    async def on_finish(self):
        self.state["ended"] = time.time()
"""


@pytest.mark.parametrize(("key", "code"), [("'total'", 1), ("response.url", 0)])
def test_workers_that_overwrite_each_others_state_fail_the_run(project, site, key, code):
    prepare(project, None, site, 40)
    project.spider(SPIDER % key, [site.url()])
    ran = project.crawl(*RUN, "--workers", 2, "-o", "items.jsonl")
    assert len({item["pid"] for item in project.items()}) == 2
    assert (ran.code, "wrote self.state['total'], and lost" in ran.err) == (code, bool(code))
    assert project.crawl(*RUN).code == code


class Process:
    @classmethod
    async def join(cls, catalog, name):
        self = cls()
        self.store, self.spider = await catalog.open("j", {"spider": "own"}), Spider()
        await self.store.join(name)
        self.state = await SpiderState.read(self.spider, self.store)
        self.state.set_crawling(True)
        return self

    async def add(self, key, arrives=True):
        self.spider.state[key] = self.spider.state.get(key, 0) + 1
        await self.save(arrives)

    async def save(self, arrives=True):
        self.state.save(journal := Journal(self.store, 0, 0))
        if arrives:
            await journal.commit()


def test_only_a_write_over_one_that_was_not_read_is_a_loss(new_redis):
    async def main():
        async with open_catalog(new_redis().url) as catalog:
            one = await Process.join(catalog, "one")
            await one.add("a")
            other = await Process.join(catalog, "other")
            await other.add("a")
            await one.add("b")
            await one.add("b", arrives=False)
            await one.add("c", arrives=False)
            await one.state.rejoin(one.store)
            assert one.spider.state == {"a": 2, "b": 1}
            await one.add("b")
            await other.add("a")
            assert await one.store.namespaces("state") == [{"a": "3", "b": "2"}]
            for process in one, other:
                process.spider.state["has_found"] = True
                await process.save()
            assert await lost_writes(one.store) is None
            await one.add("a")  # to the very value that the job has
            assert "self.state['a']," in str(await lost_writes(one.store))
            other.spider.state["has_found"] = False
            await other.save()
            assert "and 1 more key" in str(await lost_writes(one.store))
            for process in one, other:
                await process.store.leave()
                await process.store.close()

    asyncio.run(main())


def test_a_page_whose_commit_was_lost_changes_the_state_once(project, new_redis, site, monkeypatch):
    commit, losses = RedisStore.commit, [Lost("the server is away")]

    async def lose_one(store, batch):
        if losses and any(entry.items for entry in batch.entries):
            raise losses.pop()
        await commit(store, batch)

    class Own(Walker):
        async def on_start(self):
            self.urls = self.state.setdefault("urls", [])

        def parse(self, response):
            self.state["urls"].append(response.url)
            yield {"url": response.url}

    monkeypatch.setattr(RedisStore, "commit", lose_one)
    project.run(spider := starting_with(site.url(), base=Own)(), {"store": new_redis().url})
    assert (site.paths, spider.urls) == (["/", "/"], [site.url()])
