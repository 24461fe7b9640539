"""`--workers` on a SQLite job, and the advice that names the flag."""

import asyncio
import io
import os
import signal
import sys
from pathlib import Path

import msgspec
import pytest
from fleet import RUN, SPIDER, prepare, sender, senders
from project import paths_of
from rich.console import Console
from sites import HANG, Reply, most_in_any, numbered, page, wait_until

from crawler import CrawlError
from crawler.output.observe import cores
from crawler.output.observe.advice import advise
from crawler.output.observe.status import read_status
from crawler.output.observe.summary import cpu_note
from crawler.output.observe.view import live_view
from crawler.store.catalog import open_job

WORKERS = (*RUN, "--workers", 2, "-o", "items.jsonl")


def test_a_killed_worker_breaks_no_limit_and_its_post_is_not_resent(project, site):
    prepare(project, None, site, 100, concurrency=2)
    site.routes |= {"/order": HANG, "/0": lambda hit: Reply(404 if hit.visit == 1 else 200)}
    start = f"""
    async def start(self):
        print("start() runs", flush=True)
        yield Request("{site.url()}")
        yield Request("{site.url("/order")}", method="POST", priority=-1)
    """
    project.spider(SPIDER + start)
    supervisor = project.start(*WORKERS)
    wait_until(lambda: "/order" in site.paths and "/5" in site.paths)
    assert project.crawl("dlq", "replay", "--all").code == 0
    wait_until(lambda: site.paths.count("/0") == 2)
    os.kill(int(site.hits[site.paths.index("/order")].headers["X-Pid"]), signal.SIGKILL)
    assert supervisor.wait(90) == 0
    assert paths_of(project.items()) == sorted(["/", *numbered(100)])
    assert (site.paths.count("/order"), supervisor.log().count("start() runs")) == (1, 1)
    assert "dead letters  1 (unsafe: 1)" in supervisor.log()
    assert (site.most_at_once, most_in_any(site.log, 2) <= 44) == (2, True)


def test_the_answer_to_a_post_does_not_wait_for_the_end_of_a_turn(project, site):
    prepare(project, None, site, 0, rate=10)
    spider = f"""
    async def start(self):
        for number in range(40):
            yield Request(f"{site.url()}{{number}}", method="POST" if number % 2 else "GET")

    def parse(self, response):
        yield {{"url": response.url}}
    """
    project.spider(spider)
    assert project.crawl(*WORKERS).code == 0
    handled = [int(item["url"].rpartition("/")[2]) for item in project.items()]
    assert sorted(handled) == list(range(40))
    assert any(handled.index(post) < handled.index(post - 1) for post in range(1, 40, 2))


def is_dead(pid):
    try:
        return ") Z" in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends an orphan that is frozen")
def test_a_second_run_is_refused_until_the_supervisor_is_killed(project, site):
    prepare(project, None, site, 2000)
    supervisor = project.start(*WORKERS)
    wait_until(lambda: len(senders(site)) == 2)
    ran = project.crawl(*WORKERS)
    assert (ran.code, "already running" in ran.err) == (2, True)
    with pytest.raises(CrawlError, match="already running"):
        project.run(site.url(), job="j", fresh=True)
    status = project.status()
    assert (status["state"], len(status["processes"])) == ("running", 2)
    os.kill(sender(site), signal.SIGSTOP)
    supervisor.kill()
    wait_until(lambda: all(map(is_dead, senders(site))))
    fast = "-s", "defaults.rate=unlimited", "--max-pages", 100, "-o", "items.jsonl"
    assert project.crawl(*RUN, *fast).code == 0
    paths = paths_of(project.items())
    assert (len(paths), set(paths)) == (len(set(paths)), set(site.paths))


def test_a_worker_that_dies_does_not_have_its_share_of_max_pages_twice(project, site):
    site.routes["/"] = page(*numbered(40))
    dying = """
    handled = 0

    async def parse(self, response):
        self.handled += 1
        if self.handled == 4 and not os.path.exists("died"):
            await asyncio.sleep(0.5)  # the other pages are committed meanwhile
            open("died", "w").close()
            os._exit(9)
        yield {"url": response.url}
        for request in response.follow_all(css="a"):
            yield request
    """
    project.spider(dying, [site.url()])
    ran = project.crawl(*RUN, "--workers", 1, "--max-pages", 10, "-o", "-")
    assert (ran.code, "starting another" in ran.err, len(ran.lines)) == (0, True, 10)


def test_the_summary_names_the_flag_after_a_run_that_was_bound_by_cpu(project, site):
    site.routes["/"] = page(*numbered(120))
    busy = """
    # So that the test needs no idle core, time that passes counts as CPU.
    time.process_time, os.sched_getaffinity = time.monotonic, lambda _: range(2)

    def parse(self, response):
        time.sleep(0.02)
        yield from response.follow_all(css="a")
    """
    project.spider(busy, [site.url()])
    log = project.crawl(*RUN).err
    assert ("bound by its CPU; --workers 2" in log) == (project.status()["cores"] == 2)


@pytest.mark.parametrize(
    ("changes", "limit", "wanted"),
    [
        ({}, None, "--workers 4"),
        ({}, 1000, "--workers 4"),
        ({"workers": 4}, None, "--workers 8"),
        ({"requests": {}, "cache_hits": 100}, None, "--workers 4"),
        ({}, 55, None),
        ({"cores": 1}, None, None),
        ({"workers": 16}, None, None),
        ({"limited_by": {"cpu": 10}}, None, None),
    ],
)
def test_the_flag_is_named_only_where_more_cores_would_help(finished, changes, limit, wanted):
    replace = msgspec.structs.replace
    domain = replace(finished.domains[0], sent=100, paced=90, sustained=50, limit=limit)
    figures = {"requests": {"ok": 100}, "limited_by": {"cpu": 90}, "cores": 16, "domains": [domain]}
    status = replace(finished, **figures | changes)
    Console(file=(screen := io.StringIO()), width=80).print(live_view(status, (0, 0), finished))
    for text in screen.getvalue(), cpu_note(status) or "", " ".join(advise(status)[0]):
        assert (wanted in text and "CPU" in text) if wanted else "--workers" not in text
    assert cpu_note(status, before=status) is None


@pytest.fixture
def finished(project, site):
    """The status of a job of one page."""

    async def read():
        async with open_job(".crawl", "j") as store:
            return await read_status(store)

    project.run(site.url(), job="j")
    return asyncio.run(read())


@pytest.mark.parametrize(("quota", "wanted"), [("max 100000", 8), ("150000 100000", 2), (None, 8)])
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, quota, wanted):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(cores, "_QUOTA", tmp_path / "cpu.max")
    if quota:
        (tmp_path / "cpu.max").write_text(f"{quota}\n")
    assert cores.usable_cores() == wanted


def test_workers_get_long_and_secret_options_that_no_command_line_shows(project, site):
    parse = """
        def parse(self, response):
            import sys
            yield {"token": self.token, "size": len(self.filler), "argv": " ".join(sys.argv)}
    """
    project.spider(parse, [site.url()])
    words = ["-a", "token=hunter2é", "-a", f"filler={'x' * 70_000}", "--workers", 1, "-o", "-"]
    ran = project.crawl("run", "spider.py", "-s", "defaults.headers.X-Key=hunter2", *words)
    (item,) = ran.lines
    assert (item["token"], item["size"], "hunter2" in item["argv"]) == ("hunter2é", 70_000, False)
    assert site.hits[-1].headers["X-Key"] == "hunter2"
