"""aiohttp and selectolax in a loop, with no limits, retries or durable state."""

import asyncio
import json
from pathlib import Path
from typing import TextIO

import aiohttp
import uvloop
from ada_url import join_url
from loopback import Loopback
from selectolax.lexbor import LexborHTMLParser

PLAN = json.loads(Path("plan.json").read_text())
ORIGINS = {join_url(url, "/") for url in PLAN["urls"]}


def extract(tree: LexborHTMLParser, body: bytes) -> dict[str, str | None]:
    values, document = {}, None
    for name, query in PLAN["fields"].items():
        if query[0] == "/":
            from lxml import etree

            document = etree.HTML(body) if document is None else document
            values[name] = next(iter(document.xpath(query, smart_strings=False)), None)
        else:
            selector, _, part = query.partition("::")
            node = tree.css_first(selector)
            values[name] = node and (node.text() if part == "text" else node.attrs[part[5:-1]])
    return values


async def work(
    session: aiohttp.ClientSession, queue: asyncio.Queue[str], seen: set[str], items: TextIO
) -> None:
    while True:
        url = await queue.get()
        try:
            async with session.get(url) as response:
                body = await response.read()
            if response.status == 200:
                tree = LexborHTMLParser(body)
                title = tree.css_first("title")
                item = {"url": url, "title": title and title.text(), **extract(tree, body)}
                items.write(json.dumps(item) + "\n")
                hrefs = (node.attrs["href"] or "" for node in tree.css("a[href]"))
                for href in dict.fromkeys(href.partition("#")[0] for href in hrefs):
                    link = join_url(url, href)
                    if link not in seen and link[: link.find("/", 8) + 1] in ORIGINS:
                        seen.add(link)
                        queue.put_nowait(link)
        except (aiohttp.ClientError, ValueError) as error:
            print(url, repr(error))
        finally:
            queue.task_done()


async def main() -> None:
    queue, seen = asyncio.Queue(), set(PLAN["urls"])
    for url in PLAN["urls"]:
        queue.put_nowait(url)
    resolver = Loopback() if PLAN["made_up_hosts"] else None
    connector = aiohttp.TCPConnector(limit=PLAN["concurrency"], resolver=resolver)
    with Path("items.jsonl").open("a", buffering=1 if PLAN["watched"] else -1) as items:
        async with aiohttp.ClientSession(connector=connector) as session:
            workers = [
                asyncio.create_task(work(session, queue, seen, items))
                for _ in range(min(PLAN["concurrency"], PLAN["per_host"] * len(ORIGINS)))
            ]
            await queue.join()
            for worker in workers:
                worker.cancel()


uvloop.run(main())
