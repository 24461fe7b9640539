"""Crawlee's PlaywrightCrawler, with its memory storage and without fingerprints."""

import asyncio
import json
from pathlib import Path

from crawlee import ConcurrencySettings
from crawlee.crawlers import PlaywrightCrawler, PlaywrightCrawlingContext
from crawlee.storage_clients import MemoryStorageClient

PLAN = json.loads(Path("plan.json").read_text())


async def main() -> None:
    crawler = PlaywrightCrawler(
        browser_launch_options=PLAN["launch"],
        fingerprint_generator=None,
        storage_client=MemoryStorageClient(),
        configure_logging=False,
        concurrency_settings=ConcurrencySettings(
            min_concurrency=PLAN["per_host"],
            desired_concurrency=PLAN["per_host"],
            max_concurrency=PLAN["per_host"],
            max_tasks_per_minute=60 * PLAN["rate"],
        ),
    )
    with Path("items.jsonl").open("w") as items:

        @crawler.router.default_handler
        async def parse(context: PlaywrightCrawlingContext) -> None:
            print(json.dumps({"name": await context.page.text_content("h1")}), file=items)

        await crawler.run(PLAN["urls"])


asyncio.run(main())
