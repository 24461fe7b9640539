"""A user's working folder, and the ways to crawl from it."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import crawler

ROOT = Path(__file__).parent.parent
CRAWL = [sys.executable, "-m", "crawler"]
QUICK = {
    "rate": "unlimited",
    "retry": {"base_delay": 0.02, "max_attempts": 3},
    "breaker": {"cooldown": 0.3},
}


class Walker(crawler.Spider):
    """Follows every link, and yields each page."""

    name = "walker"

    def parse(self, response):
        yield {"url": response.url, "title": response.css("title::text").get()}
        yield from response.follow_all(css="a")


def starting_with(*requests, base=Walker):
    class Given(base):
        async def start(self):
            for request in requests:
                yield crawler.Request(request) if isinstance(request, str) else request

    return Given


def merged(below, above):
    result = dict(below)
    for key, value in above.items():
        is_section = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if is_section else value
    return result


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Project:
    def __init__(self, folder):
        self.folder = folder
        self._processes = []

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def configure(self, **config):
        self.write("config.yaml", json.dumps(merged({"defaults": QUICK}, config), indent=1))

    def spider(self, body, start=()):
        """Write spider.py, from the body of its class."""
        head = "import asyncio, os, time\nfrom crawler import *\n\nclass Own(Spider):\n"
        body = textwrap.indent(textwrap.dedent(body), "    ")
        self.write("spider.py", f"{head}    start_urls = {list(start)!r}\n{body}")

    def run(self, spider, config=None, **options):
        """Crawl in this process. A URL stands for a spider that walks from it."""
        spider = starting_with(spider) if isinstance(spider, str) else spider
        return crawler.run(spider, config=merged({"defaults": QUICK}, config or {}), **options)

    def crawl(self, *words, input="", prefix=(), **options):
        command = [*prefix, *CRAWL, *map(str, words)]
        done = subprocess.run(
            command, input=input, capture_output=True, text=True, timeout=120, **options
        )
        assert "crawler/engine" not in done.stderr, done.stderr
        return Ran(done.returncode, done.stdout, done.stderr)

    def start(self, *words):
        log = self.folder / f"log-{len(self._processes)}.txt"
        with log.open("w") as file:
            process = subprocess.Popen([*CRAWL, *map(str, words)], stdout=file, stderr=file)
        process.log = log.read_text
        self._processes.append(process)
        return process

    def letters(self, *words):
        return self.crawl("dlq", "list", "--json", *words).lines

    def status(self, *words):
        return json.loads(self.crawl("status", "--json", *words).out)

    def items(self, name="items.jsonl"):
        return [json.loads(line) for line in (self.folder / name).read_text().splitlines()]

    def stored_bytes(self):
        """Every file that the crawls have written."""
        paths = [*self.folder.glob(".crawl/*"), *self.folder.glob("*.html")]
        return b"".join(path.read_bytes() for path in paths)

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()


def paths_of(items):
    return sorted("/" + item["url"].split("/", 3)[3] for item in items)


def environment(**changes):
    return os.environ | changes
