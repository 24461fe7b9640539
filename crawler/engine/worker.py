"""One request, from its permit to its commit. docs/architecture.md numbers the steps."""

from __future__ import annotations

import asyncio
from typing import Any

from crawler.engine.attempt import Attempt
from crawler.engine.calls.callbacks import Callbacks
from crawler.engine.calls.guard import Guard, Raised, StopInFetch
from crawler.engine.calls.output import Output
from crawler.engine.completions import DUPLICATE, Completions
from crawler.engine.downloads import Downloads
from crawler.engine.exchanges import Exchanges
from crawler.engine.extension import Extensions
from crawler.engine.gate import Gate
from crawler.engine.hints import Hints
from crawler.engine.journal.journal import Journal
from crawler.engine.leases import Leases
from crawler.engine.memory import LARGE_BODY, MemoryBudget
from crawler.engine.time_slices import TimeSlices
from crawler.engine.walls.challenges import may_be_challenge
from crawler.engine.walls.logins import Diverted, diverted
from crawler.engine.walls.walls import Walls
from crawler.model.errors import Retry, Stop, TooLarge, Unreadable, one_line, user_traceback
from crawler.model.task import Task
from crawler.scheduler.outcomes import (
    AGAIN,
    DELIVER,
    Dead,
    Decision,
    Kind,
    Outcome,
    Requeue,
    Skip,
)
from crawler.scheduler.permit import Permit
from crawler.scheduler.scheduler import Scheduler

# Answers that wait for long hold back their links, and meanwhile their sites hang up on us.
_MAX_AWAITING_CPU = 128


class Worker:
    def __init__(
        self,
        scheduler: Scheduler,
        gate: Gate,
        journal: Journal,
        leases: Leases,
        exchanges: Exchanges,
        guard: Guard,
        callbacks: Callbacks,
        completions: Completions,
        extensions: Extensions,
        downloads: Downloads,
    ) -> None:
        self._scheduler, self._gate, self._journal, self._leases = scheduler, gate, journal, leases
        self._exchanges, self._extensions, self._downloads = exchanges, extensions, downloads
        self._guard, self._callbacks, self._completions = guard, callbacks, completions
        self._now = journal.now
        self._hints = Hints(scheduler, journal, guard)
        self._walls = Walls(guard)
        self._memory = MemoryBudget()
        self._slices = TimeSlices()
        self._transforming: set[Any] = set()  # asyncio tasks

    @property
    def is_behind(self) -> bool:
        """Whether so many answers wait for their callbacks that no more should be fetched."""
        return self._memory.is_crowded or self._slices.waiting > _MAX_AWAITING_CPU

    def cancel_transforms(self) -> None:
        """Their requests go back to the job."""
        for running in self._transforming:
            if not self._guard.has_cancelled(running):
                self._guard.cancel(running)

    async def work(self, task: Task, permit: Permit | None) -> None:
        """Take a request to its end. One that an extension answers needs no permit."""
        identity, exchanges = permit.identity.name if permit else "", self._exchanges
        attempt = Attempt(task, permit, self._scheduler.settings, self._gate, identity)
        result: Output | Decision | None  # None if the scheduler keeps the request
        try:
            result = await (
                exchanges.send(attempt, permit) if permit else exchanges.recall(attempt)
            )
            if result is DELIVER:
                result = await self._hand_over(attempt)
        except Raised as raised:
            result = self._after_error(raised.error, attempt)

        if isinstance(result, Requeue):
            result = attempt.gate.next_try(result)
        elif attempt.part and result:
            self._downloads.end(attempt.part)

        # 10. The request and all that came of it go to the journal, or to whoever awaits it.
        if isinstance(result, Output):
            self._completions.handled(task, result, attempt.raw, attempt.identity)
        elif result is DELIVER:
            if not task.reply.done():
                task.reply.set_result(attempt.response)
        elif result:
            await self._completions.carry_out(task, result, attempt.raw, attempt.response)

    async def _hand_over(self, attempt: Attempt) -> Output | Decision | None:
        """9. The extensions transform the answer, and the callback turns it into its output."""
        task, permit, fetched = attempt.task, attempt.permit, attempt.response
        assert fetched
        if attempt.is_from_hook:
            return await self._deliver(attempt)
        is_page = not task.is_transient
        if task.hops and is_page and await self._completions.is_duplicate(task):
            if await self._walls.login(attempt):
                raise Raised(Diverted())
            return DUPLICATE
        if self._hints.pages_to_check > 0 and is_page:
            await self._hints.look_for_shell(task, fetched)
        if self._extensions and (decision := await self._transform(attempt)) is not DELIVER:
            return decision
        if not is_page:  # an inline fetch never waits for room
            return await self._deliver(attempt)
        response, raw = attempt.response, attempt.raw
        if raw and response is not fetched and may_be_challenge(raw):  # a script has led to it
            outcome = Outcome(Kind.OK, raw.status)
            if await self._walls.look_for_challenge(task, raw, outcome):
                task.note_failure(self._now(), raw.status, outcome.error, attempt.identity)
                return Dead("forbidden", outcome.words)
        if permit and response is fetched and (turn := self._leases.end_of_turn(permit)):
            await turn
        if response and raw and len(raw.body) > LARGE_BODY:
            async with self._memory.room_for(response):
                return await self._deliver(attempt)
        return await self._deliver(attempt)

    async def _transform(self, attempt: Attempt) -> Decision | None:
        self._transforming.add(running := asyncio.current_task())
        try:
            for extension in tuple(self._extensions):  # a request may bring another meanwhile
                if (decision := await extension.transform(attempt)) is not DELIVER:
                    return decision
            return DELIVER
        finally:
            self._transforming.discard(running)

    async def _deliver(self, attempt: Attempt) -> Output | Decision:
        task, raw, response = attempt.task, attempt.raw, attempt.response
        assert raw and response
        # Whoever awaits an inline fetch may be about to log in. No file is a form.
        wall = (
            await self._walls.login(attempt)
            if task.hops and (raw.path or not task.is_transient)
            else None
        )
        if wall and raw.path:
            raise Raised(Diverted())
        if raw.path and (dead := await self._downloads.name(attempt)):
            return dead
        if task.is_transient:
            return DELIVER
        await self._slices.enter()
        return await self._callbacks.callback(task, response, raw.private, wall)

    def _after_error(self, error: BaseException, attempt: Attempt) -> Decision | None:
        """What becomes of a request for which a hook, its callback or a parser raised."""
        task, raw, now = attempt.task, attempt.raw, self._now()
        if isinstance(error, Stop | Retry | Diverted):
            self._extensions.reject(task)
            self._downloads.take_back(attempt)
        if isinstance(error, Stop):
            return self._after_stop(error, task, was_sent=raw is not None)
        if isinstance(error, TooLarge):
            return Dead("too_large", str(error))
        identity, status = attempt.identity, raw.status if raw else None
        if isinstance(error, Diverted):
            task.note_failure(now, task.hops[-1].status, None, identity)
            return diverted(task)
        what = one_line(error)
        if isinstance(error, Unreadable):
            task.note_failure(now, status, "unreadable", identity)
            return Dead("unreadable", str(error))
        if not isinstance(error, Retry):
            task.note_failure(now, status, f"callback: {what}", identity)
            return Dead("callback_error", f"The spider raised {what}", user_traceback(error))
        if task.acted_in == "login":  # it has logged in so as to be run again
            task.acted_in = None
        words = f"rejected: {what.partition(': ')[2]}"
        outcome = Outcome(Kind.REJECTED, status, words, raw is not None, error.after)
        return attempt.gate.reject(task, outcome, identity, error.pause_domain)

    def _after_stop(self, stop: Stop, task: Task, was_sent: bool) -> Decision:
        """A hook stopped the crawl before this request was handled, so a resume is to do that."""
        self._journal.stop(stop.reason)
        if task.is_transient:
            if task.reply and not task.reply.done():
                task.reply.set_exception(StopInFetch(stop.reason))
            return Skip("stopped", stop.reason)
        if was_sent and not task.repeatable:
            return Dead("unsafe", "It was sent, and a hook stopped the crawl before it was handled")
        return AGAIN
