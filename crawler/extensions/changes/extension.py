"""`--again`: begins a run, notes what each page gave, and ends the run with a comparison."""

from __future__ import annotations

from crawler.engine.extension import Ending, Extension, Output, RunOptions
from crawler.extensions.changes.records import (
    PAGE_LOG,
    START,
    Doubt,
    PageRecord,
    final_page,
    page_id,
    redirect_record,
    requested_page,
)
from crawler.extensions.changes.runs import begin_run, end_run
from crawler.model.encoding import encode
from crawler.model.errors import CrawlError, UsageError
from crawler.model.task import Task
from crawler.scheduler.outcomes import Dead, Skip
from crawler.store.batch import Entry
from crawler.store.facts import read_facts
from crawler.store.protocol import Store


class Changes(Extension):
    sees_links = True

    def __init__(self, options: RunOptions) -> None:
        super().__init__(options)
        if options.again and (options.job is None or not options.settings.config.keep_items):
            raise UsageError(
                "--again compares the runs of one job, so it needs --job NAME and `keep_items`"
            )
        if options.changes and not options.again:
            raise UsageError("--changes needs --again, which makes the runs that are compared")

    async def open(self, store: Store) -> None:
        if self.options.again:
            await begin_run(store, self.options.settings)
        else:
            await store.runs.enter(0, [])
        facts = await read_facts(store)
        self._is_replay = facts.over == facts.run  # whose items the next run reports

    async def conclude(
        self, store: Store, ending: Ending, error: CrawlError | None
    ) -> CrawlError | None:
        if self._is_replay or (ending != "finished" and await store.processes()):
            return error  # the last process to leave ends the run
        return await end_run(store, self.options.settings, self.options.changes, error)

    def on_output(self, output: Output) -> None:
        page, doubt = self._page_of(output)
        if output.stop_reason:
            doubt = Doubt.ALWAYS  # it may have had more to yield
        links = list(dict.fromkeys(page_id(*link) for link in output.links or ()))
        record = PageRecord(page, links, len(output.entry.items), doubt)
        output.entry.lines.append((PAGE_LOG, encode(record)))

    def on_end(self, task: Task, failure: Dead | Skip | None) -> None:
        if task.hops and (record := redirect_record(task, self.options.settings.without_ignored)):
            self.services.add(Entry(lines=[(PAGE_LOG, encode(record))]))

    def _page_of(self, output: Output) -> tuple[str, Doubt]:
        task, strip = output.task, self.options.settings.without_ignored
        if task is None:
            # What came from outside any call last time may not come this time.
            return START, Doubt.NONE if output.source == "start" else Doubt.ALWAYS
        if output.source == "errback":
            return requested_page(task.spec, strip), Doubt.ALWAYS
        return final_page(task, strip), Doubt.IF_CUT_SHORT if task.spec.dont_filter else Doubt.NONE
