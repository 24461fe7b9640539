"""Puts a permitted request on the wire: its headers, its cookies, and its last check."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from crawler import urls
from crawler.config.settings import Settings
from crawler.fetch.client import Client
from crawler.fetch.cookies import Cookies, Jar
from crawler.fetch.download import Downloads
from crawler.fetch.headers import build_headers
from crawler.fetch.transport import RawRequest, RawResponse
from crawler.policy.cookies import Cookie
from crawler.policy.outcomes import Kind, Outcome
from crawler.policy.permit import Permit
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
        self._downloads = Downloads()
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
        """The response, or the outcome of an attempt that got none. `changed` is the hook's work.

        `acquire` is asked as the request is about to be written: 0 to go, a wait, None to stop.
        """
        task, config = permit.task, settings.config
        held_cookies = await self._cookies(permit)
        request = self._build(permit, settings, changed, held_cookies)
        request.is_first_contact = not permit.origin.state.answered
        request.public_only = not (task.trusted or config.allow_private)
        if conditions:
            request.headers.update(conditions)
        if task.role is ROBOTS:
            request.first_bytes = ROBOTS_MAX_SIZE
        elif task.spec.save_as is None:
            request.wants_body = self._wants_body
        else:
            try:
                request.save_to = self._downloads.place(
                    config.downloads, task.spec.save_as, task.spec.url
                )
            except ValueError as error:
                return Outcome(Kind.TERMINAL, error=f"invalid: {error}", sent=False)

        response = await self._client.fetch(request, acquire)
        if isinstance(response, RawResponse) and "Set-Cookie" in response.headers:
            held_cookies.take(response.headers.getall("Set-Cookie"), task.url, self._now())
        return response

    async def forget_cookies(self, permit: Permit) -> None:
        (await self._cookies(permit)).clear()

    async def _cookies(self, permit: Permit) -> Cookies:
        name, session = permit.identity.name, permit.task.spec.session
        return await self._jar.open(permit.host, f"{name} {session}" if session else name)

    def _build(
        self, permit: Permit, settings: Settings, changed: Request | None, held_cookies: Cookies
    ) -> RawRequest:
        task, spec, domain = permit.task, permit.task.spec, permit.domain
        now, url, method, own = permit.sent_at, task.url, task.method, spec.headers
        body = spec.body if method == spec.method else b""
        cookies: dict[str, str] = {}
        if changed:
            own = changed.headers
            if not task.hops or urls.locate(spec.url)[0] == permit.origin.name:
                url, body, stored = changed.url, changed.body, spec.cookies or {}
                cookies = {n: v for n, v in changed.cookies.items() if stored.get(n) != v}

        headers = build_headers(permit, settings, own)
        if spec.cookies and not task.hops and task.role.for_spider:
            for name, value in spec.cookies.items():
                held_cookies.put(Cookie(name, value, permit.host), now)
        if held := held_cookies.header(url, domain.limits.cookies, cookies, now):
            headers["Cookie"] = f"{headers['Cookie']}; {held}" if "Cookie" in headers else held
        identity = permit.identity
        if identity.proxy and identity.proxy.for_http:
            identity = replace(identity, proxy=identity.proxy.serving(url))
        return RawRequest(
            method,
            url,
            permit.origin.name,
            permit.host,
            headers,
            body,
            identity,
            domain.route.rotating,
            domain.limits,
            permit.timeout,
        )
