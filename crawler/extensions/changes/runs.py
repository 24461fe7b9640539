"""Begins and ends the runs of a job that repeats."""

from __future__ import annotations

import asyncio
import logging
import secrets
import shlex

import msgspec
from msgspec.structs import replace

from crawler.engine.extension import RunOptions
from crawler.extensions.changes.compare import BASELINE_LOGS, compare
from crawler.extensions.changes.delivery import deliver
from crawler.extensions.changes.values import Values
from crawler.extensions.site.signs import is_site_spider
from crawler.model.encoding import encode
from crawler.model.errors import CrawlError, MissedExpectation, UsageError
from crawler.model.stored_request import StoredRequest
from crawler.store.batch import NamespaceChanges
from crawler.store.facts import FACTS, Facts, is_finished, note_facts, read_facts, unfinished
from crawler.store.history import RunSummary, read_runs
from crawler.store.protocol import Store

_WAIT_FOR_OTHERS = 12.0  # a little longer than a killed process still counts
_RECHECK = 0.25

log = logging.getLogger("crawler")


async def begin_run(store: Store, options: RunOptions) -> None:
    """Make the job's next run ready, unless one is under way."""
    facts, totals = await read_facts(store), await store.counts()
    if not facts.run:
        if unfinished(totals) or totals.get("pages") or facts.started:
            await note_facts(store, Facts(untracked="yes"))
        await store.runs.enter(0, [])
        if await is_finished(store):
            await end_run(store, replace(options, outputs=[], changes=[]), None)
    deadline = store.now() + _WAIT_FOR_OTHERS
    while True:
        facts = await read_facts(store)
        run = facts.run or 1
        logs = [f"{summary.log}:changes" for summary in await read_runs(store)]
        logs += [f"{facts.baseline}:{name}" for name in BASELINE_LOGS]
        is_over = facts.over == run
        if is_over:
            await _refuse_to_drop_replays(store)
        if options.changes:
            await note_facts(store, Facts(changes_due=run + is_over))
        if await store.runs.enter(run if is_over else 0, logs):
            return
        if store.now() > deadline:
            raise UsageError(f'another process is still ending run {run} of job "{store.name}"')
        await asyncio.sleep(_RECHECK)


async def _refuse_to_drop_replays(store: Store) -> None:
    """The next run fetches every page again, but need not make the same POST."""
    if not unfinished(await store.counts()):
        return
    queued = [_is_replayed_action(text) async for text in store.requests()]
    if count := sum(queued):
        raise UsageError(
            f'job "{store.name}" has {count} replayed request(s) that a new run would drop unsent. '
            f"Send them first, with: crawl run --job {shlex.quote(store.name)}"
        )


def _is_replayed_action(text: str) -> bool:
    request = msgspec.json.decode(text, type=StoredRequest)
    return request.replayed_at is not None and not request.spec.repeatable


async def end_run(store: Store, options: RunOptions, error: CrawlError | None) -> CrawlError | None:
    """Compare the run with the baseline, and write the changes. Gives what was wrong with it.

    Nothing counts until the last step, so a run that is cut off here is compared again.
    """
    settings, facts, runs = options.settings, await read_facts(store), await read_runs(store)
    if facts.over == facts.run:  # another process of the fleet was quicker
        if runs and runs[-1].rejected:
            return error or MissedExpectation(runs[-1].rejected)
        await deliver(store, runs[-1], options)
        if options.changes:
            await note_facts(store, Facts(baseline=runs[-1].log))  # that one may have had no file
        return error
    items = (await store.counts()).get("items", 0)
    summary = RunSummary(facts.run or 1, store.now(), secrets.token_hex(6), items)
    if error is None:
        values = Values(settings, is_site_spider(options.spider))
        await compare(store, facts, settings, values, summary)
        most = settings.config.expect.max_removed_ratio
        if most is not None and summary.removed > most * summary.baseline:
            error = MissedExpectation(
                f"`expect` was missed: max_removed_ratio is {most:g}, and {summary.removed:,} of "
                f"{summary.baseline:,} items would be removed"
            )
    if error is None:
        await deliver(store, summary, options)
    summary.rejected = str(error or "")
    if is_owed := not error and facts.changes_due == summary.run and not options.changes:
        log.warning(
            "run %d began with --changes and has ended without, so the next run reports its "
            "changes too",
            summary.run,
        )
    forgotten = runs[: max(0, len(runs) + 1 - settings.config.changes.keep)]
    over = Facts(over=summary.run, baseline=None if error or is_owed else summary.log)
    changes: NamespaceChanges = {FACTS: {**over.stored()}}
    changes["runs"] = {str(summary.run): encode(summary)}
    changes["runs"].update(dict.fromkeys(str(one.run) for one in forgotten))
    await store.runs.end(summary.run, changes)
    return error
