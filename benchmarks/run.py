"""Runs the benchmarks and prints their tables as Markdown. It needs Linux.

    make bench
    make bench ONLY="speed broad" FLAGS="--entrants crawler,bare --rounds 1"

The other crawlers are installed on first need, into .venv/peers or the folder in $PEERS_VENV.
"""

import argparse
import contextlib
import signal
import sys
import tempfile
import time
from collections.abc import Callable

import archives
import broad
import conduct
import http2
import markdown_cpu
import peers
import rendering
import scale
import scrapy_bridge
import speed
import store_load
import workers
from entrants import LABELS
from needs import Missing
from options import Options
from processes import Failed
from tables import Table, machine

Benchmark = Callable[[Options], Table]

GROUPS: dict[str, list[Benchmark]] = {
    "speed": [speed.docs, speed.shop, speed.catalog, speed.xpath],
    "scale": [
        scale.startup,
        scale.idle,
        scale.resume,
        scale.hosts,
        scale.proxies,
        scale.view,
        scale.changes,
    ],
}
# Linux starts a child's peak memory at its parent's. So the tables that load libraries into this
# process come after all that report a peak.
BENCHMARKS: list[Benchmark] = [
    *GROUPS["speed"],
    speed.backlog,
    archives.archive,
    archives.replay_memory,
    http2.http2,
    broad.broad,
    conduct.conduct,
    *GROUPS["scale"],
    scrapy_bridge.scrapy,
    workers.workers,
    workers.fleet,
    store_load.long_queue,
    store_load.stores,
    rendering.rendering,
    rendering.rendering_memory,
    markdown_cpu.markdown,
]


def main() -> None:
    chosen, options = _parse_arguments()
    # Servers and crawls have sessions of their own, and end only if we live to end them.
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    pins = ", ".join(" ".join(pin) for pin in peers.versions().items())
    print(f"# Benchmarks\n\n{machine()}\n\nThe peers and `bare` run on {pins}.", flush=True)
    sys.exit(not all([_run(benchmark, options) for benchmark in chosen]))  # noqa: C419


def _run(benchmark: Benchmark, options: Options) -> bool:
    print(f"\n## {benchmark.__name__}\n", flush=True)
    began = time.monotonic()
    try:
        with tempfile.TemporaryDirectory(prefix="bench-") as folder, contextlib.chdir(folder):
            print(benchmark(options), flush=True)
    except Missing as missing:
        print(f"Skipped: {missing}", flush=True)
    except Failed as failure:
        print(f"Failed: {failure}", flush=True)
        return False
    print(f"{benchmark.__name__} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return True


def _parse_arguments() -> tuple[list[Benchmark], Options]:
    known = GROUPS | {benchmark.__name__: [benchmark] for benchmark in BENCHMARKS}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("tables", nargs="*", help=f"some of {', '.join(known)}; by default, all")
    add("--entrants", default=",".join(LABELS), help="by default, %(default)s")
    add("--rounds", type=int, default=3, help="runs behind each median (%(default)s)")
    add("--scale", type=float, default=1, help="times the pages; 0.02 makes a quick check")
    add(
        "--limit",
        type=float,
        default=18,
        help="a peer's seconds on shop, catalog and xpath (%(default)s)",
    )
    given = parser.parse_intermixed_args()
    entrants = tuple(given.entrants.lower().split(","))
    for kind, names, choices in ("table", given.tables, known), ("entrant", entrants, LABELS):
        if unknown := set(names) - set(choices):
            parser.error(f'there is no {kind} "{min(unknown)}"; choose from {", ".join(choices)}')
    if not all(number > 0 for number in (given.rounds, given.scale, given.limit)):
        parser.error("--rounds, --scale and --limit must be above 0")
    wanted = {benchmark for name in given.tables or known for benchmark in known[name]}
    options = Options(entrants, given.rounds, given.scale, given.limit)
    return [benchmark for benchmark in BENCHMARKS if benchmark in wanted], options


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
