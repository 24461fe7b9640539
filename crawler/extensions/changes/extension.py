"""`--again`: begins a run, notes what each page gave, and ends the run with a comparison."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from crawler.engine.extension import Attempt, Ending, Extension, Output, RunOptions
from crawler.extensions.changes.records import (
    BARRING,
    PAGE_LOG,
    PASSING,
    START,
    Mark,
    PageRecord,
    fetch_record,
    final_page,
    page_id,
    redirect_record,
    requested_page,
)
from crawler.extensions.changes.runs import begin_run, end_run
from crawler.extensions.site.copies import canonical_of
from crawler.extensions.site.spider import SiteSpider
from crawler.model.encoding import encode
from crawler.model.errors import CrawlError, Failure, UsageError
from crawler.model.task import Task
from crawler.scheduler.outcomes import DELIVER, Dead, Decision, Skip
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
        self._strip = options.settings.without_ignored
        self._refusals: WeakKeyDictionary[Task, Mark] = WeakKeyDictionary()
        self._site = options.spider if isinstance(options.spider, SiteSpider) else None
        self._canonicals: WeakKeyDictionary[Task, str | None] = WeakKeyDictionary()

    async def open(self, store: Store) -> None:
        if self.options.again:
            await begin_run(store, self.options)
        else:
            await store.runs.enter(0, [])
        facts = await read_facts(store)
        self._is_replay = facts.over == facts.run  # whose items the next run reports

    async def conclude(
        self, store: Store, ending: Ending, error: CrawlError | None
    ) -> CrawlError | None:
        if self._is_replay or (ending != "finished" and await store.processes()):
            return error  # the last process to leave ends the run
        return await end_run(store, self.options, error)

    async def transform(self, attempt: Attempt) -> Decision | None:
        """A callback may ask for an answer whose status would otherwise make a dead letter."""
        if attempt.response and attempt.response.status >= 400:
            self._refusals[attempt.task] = Mark.of_status(attempt.response.status)
        elif self._refusals:
            self._refusals.pop(attempt.task, None)
        if self._site and attempt.response:
            self._canonicals[attempt.task] = canonical_of(attempt.response)
        return DELIVER

    def on_fetch(self, task: Task, caller: Task | None, failure: Failure | None) -> None:
        page = final_page(caller, self._strip) if caller else START
        record = fetch_record(task, page, failure, self._strip)
        record.mark = record.mark or self._refusals.get(task, Mark.READ)
        self._add(record)

    def on_output(self, output: Output) -> None:
        page, mark = self._page_of(output)
        if output.stop_reason:
            mark = Mark.FAILED  # it may have had more to yield
        links = list(dict.fromkeys(page_id(*link) for link in output.links or ()))
        record = PageRecord(page, links, len(output.entry.items), mark)
        for link in output.skipped:
            if link.reason in PASSING:
                self._note_passed(record, link.url, link.reason, output.task)
        output.entry.lines.append((PAGE_LOG, encode(record)))

    def on_end(self, task: Task, failure: Dead | Skip | None) -> None:
        if isinstance(failure, Skip) and failure.reason in BARRING:
            for page in {requested_page(task.spec, self._strip), final_page(task, self._strip)}:
                self._add(PageRecord(page, [], 0, Mark.BARRED))
        elif isinstance(failure, Skip) and failure.reason in PASSING:
            self._add(PageRecord(requested_page(task.spec, self._strip), [], 0, Mark.PASSED))
        elif task.hops and (record := redirect_record(task, self._strip)):
            self._add(record)

    def _note_passed(self, record: PageRecord, url: str, reason: str, task: Task | None) -> None:
        if (page := page_id(self._strip(url))) != record.page:
            record.passed.append(page)
        elif task and not record.items:
            canonical = self._canonicals.get(task) if reason == "copy" else None
            record.stands_for = page_id(self._strip(canonical)) if canonical else page

    def _add(self, record: PageRecord) -> None:
        self.services.add(Entry(lines=[(PAGE_LOG, encode(record))]))

    def _page_of(self, output: Output) -> tuple[str, Mark]:
        if (task := output.task) is None:
            # What came from outside any call last time may not come this time.
            return START, Mark.READ if output.source == "start" else Mark.FAILED
        if output.source == "errback":
            return requested_page(task.spec, self._strip), Mark.FAILED
        mark = Mark.REPEATED if task.spec.dont_filter else Mark.READ
        mark = Mark.FAILED if task.is_partly_read else self._refusals.get(task, mark)
        return final_page(task, self._strip), mark
