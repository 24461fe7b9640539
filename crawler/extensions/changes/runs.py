"""Begins and ends the runs of a job that repeats.

The job's facts say where it stands: `run` is the number of the present run, `over` that of the last
one whose outputs were written, and `baseline` names the logs that the next comparison reads.
"""

from __future__ import annotations

import asyncio
import secrets

from crawler.config.settings import Settings
from crawler.extensions.changes.compare import compare
from crawler.model.encoding import encode
from crawler.model.errors import CrawlError, MissedExpectation, UsageError
from crawler.output.export.outputs import Output, for_each_output
from crawler.store.history import RunSummary, read_runs
from crawler.store.protocol import NamespaceChanges, Store

_WAIT_FOR_OTHERS = 12.0  # a little longer than a killed process still counts
_RECHECK = 0.25


class Changes:
    """A run's changes, for an output to read as it would read items."""

    def __init__(self, store: Store, summary: RunSummary) -> None:
        self._store, self._log = store, f"{summary.log}:changes"

    async def items(self, after: int, limit: int) -> list[tuple[int, str]]:
        return await self._store.runs.read(self._log, after, limit)


async def begin_run(store: Store, settings: Settings) -> bool:
    """Make the job's next run ready, unless one is under way. True if it begins afresh."""
    facts, totals = (await store.namespaces("job"))[0], await store.counts()
    if "run" not in facts:
        if totals.get("queued") or totals.get("pages") or "started" in facts:
            await store.note("untracked", "yes")  # what it has so far came with no pages noted
        await store.runs.enter(0, [])
        if "started" not in facts or totals.get("queued"):
            return False
        await end_run(store, settings, [], None)
    deadline = store.now() + _WAIT_FOR_OTHERS
    while True:
        facts = (await store.namespaces("job"))[0]
        run, in_use = int(facts["run"]), [summary.log for summary in await read_runs(store)]
        logs = [f"{log}:changes" for log in in_use]
        logs += [f"{facts.get('baseline')}:{name}" for name in ("items", "pages")]
        is_over = facts.get("over") == facts["run"]
        if await store.runs.enter(run if is_over else 0, logs):
            return is_over
        if store.now() > deadline:
            raise UsageError(f'another process is still ending run {run} of job "{store.name}"')
        await asyncio.sleep(_RECHECK)


async def end_run(
    store: Store, settings: Settings, outputs: list[Output], error: CrawlError | None
) -> CrawlError | None:
    """Compare the run with the baseline, and write the changes. Gives what was wrong with it.

    Nothing counts until the last step, so a run that is cut off here is compared again.
    """
    facts, runs = (await store.namespaces("job"))[0], await read_runs(store)
    if facts.get("over") == facts["run"]:  # another process of the fleet was quicker
        if runs and runs[-1].rejected:
            return error or MissedExpectation(runs[-1].rejected)
        await for_each_output(outputs, lambda output: output.finish(Changes(store, runs[-1])))
        return error
    items = (await store.counts()).get("items", 0)
    summary = RunSummary(int(facts["run"]), store.now(), secrets.token_hex(6), items)
    if error is None:
        await compare(store, facts, settings, summary)
        most = settings.config.expect.max_removed_ratio
        if most is not None and summary.removed > most * summary.baseline:
            error = MissedExpectation(
                f"`expect` was missed: max_removed_ratio is {most:g}, and {summary.removed:,} of "
                f"{summary.baseline:,} items would be removed"
            )
    if error is None:
        await for_each_output(outputs, lambda output: output.finish(Changes(store, summary)))
    summary.rejected = str(error or "")
    forgotten = runs[: max(0, len(runs) + 1 - settings.config.changes.keep)]
    changes: NamespaceChanges = {"job": {"over": facts["run"]}}
    changes["runs"] = {facts["run"]: encode(summary)}
    changes["runs"].update(dict.fromkeys(str(one.run) for one in forgotten))
    if error is None:
        changes["job"]["baseline"] = summary.log
    await store.runs.end(summary.run, changes)
    return error
