"""Steps 3 to 8 of a request: from its permit to the decision on its answer."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Container
from typing import cast

from crawler.engine.attempt import Attempt
from crawler.engine.calls.callbacks import Callbacks
from crawler.engine.calls.guard import Guard
from crawler.engine.downloads import Downloads
from crawler.engine.extension import Extension, Extensions
from crawler.engine.gate import Gate
from crawler.engine.journal.journal import Journal
from crawler.engine.memory import LARGE_BODY
from crawler.engine.walls.challenges import may_be_challenge
from crawler.engine.walls.walls import Walls
from crawler.fetch.client import Client
from crawler.fetch.fetcher import Fetcher
from crawler.fetch.transport.protocol import RawResponse, Send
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

_HOOK_PATIENCE = 0.02


class Exchanges:
    def __init__(
        self,
        spider: Spider,
        scheduler: Scheduler,
        journal: Journal,
        fetcher: Fetcher,
        guard: Guard,
        callbacks: Callbacks,
        extensions: Extensions,
        downloads: Downloads,
    ) -> None:
        self._spider, self._scheduler, self._journal = spider, scheduler, journal
        self._fetcher, self._guard, self._callbacks = fetcher, guard, callbacks
        self._extensions, self._scope, self._downloads = extensions, extensions.scope, downloads
        self._now = journal.now
        self._client = Client(scheduler.settings.config.concurrency)
        self._walls = Walls(guard)

    async def close(self) -> None:
        await self._client.close()

    async def send(self, attempt: Attempt, permit: Permit) -> Decision | None:
        """None if the gate keeps the request."""
        task, gate, callbacks, changed = attempt.task, attempt.gate, self._callbacks, None

        if not task.is_transient and (left_out := self._scope.leaves_out(task)):
            gate.release(permit, NOT_SENT)  # the scope has narrowed while it waited
            return left_out

        # 3. on_request runs.
        if callbacks.has_on_request and task.role.runs_on_request:
            result = await self._on_request(gate, permit)
            if isinstance(result, Requeue | Skip):
                return gate.place(task, result)
            if isinstance(result, Response):
                return self._take_from_hook(attempt, result)
            if changed := result:
                task.own_proxy = changed.proxy

        if task.spec.save_as is not None and (dead := await self._open_part(attempt)):
            gate.release(permit, NOT_SENT)
            return dead

        # 4. Commit first, if a crash just after sending would matter.
        if committed := gate.commit_first(task, permit):
            await committed

        # 5 and 6. Connect, acquire, write and read.
        outgoing, send = self._fetcher.outgoing(task, changed), self._sender(attempt, permit)
        outgoing.handled_statuses = self._handled_statuses(task)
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
            gate.release(permit, outcome)
        if outcome.kind is Kind.BLOCKED and permit.domain.route.rotating:
            await self._fetcher.forget_cookies(permit)  # the next exit is a new identity

        # 8. on_response runs, and the scheduler decides.
        if callbacks.has_on_response and response and task.role.runs_on_response:
            outcome = await self._on_response(task, response, outcome)
        is_reviewed = outcome.kind is not Kind.OK and not permit.free
        if is_reviewed and (skip := await self._review(attempt, outcome)):
            outcome.wanted = True
            gate.decide(permit, outcome)
            return skip
        return gate.decide(permit, outcome)

    async def recall(self, attempt: Attempt) -> Decision | None:
        """For a request with no permit, as many hops as the extensions have answers to."""
        task, decision = attempt.task, cast(Decision | None, AGAIN)
        while decision is AGAIN and (source := self._extensions.source_of(task)):
            attempt.raw = attempt.response = None
            attempt.identity = source.identity
            if stand_in := source.stand_in:
                attempt.gate = stand_in
                decision = await self.send(attempt, stand_in.permit(task, attempt.settings))
            elif not (decision := await self._take_stored(attempt, source)):
                return self._scheduler.place(task, AGAIN, self._now())
        self._journal.count_recall()
        return decision and self._scheduler.place(task, decision, self._now())

    async def _take_stored(self, attempt: Attempt, source: Extension) -> Decision | None:
        """None if the request is to be sent after all."""
        task = attempt.task
        if committed := attempt.gate.commit_first(task, None):
            await committed
        if not (raw := await source.answer(task)):
            return None
        self._take(attempt, raw)
        outcome = self._classify(task, raw, raw.private)
        if may_be_challenge(raw) and await self._walls.look_for_challenge(task, raw, outcome):
            self._extensions.reject(task)  # an earlier release has stored it
            return None
        skip = await self._review(attempt, outcome)
        return skip or self._scheduler.decide_cached(task, outcome, self._now())

    async def _review(self, attempt: Attempt, outcome: Outcome) -> Skip | None:
        for extension in self._extensions if outcome.kind is not Kind.OK else ():
            if skip := await extension.review(attempt, outcome):
                return skip
        return None

    async def _on_request(
        self, gate: Gate, permit: Permit
    ) -> Request | Response | Requeue | Skip | None:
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
                    gate.release(permit, NOT_SENT)
                    return _for_later(task, await asyncio.shield(hook))
            except asyncio.CancelledError:
                self._guard.cancel(hook)
                raise
        is_answer = isinstance(changed, Response)
        if permit.is_for_hook:
            gate.release(permit, NOT_SENT)
            return _for_later(task, changed)
        if (
            changed
            and not is_answer
            and (changed.url == task.url or gate.robots_allow(permit, changed.url))
        ):
            return changed  # type: ignore[no-any-return]
        if not task.role.for_spider:
            return None  # any answer shows that the site is up, so a probe goes as it was
        gate.release(permit, NOT_SENT)
        return changed if is_answer else DISALLOWED

    async def _on_response(self, task: Task, response: Response, outcome: Outcome) -> Outcome:
        await self._callbacks.on_response(task, response, outcome.private)
        if response.status == outcome.status:
            return outcome
        self._extensions.reject(task)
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

    def _sender(self, attempt: Attempt, permit: Permit) -> Send:
        def acquire() -> float | None:
            wait = attempt.gate.acquire(permit)
            attempt.is_on_wire = wait == 0
            return wait

        send: Send = functools.partial(self._client.fetch, acquire=acquire)
        for extension in reversed(self._extensions):
            send = functools.partial(extension.send, attempt, send=send)
        return send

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


def _for_later(task: Task, changed: Request | Response) -> Response | Requeue:
    """Keep what `on_request` made of a request for its next permit. An answer needs none."""
    if isinstance(changed, Response):
        return changed
    task.prepared, task.own_proxy = changed, changed.proxy
    return AGAIN
