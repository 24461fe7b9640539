"""`crawl run`."""

from __future__ import annotations

import contextlib
import functools
import logging
import time
from argparse import Namespace

import msgspec

from crawler.cli import tuning
from crawler.cli.loading.targets import apply_project, without_feeds
from crawler.cli.main import INTERRUPTED
from crawler.cli.options import job_flags, resume_command, sources_of
from crawler.cli.progress import showing_progress
from crawler.cli.resuming import invoke
from crawler.cli.stopping import stopping_on_signals
from crawler.cli.terminal import report_error, say
from crawler.cli.workers import STORE_AWAY, Supervisor, obey_supervisor
from crawler.config.environment import warn_once
from crawler.config.units import format_duration
from crawler.engine.crawl import Crawl, open_crawl
from crawler.engine.extension import Ending
from crawler.engine.options import RunOptions
from crawler.extensions.needed import needed
from crawler.model.errors import CrawlError, UsageError
from crawler.model.extras import need_extra
from crawler.output.export.outputs import Stdout, open_outputs
from crawler.output.observe import summary
from crawler.output.observe.cores import usable_cores
from crawler.output.observe.status import Status, read_status
from crawler.store.catalog import is_server
from crawler.store.protocol import Lost

_WORTH_WORKERS = 2.0  # seconds; a shorter run would spend what they gain on starting them
_HEADLINES = {
    "finished": "finished",
    "max_pages": "reached --max-pages",
    "stopped": "stopped",
    "interrupted": "stopped",
}


async def run(options: Namespace) -> int:
    try:
        return await _run(options)
    except Lost as error:
        if not options.worker:
            raise
        say(str(error), logging.WARNING)
        return STORE_AWAY


async def _run(options: Namespace) -> int:
    tuning.settle_in()
    spider, invocation = await invoke(options)
    sources = sources_of(options, spider)
    run_options = RunOptions(spider, sources, sources.load(), options.job, options.fresh)
    run_options.max_pages, run_options.max_depth, run_options.cache = (
        options.max_pages,
        options.max_depth,
        options.cache,
    )
    run_options.max_items, run_options.max_time = options.max_items, options.max_time
    run_options.archive, run_options.replay = options.archive, options.replay
    run_options.worker, run_options.facts = options.worker, invocation.facts
    run_options.facts.workers, run_options.facts.cores = options.workers or 1, usable_cores()
    config = run_options.settings.config
    names = without_feeds(spider, options.output)
    run_options.outputs = open_outputs(names, config.store, config.csv_formula_guard)
    if not options.worker:
        run_options.again = options.again
        run_options.changes = open_outputs(options.changes, config.store, config.csv_formula_guard)
        run_options.command = functools.partial(resume_command, options)
    apply_project(run_options)
    async with open_crawl(run_options, needed) as crawl:
        if options.worker:
            with stopping_on_signals(crawl, crawl.stop, "") as stop:
                obey_supervisor(stop, may_outlive=is_server(config.store))
                return INTERRUPTED if await crawl.run() == "interrupted" else 0
        invocation.point_out_changes()
        return await attend(crawl, options, Supervisor(crawl, options) if options.workers else None)


async def attend(crawl: Crawl, options: Namespace, supervisor: Supervisor | None = None) -> int:
    """Run a crawl for a person: with progress, signals and a summary."""
    store, began = crawl.store, time.monotonic()
    resume = crawl.options.command(store.name) if crawl.options.command else ""
    async with contextlib.AsyncExitStack() as stack:
        if getattr(options, "metrics_port", None):
            await stack.enter_async_context(_metrics(crawl, options))
        _announce(crawl, before := await read_status(store, 0))
        warn_once(crawl.options.settings.unused_proxy_notice)
        stack.enter_context(stopping_on_signals(crawl, (supervisor or crawl).stop, resume))
        await stack.enter_async_context(showing_progress(store, options))
        try:
            ending = await (supervisor or crawl).run()
        except CrawlError as error:
            await stack.aclose()
            report_error(error)
            if resume and not isinstance(error, UsageError):
                say(f"Resume with: {resume}", logging.ERROR)
            return error.exit_code
    return await _conclude(crawl, options, ending, time.monotonic() - began, before)


def _announce(crawl: Crawl, status: Status) -> None:
    if crawl.is_new:
        say(f"Job {status.job}", event="job")
    elif status.state == "finished":
        say(
            f"Job {status.job} is finished and nothing was replayed, so nothing is fetched; "
            "--again starts its next run, and --fresh starts it over",
            logging.WARNING,
        )
    else:
        verb = "Joining" if crawl.store.shared and status.processes else "Resuming"
        say(f"{verb} job {status.job}, with {status.queued:,} queued", event="job")


async def _conclude(
    crawl: Crawl, options: Namespace, ending: Ending, took: float, before: Status
) -> int:
    run_options, store = crawl.options, crawl.store
    error = await crawl.conclude(ending)
    status = await read_status(store)
    if status.state == "running":  # other processes are still at it, or about to leave
        status.state = "finished" if ending == "finished" else "stopped"
    status.command = run_options.command(store.name) if run_options.command else None
    lines = [f"Job {status.job} {_HEADLINES[ending]} after {format_duration(took)}"]
    lines += summary.figures(status)
    if not status.items and not (error and summary.all_failed(status)):
        lines.append(f"Nothing was scraped: {await summary.why_no_items(status, store)}")
    files = [output.name for output in run_options.outputs if not isinstance(output, Stdout)]
    if status.items and files:
        lines.append(f"The items are in {', '.join(files)}")
    if note := summary.shell_note(status):
        lines.append(note)
    if note := summary.default_rate_note(status, run_options.settings):
        lines.append(note)
    if took > _WORTH_WORKERS and (note := summary.cpu_note(status, before)):
        lines.append(note)
    lines += await summary.notes(status, store, job_flags(options, status.job))
    is_exported = bool(run_options.outputs or run_options.spider.sinks)
    lines += summary.next_steps(status, job_flags(options, status.job), is_exported)
    say("\n".join(lines), event="summary", status=msgspec.to_builtins(status))
    if error:
        raise error
    if ending == "interrupted" and options.quiet and status.command:
        say(f"Resume with: {status.command}", logging.ERROR)
    return INTERRUPTED if ending == "interrupted" else 0


def _metrics(crawl: Crawl, options: Namespace) -> contextlib.AbstractAsyncContextManager[None]:
    need_extra("--metrics-port", "metrics", "prometheus_client")
    from crawler.output.observe.metrics import serve_metrics

    return serve_metrics(crawl.store, options.metrics_host, options.metrics_port)
