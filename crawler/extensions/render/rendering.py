"""Which answers are rendered, and what becomes of a page whose rendering fails."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace
from multidict import CIMultiDict, CIMultiDictProxy

from crawler.config.settings import Settings
from crawler.engine.calls.callbacks import Callbacks
from crawler.engine.calls.guard import Call, Guard
from crawler.engine.journal.journal import Journal
from crawler.engine.parsing import is_large_page
from crawler.fetch.cookies.jar import Jar, owner_name
from crawler.fetch.transport.protocol import RawResponse
from crawler.model import urls
from crawler.model.spec import READ_SITEMAP, RenderSpec
from crawler.model.stored_request import Hop
from crawler.model.task import Task
from crawler.scheduler.outcomes import AGAIN, Dead, Decision, Kind, Outcome
from crawler.scheduler.permit import Permit
from crawler.scheduler.scheduler import Scheduler
from crawler.scheduler.scope import Scope
from crawler.spider.empty_shell import is_empty_shell
from crawler.spider.response import HTML_TYPES, Response, media_type

if TYPE_CHECKING:
    from crawler.extensions.render.network import Gateway
    from crawler.extensions.render.renderer import Renderer

_PAGES_CHECKED = 20  # for being empty shells, in a run that renders nothing
_WAITING_FOR_EACH_TAB = 3  # documents, beyond which no more are fetched


class Rendering:
    def __init__(
        self,
        process: str,
        scope: Scope,
        scheduler: Scheduler,
        journal: Journal,
        guard: Guard,
        callbacks: Callbacks,
        jar: Jar,
        fetch: Callable[[Task], Awaitable[Response]],
    ) -> None:
        self._process, self._scope, self._scheduler, self._jar = process, scope, scheduler, jar
        self._journal, self._guard, self._callbacks, self._fetch = journal, guard, callbacks, fetch
        self._browser = scheduler.settings.config.browser
        self._tabs = asyncio.Semaphore(self._browser.pages)
        self._workers: set[Any] = set()  # whose pages are open, or wait for a tab
        self._open = self._checked = 0
        self._has_browser = False
        self._parts: tuple[Renderer, Gateway] | None = None
        self.looks_at_pages = True  # also at those whose requests do not ask to be rendered
        self.reconfigure(scheduler.settings)

    @property
    def is_behind(self) -> bool:
        return len(self._workers) > self._browser.pages * _WAITING_FOR_EACH_TAB

    def reconfigure(self, settings: Settings) -> None:
        self._is_configured = any(
            limits.render for limits in (settings.config.defaults, *settings.entries.values())
        )
        if self._is_configured:
            self.require_browser()
            self.looks_at_pages = True

    def require_browser(self) -> None:
        """Fail now, before a request is sent in vain, if the browser or its extra is missing."""
        if not self._has_browser:
            from crawler.extensions.render.finding import find_browser

            self._has_browser = bool(find_browser(self._browser))

    async def wants(self, task: Task, response: Response) -> bool:
        spec, scheduler = task.spec, self._scheduler
        is_page = media_type(response.headers) in HTML_TYPES and not 300 <= response.status < 400
        if not (is_page and response.body) or task.role.is_raw or spec.callback == READ_SITEMAP:
            return False
        if spec.render is not None:
            return bool(spec.render)
        mode = scheduler.settings.limits(scheduler.domain_name(task)).render
        if not mode and task.id and self._checked < _PAGES_CHECKED:
            await self._count_shell(response)
        return await self._is_shell(response) if mode == "auto" else mode

    async def render(
        self, task: Task, permit: Permit | None, raw: RawResponse, response: Response
    ) -> tuple[RawResponse, Response] | Decision | None:
        """The settled page. Otherwise the request's decision, or None if the scheduler keeps it."""
        from crawler.extensions.render.network import PageNetwork
        from crawler.extensions.render.visit import BadOptions, RenderFailed, Visit

        renderer, gateway = self._parts or self._set_up()
        settings, identity = self._scheduler.settings, self._identity(task, permit)
        limits = settings.limits(self._scheduler.domain_name(task))
        options = task.spec.render if isinstance(task.spec.render, RenderSpec) else RenderSpec()
        network, owner = PageNetwork(gateway, task, identity, raw.private), task.spec.session
        headers = CIMultiDict(response.headers)
        headers.popall("Set-Cookie", None)  # the jar has them, and may have newer ones by now
        body = response.body if isinstance(response.body, bytes) else raw.body
        document = RawResponse(response.status, CIMultiDictProxy(headers), body)
        sent = raw.request_headers
        agent = (sent and sent.get("User-Agent")) or settings.config.user_agent
        visit = Visit(
            task.url, document, owner_name(identity, owner), agent, limits.timeout, options, network
        )
        if options.act:
            visit.act = functools.partial(self._act, task, raw.private, network.forbid_repeat)
        self._workers.add(worker := asyncio.current_task())
        try:
            async with self._tabs:
                began = time.monotonic()
                self._count_open(1)
                try:
                    page = await renderer.render(visit)
                finally:
                    self._count_open(-1)
                    self._journal.count("render:pages")
                    self._journal.count("render:ms", int(1000 * (time.monotonic() - began)))
                    self._journal.count("render:requests", network.requests)
        except BadOptions as mistake:
            now = self._journal.now()
            task.note_failure(now, raw.status, f"render: {mistake}", identity)
            return Dead("render", f"{mistake}; trying again would not help")
        except RenderFailed as failure:
            if network.is_postponed:
                return self._scheduler.place(task, AGAIN, self._journal.now())
            return self._failed(task, identity, raw.status, str(failure), network.may_repeat)
        finally:
            self._workers.discard(worker)

        headers = CIMultiDict(response.headers)
        headers["Content-Type"] = "text/html; charset=utf-8"
        raw = replace(
            raw, headers=CIMultiDictProxy(headers), body=page.html.encode(errors="replace")
        )
        url = urls.clean(page.url) or task.url
        raw.private = network.trusted
        if network.has_navigated and url != task.url and not options.act:
            # A script's redirect, like a server's, may end on a known page or at a login.
            task.hops += (Hop(302, url, "GET"),)
        settled = Response(
            url,
            status=response.status,
            headers=raw.headers,
            body=raw.body,
            request=response.request,
            history=[*response.history, *([visit.url] if url != visit.url else [])],
            depth=task.depth,
        )
        settled._task = task
        settled.calls, settled.screenshot = network.calls, page.screenshot
        return raw, settled

    def cancel(self) -> None:
        """Give back the pages that are still being rendered."""
        for worker in self._workers:
            if not self._guard.has_cancelled(worker):
                self._guard.cancel(worker)

    async def close(self) -> None:
        if self._parts:
            await self._parts[0].close()

    def _set_up(self) -> tuple[Renderer, Gateway]:
        self.require_browser()
        from crawler.extensions.render.network import Gateway
        from crawler.extensions.render.renderer import Renderer

        gateway = Gateway(self._scheduler, self._scope, self._jar, self._fetch, self._journal.now)
        self._parts = Renderer(self._browser), gateway
        return self._parts

    def _identity(self, task: Task, permit: Permit | None) -> str:
        if permit:
            return permit.identity.name
        # The document came from the cache, so any identity of its domain will do.
        proxies = self._scheduler.settings.route(self._scheduler.domain_name(task)).proxies
        pinned = self._scheduler.sessions.get(task.spec.session or "")
        return (pinned or proxies[task.used % len(proxies)].name) if proxies else "direct"

    async def _act(self, task: Task, private: bool, begin: Callable[[], None], page: Any) -> None:
        begin()
        # In a task of its own, so that the page's timeout is not taken for the spider's fault.
        acting = asyncio.create_task(self._callbacks.act(task, page, private))
        acting.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            await asyncio.shield(acting)
        finally:
            self._guard.cancel(acting)

    def _failed(
        self, task: Task, identity: str, status: int, why: str, may_repeat: bool
    ) -> Decision | None:
        outcome = Outcome(Kind.REJECTED, status, f"render: {why}", sent=not may_repeat)
        decision = self._scheduler.reject(task, outcome, identity, False, self._journal.now())
        is_exhausted = isinstance(decision, Dead) and decision.reason == "exhausted"
        return replace(decision, reason="render") if decision and is_exhausted else decision

    def _count_open(self, change: int) -> None:
        self._open += change
        self._journal.save("browser", self._process, str(self._open) if self._open else None)

    async def _is_shell(self, response: Response) -> bool:
        async def parse() -> bool:
            body, headers = response.body, response.headers
            return not is_large_page(body, headers) and is_empty_shell(response)

        return await self._guard.run(Call("parse_html", response.url), parse())

    async def _count_shell(self, response: Response) -> None:
        self._checked += 1
        self.looks_at_pages = self._is_configured or self._checked < _PAGES_CHECKED
        self._journal.count("shells:checked")
        if await self._is_shell(response):
            self._journal.count("shells:found")
            self._journal.save("job", "shells:first", response.url)
