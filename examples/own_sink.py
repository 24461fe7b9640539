"""Write items to a database of your own, through a sink.

With `crawl demo --serve` running: crawl run examples/own_sink.py
"""

import asyncio
import sqlite3
from contextlib import closing

from crawler import Spider


class Titles:
    async def write(self, items):
        await asyncio.to_thread(self.insert, items)

    def insert(self, items):
        with closing(sqlite3.connect("titles.db")) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS titles (id TEXT PRIMARY KEY, title TEXT)")
            # After a crash an item may come again, with the same id.
            rows = [(id, item["title"]) for id, item in items]
            db.executemany("INSERT OR IGNORE INTO titles VALUES (?, ?)", rows)


class OwnSink(Spider):
    start_urls = ["http://127.0.0.1:8765/"]
    sinks = [Titles()]

    def parse(self, response):
        for title in response.css("article.book a::text").getall():
            yield {"title": title}
        yield from response.follow_all(css="a.next")
