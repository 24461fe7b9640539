"""Runs the spider's hooks. They may fetch, so none keeps a slot that a fetch could need."""

from __future__ import annotations

import asyncio

from crawler import urls
from crawler.engine.answers import classified
from crawler.engine.decisions import Decisions
from crawler.engine.delivery import caller_of
from crawler.engine.parts import CALLER, Caller, Parts, is_ours
from crawler.fetch.transport import RawResponse
from crawler.policy.outcomes import AGAIN, NOT_SENT, Decision, Kind, Outcome
from crawler.policy.permit import Permit
from crawler.request import Request, clean_url, from_spec, to_spec
from crawler.response import Response
from crawler.spider import overrides
from crawler.task import FROM_HOOK, PROBE, Task

_PATIENCE = 0.02


class Hooks:
    def __init__(self, parts: Parts, decisions: Decisions) -> None:
        self.sees_requests = overrides(parts.spider, "on_request")
        self.sees_responses = overrides(parts.spider, "on_response")
        self.knows_blocks = overrides(parts.spider, "is_blocked")
        self._parts = parts
        self._decisions = decisions

    async def before_sending(self, permit: Permit) -> Request | None:
        """The request as the hook left it. For a page, None means that it is not sent now."""
        parts, task = self._parts, permit.task
        if task.prepared:
            prepared: Request = task.prepared
            task.prepared = None
            return prepared
        hook = asyncio.create_task(_changed_request(parts, task))
        if await _in_time(parts, hook) and not hook.cancelled() and not hook.exception():
            return hook.result()
        if task.role is PROBE:
            # Any answer shows that the site is up, so a probe goes without the hook's work.
            hook.add_done_callback(lambda done: done.cancelled() or done.exception())
            return None
        parts.scheduler.release(permit, NOT_SENT, parts.store.now())
        parts.wake()
        try:
            task.prepared = await hook
            decision = parts.scheduler.place(task, AGAIN, parts.store.now())
        except (Exception, asyncio.CancelledError) as error:
            if is_ours(error):
                raise
            decision = self._decisions.of_error(error, task, None, permit.identity.name)
        if decision:
            await self._decisions.carry_out(task, decision)
        return None

    async def review(
        self, permit: Permit, response: Response, outcome: Outcome, error: BaseException | None
    ) -> Decision | None:
        """Let `on_response` see an answer, and then decide on it."""
        parts, task = self._parts, permit.task
        if task.role.runs_on_response and not error:
            CALLER.set(caller_of(task, response)._replace(role=FROM_HOOK))
            try:
                if await parts.spider.on_response(response) not in (None, response):
                    raise TypeError("on_response() returned a value; to send again, raise Retry")
            except (Exception, asyncio.CancelledError) as raised:
                if is_ours(raised):
                    raise
                error = raised
        if error:
            return self._decisions.of_error(error, task, response, permit.identity.name)
        if response.status != outcome.status:
            if parts.cache:
                parts.cache.forget(task)
            answer = RawResponse(response.status, response.headers)
            outcome = classified(parts, task, answer, outcome.private, parts.store.now())
        return parts.scheduler.decide(permit, outcome, parts.store.now())

    def look_for_block(self, response: Response, outcome: Outcome) -> Exception | None:
        """Change the outcome if `is_blocked` says so. Gives what that raised."""
        try:
            if self._parts.spider.is_blocked(response):
                outcome.kind, outcome.wanted = Kind.BLOCKED, False
                outcome.error = f"blocked: is_blocked() named this HTTP {response.status}"
        except Exception as error:
            return error
        return None


async def _in_time(parts: Parts, hook: asyncio.Task[Request]) -> bool:
    """Wait for the hook. False as soon as an inline fetch may need the slot that it holds."""
    try:
        while not (await asyncio.wait([hook], timeout=_PATIENCE))[0]:
            if parts.inline_fetches:
                return False
    except asyncio.CancelledError:
        hook.cancel()
        raise
    return True


async def _changed_request(parts: Parts, task: Task) -> Request:
    CALLER.set(Caller(task.trusted, task.spec.session, role=FROM_HOOK))
    request = from_spec(task.spec, parts.spider)
    request.url = task.url
    if task.method != request.method:
        request.method, request.body = task.method, b""
    request = await parts.spider.on_request(request) or request
    url = clean_url(request)
    if url is None or urls.locate(url)[0] != urls.locate(task.url)[0]:
        raise ValueError("on_request() may change a URL's path and query, but not its origin")
    if request.method != task.method:
        raise ValueError("on_request() may not change a request's method")
    request.url, request.body = url, to_spec(request, url, None, parts.spider).body
    return request
