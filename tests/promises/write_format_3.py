"""Writes format_3/: one stopped job, in both stores. Never run it once that format is released."""

import json
import shutil
import tempfile
from pathlib import Path

import programs
import redis
from project import QUICK
from sites import Reply, Site
from stored_values import VALUES

import crawler
from crawler import Request, Spider

FOLDER = Path(__file__).parent / "format_3"
SHOP = "http://shop.test"


class Kept(Spider):
    """It stops with an item, a letter, a queued POST, and links that wait for their depth."""

    async def start(self):
        yield Request(f"{SHOP}/gone", priority=1)
        yield Request(f"{SHOP}/")

    def parse(self, response):
        yield {"url": response.url}
        yield Request(f"{SHOP}/post", json={"a": 1})
        yield from response.follow_all(["a", "b"])
        yield response.follow("plain", meta=VALUES)


def crawl(store, site):
    config = {"store": store, "concurrency": 1, "defaults": QUICK}
    config["proxies"] = {"urls": [site.url()]}
    crawler.run(Kept, config=config, job="kept", max_pages=1, max_depth=2)


def commands(client):
    """What makes the job again in an empty Redis."""
    for key in ["crawl:jobs", *sorted(client.scan_iter("crawl:{kept}:*"))]:
        match client.type(key):
            case "hash":
                yield ["HSET", key, *(x for pair in client.hgetall(key).items() for x in pair)]
            case "zset":
                members = client.zrange(key, 0, -1, withscores=True)
                yield ["ZADD", key, *(x for pair in members for x in reversed(pair))]
            case "set":
                yield ["SADD", key, *sorted(client.smembers(key))]
            case "list":
                yield ["RPUSH", key, *client.lrange(key, 0, -1)]
            case kind:
                raise ValueError(f"{key} is a {kind}, which this script cannot write")


def main(scratch):
    site, server = Site(), programs.redis_server(scratch / "redis")
    try:
        site.routes |= {f"{SHOP}/robots.txt": Reply(404), f"{SHOP}/gone": Reply(404)}
        crawl(str(scratch), site)
        crawl(server.url, site)
        FOLDER.mkdir(exist_ok=True)
        shutil.copy(scratch / "kept.sqlite", FOLDER)
        with redis.Redis.from_url(server.url, decode_responses=True) as client:
            lines = ",\n".join(map(json.dumps, commands(client)))
        (FOLDER / "redis.json").write_text(f"[\n{lines}\n]\n")
    finally:
        server.stop()
        site.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
