"""Wires the engine's parts together, and runs them from joining a job to leaving it."""

from __future__ import annotations

import asyncio
import functools
import os
import secrets
import socket
from collections.abc import Container, Coroutine
from random import Random
from typing import Any, Literal

from crawler.config import reloading
from crawler.config.settings import Settings
from crawler.engine.calls.callbacks import Callbacks
from crawler.engine.calls.counters import Counters
from crawler.engine.calls.guard import LONG_CALL, Guard
from crawler.engine.calls.output import OutputBuffer
from crawler.engine.decisions import Decisions
from crawler.engine.dispatcher import Dispatcher
from crawler.engine.early_stop import EarlyStop
from crawler.engine.exporters import Exporter, OutputExporter, SinkExporter
from crawler.engine.frontier import Frontier
from crawler.engine.host_sync import HostSync
from crawler.engine.journal.journal import Journal
from crawler.engine.journal.state import SpiderState
from crawler.engine.leases import Leases
from crawler.engine.options import RunOptions
from crawler.engine.wakeup import Wakeup
from crawler.engine.worker import Worker
from crawler.extensions.cache.answers import Cache
from crawler.extensions.changes.records import START
from crawler.extensions.render.rendering import Rendering
from crawler.fetch.cookies.jar import Jar
from crawler.fetch.fetcher import Fetcher
from crawler.model.errors import CrawlError, UsageError
from crawler.model.task import Task
from crawler.scheduler.scheduler import Scheduler
from crawler.spider.base import overrides
from crawler.spider.response import Response
from crawler.store.hosts import HostTable
from crawler.store.protocol import (
    OWN_COUNTER,
    Lost,
    Namespace,
    NamespaceChanges,
    Store,
    Work,
    domain_namespace,
)

Ending = Literal["finished", "max_pages", "stopped", "interrupted"]

_INLINE_GRACE = 3.0  # for callbacks that wait on a domain which is paused
_START_OUTPUTS_A_COMMIT = 2000


class Engine:
    def __init__(
        self,
        options: RunOptions,
        store: Store,
        hosts: HostTable,
        facts: Namespace,
        state: SpiderState,
        cache: Cache | None,
        pages: int,
        early_stop: EarlyStop,
    ) -> None:
        spider, loop = options.spider, asyncio.get_running_loop()
        self.has_started = False
        self._options, self._store, self._state = options, store, state
        self._ending: asyncio.Future[Ending] = loop.create_future()
        self._interruption: asyncio.Future[None] = loop.create_future()
        self._failure: asyncio.Future[BaseException] = loop.create_future()
        self._tasks: list[asyncio.Task[None]] = []

        process = self._process = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"
        on_stop = functools.partial(self.stop, "stopped")
        journal = self.journal = Journal(store, facts, pages, options.max_items, on_stop)
        self._early_stop, self._counters = early_stop, Counters(journal.count_own)
        guard = self.guard = Guard(self._counters)
        wakeup = self._wakeup = Wakeup(self._dispatch)
        scope = options.scope
        scheduler = self._scheduler = Scheduler(options.settings, scope, journal, Random(), process)
        self._host_sync = HostSync(hosts, scheduler, store.now, wakeup)
        new_buffer = functools.partial(OutputBuffer, options, scope, journal)
        callbacks = self._callbacks = Callbacks(spider, guard, journal, new_buffer)
        decisions = Decisions(options, scheduler, journal, callbacks)
        leases = Leases(scheduler, journal, store.shared)
        jar = Jar(lambda names: store.namespaces(*names), journal.save)
        wants_body = spider._wants_body if overrides(spider, "_wants_body") else None
        fetcher = Fetcher(
            options.settings.config.concurrency, jar, store.now, wants_body, options.logins
        )
        exporters: list[Exporter] = [
            OutputExporter(store, wakeup, output) for output in options.outputs if output.streams
        ]
        if spider.sinks:
            exporters.append(SinkExporter(store, wakeup, options, journal, callbacks, facts))
        self._exporters = exporters
        # fmt: off
        self._rendering = Rendering(process, scope, scheduler, journal, guard, callbacks, jar,
                                    self._fetch_for_page)
        self._worker = Worker(options, store, scheduler, journal, leases, fetcher, cache, guard,
                              callbacks, decisions, self._rendering, wakeup)
        self._dispatcher = Dispatcher(options, store, scope, scheduler, journal, guard,
                                      self._worker, decisions, wakeup,
                                      lambda: any(one.behind for one in exporters), self._check)
        self._frontier = Frontier(store, scheduler, journal, leases, self._dispatcher, jar,
                                  self._save_state, self._after_round)
        # fmt: on
        self._idling: asyncio.Task[None] | None = None
        spider._fetch, spider._enqueue = self._dispatcher.fetch, callbacks.enqueue
        spider._stop, spider._has_seen = journal.stop, journal.has_seen
        # Under --max-depth a known link is queued again if it is a shorter way.
        spider._is_recent = journal.seen.__contains__ if options.max_depth is None else None

    def stop(self, ending: Ending = "interrupted") -> None:
        if ending == "interrupted" and not self._interruption.done():
            self._interruption.set_result(None)
        if not self._ending.done():
            self._ending.set_result(ending)
            self._dispatcher.set_open(False)

    async def run(self, is_first: bool) -> Ending:
        await self._store.join(self._process)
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
        if is_first and not self._ending.done():
            await self._until(self._spawn(self._callbacks.lifecycle("on_start")), self._ending)
        if not self._ending.done():
            self.has_started = True
            self._dispatcher.set_open(True)
            self.journal.wakeup.soon()
            starting = self._spawn(self._run_start())
            await self._until(self._ending)
            self.guard.cancel(starting)
        if (ending := self._ending.result()) == "stopped":
            ending = await self._wind_down(exports)
        else:
            await self._until(self._spawn(self._let_workers_finish()))
        if ending == "finished":
            finishing = self._spawn(self._callbacks.lifecycle("on_finish"))
            await self._until(finishing, self._interruption)
        await self._until(self._spawn(self._callbacks.lifecycle("_on_close", ending)))
        await self._until(self._spawn(self.journal.committed()))
        for exporter, export in zip(self._exporters, exports, strict=True):
            exporter.finish()
            await self._until(export)
        return "interrupted" if any(one.cancelled() for one in exports) else ending

    async def _idle(self) -> None:
        """Let the spider add work to a queue that is empty, and finish if it adds none."""
        while self._dispatcher.is_open:
            keeps_open = await self._callbacks.on_idle()
            await self.journal.committed()
            if (await self._store.counts()).get("queued"):
                break
            if not keeps_open:
                return self.stop("finished")
            await asyncio.sleep(1)
        self._idling = None
        return None

    async def _watch_for_stop(self) -> None:
        reason = await self._early_stop.wait()
        if not self._ending.done():
            self.journal.stop(reason)

    async def _wind_down(self, exports: list[asyncio.Task[None]]) -> Ending:
        """After an early stop. If that has left no work, the job is finished all the same."""
        bound = self._spawn(self._bound_the_stop(self._ending, spared=exports))
        await self._until(self._spawn(self._let_workers_finish()))
        self.guard.cancel(bound)
        await self._until(self._spawn(self.journal.committed()))
        (facts,), totals = await self._store.namespaces("job"), await self._store.counts()
        is_done = self.has_started and "started" in facts and not totals.get("queued")
        return "finished" if is_done else "stopped"

    async def _run_start(self) -> None:
        """Run the spider's `start()` in one process, until it has once reached its end."""
        store, journal = self._store, self.journal

        async def keep(buffer: OutputBuffer, number: int) -> None:
            buffer.note_page(START)
            journal.add(buffer)
            if number % _START_OUTPUTS_A_COMMIT:
                journal.wakeup.within(0.005)
            else:
                await journal.committed()

        while "started" not in (await store.namespaces("job"))[0]:
            if await store.take_role("start"):
                if await self._callbacks.start(keep):
                    journal.save("job", "started", "yes")
                return await journal.committed()
            await asyncio.sleep(1)
        return None

    async def _bound_the_stop(self, stop: asyncio.Future[Any], spared: Container[Any] = ()) -> None:
        """Once the crawl is stopped, what takes long is cancelled."""
        await asyncio.wait([stop])
        await asyncio.sleep(LONG_CALL)
        while True:
            self.guard.cancel_long_calls(spared)
            self._rendering.cancel()
            await asyncio.sleep(0.25)

    async def _fetch_for_page(self, task: Task) -> Response:
        with self.guard.fetching():
            return await self._dispatcher.fetch_task(task)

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
            await self._worker.close()

    def _dispatch(self) -> None:
        try:
            self._dispatcher.dispatch()
        except Exception as error:
            self._fail(error)
        if self._scheduler.sharing.is_urgent:
            self._host_sync.wakeup.soon()

    def _save_state(self) -> None:
        if mistake := self._state.save(self.journal):
            self._fail(UsageError(mistake))

    def _after_round(self, work: Work) -> None:
        max_pages = self._options.max_pages
        if work.finished and self._dispatcher.is_open:
            if not self._callbacks.has_on_idle:
                self.stop("finished")
            elif self._idling is None:
                self._idling = self._spawn(self._idle())
        elif max_pages is not None and self.journal.pages >= max_pages:
            self.stop("max_pages")
        self._wakeup.soon()
        for exporter in self._exporters:
            exporter.notify()

    def _reconfigure(self, settings: Settings) -> None:
        self._rendering.reconfigure(settings)
        self._options.settings = settings
        self._scheduler.reconfigure(settings, self._store.now())
        source = str(self._options.sources.file or "proxies")
        self.journal.announce("config", source, "new settings apply")
        self._wakeup.soon()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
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
