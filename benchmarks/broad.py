"""Thousands of small sites, each with its own TLS handshake and a real latency."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import needs
import servers
import workloads
from entrants import LABELS, Plan
from options import Options
from processes import Failed, medians
from speed import COLUMNS, measure
from tables import Table

_PAGES, _LATENCY, _DEFAULT_RATE = 5, 0.2, 2


class Figures(NamedTuple):
    cpu_ms: float
    pages_a_second: float
    peak_mb: float
    robots: float
    connections: float
    in_flight: float
    server_load: float


def broad(options: Options) -> Table:
    hosts, concurrency = options.scaled(5000), options.scaled(1000)
    # `bare` puts no bound on its idle connections.
    connections = 16 * concurrency + 100
    needs.open_files(connections + 200)
    (path,) = workloads.small_shop(_PAGES)
    with servers.nginx(tls=True, latency=_LATENCY, connections=connections) as server:
        urls = [f"https://site{n}.bench.test:{server.port}{path}" for n in range(hosts)]
        plan = Plan(urls, concurrency=concurrency, per_host=4, timeout=30, made_up_hosts=True)
        entries = {LABELS[name]: (name, plan) for name in options.chosen("crawler", "bare")}
        if "crawler" in entries:
            polite = replace(plan, rate=_DEFAULT_RATE)
            entries[f"crawler, {_DEFAULT_RATE} requests a second to a host"] = "crawler", polite
        trials = (partial(_trial, server, *entry) for entry in entries.values())
        results = dict(zip(entries, medians(options.rounds, *trials), strict=True))
    method = (
        f"{hosts:,} hosts of {_PAGES} pages of 14 kB, over TLS and gzip, with "
        f"{_LATENCY * 1000:.0f} ms for each answer and a concurrency of {concurrency:,}. "
        "Names are resolved in the process, so DNS is not measured. "
        f"Medians of {options.rounds}, with start-up included."
    )
    bare = results.get(LABELS["bare"])
    rows = [
        [
            label,
            f"{one.cpu_ms:.2f}",
            f"{one.cpu_ms / bare.cpu_ms:.2f}x" if bare else "",
            *(f"{figure:,.0f}" for figure in one[1:-1]),
            f"{one.server_load:.0%}",
        ]
        for label, one in results.items()
    ]
    at_the_server = ["Requests for robots.txt", "Connections", "Mean in flight", "Server's CPU"]
    return Table(method, [*COLUMNS, *at_the_server], rows)


def _trial(server: servers.Nginx, name: str, plan: Plan) -> Figures:
    log, cpu_before = Path("requests.log"), server.process.cpu_so_far()
    log.write_text("")
    speed = measure(server, name, plan)
    if speed.pages != _PAGES * len(plan.urls):
        raise Failed(f"{name} got {speed.pages:,} pages of {_PAGES * len(plan.urls):,}")
    robots, waited, connections = 0, 0.0, set()
    with log.open() as lines:
        for seconds, connection, path in map(str.split, lines):
            robots += path == "/robots.txt"
            waited += float(seconds)
            connections.add(connection)
    seconds_in_all = speed.pages / speed.pages_a_second
    busy = (server.process.cpu_so_far() - cpu_before) / seconds_in_all
    return Figures(*speed[1:], robots, len(connections), waited / seconds_in_all, busy)
