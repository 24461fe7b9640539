"""What start-up costs, and how the costs grow with hosts, proxies, the queue and the items."""

import contextlib
import socket
import sqlite3
import statistics
import time
from functools import partial
from pathlib import Path

import jobs
import servers
from entrants import CRAWL, SPIDERS
from options import Options
from processes import Failed, Process, cost, medians
from tables import Table

_OPEN_FILES = 1024


def startup(options: Options) -> Table:
    rounds = 2 * options.rounds + 1
    (for_help,) = medians(rounds, partial(cost, [*CRAWL, "--help"]))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = jobs.command(port=listener.getsockname()[1], hosts=1, pages=1)
        took = _seconds_to_first_request(words, listener, rounds)
    figures = {
        "`crawl --help`": f"{for_help.seconds:.2f} s",
        "From the start to the first request": f"{took:.2f} s",
    }
    return Table.of_figures(f"Medians of {rounds}.", figures)


def idle(options: Options) -> Table:
    seconds = options.scaled(20)
    with servers.tree_site() as (port,):
        words = jobs.command({"defaults": {"rate": "1/h"}}, port=port, hosts=100, pages=5)
        with Process(words) as run:
            time.sleep(3)
            before = run.cpu_so_far()
            time.sleep(seconds)
            share = (run.cpu_so_far() - before) / seconds
    method = f"A crawl of 100 domains that only wait, over {seconds} s."
    return Table.of_figures(method, {"Share of a core": f"{share:.1%}"})


def resume(options: Options) -> Table:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, listed = listener.getsockname()[1], options.scaled(10**6)
        words = jobs.command(flags=(), port=port, hosts=1, pages=0, listed=listed)
        with Process([*words, "-s", "defaults.timeout=1h"]) as run, listener.accept()[0]:
            run.wait_until(_has_queued_all, every=1)
        took = _seconds_to_first_request(words, listener, options.rounds)
    method = f"A killed job with {jobs.status()['queued']:,} queued. Medians of {options.rounds}."
    return Table.of_figures(method, {"From the start to the first request": f"{took:.2f} s"})


def hosts(options: Options) -> Table:
    pages, rows = options.scaled(100_000, least=10), []
    with servers.tree_site() as (port,):
        for count in 10, pages // 5:
            spent = jobs.crawl(count, pages // count, port, open_files=_OPEN_FILES)
            cpu = 1000 * spent.cpu / (pages + count)  # robots.txt is a request too
            rows.append([f"{count:,}", f"{cpu:.2f}", f"{spent.peak_mb:.0f}"])
    method = f"{pages:,} pages in all, with {_OPEN_FILES:,} open files. One run each."
    return Table(method, ["Hosts", "CPU ms a request", "Peak MB"], rows)


def proxies(options: Options) -> Table:
    pages = options.scaled(30_000)
    with servers.tree_site(1000) as ports:
        for count in 3, 1000:
            Path(f"{count}.txt").write_text("".join(f"127.0.0.1:{p}\n" for p in ports[:count]))
        run = partial(jobs.crawl, 1, pages, 80, open_files=_OPEN_FILES)
        trials = (partial(run, {"proxies": {"file": f"{count}.txt"}}) for count in (3, 1000))
        few, many = medians(options.rounds, *trials)
    method = f"{pages:,} pages of one host. Medians of {options.rounds}."
    return Table.of_figures(method, {"CPU, 1,000 proxies against 3": f"{many.cpu / few.cpu:.2f}x"})


def view(options: Options) -> Table:
    pages = options.scaled(3000)
    with servers.tree_site() as (port,):
        run = partial(jobs.crawl, 10, pages, port)
        trials = partial(run, flags=["-q"]), partial(run, terminal=True)
        quiet, live = medians(options.rounds, *trials)
    method = f"{10 * pages:,} pages of 10 hosts. Medians of {options.rounds}."
    figures = {"CPU, the live view against `-q`": f"{live.cpu / quiet.cpu:.2f}x"}
    return Table.of_figures(method, figures)


def changes(options: Options) -> Table:
    rows = []
    for pages in options.scaled(1000), options.scaled(10_000, least=2):
        count = 100 * pages
        with servers.tree_site() as (port,):
            words = [*CRAWL, "run", SPIDERS / "stock.py", *jobs.assigned(count=count, port=port)]
            words += ["-s", "defaults.rate=unlimited", "--job", f"n{count}"]
            words += ["--again", "--changes", "changes.jsonl"]
            _, second = (cost([*words, *jobs.assigned(night=night)]) for night in (0, 1))
        if (found := len(Path("changes.jsonl").read_bytes().splitlines())) != pages:
            raise Failed(f"the second run found {found:,} changes of {pages:,}")
        rows.append([f"{count:,}", f"{second.cpu:.1f}", f"{second.peak_mb:.0f}"])
    method = (
        "A second run with `--again --changes`, in which one item in a hundred has changed. "
        "That includes fetching them, a hundred to a page. One run each."
    )
    return Table(method, ["Items", "CPU seconds", "Peak MB"], rows)


def _seconds_to_first_request(words: list[object], listener: socket.socket, rounds: int) -> float:
    listener.settimeout(60)

    def once() -> float:
        began = time.monotonic()
        with Process(words), listener.accept()[0] as connection:
            connection.recv(1)
            return time.monotonic() - began

    return statistics.median(once() for _ in range(rounds))


def _has_queued_all() -> bool:
    with contextlib.closing(sqlite3.connect(".crawl/bench.sqlite")) as job:
        query = "SELECT 1 FROM shelves WHERE shelf = 'job' AND key = 'started'"
        return bool(job.execute(query).fetchone())
