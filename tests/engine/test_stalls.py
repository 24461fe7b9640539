"""A crawl that is held up on our side: by a callback that blocks, or by a reader that is slow."""

import json
import signal
import subprocess
import time

import pytest
import redis as redis_py
from project import CRAWL, paths_of
from sites import numbered, page, wait_until

from crawler.store import heartbeat
from crawler.store.catalog import open_catalog


async def test_a_blocked_process_keeps_its_lease_up_to_the_longest_stall(new_redis, monkeypatch):
    monkeypatch.setattr(heartbeat, "INTERVAL", 0.02)
    url = new_redis().url
    async with open_catalog(url) as catalog:
        store = await catalog.open("job", {"spider": "s"})
        await store.join("me")
        with redis_py.Redis.from_url(url) as client:

            def deadline():
                return client.zscore("crawl:{job}:procs", "me")

            def stays():
                time.sleep(0.2)  # for a renewal that is on its way
                before = deadline()
                time.sleep(0.2)
                return deadline() == before

            at_joining = deadline()
            wait_until(lambda: deadline() > at_joining, 10)
            assert not store.may_send()
            monkeypatch.setattr(heartbeat, "LONGEST_STALL", 0)
            assert stays()

            monkeypatch.setattr(heartbeat, "LONGEST_STALL", 300)
            client.zrem("crawl:{job}:procs", "me")  # as when another process has taken over
            assert stays()
            assert deadline() is None
        await store.close()


@pytest.fixture
def piped(project, site):
    """A crawl whose output nobody reads, once its pipe is full and it has stopped fetching."""
    site.routes |= {"/": page(*numbered(60)), "*": page(delay=0.1)}
    project.configure(defaults={"timeout": 1})
    body = """
        def parse(self, response):
            yield {"url": response.url, "padding": "x" * 20_000}
            yield from response.follow_all(css="a", method="POST")
    """
    project.spider(body, [site.url()])
    command = [*CRAWL, "run", "spider.py", "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: len(site.hits) > 4 and time.monotonic() - site.hits[-1].at > 1.2)
            yield process
        finally:
            process.kill()


def test_a_full_pipe_holds_fetching_back_and_times_nothing_out(project, site, piped):
    assert len(site.hits) < 61
    assert project.status()["items"] == len(site.hits)
    items = [json.loads(line) for line in piped.stdout]
    assert (piped.wait(30), paths_of(items)) == (0, sorted(["/", *numbered(60)]))


def test_ctrl_c_ends_a_run_whose_pipe_is_full(piped):
    piped.send_signal(signal.SIGINT)
    assert piped.wait(30) == 130


def test_a_reader_that_goes_away_ends_the_run(piped):
    piped.stdout.close()
    assert piped.wait(30) == 1
