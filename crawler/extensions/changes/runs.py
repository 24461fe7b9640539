"""Begins and ends the runs of a job that repeats."""

from __future__ import annotations

import asyncio
import secrets

from crawler.config.settings import Settings
from crawler.extensions.changes.compare import compare
from crawler.model.encoding import encode
from crawler.model.errors import CrawlError, MissedExpectation, UsageError
from crawler.output.export.outputs import Output, for_each_output
from crawler.store.batch import NamespaceChanges
from crawler.store.facts import FACTS, Facts, is_finished, note_facts, read_facts, unfinished
from crawler.store.history import RunSummary, read_runs
from crawler.store.protocol import Store

_WAIT_FOR_OTHERS = 12.0  # a little longer than a killed process still counts
_RECHECK = 0.25


class ChangeLog:
    """A run's changes, for an output to read as it would read items."""

    def __init__(self, store: Store, summary: RunSummary) -> None:
        self._store, self._log = store, f"{summary.log}:changes"

    async def items(self, after: int, limit: int) -> list[tuple[int, str]]:
        return await self._store.lines(self._log, after, limit)


async def begin_run(store: Store, settings: Settings) -> None:
    """Make the job's next run ready, unless one is under way."""
    facts, totals = await read_facts(store), await store.counts()
    if not facts.run:
        if unfinished(totals) or totals.get("pages") or facts.started:
            await note_facts(store, Facts(untracked="yes"))
        await store.runs.enter(0, [])
        if not await is_finished(store):
            return
        await end_run(store, settings, [], None)
    deadline = store.now() + _WAIT_FOR_OTHERS
    while True:
        facts = await read_facts(store)
        run = facts.run or 1
        logs = [f"{summary.log}:changes" for summary in await read_runs(store)]
        logs += [f"{facts.baseline}:{name}" for name in ("items", "pages")]
        if await store.runs.enter(run if facts.over == run else 0, logs):
            return
        if store.now() > deadline:
            raise UsageError(f'another process is still ending run {run} of job "{store.name}"')
        await asyncio.sleep(_RECHECK)


async def end_run(
    store: Store, settings: Settings, outputs: list[Output], error: CrawlError | None
) -> CrawlError | None:
    """Compare the run with the baseline, and write the changes. Gives what was wrong with it.

    Nothing counts until the last step, so a run that is cut off here is compared again.
    """
    facts, runs = await read_facts(store), await read_runs(store)
    if facts.over == facts.run:  # another process of the fleet was quicker
        if runs and runs[-1].rejected:
            return error or MissedExpectation(runs[-1].rejected)
        await for_each_output(outputs, lambda output: output.finish(ChangeLog(store, runs[-1])))
        return error
    items = (await store.counts()).get("items", 0)
    summary = RunSummary(facts.run or 1, store.now(), secrets.token_hex(6), items)
    if error is None:
        await compare(store, facts, settings, summary)
        most = settings.config.expect.max_removed_ratio
        if most is not None and summary.removed > most * summary.baseline:
            error = MissedExpectation(
                f"`expect` was missed: max_removed_ratio is {most:g}, and {summary.removed:,} of "
                f"{summary.baseline:,} items would be removed"
            )
    if error is None:
        await for_each_output(outputs, lambda output: output.finish(ChangeLog(store, summary)))
    summary.rejected = str(error or "")
    forgotten = runs[: max(0, len(runs) + 1 - settings.config.changes.keep)]
    over = Facts(over=summary.run, baseline=None if error else summary.log)
    changes: NamespaceChanges = {FACTS: {**over.stored()}}
    changes["runs"] = {str(summary.run): encode(summary)}
    changes["runs"].update(dict.fromkeys(str(one.run) for one in forgotten))
    await store.runs.end(summary.run, changes)
    return error
