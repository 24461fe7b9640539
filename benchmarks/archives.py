"""What writing an archive costs, and what replaying one saves."""

import contextlib
import importlib.util
from functools import partial
from pathlib import Path

import servers
import workloads
from entrants import Plan, entered, items
from needs import Missing
from options import Options
from processes import Failed, Process, medians
from speed import Speed
from tables import Table


def archive(options: Options) -> Table:
    pages, kept = options.scaled(4000, least=80), _archive_path()
    (path,) = workloads.catalog(pages)
    with servers.nginx(tls=True) as server:
        url = f"https://127.0.0.1:{server.port}{path}"
        plan = Plan([url], fields=workloads.CSS_FIELDS, per_host=32, timeout=60)
        trial = partial(_measure, plan, pages, server.environment)

        def recording() -> Speed:
            kept.unlink(missing_ok=True)
            return trial("--archive", kept)

        results = medians(options.rounds, trial, recording, partial(trial, "--replay", kept))
    rows = [
        [
            name,
            f"{one.cpu_ms:.2f}",
            f"{one.cpu_ms / results[0].cpu_ms:.2f}x",
            f"{one.pages_a_second:,.0f}",
            f"{one.peak_mb:,.0f}",
        ]
        for name, one in zip(("Plain", "`--archive`", "`--replay`"), results, strict=True)
    ]
    method = (
        f"The {pages:,} pages of `catalog`, whose archive has {kept.stat().st_size / 1e6:,.0f} MB. "
        f"Medians of {options.rounds}, with start-up and the replay's index included."
    )
    return Table(method, ["", "CPU ms a page", "Against plain", "Pages a second", "Peak MB"], rows)


def replay_memory(options: Options) -> Table:
    pages, kept = options.scaled(100_000, least=25), _archive_path()
    (path,) = workloads.shop(pages)
    with servers.nginx() as server:
        plan = Plan([f"http://127.0.0.1:{server.port}{path}"], per_host=32, timeout=60)
        recorded = _measure(plan, pages, {}, "--archive", kept)
    replayed = _measure(plan, pages, {}, "--replay", kept)
    rows = [
        [name, f"{one.cpu_ms:.2f}", f"{one.peak_mb:,.0f}"]
        for name, one in (("`--archive`", recorded), ("`--replay`", replayed))
    ]
    return Table(f"{pages:,} pages of `shop`. One run.", ["", "CPU ms a page", "Peak MB"], rows)


def _archive_path() -> Path:
    if not importlib.util.find_spec("fastwarc"):
        raise Missing("it needs the extra `archive`")
    return Path("pages.warc.gz").absolute()


def _measure(plan: Plan, pages: int, environment: dict[str, str], *flags: object) -> Speed:
    with contextlib.ExitStack() as stack:
        words = stack.enter_context(entered("crawler", plan))
        run = stack.enter_context(Process([*words, *flags], environment=environment))
        run.finish()
        if (found := sum(all(map(item.get, plan.fields)) for item in items())) != pages:
            raise Failed(f"{flags} gave {found:,} whole items, and not {pages:,}")
    seconds, cpu, peak_mb = run.cost
    return Speed(pages, 1000 * cpu / pages, pages / seconds, peak_mb)
