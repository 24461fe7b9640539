"""What `--workers 2` gains on SQLite, when callbacks are heavy."""

from functools import partial

import jobs
import servers
from options import Options
from processes import medians
from tables import Table


def workers(options: Options) -> Table:
    pages, rows = 40 * options.scaled(50), []
    with servers.tree_site() as (port,):
        for hosts in 1, 40:
            run = partial(jobs.crawl, hosts, pages // hosts, port, work=0.01)
            one, two = medians(options.rounds, run, partial(run, flags=["--workers", "2"]))
            times = [f"{cost.seconds:.1f} s" for cost in (one, two)]
            ratios = f"{one.seconds / two.seconds:.2f}x", f"{two.cpu / one.cpu:.2f}x"
            rows.append([str(hosts), *times, *ratios])
    method = (
        f"{pages:,} pages, with a callback that uses 10 ms of CPU. Start-up is included. "
        f"Medians of {options.rounds}."
    )
    return Table(method, ["Hosts", "One process", "Two workers", "Speed", "CPU"], rows)
