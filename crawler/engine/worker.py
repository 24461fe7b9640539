"""One request, from its permit to its commit. docs/architecture.md numbers the steps."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable

from msgspec import Struct

from crawler.config.settings import Settings
from crawler.config.units import format_duration
from crawler.engine.calls.callbacks import Callbacks
from crawler.engine.calls.guard import Call, Guard, Raised, StopInFetch
from crawler.engine.decisions import Decisions
from crawler.engine.journal.journal import Journal
from crawler.engine.leases import Leases
from crawler.engine.memory import LARGE_BODY, MemoryBudget
from crawler.engine.options import RunOptions
from crawler.engine.parsing import PARSE_TIMEOUT, Parsers, is_large_page
from crawler.engine.time_slices import TimeSlices
from crawler.engine.wakeup import Wakeup
from crawler.extensions.cache.answers import Cache, Stored
from crawler.extensions.render.rendering import Rendering
from crawler.fetch.fetcher import Fetcher
from crawler.fetch.transport.protocol import RawResponse
from crawler.model.errors import Retry, Stop, one_line, user_traceback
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
from crawler.spider.request import Request, from_spec
from crawler.spider.response import Response
from crawler.store.protocol import Store

_SLOW_RATE = 1.0  # requests a second
_HOOK_PATIENCE = 0.02

log = logging.getLogger("crawler")


class _Answer(Struct):
    """The latest that came for a request. If any step fails, its dead letter keeps this."""

    raw: RawResponse | None = None
    response: Response | None = None


class Worker:
    def __init__(
        self,
        options: RunOptions,
        store: Store,
        scheduler: Scheduler,
        journal: Journal,
        leases: Leases,
        fetcher: Fetcher,
        cache: Cache | None,
        guard: Guard,
        callbacks: Callbacks,
        decisions: Decisions,
        rendering: Rendering,
        dispatch: Wakeup,
    ) -> None:
        self._options, self._store, self._now = options, store, store.now
        self._scheduler, self._journal, self._leases = scheduler, journal, leases
        self._fetcher, self._cache, self._dispatch = fetcher, cache, dispatch
        self._guard, self._callbacks, self._decisions = guard, callbacks, decisions
        self.rendering = rendering
        self._parsers = Parsers()
        self.memory = MemoryBudget(self._parsers.is_parsing)
        self._slices = TimeSlices()

    @property
    def awaiting_cpu(self) -> int:
        """Answers for which the callbacks have had no time yet."""
        return self._slices.waiting

    async def close(self) -> None:
        self._parsers.close()
        await self.rendering.close()
        await self._fetcher.close()

    def is_cached(self, task: Task) -> bool:
        replays = self._options.cache == "replay" and not task.skips_cache
        return bool(self._cache and replays and self._cache.has(task, self._scheduler.settings))

    async def work(self, task: Task, permit: Permit | None) -> None:
        """Take a request to its end. One that the cache answers needs no permit."""
        answer = _Answer()
        try:
            decision = await self._steps(task, permit, answer)
        except Raised as raised:
            decision = self._after_error(raised.error, task, permit, answer.raw)

        # 10. The journal completes it: in `_deliver` if it was handled, and otherwise here.
        if decision:
            await self._decisions.carry_out(task, decision, answer.raw, answer.response)

    async def _steps(self, task: Task, permit: Permit | None, answer: _Answer) -> Decision | None:
        """What is left to do. None means that it is completed, or that the scheduler keeps it."""
        scheduler, changed = self._scheduler, None

        # 3. on_request runs.
        if permit and self._callbacks.has_on_request and task.role.runs_on_request:
            result = await self._on_request(permit)
            if isinstance(result, Requeue | Skip):
                return scheduler.place(task, result, self._now())
            if isinstance(result, Response):
                raw = RawResponse(result.status, result.headers, result.body, None, task.trusted)
                answer.raw, answer.response = raw, self._response(task, raw)
                return await self._deliver(task, raw, answer.response)
            changed = result

        # 4. Commit first, if a crash just after sending would matter.
        if committed := self._commit_first(task, permit):
            await committed

        # 5 and 6. Connect, acquire, write and read.
        settings = scheduler.settings  # the answer is cached under these, even after a reload
        outcome = await (self._send(permit, changed) if permit else self._read_cache(task))

        # 7 and 8. Classify, release the permit, and decide.
        if isinstance(outcome, RawResponse):
            answer.raw = raw = outcome
            answer.response = None if task.role is ROBOTS else self._response(task, raw)
            outcome = self._classify(task, raw, raw.private)
        if permit:
            decision = await self._release_and_decide(permit, outcome, answer, settings)
        else:
            cached = scheduler.decide_cached(task, outcome, self._now()) if answer.raw else AGAIN
            if answer.raw and cached is AGAIN and self.is_cached(task):
                answer.raw = answer.response = None
                return await self._steps(task, None, answer)  # the next hop of a redirect
            decision = scheduler.place(task, cached, self._now())

        # 9. The page is rendered if it is to be, and the callback fills a buffer.
        return await self._hand_over(task, permit, answer) if decision is DELIVER else decision

    async def _release_and_decide(
        self, permit: Permit, outcome: Outcome, answer: _Answer, settings: Settings
    ) -> Decision | None:
        task, callbacks, raw, response = permit.task, self._callbacks, answer.raw, answer.response
        try:
            if response and callbacks.has_is_blocked:
                await self._look_for_block(task, response, outcome)
            if raw and self._cache:
                self._cache.put(task, settings, raw, outcome, self._now())
        finally:
            self._release(permit, outcome)
        if outcome.kind is Kind.BLOCKED and permit.domain.route.rotating:
            await self._fetcher.forget_cookies(permit)  # the next exit is a new identity
        if callbacks.has_on_response and raw and response and task.role.runs_on_response:
            await callbacks.on_response(task, response, raw.private)
            if response.status != raw.status:
                self._forget(task)
                outcome = self._classify(task, response, raw.private)
        return self._scheduler.decide(permit, outcome, self._now())

    async def _hand_over(
        self, task: Task, permit: Permit | None, answer: _Answer
    ) -> Decision | None:
        raw, response, rendering = answer.raw, answer.response, self.rendering
        assert raw and response
        if task.hops and task.id and await self._decisions.drop_duplicate(task):
            return None
        may_render = rendering.looks_at_pages or task.spec.render
        if may_render and await rendering.wants(task, response):
            rendered = await rendering.render(task, permit, raw, response)
            if not isinstance(rendered, tuple):
                return rendered
            answer.raw, answer.response = raw, response = rendered
        elif permit and task.id and (turn := self._leases.end_of_turn(permit)):
            await turn
        if len(raw.body) > LARGE_BODY and task.id:  # an inline fetch never waits for room
            async with self.memory.room_for(response):
                return await self._deliver(task, raw, response)
        return await self._deliver(task, raw, response)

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
                    task.prepared = await asyncio.shield(hook)
                    return AGAIN
            except asyncio.CancelledError:
                self._guard.cancel(hook)
                raise
        is_answer = isinstance(changed, Response)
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

    def _commit_first(self, task: Task, permit: Permit | None) -> Awaitable[None] | None:
        if task.id and (task.crashes or not task.repeatable):
            self._journal.mark_maybe_sent(task)
            return self._journal.committed(durable=not task.repeatable)
        if permit and (permit.probe or permit.domain.rate(permit.sent_at) < _SLOW_RATE):
            return self._journal.committed()  # or a restart loop would beat the pace
        return None

    async def _send(self, permit: Permit, changed: Request | None) -> RawResponse | Outcome:
        task, scheduler = permit.task, self._scheduler
        asked = task.resource and task.resource.asked

        def acquire() -> float | None:
            if not self._store.may_send() or task.is_abandoned:
                return None
            had_to_wait = permit.waiting
            if not (wait := scheduler.acquire(permit, self._now())) and had_to_wait:
                self._dispatch.soon()
            if wait == 0 and asked:
                asked.is_on_wire = True
            return wait

        stored = self._to_revalidate(task) if self._options.cache == "revalidate" else None
        raw = await self._fetcher.fetch(permit, scheduler.settings, changed, stored, acquire)
        if asked:
            asked.is_on_wire = False
        if stored and isinstance(raw, RawResponse) and (unchanged := stored.refreshed(raw)):
            self._journal.count("cache:unchanged")
            return unchanged
        return raw

    def _to_revalidate(self, task: Task) -> Stored | None:
        # On other methods a condition means "act only if", and the answer is a 412.
        if not self._cache or task.method not in ("GET", "HEAD"):
            return None
        stored = self._cache.get(task, self._scheduler.settings)
        return None if stored and self._fetcher.misses_body(stored, task) else stored

    async def _read_cache(self, task: Task) -> RawResponse | Outcome:
        cache, settings = self._cache, self._scheduler.settings
        if not (cache and (stored := cache.get(task, settings))):
            return NOT_SENT  # another job has just dropped it
        if not await self._fetcher.can_replay(stored, task, settings):
            cache.pass_over(task, settings)
            return NOT_SENT  # so it goes to the site
        self._journal.count("cache:hits")
        self._journal.count("cache:age", int(self._now() - stored.at))
        stored.answer.private = stored.private
        return stored.answer

    def _forget(self, task: Task) -> None:
        if self._cache:
            self._cache.forget(task, self._scheduler.settings)

    def _classify(self, task: Task, raw: RawResponse | Response, private: bool) -> Outcome:
        status = raw.status
        if task.role is ROBOTS:
            outcome = classify(status, raw.headers, None, self._now())
            outcome.body = raw.body
        elif 200 <= status < 300:
            outcome = classify(status, raw.headers, None, self._now())
        elif task.resource:
            # The page deals with any answer that is not worth another try. A 403 is no block.
            outcome = classify(status, raw.headers, None, self._now())
            outcome.wanted = outcome.kind is not Kind.TRANSIENT
            outcome.kind = Kind.TERMINAL if outcome.kind is Kind.BLOCKED else outcome.kind
        else:
            limits = self._scheduler.settings.limits(self._scheduler.domain_name(task))
            retried, meta = retry_settings(task, limits.retry).statuses, task.spec.meta or {}
            outcome = classify(status, raw.headers, retried, self._now())
            named = meta.get("handle_httpstatus_list", self._options.spider.handle_httpstatus_list)
            outcome.wanted = bool(meta.get("handle_httpstatus_all")) or status in named
        outcome.private = private
        return outcome

    def _response(self, task: Task, raw: RawResponse) -> Response:
        response = Response(
            task.url,
            status=raw.status,
            headers=raw.headers,
            body=raw.body,
            request=from_spec(task.spec, self._options.spider),
            history=history(task) if task.hops else (),
            depth=task.depth,
            path=raw.path,
        )
        response._private, response._task = raw.private, task
        return response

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

    async def _deliver(self, task: Task, raw: RawResponse, response: Response) -> Decision | None:
        """Hand an answer to the spider. None means that the request has been completed."""
        if not task.resource and is_large_page(raw.body, raw.headers):
            parsing = self._parsers.parse(response, PARSE_TIMEOUT)
            if not await self._guard.run(Call("parse_html", task.url), parsing):
                limit = format_duration(PARSE_TIMEOUT)
                return Dead("too_large", f"The page is too deeply nested to parse in {limit}")
        if not task.id:
            return None if task.reply.done() else task.reply.set_result(response)
        await self._slices.take_turn()
        buffer = await self._callbacks.callback(task, response, raw.private)
        self._decisions.handled(task, buffer)
        return None

    def _after_stop(self, stop: Stop, task: Task, was_sent: bool) -> Decision | None:
        """A hook stopped the crawl before this request was handled, so a resume is to do that."""
        self._journal.stop(stop.reason)
        self._forget(task)
        if not task.id:
            if task.reply and not task.reply.done():
                task.reply.set_exception(StopInFetch(stop.reason))
            return None
        if was_sent and not task.repeatable:
            return Dead("unsafe", "It was sent, and a hook stopped the crawl before it was handled")
        return AGAIN

    def _after_error(
        self, error: BaseException, task: Task, permit: Permit | None, raw: RawResponse | None
    ) -> Decision | None:
        """What becomes of a request for which a hook, its callback or a parser raised."""
        if isinstance(error, Stop):
            return self._after_stop(error, task, was_sent=raw is not None)
        identity, status = permit.identity.name if permit else "cache", raw.status if raw else None
        what = one_line(error)
        if not isinstance(error, Retry):
            task.note_failure(self._now(), status, f"callback: {what}", identity)
            return Dead("callback_error", f"The spider raised {what}", user_traceback(error))
        self._forget(task)
        words = f"rejected: {what.partition(': ')[2]}"
        outcome = Outcome(Kind.REJECTED, status, words, raw is not None, error.after)
        return self._scheduler.reject(task, outcome, identity, error.pause_domain, self._now())
