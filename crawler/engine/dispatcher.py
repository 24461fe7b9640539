"""Starts a worker coroutine for each request that the scheduler lets go."""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from crawler import urls
from crawler.engine.alarm import Alarm
from crawler.engine.decisions import Decisions
from crawler.engine.journal import COMMIT_EVERY
from crawler.engine.parts import CALLER, Caller, Parts
from crawler.engine.worker import Worker
from crawler.errors import CrawlError, Failure
from crawler.policy.crashes import ALONE_AFTER
from crawler.policy.outcomes import NOT_SENT, Requeue
from crawler.policy.permit import Permit
from crawler.request import Request, clean_url, to_spec
from crawler.response import Response
from crawler.task import Task


class Dispatcher:
    def __init__(self, parts: Parts, worker: Worker, decisions: Decisions) -> None:
        self.open = False  # to the job's requests; inline fetches always go
        self.held_back: Callable[[], bool] = lambda: False
        self.cached: deque[Task] = deque()
        self.busy: dict[asyncio.Task[None], Task] = {}
        self._parts = parts
        self._worker = worker
        self._decisions = decisions
        self._loop = asyncio.get_running_loop()
        self._alarm = Alarm(self._dispatch)
        self._suspect: Permit | None = None  # waits to be tried alone
        self._alone = False
        self._closed = False
        parts.wake = self._alarm.ring

    @property
    def capacity(self) -> int:
        """Requests in flight and answers in callbacks, together. This is the back-pressure."""
        return 2 * self._parts.scheduler.settings.config.concurrency

    @property
    def backlog(self) -> int:
        """Requests that have left their domains and wait for the spider."""
        return len(self.cached) + len(self._parts.scheduler.decisions)

    async def fetch(self, request: Request) -> Response:
        """`Spider.fetch`."""
        parts, caller, url = self._parts, CALLER.get(Caller()), clean_url(request)
        if url is None:
            raise Failure("invalid", "It is not an http or https URL", request, None, None)
        if not parts.scope.allows(*urls.locate(url)):
            raise Failure("offsite", "Its host is not in allowed_domains", request, None, None)
        session = caller.session if request.session is None else request.session
        spec = to_spec(request, url, session, parts.spider)
        task = Task(spec, caller.depth, caller.referer, trusted=caller.trusted)
        task.role, task.reply = caller.role, self._loop.create_future()
        parts.inline_fetches += 1
        try:
            if self.is_cached(task):
                self._start(task, self._worker.replay(task))
            else:
                await asyncio.sleep(spec.delay)
                parts.scheduler.submit(task, parts.store.now())
                parts.wake()
            response: Response = await task.reply
            return response
        finally:
            parts.inline_fetches -= 1

    def is_cached(self, task: Task) -> bool:
        cache = self._parts.cache
        return bool(cache and self._parts.plan.cache == "replay" and cache.has(task))

    def carry_out_decisions(self) -> None:
        """Carry out the fates of requests that were never in flight, or are no longer."""
        decisions, waiting = self._parts.scheduler.decisions, []
        while decisions:
            task, decision = decisions.popleft()
            if not self._decisions.calls_spider(task, decision):
                self._decisions.record(task, decision)
            elif self._closed:
                self._decisions.give_back(task)
            elif len(self.busy) < self.capacity:
                self._start(task, self._decisions.carry_out(task, decision))
            else:
                waiting.append((task, decision))
        decisions.extend(waiting)

    async def close(self) -> None:
        """Stop all workers, and give their requests back to the job."""
        self._closed = True
        self._alarm.cancel()
        for running in self.busy:
            running.cancel()
        if self.busy:
            await asyncio.wait(self.busy)
        for task in (*self.cached, *([self._suspect.task] if self._suspect else [])):
            self._decisions.give_back(task)

    def _dispatch(self) -> None:
        parts, scheduler = self._parts, self._parts.scheduler
        if self._closed:
            return None
        try:
            wake_at = self._start_all() if parts.store.may_send() else math.inf
            stirred = bool(scheduler.decisions)
            self.carry_out_decisions()
        except Exception as error:
            return parts.fail(error)
        if scheduler.hopeless:
            parts.fail(CrawlError(scheduler.hopeless))
        if wake_at < math.inf:
            self._alarm.ring_in(wake_at - parts.store.now())
        if scheduler.wanted or (stirred and not self.busy):
            parts.journal.alarm.ring_in(0.002)
        return None

    def _start_all(self) -> float:
        parts = self._parts
        if self._suspect and self.busy and parts.inline_fetches:
            # A callback may need the slot that it holds, so it comes back later.
            permit, self._suspect = self._suspect, None
            parts.scheduler.release(permit, NOT_SENT, parts.store.now())
            self._decisions.record(permit.task, Requeue(parts.store.now() + 1))
        room = self._room()
        if self._suspect and not self.busy and self.open:
            permit, self._suspect, self._alone = self._suspect, None, True
            self._start(permit.task, self._worker.work(permit))
        while self.cached and room > 0:
            task, room = self.cached.popleft(), room - 1
            self._start(task, self._worker.replay(task))
        now = parts.store.now()
        while isinstance(picked := parts.scheduler.next(now, transient_only=room <= 0), Permit):
            if picked.task.crashes >= ALONE_AFTER:
                self._suspect, room = picked, 0
                parts.wake()
            else:
                self._start(picked.task, self._worker.work(picked))
                room -= 1
        return picked

    def _room(self) -> int:
        """How many more of the job's requests may start."""
        if not self.open or self._suspect or self._alone or self.held_back():
            return 0
        most, max_pages = self.capacity, self._parts.plan.max_pages
        if max_pages is not None:
            most = min(most, max_pages - self._parts.pages)
        return most - len(self.busy)

    def _start(self, task: Task, work: Coroutine[Any, Any, None]) -> None:
        running = self._loop.create_task(work)
        self.busy[running] = task
        running.add_done_callback(self._ended)

    def _ended(self, running: asyncio.Task[None]) -> None:
        parts, task = self._parts, self.busy.pop(running)
        if running.cancelled():
            self._decisions.give_back(task)
        elif error := running.exception():
            self._decisions.give_back(task)
            parts.fail(error)
        parts.wake()
        alarm = parts.journal.alarm
        if task.crashes >= ALONE_AFTER:
            self._alone = False
            alarm.ring()
        elif self.busy or self._has_more(task):
            alarm.ring_in(COMMIT_EVERY)
        else:
            alarm.ring()  # the crawl may be waiting for this page's links

    def _has_more(self, task: Task) -> bool:
        scheduler = self._parts.scheduler
        domain = scheduler.domains.get(scheduler.domain_name(task))
        return bool(domain and domain.head)
