"""What a page costs the Redis server."""

from typing import Any

import jobs
import servers
from options import Options
from processes import Process
from tables import Table


def redis(options: Options) -> Table:
    from redis import Redis

    pages, queued = 10 * options.scaled(5000), options.scaled(100_000)
    with servers.tree_site() as (port,), servers.redis() as url:
        client: Any = Redis.from_url(url)
        empty = client.info()

        def each(count: int, *names: str) -> float:
            now = client.info()
            return float(sum(now[name] - empty[name] for name in names) / count)

        seconds = jobs.crawl(10, pages // 10, port, {"store": url}).seconds
        calls = client.info("commandstats")["cmdstat_evalsha"]["calls"]
        traffic = each(pages, "total_net_input_bytes", "total_net_output_bytes")
        key = client.memory_usage("crawl:{bench}:seen") / pages
        figures = {
            "Round trips": f"{calls / seconds:.0f} a second, {calls / pages:.3f} a page",
            "Commands, run inside those": f"{each(pages, 'total_commands_processed'):.1f} a page",
            "Traffic": f"{traffic:.0f} bytes a page",
            "Redis's CPU": f"{each(pages, 'used_cpu_sys', 'used_cpu_user') * 1e6:.0f} µs a page",
            "Memory for a finished page": f"{each(pages, 'used_memory'):.0f} bytes",
            "Of that, its duplicate key": f"{key:.0f} bytes",
        }
        client.flushall()
        slow = {"store": url, "defaults": {"rate": "1/h"}}
        with Process(jobs.command(slow, port=port, hosts=1, pages=0, listed=queued)) as run:
            run.wait_until(lambda: client.hexists("crawl:{bench}:shelf:job", "started"), every=0.5)
            figures["Memory for a queued URL"] = f"{each(queued, 'used_memory'):.0f} bytes"
    method = f"One crawl of {pages:,} pages, with Redis {empty['redis_version']}."
    return Table.of_figures(method, figures)
