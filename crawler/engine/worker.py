"""One request, from its permit to its commit. docs/architecture.md numbers the steps."""

from __future__ import annotations

import asyncio
import functools
import logging
from collections.abc import Awaitable, Container
from typing import Any, cast

from msgspec.structs import replace

from crawler.engine.attempt import Attempt
from crawler.engine.calls.callbacks import Callbacks
from crawler.engine.calls.guard import Guard, Raised, StopInFetch
from crawler.engine.calls.output import Output
from crawler.engine.completions import DUPLICATE, Completions
from crawler.engine.downloads import Downloads
from crawler.engine.extension import Extension, Extensions
from crawler.engine.hints import Hints
from crawler.engine.journal.journal import Journal
from crawler.engine.leases import Leases
from crawler.engine.memory import LARGE_BODY, MemoryBudget
from crawler.engine.time_slices import TimeSlices
from crawler.engine.wakeup import Wakeup
from crawler.engine.walls.challenges import may_be_challenge
from crawler.engine.walls.logins import Diverted, diverted
from crawler.engine.walls.walls import Walls
from crawler.fetch.client import Client
from crawler.fetch.fetcher import Fetcher
from crawler.fetch.outgoing import Outgoing
from crawler.fetch.transport.protocol import RawResponse, Send
from crawler.model.errors import Retry, Stop, TooLarge, Unreadable, one_line, user_traceback
from crawler.model.masking import mask_text
from crawler.model.task import ROBOTS, Task
from crawler.scheduler.outcomes import (
    AGAIN,
    DELIVER,
    DISALLOWED,
    NOT_SENT,
    Dead,
    Decision,
    Kind,
    Outcome,
    Requeue,
    Skip,
    classify,
)
from crawler.scheduler.permit import Permit
from crawler.scheduler.redirects import history
from crawler.scheduler.retry.backoff import retry_settings
from crawler.scheduler.scheduler import Scheduler
from crawler.spider.base import Spider
from crawler.spider.request import Request, from_spec
from crawler.spider.response import Response
from crawler.store.protocol import Store

_SLOW_RATE = 1.0  # requests a second
_HOOK_PATIENCE = 0.02
# Answers that wait for long hold back their links, and meanwhile their sites hang up on us.
_MAX_AWAITING_CPU = 128

log = logging.getLogger("crawler")


class Worker:
    def __init__(
        self,
        spider: Spider,
        store: Store,
        scheduler: Scheduler,
        journal: Journal,
        leases: Leases,
        fetcher: Fetcher,
        guard: Guard,
        callbacks: Callbacks,
        completions: Completions,
        extensions: Extensions,
        hints: Hints,
        downloads: Downloads,
        dispatch: Wakeup,
    ) -> None:
        self._spider, self._store, self._now = spider, store, store.now
        self._scheduler, self._journal, self._leases = scheduler, journal, leases
        self._fetcher, self._extensions, self._hints = fetcher, extensions, hints
        self._guard, self._callbacks, self._completions = guard, callbacks, completions
        self._downloads, self._dispatch, self._scope = downloads, dispatch, extensions.scope
        self._client = Client(scheduler.settings.config.concurrency)
        self._walls = Walls(guard)
        self._memory = MemoryBudget()
        self._slices = TimeSlices()
        self._transforming: set[Any] = set()  # asyncio tasks

    @property
    def is_behind(self) -> bool:
        """Whether so many answers wait for their callbacks that no more should be fetched."""
        return self._memory.is_crowded or self._slices.waiting > _MAX_AWAITING_CPU

    def has_answer(self, task: Task) -> bool:
        return any(extension.has_answer(task) for extension in self._extensions)

    def cancel_transforms(self) -> None:
        """Their requests go back to the job."""
        for running in self._transforming:
            if not self._guard.has_cancelled(running):
                self._guard.cancel(running)

    async def close(self) -> None:
        await self._client.close()

    async def work(self, task: Task, permit: Permit | None) -> None:
        """Take a request to its end. One that an extension answers needs no permit."""
        attempt = Attempt(task, permit, self._scheduler.settings)
        result: Output | Decision | None  # None if the scheduler keeps the request
        try:
            result = await (self._exchange(attempt, permit) if permit else self._recall(attempt))
            if result is DELIVER:
                result = await self._hand_over(attempt)
        except Raised as raised:
            result = self._after_error(raised.error, attempt)
        if attempt.is_offline and isinstance(result, Requeue):
            result = AGAIN  # there is no site to wait for

        if attempt.part and result and not isinstance(result, Requeue):
            self._downloads.end(attempt.part)

        # 10. The request and all that came of it go to the journal, or to whoever awaits it.
        if isinstance(result, Output):
            self._completions.handled(task, result, attempt.raw, attempt.identity)
        elif result is DELIVER:
            if not task.reply.done():
                task.reply.set_result(attempt.response)
        elif result:
            await self._completions.carry_out(task, result, attempt.raw, attempt.response)

    async def _exchange(self, attempt: Attempt, permit: Permit) -> Decision | None:
        task, callbacks, changed = attempt.task, self._callbacks, None

        if not task.is_transient and (left_out := self._scope.leaves_out(task)):
            self._release(permit, NOT_SENT)  # the scope has narrowed while it waited
            return left_out

        # 3. on_request runs.
        if callbacks.has_on_request and task.role.runs_on_request:
            result = await self._on_request(permit)
            if isinstance(result, Requeue | Skip):
                return self._scheduler.place(task, result, self._now())
            if isinstance(result, Response):
                return self._take_from_hook(attempt, result)
            if changed := result:
                task.own_proxy = changed.proxy

        if task.spec.save_as is not None and (dead := await self._open_part(attempt)):
            self._release(permit, NOT_SENT)
            return dead

        # 4. Commit first, if a crash just after sending would matter.
        if committed := self._commit_first(task, permit):
            await committed

        # 5 and 6. Connect, acquire, write and read.
        outgoing, send = self._outgoing(task, changed), self._sender(attempt, permit)
        outcome = await self._fetcher.fetch(permit, attempt.settings, outgoing, send, attempt.part)

        # 7. Classify, and release the permit.
        if isinstance(raw := outcome, RawResponse):
            self._take(attempt, raw)
            outcome = self._classify(task, raw, raw.private)
        assert isinstance(outcome, Outcome)
        response = attempt.response
        try:
            if attempt.raw and may_be_challenge(attempt.raw):
                await self._walls.look_for_challenge(task, attempt.raw, outcome)
            if response and callbacks.has_is_blocked:
                await self._look_for_block(task, response, outcome)
            for extension in self._extensions if attempt.raw else ():
                extension.on_exchange(attempt, outcome)
        finally:
            self._release(permit, outcome)
        if outcome.kind is Kind.BLOCKED and permit.domain.route.rotating:
            await self._fetcher.forget_cookies(permit)  # the next exit is a new identity

        # 8. on_response runs, and the scheduler decides.
        if callbacks.has_on_response and response and task.role.runs_on_response:
            outcome = await self._on_response(task, response, outcome)
        is_reviewed = outcome.kind is not Kind.OK and not permit.free
        if is_reviewed and (skip := await self._review(attempt, outcome)):
            outcome.wanted = True
            self._scheduler.decide(permit, outcome, self._now())
            return skip
        return self._scheduler.decide(permit, outcome, self._now())

    async def _recall(self, attempt: Attempt) -> Decision | None:
        """In place of steps 3 to 8, for as many hops as the extensions have answers to."""
        task, decision = attempt.task, cast(Decision, AGAIN)
        while decision is AGAIN:
            attempt.raw = attempt.response = None
            if not (
                source := next((one for one in self._extensions if one.has_answer(task)), None)
            ):
                break
            if source.is_offline:
                decision = await self._exchange_offline(attempt, source)
                continue
            if committed := self._commit_first(task, None):
                await committed
            if not (raw := await source.answer(task)):
                break
            self._take(attempt, raw)
            outcome = self._classify(task, raw, raw.private)
            if may_be_challenge(raw) and await self._walls.look_for_challenge(task, raw, outcome):
                self._rejected(task)  # an earlier release has stored it
                break
            skip = await self._review(attempt, outcome)
            decision = skip or self._scheduler.decide_cached(task, outcome, self._now())
        return self._scheduler.place(task, decision, self._now())

    async def _exchange_offline(self, attempt: Attempt, source: Extension) -> Decision:
        """Steps 3 to 8 with an extension for a site. Nothing leaves, so no rule hears of it."""
        task, callbacks, fetcher, changed = attempt.task, self._callbacks, self._fetcher, None
        attempt.is_offline = True
        if not task.is_transient and (left_out := self._scope.leaves_out(task)):
            return left_out
        if callbacks.has_on_request and task.role.runs_on_request:
            if isinstance(result := await callbacks.on_request(task), Response):
                return self._take_from_hook(attempt, result)
            changed = result
        if task.spec.save_as is not None and (dead := await self._open_part(attempt)):
            return dead
        permit = fetcher.offline_permit(task, attempt.settings)
        outgoing, send = self._outgoing(task, changed), self._wrapped(attempt, self._client.fetch)
        raw = await fetcher.fetch(permit, attempt.settings, outgoing, send, attempt.part)
        if isinstance(raw, Outcome):
            return await self._review(attempt, raw) or await source.decide(task, raw)
        self._take(attempt, raw)
        outcome, response = self._classify(task, raw, raw.private), attempt.response
        if may_be_challenge(raw):
            await self._walls.look_for_challenge(task, raw, outcome)
        if response and callbacks.has_is_blocked:
            await self._look_for_block(task, response, outcome)
        if response and callbacks.has_on_response and task.role.runs_on_response:
            outcome = await self._on_response(task, response, outcome)
        return await self._review(attempt, outcome) or await source.decide(task, outcome)

    async def _review(self, attempt: Attempt, outcome: Outcome) -> Skip | None:
        for extension in self._extensions if outcome.kind is not Kind.OK else ():
            if skip := await extension.review(attempt, outcome):
                return skip
        return None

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

    async def _on_request(self, permit: Permit) -> Request | Response | Requeue | Skip | None:
        """The request as the hook left it. With an answer or a decision, the permit is given up."""
        task, changed = permit.task, permit.task.prepared
        task.prepared = None
        if changed is None:
            hook = asyncio.create_task(self._callbacks.on_request(task))
            hook.add_done_callback(lambda done: done.cancelled() or done.exception())
            try:
                # If the hook fetches, it may need the very slot that this permit holds.
                while not (await asyncio.wait([hook], timeout=_HOOK_PATIENCE))[0]:
                    if self._guard.fetches:
                        break
                if hook.done() and not hook.cancelled() and hook.exception() is None:
                    changed = hook.result()
                elif task.role.for_spider:
                    self._release(permit, NOT_SENT)
                    return _for_later(task, await asyncio.shield(hook))
            except asyncio.CancelledError:
                self._guard.cancel(hook)
                raise
        is_answer = isinstance(changed, Response)
        if permit.is_for_hook:
            self._release(permit, NOT_SENT)
            return _for_later(task, changed)
        if (
            changed
            and not is_answer
            and (changed.url == task.url or self._scheduler.robots_allow(permit, changed.url))
        ):
            return changed  # type: ignore[no-any-return]
        if not task.role.for_spider:
            return None  # any answer shows that the site is up, so a probe goes as it was
        self._release(permit, NOT_SENT)
        return changed if is_answer else DISALLOWED

    async def _on_response(self, task: Task, response: Response, outcome: Outcome) -> Outcome:
        await self._callbacks.on_response(task, response, outcome.private)
        if response.status == outcome.status:
            return outcome
        self._rejected(task)
        return self._classify(task, response, outcome.private)

    def _take_from_hook(self, attempt: Attempt, given: Response) -> Decision:
        attempt.is_from_hook, trusted = True, attempt.task.trusted
        self._take(attempt, RawResponse(given.status, given.headers, given.body, None, trusted))
        return DELIVER

    async def _open_part(self, attempt: Attempt) -> Dead | None:
        folder = attempt.settings.config.downloads
        try:
            attempt.part = await self._downloads.part(attempt.task, folder)
        except ValueError as error:
            return Dead("terminal", str(error))
        return None

    def _commit_first(self, task: Task, permit: Permit | None) -> Awaitable[None] | None:
        if task.action:
            return cast(Awaitable[None], task.action())
        if (task.crashes or not task.repeatable) and not task.is_transient:
            self._journal.mark_maybe_sent(task)
            return self._journal.committed(durable=not task.repeatable)
        if permit and (permit.probe or permit.domain.rate(permit.sent_at) < _SLOW_RATE):
            return self._journal.committed()  # or a restart loop would beat the pace
        return None

    def _sender(self, attempt: Attempt, permit: Permit) -> Send:
        def acquire() -> float | None:
            if not self._store.may_send() or attempt.task.is_abandoned:
                return None
            had_to_wait = permit.waiting
            if not (wait := self._scheduler.acquire(permit, self._now())) and had_to_wait:
                self._dispatch.soon()
            attempt.is_on_wire = wait == 0
            return wait

        return self._wrapped(attempt, functools.partial(self._client.fetch, acquire=acquire))

    def _outgoing(self, task: Task, changed: Request | None) -> Outgoing:
        outgoing = self._fetcher.outgoing(task, changed)
        outgoing.handled_statuses = self._handled_statuses(task)
        return outgoing

    def _wrapped(self, attempt: Attempt, send: Send) -> Send:
        for extension in reversed(self._extensions):
            send = functools.partial(extension.send, attempt, send=send)
        return send

    def _rejected(self, task: Task) -> None:
        for extension in self._extensions:
            extension.on_rejected(task)
            if task.hops:  # nor the redirect that led to it
                extension.on_rejected(replace(task, hops=()))

    def _classify(self, task: Task, raw: RawResponse | Response, private: bool) -> Outcome:
        status = raw.status
        if task.role is ROBOTS:
            outcome = classify(status, raw.headers, None, self._now())
            outcome.body = raw.body
        elif 200 <= status < 300:
            outcome = classify(status, raw.headers, None, self._now())
        elif task.role.is_raw:
            # Its caller deals with any answer that is not worth another try. A 403 is no block.
            outcome = classify(status, raw.headers, None, self._now())
            outcome.wanted = outcome.kind is not Kind.TRANSIENT
            outcome.kind = Kind.TERMINAL if outcome.kind is Kind.BLOCKED else outcome.kind
        else:
            limits = self._scheduler.settings.limits(self._scheduler.domain_name(task))
            retried = retry_settings(task, limits.retry).statuses
            outcome = classify(status, raw.headers, retried, self._now())
            outcome.wanted = status in self._handled_statuses(task)
        outcome.private = private
        return outcome

    def _handled_statuses(self, task: Task) -> Container[int]:
        meta = task.spec.meta or {}
        named = meta.get("handle_httpstatus_list", self._spider.handle_httpstatus_list)
        return range(1000) if meta.get("handle_httpstatus_all") else named

    def _take(self, attempt: Attempt, raw: RawResponse) -> None:
        attempt.raw, task = raw, attempt.task
        if task.role is ROBOTS:
            return
        response = attempt.response = Response(
            task.url,
            status=raw.status,
            headers=raw.headers,
            body=raw.body,
            request=from_spec(task.spec, self._spider),
            history=history(task) if task.hops else (),
            depth=task.depth,
            path=raw.path,
        )
        response._private, response._task = raw.private, task
        if len(raw.body) > LARGE_BODY:
            response._max_body = attempt.settings.limits(self._scheduler.domain_name(task)).max_body

    async def _look_for_block(self, task: Task, response: Response, outcome: Outcome) -> None:
        if await self._callbacks.is_blocked(task, response):
            outcome.kind, outcome.wanted = Kind.BLOCKED, False
            outcome.error = f"blocked: is_blocked() named this HTTP {outcome.status}"

    def _release(self, permit: Permit, outcome: Outcome) -> None:
        task, now = permit.task, self._now()
        self._journal.count_attempt(permit, outcome, now)
        self._scheduler.release(permit, outcome, now)
        self._dispatch.soon()
        if log.isEnabledFor(logging.DEBUG):
            log.debug("%s %s: %s", task.method, mask_text(task.url), mask_text(outcome.words))

    def _after_error(self, error: BaseException, attempt: Attempt) -> Decision | None:
        """What becomes of a request for which a hook, its callback or a parser raised."""
        task, raw, now = attempt.task, attempt.raw, self._now()
        if isinstance(error, Stop | Retry | Diverted):
            self._rejected(task)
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
        pauses = error.pause_domain and not attempt.is_offline
        return self._scheduler.reject(task, outcome, identity, pauses, now)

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


def _for_later(task: Task, changed: Request | Response) -> Response | Requeue:
    """Keep what `on_request` made of a request for its next permit. An answer needs none."""
    if isinstance(changed, Response):
        return changed
    task.prepared, task.own_proxy = changed, changed.proxy
    return AGAIN
