"""One site, crawled as fast as each entrant can."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import servers
import wget2
import workloads
from entrants import LABELS, PEERS, Plan, entered, items
from needs import Missing
from options import Options
from processes import Failed, Process, medians
from tables import Table

COLUMNS = ["", "CPU ms a page", "Against `bare`", "Pages a second", "Peak MB"]


class Speed(NamedTuple):
    pages: float
    cpu_ms: float
    pages_a_second: float
    peak_mb: float


def docs(options: Options) -> Table:
    site = "The Python and PostgreSQL manuals: large pages, dense with links."
    return _compare(options, site, workloads.docs(), is_uniform=False)


def shop(options: Options) -> Table:
    pages = options.scaled(10_000, least=25)
    return _compare(options, f"{pages:,} pages of 14 kB with 40 links each.", workloads.shop(pages))


def catalog(options: Options) -> Table:
    return _products(options, "CSS", workloads.CSS_FIELDS)


def xpath(options: Options) -> Table:
    return _products(options, "XPath", workloads.XPATH_FIELDS)


def backlog(options: Options) -> Table:
    pages = options.scaled(1000)
    paths, rows = workloads.backlog(pages), []
    with servers.nginx() as server:
        urls = [f"http://127.0.0.1:{server.port}{path}" for path in paths]
        plan = Plan(urls, per_host=32, timeout=60, watched=True)
        # The peers are left out: at their cost for a link, each would take minutes.
        for name in options.chosen("crawler", "bare"):
            with entered(name, plan) as words, Process(words) as run:
                run.wait_until(lambda: sum(1 for _ in items()) >= pages, every=0.25)
                run.finish(within=0)
            rows.append([LABELS[name], f"{run.cost.peak_mb:,.0f}", f"{run.cost.cpu:.1f}"])
    method = f"{pages:,} pages link to {pages * 1000:,} more. One run, stopped once all are queued."
    return Table(method, ["", "Peak MB", "CPU seconds"], rows)


def measure(server: servers.Nginx, name: str, plan: Plan, limit: float | None = None) -> Speed:
    """A page counts if its item has every field."""
    with entered(name, plan) as words, Process(words, environment=server.environment) as run:
        run.finish(limit)
        pages = len({item["url"] for item in items() if all(map(item.get, plan.fields))})
        if not pages:
            raise run.failure("scraped nothing")
    seconds, cpu, peak_mb = run.cost
    return Speed(pages, 1000 * cpu / pages, pages / seconds, peak_mb)


def _floor(server: servers.Nginx, plan: Plan) -> Speed:
    pages, (seconds, cpu, peak_mb) = wget2.crawl(plan, server.environment.get("SSL_CERT_FILE"))
    return Speed(pages, 1000 * cpu / pages, pages / seconds, peak_mb)


def _products(options: Options, language: str, fields: dict[str, str]) -> Table:
    pages = options.scaled(4000, least=80)
    site = f"{pages:,} pages of 60 kB over TLS and gzip, with eight fields taken by {language}."
    return _compare(options, site, workloads.catalog(pages), fields)


def _compare(
    options: Options,
    site: str,
    paths: list[str],
    fields: dict[str, str] | None = None,
    is_uniform: bool = True,
) -> Table:
    """The peers take minutes. Where all pages are alike, a part of the site can stand for it."""

    def trial(name: str) -> Callable[[], Speed]:
        if name == "wget2":
            return partial(_floor, server, plan)
        whole = partial(measure, server, name, plan)
        if name not in PEERS:
            return whole
        return partial(whole, options.limit) if is_uniform else cache(whole)

    names = [name for name in options.chosen(*LABELS) if name != "wget2" or wget2.PROGRAM]
    with servers.nginx(tls=bool(fields)) as server:
        scheme = "https" if fields else "http"
        urls = [f"{scheme}://127.0.0.1:{server.port}{path}" for path in paths]
        plan = Plan(urls, fields=fields or {}, per_host=32, timeout=60)
        results = dict(zip(names, medians(options.rounds, *map(trial, names)), strict=True))
    ours, bare = results.get("crawler"), results.get("bare")
    if ours and bare and ours.pages < bare.pages:
        raise Failed(f"crawler got {ours.pages:,} pages, and bare {bare.pages:,}")
    method = f"{site} Medians of {options.rounds}, with start-up included."
    if set(names) & set(PEERS):
        method += (
            f" A peer is stopped after {options.limit:g} s, so its start-up weighs on fewer pages."
            if is_uniform
            else " Each peer runs once, to the end."
        )
    if "wget2" in names:
        method += " wget2 only follows links."
    elif "wget2" in options.entrants:
        method += f" wget2 is left out: {Missing.package('wget2', 'wget2')}"
    rows = [
        [
            LABELS[name],
            f"{one.cpu_ms:.2f}",
            f"{one.cpu_ms / bare.cpu_ms:.2f}x" if bare else "",
            *(f"{figure:,.0f}" for figure in (one.pages_a_second, one.peak_mb, one.pages)),
        ]
        for name, one in results.items()
    ]
    return Table(method, [*COLUMNS, "Pages"], rows)
