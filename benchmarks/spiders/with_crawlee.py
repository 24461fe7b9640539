"""Crawlee's ParselCrawler, with its per-domain throttling and, to resume, its disk storage."""

import json
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import uvloop
from crawlee import ConcurrencySettings, Request, service_locator
from crawlee.configuration import Configuration
from crawlee.crawlers import ParselCrawler, ParselCrawlingContext
from crawlee.http_clients import ImpitHttpClient
from crawlee.request_loaders import ThrottlingRequestManager
from crawlee.storage_clients import MemoryStorageClient
from crawlee.storages import RequestQueue

PLAN = json.loads(Path("plan.json").read_text())
HOSTS = {urlsplit(url).hostname for url in PLAN["urls"] + PLAN["posts"]}


async def main() -> None:
    service_locator.set_configuration(Configuration(purge_on_start=False, log_level="WARNING"))
    if not PLAN["resumable"]:
        service_locator.set_storage_client(MemoryStorageClient())
    queue = await RequestQueue.open()
    if PLAN["rate"]:
        queue = ThrottlingRequestManager(
            queue,
            domains=sorted(HOSTS),
            request_manager_opener=RequestQueue.open,
            base_delay=timedelta(seconds=PLAN["base_delay"]),
            max_delay=timedelta(seconds=4),
        )
        for host in HOSTS:
            queue.set_crawl_delay(f"http://{host}/", 1 / PLAN["rate"])
    workers = min(PLAN["concurrency"], PLAN["per_host"] * len(HOSTS))
    crawler = ParselCrawler(
        request_manager=queue,
        http_client=ImpitHttpClient(verify=False),
        respect_robots_txt_file=True,
        max_request_retries=PLAN["attempts"] - 1,
        navigation_timeout=timedelta(seconds=PLAN["timeout"]),
        concurrency_settings=ConcurrencySettings(
            min_concurrency=workers, desired_concurrency=workers, max_concurrency=workers
        ),
    )
    with Path("items.jsonl").open("a", buffering=1) as items:

        @crawler.router.default_handler
        async def parse(context: ParselCrawlingContext) -> None:
            title = context.selector.css("title::text").get()
            url = context.request.loaded_url or context.request.url
            item, page = {"url": url.partition("#")[0], "title": title}, context.selector
            for name, query in PLAN["fields"].items():
                item[name] = (page.xpath if query[0] == "/" else page.css)(query).get()
            items.write(json.dumps(item) + "\n")
            await context.enqueue_links()

        posts = [
            Request.from_url(url, method="POST", payload=b"quantity=1") for url in PLAN["posts"]
        ]
        await crawler.run(PLAN["urls"] + posts, purge_request_queue=False)


uvloop.run(main())
