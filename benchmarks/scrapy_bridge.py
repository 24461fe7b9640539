"""One unchanged Scrapy spider, under Scrapy's engine and under ours."""

import sys
from functools import partial
from importlib.metadata import version

import servers
from entrants import CRAWL, SPIDERS, items
from jobs import assigned
from options import Options
from processes import Cost, Failed, cost, medians
from tables import Table


def scrapy(options: Options) -> Table:
    spider, pages = SPIDERS / "scrapy_shop.py", options.scaled(600)

    def trial(*words: object) -> Cost:
        spent = cost([*words, "items.jsonl", *assigned(port=port, pages=pages)])
        if (found := sum(1 for _ in items())) != pages:
            raise Failed(f"the crawl got {found:,} items of {pages:,}")
        return spent

    with servers.tree_site() as (port,):
        ours, theirs = medians(
            options.rounds,
            partial(trial, *CRAWL, "run", spider, "-s", "defaults.rate=unlimited", "-o"),
            partial(trial, sys.executable, "-m", "scrapy", "runspider", spider, "-O"),
        )
    rows = [
        [engine, f"{1000 * spent.cpu / pages:.2f}", f"{spent.cpu / theirs.cpu:.2f}x"]
        for engine, spent in (("crawler", ours), (f"Scrapy {version('scrapy')}", theirs))
    ]
    method = (
        f"One Scrapy spider crawls {pages:,} pages, each with one item and 25 duplicate links. "
        f"Medians of {options.rounds}, with start-up included."
    )
    return Table(method, ["Engine", "CPU ms a page", "Against Scrapy"], rows)
