"""What `--workers 2` gains on each store, when callbacks are heavy."""

from functools import partial

import jobs
import servers
from options import Options
from processes import medians
from tables import Table


def workers(options: Options) -> Table:
    return _compare(options, "SQLite", ".crawl", 40 * options.scaled(50), work=0.01)


def fleet(options: Options) -> Table:
    with servers.redis() as url:
        return _compare(options, "Redis", url, 40 * options.scaled(100), work=0.005)


def _compare(options: Options, kind: str, store: str, pages: int, work: float) -> Table:
    rows = []
    with servers.tree_site() as (port,):
        for hosts in 1, 40:
            run = partial(jobs.crawl, hosts, pages // hosts, port, {"store": store}, work=work)
            one, two = medians(options.rounds, run, partial(run, flags=["--workers", "2"]))
            times = [f"{cost.seconds:.1f} s" for cost in (one, two)]
            ratios = f"{one.seconds / two.seconds:.2f}x", f"{two.cpu / one.cpu:.2f}x"
            rows.append([str(hosts), *times, *ratios])
    method = (
        f"{pages:,} pages on {kind}, with a callback that uses {work * 1000:g} ms of CPU. "
        f"Medians of {options.rounds}, with start-up included."
    )
    return Table(method, ["Hosts", "One process", "Two workers", "Speed", "CPU"], rows)
