"""Puts a permitted request on the wire: its headers, its cookies, and its last check."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from functools import lru_cache

from multidict import CIMultiDict

from crawler import urls
from crawler.config.settings import Settings
from crawler.fetch.client import Client
from crawler.fetch.cookies import Cookies, Jar
from crawler.fetch.decoding import ACCEPT_ENCODING
from crawler.fetch.download import Downloads
from crawler.fetch.flight import Flight
from crawler.fetch.transport import RawRequest, RawResponse
from crawler.policy.cookies import Cookie
from crawler.policy.outcomes import Kind, Outcome
from crawler.policy.permit import Permit
from crawler.policy.redirects import headers_for_hop, referer
from crawler.policy.robots import ROBOTS_MAX_SIZE
from crawler.request import Request
from crawler.task import ROBOTS


class Fetcher:
    def __init__(
        self,
        concurrency: int,
        jar: Jar,
        now: Callable[[], float],
        wants_body: Callable[[Mapping[str, str]], bool] | None,
    ) -> None:
        self._client = Client(concurrency)
        self._folder = Downloads()
        self._jar = jar
        self._now = now
        self._wants_body = wants_body

    async def close(self) -> None:
        await self._client.close()

    async def fetch(
        self,
        permit: Permit,
        settings: Settings,
        changed: Request | None,
        conditions: dict[str, str] | None,
        acquire: Callable[[], float | None],
    ) -> RawResponse | Outcome:
        """The answer, or the outcome of an attempt that got none. `changed` is the hook's work.

        `acquire` is asked as the request is about to be written: 0 to go, a wait, None to stop.
        """
        task, config = permit.task, settings.config
        held_cookies = await self._cookies(permit)
        order = self._order(permit, settings, changed, held_cookies)
        order.is_first_contact = not permit.origin.state.answered
        if conditions:
            order.headers.update(conditions)
        if task.role is ROBOTS:
            order.first_bytes = ROBOTS_MAX_SIZE
        elif task.spec.save_as is None:
            order.wants_body = self._wants_body
        else:
            try:
                order.save_to = self._folder.place(
                    config.downloads, task.spec.save_as, task.spec.url
                )
            except ValueError as error:
                return Outcome(Kind.TERMINAL, error=f"invalid: {error}", sent=False)

        async def depart() -> bool:
            while wait := acquire():
                wait = max(wait, 0.001)
                flight.deadline.reschedule(flight.deadline.when() + wait)
                await asyncio.sleep(wait)
            return wait is not None

        guarded = not (task.trusted or config.allow_private)
        flight = Flight(depart, guarded, direct=permit.identity.proxy is None)
        answer = await self._client.fetch(order, flight)
        if isinstance(answer, RawResponse) and "Set-Cookie" in answer.headers:
            held_cookies.take(answer.headers.getall("Set-Cookie"), task.url, self._now())
        if isinstance(answer, RawResponse):
            answer.private = flight.private
        return answer

    async def forget_cookies(self, permit: Permit) -> None:
        (await self._cookies(permit)).clear()

    async def _cookies(self, permit: Permit) -> Cookies:
        name, session = permit.identity.name, permit.task.spec.session
        return await self._jar.open(permit.host, f"{name} {session}" if session else name)

    def _configured_headers(self, permit: Permit, settings: Settings) -> dict[str, str]:
        """An entry's credentials are for all of its hosts, but a redirect takes no others along."""
        task, headers = permit.task, permit.domain.limits.headers
        has_entry = permit.domain.name in settings.entries
        is_downgrade = task.spec.url.startswith("https:") and task.url.startswith("http:")
        return headers_for_hop(task, headers) if is_downgrade or not has_entry else headers

    def _order(
        self, permit: Permit, settings: Settings, changed: Request | None, held_cookies: Cookies
    ) -> RawRequest:
        task, spec, domain, proxy = (
            permit.task,
            permit.task.spec,
            permit.domain,
            permit.identity.proxy,
        )
        now, url, method, own = permit.sent_at, task.url, task.method, spec.headers
        body = spec.body if method == spec.method else b""
        cookies: dict[str, str] = {}
        if changed:
            own = changed.headers
            if not task.hops or urls.locate(spec.url)[0] == permit.origin.name:
                url, body, stored = changed.url, changed.body, spec.cookies or {}
                cookies = {n: v for n, v in changed.cookies.items() if stored.get(n) != v}

        headers = _usual_headers(settings.config.user_agent).copy()
        if task.referer and (source := referer(task.referer, permit.origin.name)):
            headers["Referer"] = source
        if domain.limits.headers:
            headers.update(self._configured_headers(permit, settings))
        if proxy and proxy.headers:
            headers.update(proxy.headers)
        if spec.idempotency_key:
            headers["Idempotency-Key"] = spec.idempotency_key
        if own:
            headers.update(headers_for_hop(task, own) if task.hops else own)
        if spec.cookies and not task.hops and task.role.for_spider:
            for name, value in spec.cookies.items():
                held_cookies.put(Cookie(name, value, permit.host), now)
        if held := held_cookies.header(url, domain.limits.cookies, cookies, now):
            headers["Cookie"] = f"{headers['Cookie']}; {held}" if "Cookie" in headers else held
        return RawRequest(
            method,
            url,
            permit.origin.name,
            permit.host,
            headers,
            body,
            permit.identity,
            domain.route.rotating,
            domain.limits,
            permit.timeout,
        )


@lru_cache(maxsize=8)
def _usual_headers(user_agent: str) -> CIMultiDict[str]:
    return CIMultiDict(
        {"User-Agent": user_agent, "Accept": "*/*", "Accept-Encoding": ACCEPT_ENCODING}
    )
