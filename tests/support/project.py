"""A user's working folder, and the ways to crawl from it."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import crawler
from crawler.store.batch import Batch, Entry
from crawler.store.catalog import open_job

ROOT = Path(__file__).parents[2]
CRAWL = [sys.executable, "-m", "crawler"]
TIMEOUT = 120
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


class TreeWalker(Walker):
    """For the limits on trees, since a scan answers all that `Walker` asks."""

    def parse(self, response):
        response.css("p")
        return super().parse(response)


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
    """Each command is a process, forked from the next of `fork_servers` to save its start-up.

    It is a new `python -m crawler` if the test has set variables, gives options of `subprocess`
    or has called `stop_forking`.
    """

    def __init__(self, folder, fork_servers=None):
        self.folder = folder
        self._fork_servers = fork_servers
        self._processes = []

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text))
        # Python takes a file of the same size and second for unchanged.
        shutil.rmtree(path.with_name("__pycache__"), ignore_errors=True)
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

    def stop_forking(self):
        """For a test about start-up or imports."""
        self._fork_servers = None

    def crawl(self, *words, cwd=".", prefix=(), **options):
        words = list(map(str, words))
        if not (prefix or options) and (server := self._fork_server()):
            ran = Ran(*server.run(words, cwd, TIMEOUT))
        else:
            options = {"input": "", "capture_output": True, "text": True} | options
            done = subprocess.run([*prefix, *CRAWL, *words], cwd=cwd, timeout=TIMEOUT, **options)
            ran = Ran(done.returncode, done.stdout, done.stderr)
        assert "crawler/engine" not in ran.err, ran.err
        return ran

    def start(self, *words):
        words = list(map(str, words))
        log = self.folder / f"log-{len(self._processes)}.txt"
        with log.open("w") as file:
            if server := self._fork_server():
                process = server.start(words, ".", file, file)
            else:
                process = subprocess.Popen([*CRAWL, *words], stdout=file, stderr=file)
        process.log = log.read_text
        self._processes.append(process)
        return process

    def letters(self, *words):
        return self.crawl("dlq", "list", "--json", *words).lines

    def status(self, *words):
        return json.loads(self.crawl("status", "--json", *words).out)

    def queue(self, job, row, store=".crawl"):
        """Put a row into a job, as an earlier release may have left it."""

        async def add():
            async with open_job(store, job) as opened:
                await opened.join("test")
                await opened.commit(Batch([Entry(rows=[((), row)])]))
                await opened.leave()

        asyncio.run(add())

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

    def _fork_server(self):
        server = self._fork_servers and next(self._fork_servers)
        return server if server and server.has_current_environment() else None


def paths_of(items):
    return sorted("/" + item["url"].split("/", 3)[3] for item in items)


def environment(**changes):
    return os.environ | changes
