"""`crawl status`, `export`, `changes`, `report` and `jobs`."""

from __future__ import annotations

import json
import sys
import time
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from crawler.cli.options import chosen_job, from_here, job_flags, sources_of
from crawler.cli.terminal import confirm, console, print_table, say
from crawler.config.units import format_size, parse_duration
from crawler.engine.downloads import remove_job
from crawler.extensions.changes.delivery import ChangeLog
from crawler.model.errors import CrawlError, UsageError, suggestion
from crawler.model.masking import printable_lines
from crawler.output.export.names import Placeholders
from crawler.output.export.outputs import Output, for_each_output, open_outputs
from crawler.output.observe import summary
from crawler.output.observe.report import render_report
from crawler.output.observe.status import read_status
from crawler.store.catalog import open_catalog
from crawler.store.facts import read_facts
from crawler.store.history import read_runs
from crawler.store.letters import iso_time
from crawler.store.protocol import Catalog, ItemSource, Store


async def status(options: Namespace) -> None:
    async with chosen_job(options) as store:
        found = await read_status(store)
        flags = job_flags(options, found.job)
        found.command = from_here(found.command, options)
        notes = [] if options.json else await summary.notes(found, store, flags)
        notes += filter(None, [summary.shell_note(found)])
    if options.json:
        return print(json.dumps(msgspec.to_builtins(found)))
    from crawler.output.observe.view import domain_table

    lines = [f"Job {found.job} of spider {found.spider} is {found.state}", *summary.figures(found)]
    lines += [f"  {'process':<13} {name}" for name in found.processes]
    print(printable_lines("\n".join(lines)))
    if found.domains:
        print()
        console(stderr=False).print(domain_table(found.domains))
    return say("\n".join(["", *notes, *summary.next_steps(found, flags, False)]))


async def export(options: Namespace) -> None:
    outputs = _outputs(options.output, options)
    async with chosen_job(options) as store:
        count = (await store.counts()).get("items", 0)
        if count and not await store.items(0, 1):
            raise CrawlError(f'job "{store.name}" has no items left: they went to its sinks')
        await _write(outputs, store, await _placeholders(store))
    say(f"Wrote {summary.plural(count, 'item')} to {', '.join(o.name for o in outputs)}")


async def changes(options: Namespace) -> None:
    outputs = _outputs(options.output or ["-"], options)
    async with chosen_job(options) as store:
        runs = {run.run: run for run in await read_runs(store)}
        if not runs:
            raise UsageError(f'no run of job "{store.name}" has been compared; run it with --again')
        if (run := runs.get(options.run or max(runs))) is None:
            raise UsageError(
                f"run {options.run} is not kept; choose from {min(runs)} to {max(runs)}"
            )
        if run.rejected:
            raise CrawlError(f"run {run.run} wrote no changes: {run.rejected}")
        values = (await _placeholders(store, run.run)).for_changes()
        await _write(outputs, ChangeLog(store, run), values)
    say(f"Run {run.run}: " + ", ".join(f"{count:,} {name}" for name, count in run.changes.items()))


def _outputs(names: list[str], options: Namespace) -> list[Output]:
    sources = sources_of(options)
    return open_outputs(names, sources.store(), sources.csv_formula_guard())


async def _placeholders(store: Store, run: int | None = None) -> Placeholders:
    return Placeholders.of(store.name, await read_facts(store), run)


async def _write(outputs: list[Output], source: ItemSource, values: Placeholders) -> None:
    async def write(output: Output) -> None:
        with closing(output):
            output.fill_name(values)
            output.check()
            await output.finish(source)

    await for_each_output(outputs, write)


async def report(options: Namespace) -> None:
    async with chosen_job(options) as store:
        page = await render_report(store)
    if options.output == "-":
        sys.stdout.buffer.write(page.encode())  # the page says that it is UTF-8
        return None
    try:
        Path(options.output).write_text(page, encoding="utf-8")
    except OSError as error:
        raise CrawlError(f"cannot write {options.output}: {error.strerror}") from None
    return say(f"Wrote {options.output}")


async def jobs(options: Namespace) -> None:
    async with open_catalog(sources_of(options).store()) as catalog:
        found = [await _facts(catalog, *job) for job in (await catalog.names()).items()]
        if options.remove or options.remove_older_than:
            return await _remove(catalog, found, options)
    for job in found if options.json else ():
        print(json.dumps(job | {"last_run": iso_time(job["last_run"])}))
    if not found:
        say("There is no job yet; start one with `crawl run`")
    elif not options.json:
        header = "job", "state", "last run", "pages", "items", "queued", "dead", "size"
        print_table(header, map(_row, found))
    return None


def _row(job: dict[str, Any]) -> list[object]:
    counts = [f"{job[name]:,}" for name in ("pages", "items", "queued", "dead_letters")]
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(job["last_run"]))
    return [job["job"], job["state"], when, *counts, format_size(job["bytes"])]


async def _facts(catalog: Catalog, name: str, last_run: float) -> dict[str, Any]:
    facts: dict[str, Any] = {"job": name, "state": "unreadable", "last_run": last_run}
    facts |= dict.fromkeys(("pages", "items", "queued", "dead_letters", "bytes"), 0)
    try:
        store = await catalog.open(name)
        try:
            found = await read_status(store, 0)
            facts |= {"state": found.state, "pages": found.pages, "items": found.items}
            facts |= {"queued": found.queued, "dead_letters": sum(found.dead_letters.values())}
            facts["bytes"] = await store.size()
        finally:
            await store.close()
    except CrawlError as error:
        say(str(error))
    return facts


async def _remove(catalog: Catalog, found: list[dict[str, Any]], options: Namespace) -> None:
    known = [job["job"] for job in found]
    names = list(dict.fromkeys(options.remove))
    for name in names:
        if name not in known:
            raise UsageError(f'there is no job "{name}"{suggestion(name, known[-20:])}')
    if options.remove_older_than:
        try:
            before = time.time() - parse_duration(options.remove_older_than)
        except ValueError as error:
            raise UsageError(f"--remove-older-than: {error}") from None
        old = (job for job in found if job["last_run"] < before and job["state"] != "running")
        names += [job["job"] for job in old if job["job"] not in names]
    if names:
        confirm(f"Remove {', '.join(names)}, with all items and dead letters?", options.yes)
    for name in names:
        await remove_job(catalog, name)
    say(f"Removed {summary.plural(len(names), 'job')}")
