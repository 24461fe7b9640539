"""Benchmarks of scale and start-up, for Linux. `make bench`, or `make bench ONLY="hosts idle"`."""

import contextlib
import os
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import rig
from markdown_cpu import markdown
from rendering import rendering, rendering_memory


def crawl(pages_expected, config=None, flags=("--fresh",), options=None, **arguments):
    cost = rig.cost(rig.command(config, flags, **arguments), **options or {})
    if (pages := rig.status()["pages"]) != pages_expected:
        sys.exit(f"the crawl got {pages} pages of {pages_expected}")
    return cost


def hosts():
    with rig.site() as (port,):
        run = partial(crawl, 100_000, port=port, options={"open_files": 1024})
        few, many = rig.medians(
            1, partial(run, hosts=10, pages=10_000), partial(run, hosts=20_000, pages=5)
        )
    few_cpu, many_cpu = few.cpu / 100_010, many.cpu / 120_000  # robots.txt is a request too
    yield f"10 hosts: {few_cpu * 1000:.2f} ms a request, {few.peak_mb:.0f} MB"
    ratio = many_cpu / few_cpu
    yield f"20,000 hosts: {many_cpu * 1000:.2f} ms, {many.peak_mb:.0f} MB; {ratio:.2f}x"


def resume():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = rig.command(
            flags=(), port=listener.getsockname()[1], hosts=1, pages=0, listed=10**6
        )
        with rig.running([*words, "-s", "defaults.timeout=1h"], stderr=subprocess.DEVNULL):
            time.sleep(2)
            while not _has_started():
                time.sleep(1)
        listener.accept()[0].close()
        took = statistics.median(rig.seconds_to_first_request(words, listener) for _ in range(3))
    yield f"first request {took:.2f} s after a kill, with {rig.status()['queued']:,} queued"


def _has_started():
    with contextlib.closing(sqlite3.connect(".crawl/bench.sqlite")) as job:
        return job.execute(
            "SELECT 1 FROM shelves WHERE shelf = 'job' AND key = 'started'"
        ).fetchone()


def startup():
    (help_cost,) = rig.medians(7, partial(rig.cost, [*rig.CRAWL, "--help"]))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = rig.command(port=listener.getsockname()[1], hosts=1, pages=1)
        took = statistics.median(rig.seconds_to_first_request(words, listener) for _ in range(7))
    yield f"--help {help_cost.seconds:.2f} s; first request {took:.2f} s"


def idle():
    with rig.site() as (port,):
        words = rig.command({"defaults": {"rate": "1/h"}}, port=port, hosts=100, pages=5)
        with rig.running(words, stderr=subprocess.DEVNULL) as process:
            time.sleep(3)
            before = rig.cpu_so_far(process)
            time.sleep(20)
            share = (rig.cpu_so_far(process) - before) / 20
    yield f"100 domains that wait: {share:.1%} of a core"


def proxies():
    with rig.site(1000) as ports:
        run = partial(crawl, 30_000, port=80, hosts=1, pages=30_000, options={"open_files": 1024})
        for count in 3, 1000:
            Path(f"{count}.txt").write_text("".join(f"127.0.0.1:{p}\n" for p in ports[:count]))
        configs = ({"proxies": {"file": f"{count}.txt"}} for count in (3, 1000))
        few, many = rig.medians(5, *(partial(run, config) for config in configs))
    yield f"1,000 proxies take {many.cpu / few.cpu:.2f}x the CPU of 3"


def view():
    with rig.site() as (port,):
        run = partial(crawl, 30_000, port=port, hosts=10, pages=3000)
        quiet, live = rig.medians(
            5, partial(run, flags=["--fresh", "-q"]), partial(run, options={"terminal": True})
        )
    yield f"the live view takes {live.cpu / quiet.cpu:.2f}x the CPU of -q"


def fleet():
    with rig.site() as (port,), rig.redis_server() as (url, _):
        for count in 40, 1:
            run = partial(
                crawl, 4000, {"store": url}, port=port, hosts=count, pages=4000 // count, work=0.005
            )
            one, two = rig.medians(3, *(partial(run, ["--fresh", "--workers", n]) for n in "12"))
            gain = one.seconds / two.seconds
            yield f"on {count} hosts, two processes finish {gain:.2f}x as fast as one"


def redis():
    with rig.site() as (port,), rig.redis_server() as (url, client):

        def each(count, *names):
            now = client.info()
            return sum(now[name] - empty[name] for name in names) / count

        empty, pages = client.info(), 50_000
        cost = rig.cost(rig.command({"store": url}, port=port, hosts=10, pages=pages // 10))
        scripts = client.info("commandstats")["cmdstat_evalsha"]["calls"]
        traffic = each(pages, "total_net_input_bytes", "total_net_output_bytes")
        cpu = each(pages, "used_cpu_sys", "used_cpu_user")
        seen = client.memory_usage("crawl:{bench}:seen") / pages
        yield f"{each(pages, 'total_commands_processed'):.1f} commands a page, inside scripts"
        yield f"{scripts / pages:.3f} script calls a page, {scripts / cost.seconds:.0f} a second"
        yield f"{traffic:.0f} bytes of traffic and {cpu * 1e6:.0f} µs of Redis's CPU a page"
        yield f"a page leaves {each(pages, 'used_memory'):.0f} bytes, {seen:.0f} of them its key"
        client.flushall()
        slow = {"store": url, "defaults": {"rate": "1/h"}}
        words = rig.command(slow, port=port, hosts=1, pages=0, listed=100_000)
        with rig.running(words, stderr=subprocess.DEVNULL):
            while not client.hexists("crawl:{bench}:shelf:job", "started"):
                time.sleep(0.5)
            yield f"a queued URL takes {each(100_000, 'used_memory'):.0f} bytes"


def changes():
    costs = {}
    for count in 100_000, 1_000_000:
        words = [*rig.CRAWL, "run", Path(__file__).with_name("stock.py"), "-a", f"count={count}"]
        with rig.site() as (port,):
            words += ["-a", f"port={port}", "-s", "defaults.rate=unlimited", "--job", f"n{count}"]
            for night in "01":
                flags = ["-a", f"night={night}", "--again", "--changes", "changes.jsonl"]
                costs[count] = rig.cost([*map(str, words), *flags])
        if (found := len(Path("changes.jsonl").read_bytes().splitlines())) != count // 100:
            sys.exit(f"the second run found {found} changes of {count // 100}")
        cost = costs[count]
        yield f"a second run of {count:,} items: {cost.cpu:.1f} s of CPU, {cost.peak_mb:.0f} MB"
    yield f"ten times the items take {costs[1_000_000].cpu / costs[100_000].cpu:.1f}x the CPU"


def scrapy():
    spider, pages = rig.HERE / "scrapy_shop.py", 600

    def trial(*words):
        flags = ["-a", f"port={port}", "-a", f"pages={pages}"]
        cost = rig.cost([*map(str, words), "items.jsonl", *flags])
        if (found := len(Path("items.jsonl").read_bytes().splitlines())) != pages:
            sys.exit(f"the crawl got {found} items of {pages}")
        return cost

    os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""  # or Scrapy downloads that list
    with rig.site() as (port,):
        theirs = trial(sys.executable, "-m", "scrapy", "runspider", spider, "-O")
        ours = trial(*rig.CRAWL, "run", spider, "-s", "defaults.rate=unlimited", "-o")
    yield f"CPU ms a page: Scrapy {theirs.cpu / pages * 1e3:.2f}, we {ours.cpu / pages * 1e3:.2f}"
    yield f"we take {ours.cpu / theirs.cpu:.2f}x Scrapy's CPU (must 0.5, aim 0.33)"


BENCHMARKS = {
    one.__name__: one
    for one in (
        startup,
        idle,
        resume,
        hosts,
        proxies,
        view,
        fleet,
        redis,
        changes,
        scrapy,
        rendering,
        rendering_memory,
        markdown,
    )
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
        sys.exit(f"there is no benchmark {min(unknown)}; choose from {', '.join(BENCHMARKS)}")
    for name in sys.argv[1:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for line in BENCHMARKS[name]():
                print(f"{name}: {line}", flush=True)
