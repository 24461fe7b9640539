"""A run: opens its job, works in it until it ends, and finishes its outputs."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from crawler.engine.downloads import remove_job, remove_parts
from crawler.engine.early_stop import EarlyStop
from crawler.engine.engine import Engine
from crawler.engine.extension import Ending, Extensions, Needed
from crawler.engine.journal.state import SpiderState
from crawler.engine.journal.state_versions import lost_writes
from crawler.engine.options import RunOptions
from crawler.model.errors import CrawlError, UsageError
from crawler.output.export.names import Placeholders, note_run_date
from crawler.output.export.outputs import Output, OutputError, for_each_output, prepare_outputs
from crawler.output.observe.expectations import verdict
from crawler.output.observe.status import read_status
from crawler.spider.base import spider_name
from crawler.spider.checking import check_spider
from crawler.store.catalog import checked_name, is_server, new_name, open_catalog
from crawler.store.facts import Facts, note_facts, read_facts
from crawler.store.hosts import HostTable
from crawler.store.protocol import Catalog, Lost, Store

_REJOIN_EVERY = 0.5

T = TypeVar("T")

log = logging.getLogger("crawler")


class Crawl:
    def __init__(
        self,
        options: RunOptions,
        store: Store,
        hosts: HostTable,
        facts: Facts,
        extensions: Extensions,
        is_new: bool,
        items: int,
    ) -> None:
        self.options = options
        self.store = store
        self.is_new = is_new
        self.early_stop = EarlyStop(options, store, items)
        self._hosts, self._facts, self._extensions = hosts, facts, extensions
        self._engine: Engine | None = None
        self._stopped = False

    def stop(self) -> None:
        """Let the requests in flight finish, and end."""
        self._stopped = True
        for output in self.options.outputs:
            output.interrupt()
        if self._engine:
            self._engine.stop()

    def stuck_call(self, seconds: float) -> str | None:
        """A call of the spider's code that has been running for so long. Any thread may ask."""
        calls = self._engine.guard.older_than(seconds) if self._engine else {}
        return next(map(str, calls.values()), None)

    async def run(self) -> Ending:
        async with self.sparing_other_outputs():
            ending = await self._work()
        await self.patiently(self.finish_outputs, ending)
        return ending

    async def patiently(self, step: Callable[..., Awaitable[T]], *arguments: object) -> T:
        """Repeat a step until the store's server lets it through, unless the run is stopped."""
        has_waited = False
        while True:
            try:
                return await step(*arguments)
            except Lost as error:
                if self._stopped:
                    raise
                if not has_waited:
                    log.warning("%s; waiting until it is back", error, extra={"event": "lost"})
                has_waited = True
            self.start_outputs_over()
            await asyncio.sleep(_REJOIN_EVERY)

    def start_outputs_over(self) -> None:
        """The job may have lost its last commits."""
        for output in self.options.outputs:
            output.start_over()

    @contextlib.asynccontextmanager
    async def sparing_other_outputs(self) -> AsyncIterator[None]:
        """An output that fails during the run stops it. The others get what has been scraped."""
        try:
            yield
        except OutputError as error:
            try:
                await self.finish_outputs("interrupted", failed=error.output)
            except OutputError as other:
                raise OutputError(error.output, f"{error}; {other}") from None
            raise

    async def finish_outputs(self, ending: Ending, failed: Output | None = None) -> None:
        if ending == "finished" and not self.options.worker:
            remove_parts(await read_facts(self.store))
        outputs = [output for output in self.options.outputs if output is not failed]
        totals = await self.store.counts()
        has_letters = any(count for name, count in totals.items() if name.startswith("dead:"))
        went_wrong = (
            has_letters or ending == "interrupted" or self.options.settings.config.expect.min_items
        )
        # An older file is worth more than the empty result of a run that went wrong.
        if totals.get("items") or not went_wrong:
            await for_each_output(outputs, lambda output: output.finish(self.store))
        else:
            await for_each_output(outputs, lambda output: output.finish_if_new(self.store))

    async def conclude(self, ending: Ending) -> CrawlError | None:
        """Say what was wrong with a run whose outputs are written."""
        if ending == "interrupted":
            return None
        return await self.patiently(self._conclude, ending)

    async def _conclude(self, ending: Ending) -> CrawlError | None:
        store, config = self.store, self.options.settings.config
        error = await verdict(store, await read_status(store, 0), config.expect)
        error = error or await lost_writes(store)
        for extension in self._extensions:
            error = await extension.conclude(store, ending, error)
        return error

    async def _work(self) -> Ending:
        options, store = self.options, self.store
        state = await SpiderState.read(options.spider, store)
        is_first, pages = True, 0
        while not self._stopped:
            engine = self._engine = Engine(
                options,
                store,
                self._hosts,
                self._facts,
                state,
                self._extensions,
                pages,
                self.early_stop,
            )
            try:
                return await engine.run(is_first)
            except Lost as error:
                log.warning("%s; sending nothing until it is back", error, extra={"event": "lost"})
                await self._wait_for_store(engine, state)
            is_first, pages = is_first and not engine.has_started, engine.journal.pages
            self.start_outputs_over()
        return "interrupted"

    async def _wait_for_store(self, engine: Engine, state: SpiderState) -> None:
        while True:
            await asyncio.sleep(_REJOIN_EVERY)  # first, as it may take this and refuse the rest
            try:
                await self.store.leave(engine.domain_states())
                await state.rejoin(self.store)
            except Lost:
                if self._stopped:
                    raise
            else:
                log.warning("back in the job, and carrying on", extra={"event": "rejoined"})
                return


@contextlib.asynccontextmanager
async def open_crawl(options: RunOptions, needed: Needed) -> AsyncIterator[Crawl]:
    """Create the run's job, or open it to be resumed."""
    _check(options)
    extensions = Extensions(options, needed)
    spider = options.spider.name or spider_name(type(options.spider))
    name = checked_name(options.job) if options.job is not None else new_name(spider)
    location = options.scratch or options.settings.config.store
    new_facts = replace(options.facts, spider=spider, id=secrets.token_hex(6), created=time.time())
    async with contextlib.AsyncExitStack() as stack:
        # Before the job is touched, with today's date. Only the job knows the date of a resume.
        expected = Placeholders.of(name, new_facts)
        prepare_outputs(options.outputs, options.changes, expected)
        for output in (*options.outputs, *options.changes):
            stack.callback(output.close)
        catalog = await stack.enter_async_context(open_catalog(location, options.worker))
        if options.fresh:
            await remove_job(catalog, name)
        store = await catalog.open(name, new_facts.stored())
        stack.push_async_callback(store.close)
        found = await _take_up(store, spider, options)
        await extensions.open(store, found)
        facts = await read_facts(store)
        is_new = facts.id == new_facts.id or (facts.run or 1) > (found.run or 1)
        await note_run_date(store, facts, options.settings.config.changes.keep, options.changes)
        if (placeholders := Placeholders.of(name, facts)) != expected:
            prepare_outputs(options.outputs, options.changes, placeholders)
        if options.command:
            await note_facts(store, Facts(command=options.command(name)))
        hosts = (await _shared_catalog(options, stack) or catalog).host_table()
        stack.push_async_callback(hosts.close)
        items = (await store.counts()).get("items", 0)
        yield Crawl(options, store, hosts, facts, extensions, is_new, items)


async def _take_up(store: Store, spider: str, options: RunOptions) -> Facts:
    """Have the job keep this run's facts, and lift the stop that ended the run before it."""
    totals = await store.counts()  # first, as another process may be starting too
    facts = await read_facts(store)
    if facts.spider != spider:
        raise UsageError(
            f'job "{store.name}" belongs to the spider "{facts.spider}", not to "{spider}"; '
            "name another job, or start it over with --fresh"
        )
    if facts.plain_ids is None:
        await note_facts(store, Facts(plain_ids=totals.get("items", 0)))
    if not options.worker:
        await note_facts(store, options.facts)
        # Under --again a stopped run is not resumed. If it was cut off, it is still to be compared.
        is_final = options.again and facts.run
        if facts.stopped and not is_final and not (store.shared and await store.processes()):
            await note_facts(store, Facts(stopped=""))
    return facts


async def _shared_catalog(options: RunOptions, stack: contextlib.AsyncExitStack) -> Catalog | None:
    """A run in a scratch folder still shares hosts with the jobs of the store, if that is there."""
    location = options.settings.config.store
    if options.scratch and (is_server(location) or Path(location).expanduser().is_dir()):
        with contextlib.suppress(CrawlError):
            return await stack.enter_async_context(open_catalog(location, waits=False))
    return None


def _check(options: RunOptions) -> None:
    check_spider(options.spider)
    config = options.settings.config
    if options.max_items is not None and options.max_items < 1:
        raise UsageError("--max-items must be 1 or more")
    if options.max_time is not None and options.max_time <= 0:
        raise UsageError("--max-time must be above 0")
    if not config.keep_items and (
        options.outputs or config.expect.fields or not options.spider.sinks
    ):
        raise UsageError(
            "`keep_items: false` drops each item once the spider's sinks have it, so it needs a "
            "sink, and rules out output files and `expect.fields`"
        )
