"""Which answers are rendered, and what becomes of a page whose rendering fails."""

from __future__ import annotations

import asyncio
import functools
import inspect
import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace
from multidict import CIMultiDict, CIMultiDictProxy

from crawler.engine.extension import Attempt, Extension, RunOptions, Services
from crawler.extensions.render.finding import find_browser
from crawler.extensions.render.lost_text import share_lost
from crawler.extensions.render.routes import Routes, any_route
from crawler.fetch.cookies.jar import owner_name
from crawler.fetch.outgoing import Outgoing
from crawler.fetch.transport.protocol import RawRequest, RawResponse, Send
from crawler.model import urls
from crawler.model.masking import mask_text
from crawler.model.spec import RenderSpec
from crawler.model.stored_request import Hop
from crawler.model.task import Task
from crawler.scheduler.outcomes import DELIVER, Dead, Decision, Kind, Outcome, Requeue
from crawler.scheduler.permit import Permit
from crawler.spider.empty_shell import can_be_rendered, is_empty_shell
from crawler.spider.mentions import mentions
from crawler.spider.response import Response

if TYPE_CHECKING:
    from crawler.extensions.render.network import Gateway
    from crawler.extensions.render.renderer import Renderer
    from crawler.extensions.render.resource import Resource

_WAITING_FOR_EACH_TAB = 3  # documents, beyond which no more are fetched
_MAX_WARNINGS = 20  # of pages that may lack something; further ones are named only under -v

log = logging.getLogger("crawler")


class Rendering(Extension):
    def __init__(self, options: RunOptions) -> None:
        super().__init__(options)
        self._browser = options.settings.config.browser
        find_browser(self._browser)  # to fail now, before a request is sent in vain

    def start(self, services: Services) -> None:
        super().start(services)
        self._scheduler = services.scheduler
        self._tabs = asyncio.Semaphore(self._browser.pages)
        self._open = self._unfinished = 0  # pages; the second counts those that wait for a tab too
        self._parts: tuple[Renderer, Gateway] | None = None
        self._timeouts = WeakKeyDictionary[Task, float]()  # that `on_request` may have set
        self._warnings = 0
        self._reads_calls = mentions(type(self.options.spider), "calls")

    def is_behind(self) -> bool:
        return self._unfinished > self._browser.pages * _WAITING_FOR_EACH_TAB

    async def close(self) -> None:
        if self._parts:
            await self._parts[0].close()

    def prepare(self, task: Task, outgoing: Outgoing) -> None:
        if resource := self._resource(task):
            outgoing.headers, outgoing.cookies = resource.headers, resource.cookies
        elif outgoing.timeout and outgoing.timeout != task.spec.timeout:
            self._timeouts[task] = outgoing.timeout

    async def send(
        self, attempt: Attempt, request: RawRequest, send: Send
    ) -> RawResponse | Outcome:
        if not (resource := self._resource(attempt.task)):
            return await send(request)
        return await resource.send(attempt, request, send)

    def on_exchange(self, attempt: Attempt, outcome: Outcome) -> None:
        if outcome.status == 101 and self._resource(attempt.task):  # a WebSocket has opened
            outcome.kind = Kind.OK

    async def transform(self, attempt: Attempt) -> Decision | None:
        task, raw, response = attempt.task, attempt.raw, attempt.response
        assert raw and response
        response._route_of = any_route
        if task.role.is_raw or not await self._wants(task, response):
            return DELIVER
        return await self._render(attempt, raw, response)

    def _resource(self, task: Task) -> Resource | None:
        return self._parts[1].resources.get(task) if self._parts else None

    async def _wants(self, task: Task, response: Response) -> bool:
        async def is_shell() -> bool:
            return is_empty_shell(response)

        if not can_be_rendered(task, response):
            return False
        if task.spec.render is not None:
            return bool(task.spec.render)
        mode = self._scheduler.settings.limits(self._scheduler.domain_name(task)).render
        if mode == "auto":
            is_route = "#" in task.url  # which only a script can show
            return is_route or await self.services.call_for(task, "parse_html", False, is_shell)
        return mode

    async def _render(
        self, attempt: Attempt, raw: RawResponse, response: Response
    ) -> Decision | None:
        from crawler.extensions.render.network import PageNetwork
        from crawler.extensions.render.visit import Hopeless, RenderFailed, Visit

        renderer, gateway = self._parts or self._set_up()
        task, services, settings = attempt.task, self.services, self._scheduler.settings
        identity = self._identity(task, attempt.permit)
        limits = settings.limits(self._scheduler.domain_name(task))
        options = task.spec.render if isinstance(task.spec.render, RenderSpec) else RenderSpec()
        timeout, owner = self._timeouts.get(task, task.spec.timeout), task.spec.session
        network = PageNetwork(gateway, task, identity, raw.private, timeout)
        headers = CIMultiDict(response.headers)
        headers.popall("Set-Cookie", None)  # the jar has them, and may have newer ones by now
        body = response.body if isinstance(response.body, bytes) else raw.body
        document = RawResponse(response.status, CIMultiDictProxy(headers), body)
        sent = raw.request_headers
        agent = (sent and sent.get("User-Agent")) or settings.config.user_agent
        visit = Visit(
            task.url,
            document,
            owner_name(identity, owner),
            agent,
            timeout or limits.timeout,
            options,
            network,
            is_for_calls=self._reads_calls,
        )
        if options.act:
            visit.act = functools.partial(
                self._act, task, options.act, raw.private, network.forbid_repeat
            )
        self._unfinished += 1
        try:
            async with self._tabs:
                began, page = time.monotonic(), None
                self._count_open(1)
                try:
                    page = await renderer.render(visit)
                finally:
                    network.close(is_whole=page is not None)
                    self._count_open(-1)
                    services.count("render:pages")
                    services.count("render:ms", int(1000 * (time.monotonic() - began)))
                    services.count("render:requests", network.requests)
        except Hopeless as failure:
            now = self.services.now()
            task.note_failure(now, raw.status, f"render: {failure}", identity)
            return Dead("render", f"{failure}; trying again would not help")
        except RenderFailed as failure:
            if network.postponed_until is not None and network.may_repeat:
                again = Requeue(network.postponed_until)
                return self._scheduler.place(task, again, self.services.now())
            return self._failed(task, identity, raw.status, str(failure), network.may_repeat)
        finally:
            self._unfinished -= 1

        headers = CIMultiDict(response.headers)
        headers["Content-Type"] = "text/html; charset=utf-8"
        raw = replace(
            raw, headers=CIMultiDictProxy(headers), body=page.html.encode(errors="replace")
        )
        url = urls.clean_with_route(page.url) or task.url
        raw.private = network.trusted
        settled = Response(
            url,
            status=response.status,
            headers=raw.headers,
            body=raw.body,
            request=response.request,
            history=response.history,
            depth=task.depth,
        )
        routes, address = Routes(settled), url.partition("#")[0]
        settled._task, settled._route_of = task, routes.of_link
        missed = page.missed

        async def inspect_page() -> tuple[bool, float]:
            settled.url = address + routes.own
            return bool(missed) and is_empty_shell(settled), share_lost(response, settled)

        is_shell, lost = await services.call_for(task, "parse_html", False, inspect_page)
        if missed and is_shell:
            why = f"the page is still empty, and its request for {mask_text(missed)} failed"
            return self._failed(task, identity, raw.status, why, network.may_repeat)
        if lost:
            self._warn(url, f"its scripts took away {lost:.0%} of its text; try it unrendered")
        if page.doubt:
            self._warn(url, page.doubt)
        if settled.url != task.url:
            settled.history.append(task.url)
            is_redirect = network.has_navigated or address == task.url.partition("#")[0]
            if is_redirect and not options.act:
                # A script's redirect, like a server's, may end on a known page or at a login.
                task.hops += (Hop(301 if url == task.url else 302, settled.url, "GET"),)
        settled.calls, settled.screenshot = network.calls, page.screenshot
        attempt.raw, attempt.response = raw, settled
        return DELIVER

    def _warn(self, url: str, why: str) -> None:
        self._warnings += 1
        level = logging.WARNING if self._warnings <= _MAX_WARNINGS else logging.DEBUG
        more = "; -v names further such pages" if self._warnings == _MAX_WARNINGS else ""
        log.log(level, "%s may be incomplete: %s%s", mask_text(url), mask_text(why), more)

    def _set_up(self) -> tuple[Renderer, Gateway]:
        from crawler.extensions.render.network import Gateway
        from crawler.extensions.render.renderer import Renderer

        gateway = Gateway(self.services, bool(self.options.replay))
        self._parts = Renderer(self._browser), gateway
        return self._parts

    def _identity(self, task: Task, permit: Permit | None) -> str:
        if permit:
            return permit.identity.name
        # The document came from the cache, so any identity of its domain will do.
        proxies = self._scheduler.settings.route(self._scheduler.domain_name(task)).proxies
        pinned = self._scheduler.sessions.get(task.spec.session or "")
        return (pinned or proxies[task.used % len(proxies)].name) if proxies else "direct"

    async def _act(
        self, task: Task, name: str, private: bool, begin: Callable[[], None], page: Any
    ) -> None:
        async def act() -> None:
            if inspect.isawaitable(result := getattr(self.options.spider, name)(page)):
                await result

        begin()
        await self.services.call_for(task, name, private, act)

    def _failed(
        self, task: Task, identity: str, status: int, why: str, may_repeat: bool
    ) -> Decision | None:
        if task.acted_in == "script":
            why += "; if its POSTs and WebSocket messages only read, set `safe_posts`"
        outcome = Outcome(Kind.REJECTED, status, f"render: {why}", sent=not may_repeat)
        decision = self._scheduler.reject(task, outcome, identity, False, self.services.now())
        is_exhausted = isinstance(decision, Dead) and decision.reason == "exhausted"
        return replace(decision, reason="render") if decision and is_exhausted else decision

    def _count_open(self, change: int) -> None:
        self._open += change
        count = str(self._open) if self._open else None
        self.services.save("browser", self.services.process, count)
