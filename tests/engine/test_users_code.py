"""Whatever users' code does, it has one fate, and no page is lost."""

import asyncio
import logging
import signal
import sys
import time

import pytest
from project import Walker, paths_of, starting_with
from sites import Reply, numbered, page, wait_until

from crawler import CrawlError, Request, Retry, Spider
from crawler.engine import letters
from crawler.engine.calls import guard


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no words")


async def exits():
    sys.exit(0)


async def exits_in_a_task_of_its_own():
    await asyncio.gather(exits())


async def cancels_itself():
    asyncio.current_task().cancel()


async def cancels_itself_and_waits():
    asyncio.current_task().cancel()
    await asyncio.sleep(60)


async def awaits_a_cancelled_task():
    (task := asyncio.create_task(asyncio.sleep(60))).cancel()
    await task


def raising(kind):
    async def fault():
        raise kind

    fault.__name__ = kind.__name__
    return fault


FAULTS = [
    exits,
    exits_in_a_task_of_its_own,
    cancels_itself,
    cancels_itself_and_waits,
    awaits_a_cancelled_task,
    *map(raising, [BaseException, KeyboardInterrupt, GeneratorExit, Unprintable]),
]


def faulty_spider(place, fault):
    async def on_bad(url):
        if url.endswith("/bad"):
            await fault()

    async def pipeline(item):
        await on_bad(item["url"])
        return item

    async def parse(self, response):
        yield {"url": response.url}
        await on_bad(response.url)

    async def on_request(self, request):
        await on_bad(request.url)

    async def on_response(self, response):
        await on_bad(response.url)

    async def failed(self, failure):
        await fault()

    parts = {**locals(), "pipelines": [pipeline]}
    return type("Faulty", (Walker,), {place: parts[place]})


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("place", ["parse", "on_request", "on_response", "pipelines", "failed"])
def test_a_fault_on_one_page_is_that_pages_letter(project, site, place, fault):
    site.routes["/bad"] = Reply(404 if place == "failed" else 200)
    bad = Request(site.url("/bad"), errback="failed" if place == "failed" else None)
    result = project.run(starting_with(bad, site.url("/good"), base=faulty_spider(place, fault)))
    assert (result.finished, result.dead_letters) == (True, {"callback_error": 1})
    assert paths_of(result.items) == ["/good"]
    assert site.paths.count("/bad") == (place != "on_request")


def test_an_exit_in_is_blocked_is_a_letter(project, site):
    class Exiting(Walker):
        def is_blocked(self, response):
            sys.exit(0)

    with pytest.raises(CrawlError, match=r"every request failed.*raised SystemExit"):
        project.run(starting_with(site.url(), base=Exiting))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("place", ["start", "on_start", "on_finish", "sinks"])
def test_a_fault_outside_any_page_ends_the_run_and_a_resume_has_all(project, site, place, fault):
    faults, sunk = [fault], {}

    async def once(_=None):
        if faults:
            await faults.pop()()

    class Keeper:
        async def write(self, items):
            if place == "sinks":
                await once()
            sunk.update(items)

    class Own(Walker):
        sinks = [Keeper()]

        async def start(self):
            for path in numbered(5):
                yield Request(site.url(path))
            if place == "start":
                await once()

    if place.startswith("on_"):
        setattr(Own, place, once)
    with pytest.raises(CrawlError, match="raised"):
        project.run(Own, job="job")
    assert project.run(Own, job="job").finished
    assert paths_of(sunk.values()) == numbered(5)


def test_a_callback_cannot_spoil_its_own_letter(project, site):
    class Spoiling(Spider):
        def parse(self, response):
            response.body, response.headers, response.status = "text", None, object()
            raise ValueError("then it fails")

    site.routes["/"] = page(title="as it came")
    with pytest.raises(CrawlError, match="then it fails"):
        project.run(starting_with(site.url(), base=Spoiling))
    assert "as it came" in project.crawl("dlq", "show", 1, "--json").out


def test_a_page_stays_queued_if_its_letter_cannot_be_made(project, site, monkeypatch):
    site.routes["/"] = lambda hit: Reply(404 if hit.visit == 1 else 200)
    with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):
        broken.setattr(letters, "Letter", lambda *_: 1 / 0)
        project.run(site.url(), job="job")
    assert project.run(site.url(), job="job").pages == 1


def test_a_retry_that_skips_its_init_is_still_a_retry(project, site):
    class Again(Retry):
        def __init__(self):
            pass

    class Own(Spider):
        def parse(self, response):
            raise Again

    with pytest.raises(CrawlError, match="after 3 attempts"):
        project.run(starting_with(site.url(), base=Own))


def test_an_exit_from_the_programs_own_signal_handler_is_not_the_spiders(project, site):
    class Signalled(Walker):
        def parse(self, response):
            signal.raise_signal(signal.SIGTERM)

    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
    try:
        with pytest.raises(SystemExit):
            project.run(starting_with(site.url(), base=Signalled), job="job")
    finally:
        signal.signal(signal.SIGTERM, before)
    assert project.letters() == []
    assert project.status()["queued"] == 1


def test_on_request_cannot_lead_to_a_path_that_robots_txt_forbids(project, site):
    class Rewriting(Walker):
        async def on_request(self, request):
            request.url = request.url.replace("/old", "/secret").replace("/moved", "/open")

    site.routes["/robots.txt"] = Reply(body="User-agent: *\nDisallow: /secret")
    result = project.run(starting_with(site.url("/old"), site.url("/moved"), base=Rewriting))
    assert (site.paths, result.skipped) == (["/open"], {"robots": 1})


def test_a_page_that_kills_the_process_is_poison_from_the_cache_too(project, site):
    body = """
        def parse(self, response):
            if response.url.endswith("/1") and os.path.exists("deadly"):
                os._exit(9)
            yield {"url": response.url}
    """
    project.spider(body, map(site.url, numbered(3)))
    command = "run", "spider.py", "--cache", "-o", "items.jsonl"
    project.crawl(*command)
    project.write("deadly", "")
    site.log.clear()
    assert any(project.crawl(*command, "--job", "job").code == 0 for _ in range(7))
    assert [(one["reason"], one["url"]) for one in project.letters()] == [
        ("poison", site.url("/1"))
    ]
    assert (paths_of(project.items()), site.log) == (["/0", "/2"], [])


@pytest.mark.parametrize("blocks", [False, True])
def test_a_long_call_is_named_but_not_one_that_fetches(project, site, monkeypatch, caplog, blocks):
    class Slow(Spider):
        async def parse(self, response):
            if response.url.endswith("/fetching"):
                await self.fetch(site.url("/late"))
            else:
                time.sleep(0.8) if blocks else await asyncio.sleep(0.8)

    monkeypatch.setattr(guard, "LONG_CALL", 0.4)
    site.routes["/late"] = page(delay=1)
    with caplog.at_level(logging.WARNING):
        project.run(starting_with(site.url("/fetching"), site.url("/slow"), base=Slow))
    assert f"parse() for {site.url('/slow')} has not returned" in caplog.text
    assert "/fetching" not in caplog.text


def test_one_sigterm_ends_a_run_whose_code_never_returns(project, site):
    body = """
        def __init__(self, how):
            self.how, self.sinks = how, [self] if how == "sink" else []

        async def write(self, items):
            await self.hang("sink")

        async def hang(self, *ways):
            while self.how in ways and not os.path.exists("mended"):
                print("hanging", flush=True)
                if self.how == "blocks":
                    time.sleep(1000)
                elif self.how == "thread":
                    await asyncio.to_thread(time.sleep, 1000)
                try:
                    await asyncio.Event().wait()
                except asyncio.CancelledError:
                    if self.how != "resists":
                        raise

        async def parse(self, response):
            await self.hang("waits", "blocks", "resists", "thread")
            yield {"url": response.url}
    """
    project.spider(body, [site.url()])
    ways = "waits", "blocks", "resists", "thread", "sink"
    commands = {how: ("run", "spider.py", "-a", f"how={how}", "--job", how) for how in ways}
    runs = {how: project.start(*command) for how, command in commands.items()}
    for run in runs.values():
        wait_until(lambda run=run: "hanging" in run.log())
        run.terminate()
    assert {how: run.wait(60) for how, run in runs.items()} == dict.fromkeys(ways, 130)
    for how in ways[:4]:
        assert f"parse() for {site.url()}" in runs[how].log()
        assert "rate limit" not in runs[how].log()
    project.write("mended", "")
    for command in commands.values():
        assert project.crawl(*command, "-o", "-").lines == [{"url": site.url()}]
