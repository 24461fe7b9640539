"""One process's time in a job, from joining it to leaving it."""

from __future__ import annotations

import asyncio
import contextlib
import os
import secrets
import socket
from collections.abc import Awaitable, Callable, Coroutine
from random import Random
from typing import Any, Literal

from crawler.engine import reloading
from crawler.engine.decisions import Decisions
from crawler.engine.dispatcher import Dispatcher
from crawler.engine.exporters import Drain, OutputDrain, SinkDrain
from crawler.engine.frontier import Frontier
from crawler.engine.journal import Journal
from crawler.engine.leases import Leases
from crawler.engine.parts import CALLER, Caller, Parts, RunOptions
from crawler.engine.starting import run_start
from crawler.engine.state import SpiderState
from crawler.engine.worker import Worker
from crawler.errors import CrawlError, SpiderError, one_line
from crawler.fetch.cache import Cache
from crawler.policy.scope import Scope
from crawler.scheduler import Scheduler
from crawler.store.protocol import Lost, Namespace, NamespaceChanges, Store, Work, domain_namespace
from crawler.task import SET_UP

Ending = Literal["finished", "max_pages", "interrupted"]

_INLINE_GRACE = 3.0  # for callbacks that wait on a domain which is paused


class Engine:
    def __init__(
        self,
        plan: RunOptions,
        store: Store,
        facts: Namespace,
        state: SpiderState,
        cache: Cache | None,
    ) -> None:
        spider, loop = plan.spider, asyncio.get_running_loop()
        journal = Journal(store, float(facts["created"]))
        scope = Scope(spider.allowed_domains, spider._site)
        scheduler = Scheduler(plan.settings, scope, journal, Random())
        parts = Parts(plan, spider, scope, store, journal, scheduler, cache, self._fail)
        decisions, leases = Decisions(parts), Leases(parts)
        self.parts = parts
        self._worker = Worker(parts, decisions, leases.end_of_turn)
        self._dispatcher = Dispatcher(parts, self._worker, decisions)
        jar = self._worker.jar
        self._frontier = Frontier(parts, self._dispatcher, leases, jar, state, self._after_round)
        self._drains: list[Drain] = [OutputDrain(parts, o) for o in plan.outputs if o.streams]
        if spider.sinks:
            self._drains.append(SinkDrain(parts, facts["id"]))
        self._dispatcher.held_back = lambda: any(drain.behind for drain in self._drains)
        self._ending: asyncio.Future[Ending] = loop.create_future()
        self._interruption: asyncio.Future[None] = loop.create_future()
        self._failure: asyncio.Future[BaseException] = loop.create_future()
        self._helpers: list[asyncio.Task[None]] = []
        self.has_started = False
        spider._fetch = self._dispatcher.fetch

    def stop(self, ending: Ending = "interrupted") -> None:
        if ending == "interrupted" and not self._interruption.done():
            self._interruption.set_result(None)
        if not self._ending.done():
            self._ending.set_result(ending)
            self._dispatcher.open = False

    async def run(self, is_first: bool) -> Ending:
        parts = self.parts
        await parts.store.join(f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}")
        feeding = self._watched(self._frontier.run())
        try:
            drains = [self._help(drain.run()) for drain in self._drains]
            self._help(reloading.watch(parts))
            if is_first:
                await self._until(self._help(_call(parts.spider.on_start)), self._ending)
            if not self._ending.done():
                self.has_started = self._dispatcher.open = True
                parts.journal.alarm.ring()
                starting = self._help(run_start(parts))
                await self._until(self._ending)
                starting.cancel()
            await self._until(self._help(self._let_workers_finish()))
            if self._ending.result() == "finished":
                await self._until(self._help(_call(parts.spider.on_finish)), self._interruption)
            await self._until(self._help(parts.journal.committed()))
            for drain, draining in zip(self._drains, drains, strict=True):
                drain.finish()
                await self._until(draining)
        finally:
            await self._leave(feeding)
        if self._failure.done():
            raise self._failure.result()
        return self._ending.result()

    def domain_states(self) -> NamespaceChanges:
        now, domains = self.parts.store.now(), self.parts.scheduler.domains
        return {domain_namespace(name): domain.changes(now) for name, domain in domains.items()}

    async def _until(self, *events: asyncio.Future[Any]) -> None:
        """Wait for the first of some events, unless the run fails."""
        await asyncio.wait([*events, self._failure], return_when=asyncio.FIRST_COMPLETED)
        if self._failure.done():
            error = self._failure.result()
            if not isinstance(error, Lost) and self.parts.scheduler.in_flight:
                # What is in flight was sent, so its answers are worth a short wait.
                await asyncio.wait([self._help(self._let_workers_finish())], timeout=_INLINE_GRACE)
            raise error

    async def _let_workers_finish(self) -> None:
        parts, began = self.parts, self.parts.store.now()
        while self._dispatcher.busy:
            only_waiting = parts.inline_fetches and not parts.scheduler.in_flight
            if only_waiting and parts.store.now() - began > _INLINE_GRACE:
                return
            await asyncio.sleep(0.01)

    async def _leave(self, feeding: asyncio.Task[None]) -> None:
        for helper in self._helpers:
            helper.cancel()
        try:
            await self._dispatcher.close()
            self._frontier.stop()
            await asyncio.wait([feeding, *self._helpers])
            is_lost = self._failure.done() and isinstance(self._failure.result(), Lost)
            if not (is_lost or feeding.cancelled() or feeding.exception()):
                await self._frontier.hand_back()
                await self.parts.store.leave()
        finally:
            self.parts.journal.alarm.cancel()
            await self._worker.close()

    def _after_round(self, work: Work) -> None:
        max_pages = self.parts.plan.max_pages
        if work.finished and self._dispatcher.open:
            self.stop("finished")
        elif max_pages is not None and self.parts.pages >= max_pages:
            self.stop("max_pages")
        for drain in self._drains:
            drain.nudge()

    def _help(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._helpers.append(helper := self._watched(work))
        return helper

    def _watched(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def check(done: asyncio.Task[None]) -> None:
            if not done.cancelled() and (error := done.exception()):
                self._fail(error)

        running = asyncio.create_task(work)
        running.add_done_callback(check)
        return running

    def _fail(self, error: BaseException) -> None:
        self._dispatcher.open = False
        with contextlib.suppress(asyncio.InvalidStateError):  # the first failure is the cause
            self._failure.set_result(error)


async def _call(method: Callable[[], Awaitable[None] | None]) -> None:
    # A login must reach the site, or its cookies would be missing.
    CALLER.set(Caller(role=SET_UP))
    try:
        if result := method():
            await result
    except CrawlError:
        raise
    except Exception as error:
        raise SpiderError(f"{method.__name__}() raised {one_line(error)}") from error
