"""What a request costs over HTTP/2, against HTTP/1.1."""

import importlib.util
import random
from functools import partial
from pathlib import Path
from typing import NamedTuple

import servers
from entrants import Plan, entered, items
from needs import Missing
from options import Options
from processes import Failed, Process, medians
from tables import Table

# The pages have no links and little markup, so that parsing does not hide the transport's cost.
_SIZES = {"1 kB": (1000, 10_000), "200 kB": (200_000, 2000)}  # bytes, and how many pages


class Request(NamedTuple):
    cpu_ms: float


def http2(options: Options) -> Table:
    if not importlib.util.find_spec("jh2"):
        raise Missing("it needs the extra `http2`")
    Path("site").mkdir()
    rows = []
    with servers.nginx(tls=True, http2=True) as server:
        for name, (size, count) in _SIZES.items():
            pages = options.scaled(count, least=50)
            text = random.Random(1).randbytes(size // 2).hex()
            Path("site/page.html").write_text(f"<title>page</title><p>{text}")
            trials = (partial(_measure, server, pages, offers) for offers in (False, True))
            old, new = (one.cpu_ms for one in medians(options.rounds, *trials))
            rows.append([f"{pages:,} of {name}", f"{old:.3f}", f"{new:.3f}", f"{new / old:.2f}x"])
    method = (
        "CPU ms a request, from nginx with TLS and gzip, 32 at once. "
        f"Medians of {options.rounds}, less the CPU of a crawl of one page."
    )
    return Table(method, ["Pages", "HTTP/1.1", "HTTP/2", "Against HTTP/1.1"], rows)


def _measure(server: servers.Nginx, pages: int, offers: bool) -> Request:
    return Request(1000 * (_cpu(server, pages + 1, offers) - _cpu(server, 1, offers)) / pages)


def _cpu(server: servers.Nginx, pages: int, offers: bool) -> float:
    urls = [f"https://127.0.0.1:{server.port}/page.html?{number}" for number in range(pages)]
    flags = "-s", f"defaults.http2={offers}"
    (log := Path("versions.log").absolute()).write_text("")
    with (
        entered("crawler", Plan(urls, per_host=32, timeout=60)) as words,
        Process([*words, *flags], environment=server.environment) as run,
    ):
        run.finish()
        if (found := sum(item["title"] == "page" for item in items())) != pages:
            raise Failed(f"{flags} gave {found:,} items, and not {pages:,}")
    if ("HTTP/1.1" if offers else "HTTP/2.0") in log.read_text():
        raise Failed(f"{flags} spoke the wrong version")
    return run.cost.cpu
