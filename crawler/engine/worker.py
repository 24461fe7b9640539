"""One request, from its permit to its fate."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable

from crawler.engine import hooks
from crawler.engine.delivery import Delivery, caller_of
from crawler.engine.fates import Fates
from crawler.engine.parts import CALLER, Parts, is_ours
from crawler.engine.sending import Sender
from crawler.fetch.client import Answer
from crawler.masking import mask_text
from crawler.policy.domain import Domain
from crawler.policy.gate import Permit
from crawler.policy.outcomes import AGAIN, DELIVER, NOT_SENT, Fate, Kind, Outcome, classify
from crawler.policy.retry import retry_settings
from crawler.request import Request, from_spec
from crawler.response import Response
from crawler.spider import overrides
from crawler.task import Task

log = logging.getLogger("crawler")


class Worker:
    def __init__(
        self, parts: Parts, fates: Fates, end_of_turn: Callable[[Domain], Awaitable[None] | None]
    ) -> None:
        self.sender = Sender(parts)
        self._parts = parts
        self._fates = fates
        self._delivery = Delivery(parts, fates)
        self._end_of_turn = end_of_turn
        self._has_request_hook = overrides(parts.spider, "on_request")
        self._has_response_hook = overrides(parts.spider, "on_response")
        self._knows_blocks = overrides(parts.spider, "is_blocked")

    async def close(self) -> None:
        self._delivery.close()
        await self.sender.close()

    async def work(self, permit: Permit) -> None:
        parts, task, scheduler = self._parts, permit.task, self._parts.scheduler
        changed = None
        if self._has_request_hook and task.hooked and task.purpose != "robots":
            changed = await self._prepare(permit)
            if changed is None and task.purpose == "page":
                return

        stored = parts.cache.get(task) if parts.cache and parts.plan.cache == "revalidate" else None
        conditions = stored.conditions() if stored else None
        answer, private = await self.sender.send(permit, changed, conditions)
        now, response, error = parts.store.now(), None, None
        if isinstance(answer, Outcome):
            outcome = answer
        else:
            if stored and answer.status == 304:
                answer = stored.answer
                parts.journal.count("cache:unchanged")
            outcome = self._classify(task, answer, private, now)
            if task.purpose != "robots":
                response = self._response(task, answer, private)
                if self._knows_blocks:
                    error = self._look_for_block(response, outcome)
            if parts.cache and task.hooked:
                parts.cache.put(task, answer, outcome, now)
        parts.journal.attempted(permit, outcome, now)
        if log.isEnabledFor(logging.DEBUG):
            log.debug("%s %s: %s", task.method, mask_text(task.url), mask_text(outcome.words))

        parts.wake()
        if response and task.purpose == "page" and (error or self._has_response_hook):
            scheduler.set_aside(permit, outcome, now)
            fate = await self._review(permit, response, outcome, error)
        else:
            fate = scheduler.settle(permit, outcome, now)
        if outcome.kind is Kind.BLOCKED and permit.domain.route.rotating:
            (await self.sender.purse(permit)).clear()  # the next exit is a new identity

        if fate is DELIVER and response:
            if task.id and (turn := self._end_of_turn(permit.domain)):
                await turn
            fate = await self._delivery.deliver(task, response, permit.identity.name)
        if fate:
            await self._fates.carry_out(task, fate, response)

    async def replay(self, task: Task) -> None:
        """Answer a request from the cache, as far as that has its redirects."""
        parts, now = self._parts, self._parts.store.now()
        fate: Fate | None = AGAIN
        response = None
        while fate is AGAIN and parts.cache and (stored := parts.cache.get(task)):
            parts.journal.count("cache:hits")
            parts.journal.count("cache:age", int(now - stored.at))
            outcome = self._classify(task, stored.answer, stored.private, now)
            response = self._response(task, stored.answer, stored.private)
            fate = parts.scheduler.judge.replay(task, outcome, now)
        if fate is DELIVER and response:
            fate = await self._delivery.deliver(task, response, "cache")
        elif fate is AGAIN:
            fate = parts.scheduler.place(task, AGAIN, now)
        if fate:
            await self._fates.carry_out(task, fate, response)

    async def _prepare(self, permit: Permit) -> Request | None:
        """The request as the hook left it. For a page, None means that it is not sent now."""
        parts, task = self._parts, permit.task
        if task.prepared:
            prepared: Request = task.prepared
            task.prepared = None
            return prepared
        hook = hooks.begin(parts, task)
        if await hooks.in_time(parts, hook) and not hook.cancelled() and not hook.exception():
            return hook.result()
        if task.purpose == "canary":
            # Any answer shows that the site is up, so a probe goes without the hook's work.
            hook.add_done_callback(lambda done: done.cancelled() or done.exception())
            return None
        parts.scheduler.set_aside(permit, NOT_SENT, parts.store.now())
        parts.wake()
        try:
            task.prepared = await hook
            fate = parts.scheduler.place(task, AGAIN, parts.store.now())
        except (Exception, asyncio.CancelledError) as error:
            if is_ours(error):
                raise
            fate = self._fates.of_error(error, task, None, permit.identity.name)
        if fate:
            await self._fates.carry_out(task, fate)
        return None

    async def _review(
        self, permit: Permit, response: Response, outcome: Outcome, error: BaseException | None
    ) -> Fate | None:
        """Let `on_response` see an answer, and then decide on it."""
        parts, task = self._parts, permit.task
        if task.hooked and not error:
            CALLER.set(caller_of(task, response)._replace(in_hook=True, may_use_cache=False))
            try:
                if await parts.spider.on_response(response) not in (None, response):
                    raise TypeError("on_response() returned a value; to send again, raise Retry")
            except (Exception, asyncio.CancelledError) as raised:
                if is_ours(raised):
                    raise
                error = raised
        if error:
            return self._fates.of_error(error, task, response, permit.identity.name)
        if response.status != outcome.status:
            if parts.cache:
                parts.cache.forget(task)
            answer = Answer(response.status, response.headers)
            outcome = self._classify(task, answer, outcome.private, parts.store.now())
        return parts.scheduler.conclude(permit, outcome, parts.store.now())

    def _classify(self, task: Task, answer: Answer, private: bool, now: float) -> Outcome:
        status, scheduler = answer.status, self._parts.scheduler
        if task.purpose == "robots":
            outcome = classify(status, answer.headers, None, now)
            outcome.body = answer.body
        elif 200 <= status < 300:
            outcome = Outcome(Kind.OK, status)
        else:
            limits, meta = (
                scheduler.settings.limits(scheduler.domain_name(task)),
                task.spec.meta or {},
            )
            outcome = classify(
                status, answer.headers, retry_settings(task, limits.retry).statuses, now
            )
            named = meta.get("handle_httpstatus_list", self._parts.spider.handle_httpstatus_list)
            outcome.wanted = bool(meta.get("handle_httpstatus_all")) or status in named
        outcome.private = private
        return outcome

    def _response(self, task: Task, answer: Answer, private: bool) -> Response:
        response = Response(
            task.url,
            status=answer.status,
            headers=answer.headers,
            body=answer.body,
            request=from_spec(task.spec, self._parts.spider),
            history=[task.spec.url, *(hop.url for hop in task.hops[:-1])] if task.hops else (),
            depth=task.depth,
            path=answer.path,
        )
        response._private = private
        return response

    def _look_for_block(self, response: Response, outcome: Outcome) -> Exception | None:
        try:
            if self._parts.spider.is_blocked(response):
                outcome.kind, outcome.wanted = Kind.BLOCKED, False
                outcome.error = f"blocked: is_blocked() named this HTTP {response.status}"
        except Exception as error:
            return error
        return None
