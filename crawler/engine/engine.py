"""Wires the engine's parts together, and runs them from joining a job to leaving it."""

from __future__ import annotations

import asyncio
import functools
import os
import secrets
import socket
from collections.abc import Container, Coroutine
from random import Random
from typing import Any

from crawler.config import reloading
from crawler.config.settings import Settings
from crawler.engine.calls.callbacks import Callbacks
from crawler.engine.calls.counters import Counters
from crawler.engine.calls.guard import LONG_CALL, Guard
from crawler.engine.calls.output import Output
from crawler.engine.completions import Completions
from crawler.engine.dispatcher import Dispatcher
from crawler.engine.diversions import Diversions
from crawler.engine.downloads import Downloads
from crawler.engine.early_stop import EarlyStop
from crawler.engine.exchanges import Exchanges
from crawler.engine.exporters import Exporter, OutputExporter, SinkExporter
from crawler.engine.extension import Ending, Extensions
from crawler.engine.frontier import Frontier
from crawler.engine.gate import SchedulerGate
from crawler.engine.host_sync import HostSync
from crawler.engine.journal.journal import COMMIT_EVERY, Journal
from crawler.engine.journal.state import SpiderState
from crawler.engine.leases import Leases
from crawler.engine.options import RunOptions
from crawler.engine.services import Services
from crawler.engine.wakeup import Wakeup
from crawler.engine.worker import Worker
from crawler.fetch.cookies.jar import Jar
from crawler.fetch.fetcher import Fetcher
from crawler.fetch.outgoing import Outgoing
from crawler.model.errors import CrawlError, UsageError
from crawler.model.task import Task
from crawler.scheduler.scheduler import Scheduler
from crawler.spider.base import overrides
from crawler.store.batch import OWN_COUNTER, NamespaceChanges
from crawler.store.facts import Facts, is_finished, read_facts
from crawler.store.hosts import HostTable
from crawler.store.protocol import Lost, Store, Work, domain_namespace

_INLINE_GRACE = 3.0  # for callbacks that wait on a domain which is paused
_ASK_AGAIN = 1.0  # an extension that has more to come, and has queued none of it


class Engine:
    def __init__(
        self,
        options: RunOptions,
        store: Store,
        hosts: HostTable,
        facts: Facts,
        state: SpiderState,
        extensions: Extensions,
        pages: int,
        early_stop: EarlyStop,
    ) -> None:
        spider, loop = options.spider, asyncio.get_running_loop()
        self.has_started = False
        self._options, self._store, self._state = options, store, state
        self._extensions = extensions
        self._queue_emptied = asyncio.Event()
        self._ending: asyncio.Future[Ending] = loop.create_future()
        self._interruption: asyncio.Future[None] = loop.create_future()
        self._failure: asyncio.Future[BaseException] = loop.create_future()
        self._tasks: list[asyncio.Task[None]] = []

        process = self._process = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"
        on_stop = functools.partial(self.stop, "stopped")
        journal = self.journal = Journal(store, facts.created, pages, options.max_items, on_stop)
        self._early_stop, self._counters = early_stop, Counters(journal.count_own)
        guard = self.guard = Guard(self._counters)
        wakeup = self._wakeup = Wakeup(self._dispatch)
        scope = extensions.scope
        scheduler = self._scheduler = Scheduler(options.settings, scope, journal, Random(), process)
        self._host_sync = HostSync(hosts, scheduler, store.now, wakeup)
        new_output = functools.partial(Output, options, scope, journal, extensions)
        callbacks = self._callbacks = Callbacks(spider, guard, journal, new_output, state)
        scheduler.has_request_hook = callbacks.has_on_request
        self._diversions = Diversions(store, journal)
        leases = Leases(scheduler, journal, store.shared, facts.created if facts.run else 0)
        downloads = Downloads(store, journal, facts.id)
        jar = Jar(lambda names: store.namespaces(*names), journal.save)
        wants_body = spider._wants_body if overrides(spider, "_wants_body") else None
        fetcher = Fetcher(jar, store.now, wants_body, self._prepare)
        exporters: list[Exporter] = [
            OutputExporter(store, wakeup, output) for output in options.outputs if output.streams
        ]
        if spider.sinks:
            exporters.append(SinkExporter(store, wakeup, options, journal, callbacks, facts))
        self._exporters = exporters
        # fmt: off
        completions = Completions(spider, scheduler, journal, callbacks, extensions,
                                  self._diversions)
        self._exchanges = Exchanges(spider, scheduler, journal, fetcher, guard, callbacks,
                                    extensions, downloads)
        gate = SchedulerGate(store, scheduler, journal, wakeup)
        self._worker = Worker(scheduler, gate, journal, leases, self._exchanges, guard, callbacks,
                              completions, extensions, downloads)
        self._dispatcher = Dispatcher(options, store, scope, scheduler, journal, guard,
                                      self._worker, completions, extensions, wakeup,
                                      lambda: any(one.behind for one in exporters), self._check)
        self._frontier = Frontier(store, scheduler, journal, leases, self._dispatcher, jar,
                                  self._before_commit, self._after_round)
        extensions.start(Services(process, store, scope, scheduler, jar, fetcher, journal,
                                  callbacks, self._dispatcher))
        # fmt: on
        spider._fetch, spider._run_settings = self._dispatcher.fetch, lambda: options.settings

    def stop(self, ending: Ending = "interrupted") -> None:
        if ending == "interrupted" and not self._interruption.done():
            self._interruption.set_result(None)
        if not self._ending.done():
            self._ending.set_result(ending)
            self._dispatcher.set_open(False)

    async def run(self, is_first: bool) -> Ending:
        await self._store.join(self._process)
        await self.journal.skip_list.read(self._store)
        loops = [asyncio.create_task(one.run()) for one in (self._frontier, self._host_sync)]
        for running in loops:
            running.add_done_callback(self._check)
        try:
            with self.guard.watching():
                ending = await self._crawl(is_first)
        finally:
            await self._leave(loops)
        if self._failure.done():
            raise self._failure.result()
        return ending

    def domain_states(self) -> NamespaceChanges:
        now, domains = self._store.now(), self._scheduler.domains
        return {domain_namespace(name): domain.changes(now) for name, domain in domains.items()}

    @property
    def _has_reached_max_pages(self) -> bool:
        return self._options.max_pages is not None and self.journal.pages >= self._options.max_pages

    async def _crawl(self, is_first: bool) -> Ending:
        own = [name for name in await self._store.counts() if name.startswith(OWN_COUNTER)]
        self._counters.restore(name.removeprefix(OWN_COUNTER) for name in own)
        if reason := await self._early_stop.reason():
            self.journal.stop(reason)
        elif self._early_stop.can_happen:
            self._spawn(self._watch_for_stop())
        exports = [self._spawn(exporter.run()) for exporter in self._exporters]
        self._spawn(
            reloading.watch(self._options.sources, self._options.settings, self._reconfigure)
        )
        self._spawn(self._bound_the_stop(self._interruption))
        self._spawn(self._diversions.run())
        if is_first and not self._ending.done():
            on_start = self._callbacks.lifecycle("on_start", self._options.spider.on_start)
            await self._until(self._spawn(on_start), self._ending)
        if not self._ending.done():
            self.has_started = True
            self._set_crawling(True)
            self._dispatcher.set_open(True)
            self.journal.wakeup.soon()
            starting = self._spawn(self._run_start())
            self._spawn(self._finish_when_idle())
            await self._until(self._ending)
            self.guard.cancel(starting)
        if (ending := self._ending.result()) == "stopped":
            ending = await self._wind_down(exports)
        else:
            await self._until(self._spawn(self._let_workers_finish()))
        if ending == "finished":
            self._set_crawling(False)
            on_finish = self._callbacks.lifecycle("on_finish", self._options.spider.on_finish)
            await self._until(self._spawn(on_finish), self._interruption)
        for extension in self._extensions:
            await self._until(self._spawn(extension.finish(ending)))
        await self._until(self._spawn(self._diversions.take_in()))
        for exporter, export in zip(self._exporters, exports, strict=True):
            exporter.finish()
            await self._until(export)
        return "interrupted" if any(one.cancelled() for one in exports) else ending

    async def _finish_when_idle(self) -> None:
        """Each time that the queue is empty, the extensions may fill it again."""
        store = self._store
        while await self._queue_emptied.wait() and self._dispatcher.is_open:
            self._queue_emptied.clear()
            if (await read_facts(store)).started and not (await store.counts()).get("queued"):
                has_more = await self._has_more()
                await self._diversions.take_in()
                if not has_more and await is_finished(store):
                    return self.stop("finished")
                if not (await store.counts()).get("queued"):
                    await asyncio.sleep(_ASK_AGAIN if has_more else COMMIT_EVERY)
            if self._has_reached_max_pages:
                self.stop("max_pages")
        return None

    async def _has_more(self) -> bool:
        for extension in self._extensions:
            if await extension.on_idle():
                return True
        return False

    async def _watch_for_stop(self) -> None:
        reason = await self._early_stop.wait()
        if not self._ending.done():
            self.journal.stop(reason)

    async def _wind_down(self, exports: list[asyncio.Task[None]]) -> Ending:
        """After an early stop. If that has left no work, the job is finished all the same."""
        bound = self._spawn(self._bound_the_stop(self._ending, exempt=exports))
        await self._until(self._spawn(self._let_workers_finish()))
        self.guard.cancel(bound)
        await self._until(self._spawn(self._diversions.take_in()))
        return "finished" if self.has_started and await is_finished(self._store) else "stopped"

    async def _run_start(self) -> None:
        """Run the spider's `start()` in one process, until it has once reached its end."""
        store, journal = self._store, self.journal
        while not (await read_facts(store)).started:
            if await store.take_duty("start"):
                if await self._callbacks.start():
                    journal.note(Facts(started="yes"))
                return await journal.committed()
            await asyncio.sleep(1)
        return None

    async def _bound_the_stop(self, stop: asyncio.Future[Any], exempt: Container[Any] = ()) -> None:
        """Once the crawl is stopped, what takes long is cancelled."""
        await asyncio.wait([stop])
        await asyncio.sleep(LONG_CALL)
        while True:
            self.guard.cancel_long_calls(exempt)
            self._worker.cancel_transforms()
            await asyncio.sleep(0.25)

    async def _until(self, *events: asyncio.Future[Any]) -> None:
        """Wait for the first of some events, unless the run fails."""
        await asyncio.wait([*events, self._failure], return_when=asyncio.FIRST_COMPLETED)
        if self._failure.done():
            error = self._failure.result()
            if not isinstance(error, Lost) and self._scheduler.in_flight:
                # What is in flight was sent, so its answers are worth a short wait.
                await asyncio.wait([self._spawn(self._let_workers_finish())], timeout=_INLINE_GRACE)
            raise error

    async def _let_workers_finish(self) -> None:
        began = self._store.now()
        while self._dispatcher.busy:
            only_waiting = self.guard.fetches and not self._scheduler.in_flight
            if only_waiting and self._store.now() - began > _INLINE_GRACE:
                return
            await asyncio.sleep(0.01)

    async def _leave(self, loops: list[asyncio.Task[None]]) -> None:
        for running in self._tasks:
            self.guard.cancel(running)
        try:
            await self._dispatcher.close()
            self._frontier.stop()
            self._host_sync.stop()
            while (await asyncio.wait([*loops, *self._tasks], timeout=1))[1]:
                for running in self._tasks:  # the Redis client can swallow a cancellation
                    self.guard.cancel(running)
            is_lost = self._failure.done() and isinstance(self._failure.result(), Lost)
            if not (is_lost or loops[0].cancelled() or loops[0].exception()):
                await self._frontier.hand_back()
                await self._store.leave()
                await self._host_sync.exchange()
        finally:
            self.journal.wakeup.cancel()
            self._host_sync.wakeup.cancel()
            for extension in self._extensions:
                await extension.close()
            await self._exchanges.close()

    def _dispatch(self) -> None:
        try:
            self._dispatcher.dispatch()
        except Exception as error:
            self._fail(error)
        if self._scheduler.sharing.is_urgent:
            self._host_sync.wakeup.soon()

    def _prepare(self, task: Task, outgoing: Outgoing) -> None:
        for extension in self._extensions:
            extension.prepare(task, outgoing)

    def _before_commit(self) -> None:
        for extension in self._extensions:
            extension.before_commit()
        self._save_state()

    def _save_state(self) -> None:
        if mistake := self._state.save(self.journal):
            self._fail(UsageError(mistake))

    def _set_crawling(self, is_crawling: bool) -> None:
        self._save_state()
        self._state.set_crawling(is_crawling)

    def _after_round(self, work: Work) -> None:
        if work.is_empty:
            self._queue_emptied.set()
        elif self._has_reached_max_pages:
            self.stop("max_pages")
        self._wakeup.soon()
        for exporter in self._exporters:
            exporter.notify()

    def _reconfigure(self, settings: Settings) -> None:
        self._extensions.load(settings=settings)
        self._options.settings = settings
        self._scheduler.reconfigure(settings, self._store.now())
        source = str(self._options.sources.file or "proxies")
        self.journal.announce("config", source, "new settings apply")
        self._wakeup.soon()

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[None]:
        """Run something beside the crawl, until the engine leaves."""
        self._tasks.append(running := asyncio.create_task(work))
        running.add_done_callback(self._check)
        return running

    def _check(self, done: asyncio.Task[None]) -> None:
        """End the run if one of its tasks has failed."""
        if not done.cancelled():
            if error := done.exception():
                self._fail(error)
        elif not (self.guard.has_cancelled(done) or self._interruption.done()):
            self._fail(CrawlError("something cancelled one of the crawler's own asyncio tasks"))

    def _fail(self, error: BaseException) -> None:
        self._dispatcher.set_open(False)
        if not self._failure.done():  # the first failure is the cause
            self._failure.set_result(error)
