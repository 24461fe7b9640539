"""How each crawler treats a site that is limited or failing, judged by what reaches the site."""

import math
from collections import Counter
from collections.abc import Iterable
from email.utils import formatdate

from entrants import LABELS, PEERS, Plan, entered, items
from options import Options
from processes import Process
from scripted_site import Answer, Hit, Rule, Site, scripted_site
from tables import Table

_LIMIT = 90  # seconds for one crawl
_ON_ITS_WAY = 0.3  # seconds in which a request may have left before the site spoke

Figures = dict[str, object]


def conduct(options: Options) -> Table:
    names = options.chosen("crawler", *PEERS)
    rows: dict[str, list[str]] = {}
    for scenario in rate_limit, outage, retry_after, orders, kills:
        for name in names:
            for measure, figure in scenario(name).items():
                rows.setdefault(measure, [measure]).append(str(figure))
    method = (
        "One run each, with the nearest settings that each crawler has, and three tries for a "
        f"request. A crawl is stopped after {_LIMIT} s."
    )
    return Table(method, ["", *(LABELS[name] for name in names)], list(rows.values()))


def rate_limit(name: str) -> Figures:
    with scripted_site(lambda _, hit: _page(hit, 160, delay=0.05)) as site:
        _crawl(name, Plan([f"{site.url}/"], rate=20))
    mean = (len(site.hits) - 1) / (site.hits[-1].at - site.hits[0].at)
    return {
        "Requests in the busiest second, at a limit of 20": site.busiest_second(),
        "Requests in a mean second": round(mean),
    }


def outage(name: str) -> Figures:
    began = math.inf

    def rule(site: Site, hit: Hit) -> Answer:
        nonlocal began
        if len(site.hits) == 100:
            began = hit.at
        return Answer(status=503, delay=0.02) if began <= hit.at < began + 8 else _page(hit, 400)

    with scripted_site(rule) as site:
        scraped, finished = _crawl(name, Plan([f"{site.url}/"], rate=50))
    return {
        "Requests to a site that is down for 8 s": site.between(began, began + 8),
        "Pages missing after that, of 401": _missing(401, scraped, finished),
    }


def retry_after(name: str) -> Figures:
    pauses: dict[Site, tuple[float, float]] = {}

    def pausing(status: int, as_date: bool) -> Rule:
        def rule(site: Site, hit: Hit) -> Answer:
            if len(site.hits) == 30:
                pauses[site] = hit.at, math.ceil(hit.at) + 5
            if site in pauses and hit.at < (end := pauses[site][1]):
                wait = formatdate(end, usegmt=True) if as_date else str(math.ceil(end - hit.at))
                return Answer(status=status, headers={"Retry-After": wait})
            return _page(hit, 100, delay=0)

        return rule

    with (
        scripted_site(pausing(429, as_date=False), "127.0.0.1") as first,
        scripted_site(pausing(503, as_date=True), "127.0.0.2") as second,
    ):
        _crawl(name, Plan([f"{first.url}/", f"{second.url}/"], rate=25))
    early = sum(site.between(start + _ON_ITS_WAY, end) for site, (start, end) in pauses.items())
    return {"Requests during a Retry-After of 5 s, to two sites": early}


def orders(name: str) -> Figures:
    answers = {
        "/fine": Answer("<title>Thanks</title>"),
        "/dropped": None,
        "/stalled": Answer("<title>Thanks</title>", delay=10),
        "/gateway": Answer(status=502),
    }
    with scripted_site(lambda _, hit: answers[hit.path]) as site:
        _crawl(name, Plan([], posts=[site.url + path for path in answers], rate=20, timeout=2))
    repeats = len(site.hits) - len({hit.path for hit in site.hits})
    return {"Repeats of three POSTs that may have been acted on": repeats}


def kills(name: str) -> Figures:
    with (
        scripted_site(lambda _, hit: _page(hit, 1200)) as site,
        entered(name, Plan([f"{site.url}/"], rate=150, resumable=True)) as words,
    ):
        for enough in 300, 600, 900:
            with Process(words) as run:
                run.wait_until(lambda: len(site.hits) >= enough or run.has_ended)  # noqa: B023
        scraped, finished = _finish(words)
    return {
        "Pages missing after three `kill -9`, of 1,201": _missing(1201, scraped, finished),
        "Items written twice after those": scraped.total() - len(scraped),
    }


def _page(hit: Hit, pages: int, delay: float = 0.02) -> Answer:
    """The home page links to all others. Each of those links home, and to the next."""
    links: Iterable[str] = (f"/p/{n}" for n in range(pages))
    if hit.path != "/":
        links = "/", f"/p/{(int(hit.path.removeprefix('/p/')) + 1) % pages}"
    anchors = "".join(f'<a href="{link}">link</a>' for link in links)
    return Answer(f"<!doctype html><title>{hit.path}</title>{anchors}", delay=delay)


def _crawl(name: str, plan: Plan) -> tuple[Counter[str], bool]:
    with entered(name, plan) as words:
        return _finish(words)


def _finish(words: list[object]) -> tuple[Counter[str], bool]:
    """The number of items for each URL, and whether the crawl ended in time."""
    with Process(words) as run:
        finished = run.finish(_LIMIT)
    return Counter(item["url"] for item in items()), finished


def _missing(pages: int, scraped: Counter[str], finished: bool) -> str:
    return f"{pages - len(scraped):,}{'' if finished else ' (stopped)'}"
