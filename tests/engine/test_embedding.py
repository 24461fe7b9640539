import asyncio
import logging
import signal
from contextlib import aclosing

import pytest
from project import QUICK, paths_of, starting_with
from sites import Reply, numbered, page

from crawler import CrawlError, crawl

CONFIG = {"defaults": QUICK}


async def items_of(url):
    return [item async for item in crawl(starting_with(url), config=CONFIG)]


async def test_several_crawls_share_a_loop_and_touch_nothing_global(project, new_site):
    def global_state():
        loggers = logging.getLogger(), logging.getLogger("crawler")
        return signal.getsignal(signal.SIGINT), [(one.level, one.handlers[:]) for one in loggers]

    first, second, before = new_site(), new_site(), global_state()
    first.routes["/"], second.routes["/"] = page(*numbered(1200)), page("/b")
    many, few = await asyncio.gather(items_of(first.url()), items_of(second.url()))
    assert (paths_of(many), paths_of(few)) == (sorted(["/", *numbered(1200)]), ["/", "/b"])
    assert global_state() == before


async def test_leaving_early_cleans_up_and_the_job_can_go_on(project, site):
    site.routes |= {"/": page(*numbered(40)), "*": page(delay=0.05)}
    spider = starting_with(site.url())
    async with aclosing(crawl(spider, config=CONFIG, job="j")) as items:
        await anext(items)
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert len(site.hits) < 41
    assert project.run(spider, job="j").item_count == 41  # blocking, though a loop is running


async def test_a_plain_break_frees_the_job_too(project, site):
    site.routes |= {"/": page(*numbered(20)), "*": page(delay=0.05)}
    spider = starting_with(site.url())
    async for _ in crawl(spider, config=CONFIG, job="j"):
        break
    assert len([item async for item in crawl(spider, config=CONFIG, job="j")]) == 21
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_crawl_in_which_everything_fails_raises(project, site):
    site.routes["/"] = Reply(404)
    with pytest.raises(CrawlError, match="404"):
        await items_of(site.url())
