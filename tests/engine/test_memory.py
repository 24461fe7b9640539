"""Large pages and large items are bounded by their bytes."""

import asyncio

import pytest
from project import Walker, starting_with
from sites import Reply, numbered

from crawler import Request, Response
from crawler.engine import memory
from crawler.store.protocol import PAGE_BYTES

LARGE = Reply(body="x" * 100_000)


@pytest.fixture
def room_for_two(site, monkeypatch):
    site.routes["*"] = LARGE
    monkeypatch.setattr(memory, "_BUDGET", 2 * memory._PARSED * 100_000)
    monkeypatch.setattr(memory, "_MOST_WAITING", 100_000)
    monkeypatch.setattr(memory, "_TICK", 600)


def test_large_pages_enters_and_hold_fetching_back(project, site, room_for_two):
    class Slow(Walker):
        inside = most = done = ahead = 0

        async def parse(self, response):
            Slow.inside += 1
            Slow.most = max(Slow.most, Slow.inside)
            await asyncio.sleep(0.03)
            Slow.inside, Slow.done = Slow.inside - 1, Slow.done + 1
            Slow.ahead = max(Slow.ahead, len(site.hits) - Slow.done)

    project.run(starting_with(*map(site.url, numbered(30)), base=Slow))
    assert (Slow.done, Slow.most, Slow.ahead <= 8) == (30, 2, True)


def test_callbacks_of_large_pages_can_fetch_large_pages(project, site, room_for_two):
    class Fetching(Walker):
        async def parse(self, response):
            yield {"size": len((await self.fetch(Request(f"{response.url}/more"))).body)}

    result = project.run(starting_with(*map(site.url, numbered(8)), base=Fetching))
    assert result.items == [{"size": 100_000}] * 8


def test_callbacks_of_large_pages_can_wait_for_each_other(project, site, room_for_two, monkeypatch):
    class Meeting(Walker):
        everyone = asyncio.Barrier(10)

        async def parse(self, response):
            await self.everyone.wait()

    monkeypatch.setattr(memory, "_TICK", 0.002)
    assert project.run(starting_with(*map(site.url, numbered(10)), base=Meeting)).pages == 10


async def test_a_cancelled_wait_leaves_nothing_behind(room_for_two):
    budget, huge = memory.MemoryBudget(), Response.from_html("x" * 300_000)

    async def enter():
        async with budget.room_for(huge):
            pass

    async with budget.room_for(huge):
        waiting = asyncio.create_task(enter())
        await asyncio.sleep(0)
        assert budget.is_crowded
        waiting.cancel()
        await asyncio.wait([waiting])
        assert not budget.is_crowded
    await asyncio.wait_for(enter(), 30)


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_large_items_reach_sinks_and_files_whole_a_few_at_a_time(project, site, new_redis, kind):
    batches = []

    class Sink:
        async def write(self, items):
            batches.append([item["n"] for _, item in items])

    class Bulky(Walker):
        sinks = [Sink()]

        def parse(self, response):
            return [{"n": n, "text": "é" * (PAGE_BYTES // 4)} for n in range(9)]

    config = {"store": new_redis().url if kind == "redis" else ".crawl"}
    config["expect"] = {"fields": {"text": 1}}
    project.run(starting_with(site.url(), base=Bulky), config, output="items.jsonl")
    assert [n for batch in batches for n in batch] == [*range(9)]
    assert [item["n"] for item in project.items()] == [*range(9)]
    assert max(map(len, batches)) <= 4
