"""What a rendered page costs, beside scrapy-playwright and Crawlee, and over a long crawl."""

import contextlib
import ctypes
import json
import os
import subprocess
import time
from collections.abc import Iterator
from typing import Any

import psutil
from entrants import LABELS, Plan, entered, items
from needs import Missing
from options import Options
from processes import Failed, Process, cost
from scripted_site import Answer, Hit, Site, scripted_site
from tables import Table

_RATE, _TABS = 5, 4
_PR_SET_CHILD_SUBREAPER = 36

_SHELL = '<!doctype html><title>Shop</title><div id="app"></div><script src="/app.js"></script>'
_SCRIPT = """
fetch("/api" + location.pathname).then(answer => answer.json()).then(product => {
  const rows = product.offers.map(offer => `<li><a href="#${offer}">Offer ${offer}</a></li>`);
  app.innerHTML = `<h1>${product.name}</h1><ul>${rows.join("")}</ul>`;
});
"""


def rendering(options: Options) -> Table:
    pages, launch, rows = options.scaled(40), _launch_options(), []
    for name in options.chosen("crawler", "scrapy", "crawlee"):
        with _planned_crawl(name, pages, _RATE, launch) as (words, site):
            cpu = 1000 * _cpu_of_all_processes(words) / pages
        label = "scrapy-playwright" if name == "scrapy" else LABELS[name]
        rows.append([label, f"{cpu:.0f}", str(len(site.hits)), str(site.busiest_second())])
    browser = subprocess.run([launch["executable_path"], "--version"], capture_output=True)
    method = (
        f"{pages} pages in {_TABS} tabs of {' '.join(browser.stdout.decode().split()[:2])}, at a "
        f"limit of {_RATE} requests a second. The CPU is that of all processes, with start-up "
        "included. One run each."
    )
    columns = ["", "CPU ms a page", "Requests, robots.txt aside", "The most in one second"]
    return Table(method, columns, rows)


def rendering_memory(options: Options) -> Table:
    pages, samples = options.scaled(1000, least=10), [(0, 0.0)]
    with (
        _planned_crawl("crawler", pages, None, _launch_options()) as (words, site),
        Process(words) as run,
    ):
        while not run.has_ended:
            done = sum(hit.path.startswith("/api/") for hit in site.hits)
            samples.append((done, _megabytes_of_all_processes(run.pid)))
            time.sleep(1)
    rows = [
        [f"{limit:,}", f"{max(mb for done, mb in samples if done <= limit):.0f}"]
        for limit in (pages // 10, pages)
    ]
    method = "The proportional set size of all processes of one crawl, read once a second."
    return Table(method, ["By page", "Peak MB"], rows)


def _shop(_: Site, hit: Hit) -> Answer:
    """Each product is an empty shell, a script that may be cached, and a JSON call."""
    match hit.path.split("/")[1:]:
        case ["product", _]:
            body, kind, caching = _SHELL, "text/html", "no-store"
        case ["app.js"]:
            body, kind, caching = _SCRIPT, "text/javascript", "max-age=3600"
        case ["api", "product", number]:
            body = json.dumps({"name": f"Product {number}", "offers": list(range(50))})
            kind, caching = "application/json", "no-store"
        case _:
            return Answer(status=404)
    return Answer(body, headers={"Content-Type": kind, "Cache-Control": caching})


def _launch_options() -> dict[str, Any]:
    """The peers get our browser and our flags, and no name resolves in it."""
    from crawler.config.models import BrowserSettings
    from crawler.extensions.render.chromium import QUIET_FLAGS
    from crawler.extensions.render.finding import find_browser
    from crawler.model.errors import UsageError

    try:
        browser = find_browser(BrowserSettings())
    except UsageError:
        raise Missing.package("Chromium", "chromium") from None
    return {
        "executable_path": browser,
        "args": [*QUIET_FLAGS, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        "chromium_sandbox": os.geteuid() != 0,
    }


@contextlib.contextmanager
def _planned_crawl(
    name: str, pages: int, rate: float | None, launch: dict[str, Any]
) -> Iterator[tuple[list[object], Site]]:
    """Gives the command and the site. Afterwards every product must have been scraped."""
    with scripted_site(_shop) as site:
        urls = [f"{site.url}/product/{n}" for n in range(pages)]
        plan = Plan(urls, rate=rate, per_host=_TABS, timeout=30, launch=launch)
        with entered(name, plan) as words:
            yield words, site
            names = sorted(str(item["name"]) for item in items())
    if names != sorted(f"Product {n}" for n in range(pages)):
        raise Failed(f"{name} did not scrape each of the {pages} products once")


def _cpu_of_all_processes(words: list[object]) -> float:
    # Orphans become our children, so the CPU of a process that outlives its parent counts too.
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        cpu = cost(words).cpu
        with contextlib.suppress(ChildProcessError):
            while True:
                usage = os.wait3(0)[2]
                cpu += usage.ru_utime + usage.ru_stime
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    return cpu


def _megabytes_of_all_processes(pid: int) -> float:
    total = 0
    with contextlib.suppress(psutil.Error):
        parent = psutil.Process(pid)
        for one in parent, *parent.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                total += one.memory_full_info().pss
    return total / 2**20
