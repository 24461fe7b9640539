"""Starts a worker coroutine for each request that may go."""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from crawler.engine.calls.actions import record_of
from crawler.engine.calls.guard import Guard
from crawler.engine.completions import Completions, needs_errback
from crawler.engine.extension import Extensions
from crawler.engine.journal.journal import COMMIT_EVERY, Journal
from crawler.engine.options import RunOptions
from crawler.engine.page_limits import OVER_THE_LIMIT
from crawler.engine.wakeup import Wakeup
from crawler.engine.worker import Worker
from crawler.model import urls
from crawler.model.errors import CrawlError, Failure
from crawler.model.task import Task
from crawler.scheduler.domain import Domain
from crawler.scheduler.outcomes import NOT_SENT, Dead, Decision, Requeue
from crawler.scheduler.permit import Permit
from crawler.scheduler.retry.attempts import mark_safe_post
from crawler.scheduler.retry.crashes import ALONE_AFTER, after_crash
from crawler.scheduler.scheduler import Scheduler
from crawler.scheduler.scope import Scope
from crawler.spider.request import Request, clean_url, to_spec
from crawler.spider.response import Response
from crawler.store.protocol import Store

# In one pass of the loop. A thousand handshakes at once would stall it for seconds.
_MAX_STARTS = 64


class Dispatcher:
    def __init__(
        self,
        options: RunOptions,
        store: Store,
        scope: Scope,
        scheduler: Scheduler,
        journal: Journal,
        guard: Guard,
        worker: Worker,
        completions: Completions,
        extensions: Extensions,
        wakeup: Wakeup,
        is_held_back: Callable[[], bool],
        on_end: Callable[[asyncio.Task[None]], None],
    ) -> None:
        self.is_open = False  # to the job's requests; inline fetches always go
        self.busy: dict[asyncio.Task[None], Task] = {}
        self._options, self._store, self._scope = options, store, scope
        self._scheduler, self._journal, self._guard = scheduler, journal, guard
        self._worker, self._completions, self._wakeup = worker, completions, wakeup
        self._extensions = extensions
        self._is_held_back, self._on_end = is_held_back, on_end
        self._loop = asyncio.get_running_loop()
        self._answered: deque[Task] = deque()  # by an extension
        self._for_errbacks: deque[tuple[Task, Decision]] = deque()
        self._suspect: tuple[Task, Permit | None] | None = None  # waits to be tried alone
        self._alone = self._closed = False

    @property
    def capacity(self) -> int:
        """Requests in flight and answers in callbacks, together. This is the back-pressure."""
        return 2 * self._scheduler.settings.config.concurrency

    @property
    def backlog(self) -> int:
        """Requests that need no permit, and wait for the spider."""
        return len(self._answered) + len(self._for_errbacks)

    def set_open(self, is_open: bool) -> None:
        self.is_open = is_open

    def load(self, domain: Domain, claimed: list[Task], is_full: bool) -> None:
        """Take requests from the job. Those that no crash has ended go on to be answered."""
        now, to_send = self._store.now(), []
        for task in claimed:
            if task.spec.needs_extension:
                self._extensions.load(task.spec)
            if task.is_invalid:
                self._take_decision(task, Dead("terminal", "It is not an http or https URL"))
            elif task.spec.shapes and (why := task.spec.why_not_restored()):
                self._take_decision(task, Dead("callback_error", why))
            elif (task.crashes or task.maybe_sent or task.acted_in) and (
                dead := after_crash(task, now)
            ):
                self._take_decision(task, dead)
            elif is_full and not task.keep_items:
                self._take_decision(task, OVER_THE_LIMIT)
            elif left_out := self._scope.leaves_out(task):
                self._take_decision(task, left_out)
            elif self._extensions and self._extensions.source_of(task):
                self._answered.append(task)
            else:
                to_send.append(task)
        self._scheduler.load(domain, to_send, now)

    async def fetch(self, request: Request) -> Response:
        """`Spider.fetch`."""
        if (url := clean_url(request)) is None:
            raise Failure("invalid", "It is not an http or https URL", request, None, None)
        if not self._scope.allows(*urls.locate(url)):
            raise Failure("offsite", "Its host is not in allowed_domains", request, None, None)
        with self._guard.fetching() as call:
            session = call.session if request.session is None else request.session
            url = self._options.settings.page_url(url, request.render)
            spec = to_spec(request, url, session, self._options.spider)
            mark_safe_post(spec, self._options.settings)
            task = Task(
                spec=spec,
                depth=call.depth,
                referer=call.referer,
                trusted=call.trusted,
                role=call.role,
                caller=call.task if call.source == "callback" else None,
            )
            task.action = await record_of(request, spec, call, self._journal)
            if call.fetched is not None:
                call.fetched.append(spec)
            failure = None
            try:
                return await self._fetch(task)
            except Failure as error:
                failure = error
                raise
            except asyncio.CancelledError:  # as by a timeout of the spider's own
                failure = Failure("abandoned", "Nobody awaits it any more", request, None, None)
                raise
            finally:
                for extension in () if self._closed else self._extensions:
                    extension.on_fetch(task, call.task, failure)

    async def fetch_task(self, task: Task) -> Response:
        """Make a transient request, and wait for its answer."""
        with self._guard.fetching():
            return await self._fetch(task)

    async def _fetch(self, task: Task) -> Response:
        if task.spec.needs_extension:
            self._extensions.load(task.spec)
        reply: asyncio.Future[Response] = self._loop.create_future()
        task.reply = reply
        if self._extensions.source_of(task):
            self._start(task, self._worker.work(task, None))
        else:
            await asyncio.sleep(task.spec.delay)
            self._scheduler.submit(task, self._store.now())
            self._wakeup.soon()
        return await reply

    def dispatch(self) -> None:
        """Start all that may start now. It is woken whenever something has changed."""
        scheduler = self._scheduler
        if self._closed:
            return
        wake_at = self._start_workers() if self._store.may_send() else math.inf
        had_decisions = bool(scheduler.decisions)
        self.carry_out_decisions()
        if scheduler.fatal_error:
            raise CrawlError(scheduler.fatal_error)
        if wake_at < math.inf:
            self._wakeup.within(wake_at - self._store.now())
        if scheduler.wanted or (had_decisions and not self.busy):
            self._journal.wakeup.within(0.002)

    def carry_out_decisions(self) -> None:
        """Deal with the requests that the rules have decided on while they were not in flight."""
        decisions, waiting = self._scheduler.decisions, self._for_errbacks
        while decisions:
            self._take_decision(*decisions.popleft())
        while waiting and (self._closed or len(self.busy) < self.capacity):
            task, decision = waiting.popleft()
            if self._closed:
                self._completions.give_back(task)
            else:
                self._start(task, self._completions.carry_out(task, decision))

    async def close(self) -> None:
        """Stop all workers, and give their requests back to the job."""
        self._closed = True
        self._wakeup.cancel()
        for running in self.busy:
            self._guard.cancel(running)
        if self.busy:
            await asyncio.wait(self.busy)
        for task in (*self._answered, *(self._suspect[:1] if self._suspect else ())):
            self._completions.give_back(task)

    def _take_decision(self, task: Task, decision: Decision) -> None:
        if needs_errback(task, decision):
            self._for_errbacks.append((task, decision))
        else:
            self._completions.record(task, decision)

    def _start_workers(self) -> float:
        """Says when to look again."""
        scheduler, now = self._scheduler, self._store.now()
        if self._suspect and not self.busy and self.is_open:
            (task, permit), self._suspect, self._alone = self._suspect, None, True
            self._start(task, self._worker.work(task, permit))
        elif self._suspect and (permit := self._suspect[1]) and self._guard.fetches:
            self._suspect = None  # an inline fetch may need its slot, so it comes back later
            scheduler.release(permit, NOT_SENT, now)
            self._completions.record(permit.task, Requeue(now + 1))
        room = self._room()
        while self._answered and room > 0:
            room = self._start_or_isolate(self._answered.popleft(), None, room)
        for _ in range(_MAX_STARTS):
            if not isinstance(picked := scheduler.next(now, transient_only=room <= 0), Permit):
                return picked
            room = self._start_or_isolate(picked.task, picked, room)
        return now

    def _start_or_isolate(self, task: Task, permit: Permit | None, room: int) -> int:
        """Says how much room is left. A request that may be poison waits until it is alone."""
        if task.crashes < ALONE_AFTER:
            self._start(task, self._worker.work(task, permit))
            return room - 1
        self._suspect = task, permit
        self._wakeup.soon()
        return 0

    def _room(self) -> int:
        """How many more of the job's requests may start."""
        if not self.is_open or self._suspect or self._alone or self._is_held_back():
            return 0
        if self._worker.is_behind or (
            self._extensions and any(one.is_behind() for one in self._extensions)
        ):
            return 0
        most, max_pages = self.capacity, self._options.max_pages
        if max_pages is not None:
            most = min(most, max_pages - self._journal.pages)
        return most - len(self.busy)

    def _start(self, task: Task, work: Coroutine[Any, Any, None]) -> None:
        running = self._loop.create_task(work)
        self.busy[running] = task
        running.add_done_callback(self._ended)

    def _ended(self, running: asyncio.Task[None]) -> None:
        task, scheduler, commit = self.busy.pop(running), self._scheduler, self._journal.wakeup
        if running.cancelled() or running.exception():
            self._on_end(running)
            self._completions.give_back(task)
        self._wakeup.soon()
        if task.crashes >= ALONE_AFTER:
            self._alone = False
            commit.soon()
        elif self.busy or (
            (own := scheduler.domains.get(scheduler.domain_name(task))) and own.head
        ):
            commit.within(COMMIT_EVERY)
        else:
            commit.soon()  # the crawl may be waiting for this page's links
