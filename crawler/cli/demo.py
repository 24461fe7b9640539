"""`crawl demo`."""

from __future__ import annotations

import asyncio
import contextlib
from argparse import Namespace

from crawler.cli.arguments import SHOP_PORT
from crawler.cli.loading.spiders import load_spider
from crawler.cli.options import sources_of
from crawler.cli.practice_shop.servers import serve_proxy, serve_shop
from crawler.cli.project import TEMPLATE
from crawler.cli.run import attend
from crawler.cli.terminal import say
from crawler.config.settings import Sources
from crawler.engine.crawl import open_crawl
from crawler.engine.options import RunOptions
from crawler.extensions.needed import needed
from crawler.output.export.outputs import open_outputs

# Short waits, so that everything happens within a few seconds.
_LIMITS = {
    "retry": {"base_delay": 0.4, "max_delay": 1, "jitter": "equal"},
    "breaker": {"cooldown": 3},
}


async def demo(options: Namespace) -> int:
    if options.serve:
        async with serve_shop(SHOP_PORT if options.port is None else options.port) as shop:
            print(f"The practice shop is at {shop}/ until Ctrl-C", flush=True)
            await asyncio.Event().wait()
    async with contextlib.AsyncExitStack() as stack:
        shop = await stack.enter_async_context(serve_shop(options.port or 0, stormy=True))
        proxies = [
            await stack.enter_async_context(serve_proxy(f"proxy-{n}", shop)) for n in (1, 2, 3)
        ]
        spider = load_spider(str(TEMPLATE / "spiders/shop.py"), {"start_urls": f"{shop}/"})
        given = {
            "store": sources_of(options).store(),
            "defaults": _LIMITS,
            "proxies": {"urls": proxies},
        }
        sources = Sources(None, options.settings, given, spider.settings)
        options.output = options.output or ["demo.jsonl"]
        run_options = RunOptions(spider, sources, sources.load(), "demo", fresh=True)
        config = run_options.settings.config
        run_options.outputs = open_outputs(options.output, config.store, config.csv_formula_guard)
        say(
            f"Crawling a practice shop at {shop}/ through three proxies.\n"
            "It bans one, asks for a pause, goes down, and has a page that never works."
        )
        return await attend(
            await stack.enter_async_context(open_crawl(run_options, needed)), options
        )
