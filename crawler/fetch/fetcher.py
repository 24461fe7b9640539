"""Puts a permitted request on the wire: its headers, its cookies, and its last check."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from msgspec.structs import replace
from multidict import CIMultiDict

from crawler.config.proxy_list import parse_proxy
from crawler.config.settings import Settings
from crawler.extensions.cache.answers import Stored
from crawler.fetch.client import Client
from crawler.fetch.cookies.jar import Cookies, Jar, owner_name
from crawler.fetch.cookies.rfc6265 import Cookie
from crawler.fetch.download import Downloads
from crawler.fetch.headers import build_headers
from crawler.fetch.logins import Logins
from crawler.fetch.transport.protocol import RawRequest, RawResponse
from crawler.model import urls
from crawler.model.spec import READ_SITEMAP, SITEMAP_MAX_SIZE
from crawler.model.task import ROBOTS, Task
from crawler.scheduler.domain import Domain
from crawler.scheduler.outcomes import Kind, Outcome
from crawler.scheduler.permit import Permit
from crawler.scheduler.proxies.identities import Identity
from crawler.scheduler.robots.robots_txt import ROBOTS_MAX_SIZE
from crawler.spider.request import Request


class Fetcher:
    def __init__(
        self,
        concurrency: int,
        jar: Jar,
        now: Callable[[], float],
        wants_body: Callable[[Mapping[str, str]], bool] | None,
        logins: Logins,
    ) -> None:
        self._client = Client(concurrency)
        self._downloads = Downloads()
        self._jar = jar
        self._now = now
        self._wants_body = wants_body
        self._logins = logins

    async def close(self) -> None:
        await self._client.close()

    async def fetch(
        self,
        permit: Permit,
        settings: Settings,
        changed: Request | None,
        stored: Stored | None,
        acquire: Callable[[], float | None],
    ) -> RawResponse | Outcome:
        """The response, or the outcome of an attempt that got none. `changed` is the hook's work.

        `acquire` is asked as the request is about to be written: 0 to go, a wait, None to stop.
        """
        task, config = permit.task, settings.config
        held_cookies = await self._cookies(permit)
        request = self._build(permit, settings, changed, held_cookies)
        if timeout := changed.timeout if changed else task.spec.timeout:
            request.timeout = timeout
        if own_proxy := changed and changed.proxy:
            proxy = parse_proxy(own_proxy)
            request.identity, request.rotating = Identity(proxy.address, proxy, worked=True), False
        request.is_first_contact = not permit.origin.state.answered
        request.repeatable = task.repeatable
        request.public_only = not (task.trusted or config.allow_private)
        if stored:
            request.headers.update(stored.conditions(request.headers))
        if task.spec.callback == READ_SITEMAP and "max_body" not in request.limits.model_fields_set:
            request.limits = request.limits.model_copy(update={"max_body": SITEMAP_MAX_SIZE})
        if task.role is ROBOTS:
            request.first_bytes = ROBOTS_MAX_SIZE
        elif task.spec.save_as is None:
            request.wants_body = None if task.resource or task.reads_sitemaps else self._wants_body
        else:
            try:
                request.save_to = self._downloads.destination(config.downloads, task.spec)
            except ValueError as error:
                return Outcome(Kind.TERMINAL, error=f"invalid: {error}", sent=False)

        response = await self._client.fetch(request, acquire)
        if isinstance(response, Outcome):
            if own_proxy and response.kind is Kind.PROXY_FAULT:
                response.kind = (
                    Kind.REJECTED
                )  # it uses an attempt, and blames neither site nor pool
        else:
            response.request_headers = request.headers
            if "Set-Cookie" in response.headers and (not changed or changed._uses_jar):
                held_cookies.take(response.headers.getall("Set-Cookie"), task.url, self._now())
        return response

    def misses_body(self, stored: Stored, task: Task) -> bool:
        """Whether this spider would read a body that the cache does not have."""
        wants = None if task.reads_sitemaps else self._wants_body
        return stored.lacks_body and (wants is None or wants(stored.answer.headers))

    async def can_replay(self, stored: Stored, task: Task, settings: Settings) -> bool:
        """Whether a stored answer suits the request as it would be sent now, hooks aside."""
        if self.misses_body(stored, task) or (task.resource and stored.lacks_body):
            return False
        if not stored.variant:
            return stored.suits({})
        origin, host = urls.locate(task.url)
        name, now = settings.domain_of(host), self._now()
        domain = Domain(name, settings.limits(name), settings.route(name))
        identities = [Identity(proxy.name, proxy) for proxy in domain.route.proxies]
        own = {} if task.hops else task.spec.sent("cookies") or {}
        candidates = []
        for identity in identities or [Identity("direct")]:
            permit = Permit(task, domain, domain.origin(origin), host, identity, 0, 0.0, now)
            given = task.resource.headers if task.resource else task.spec.sent("headers")
            headers = self._headers(permit, settings, given)
            cookies = await self._cookies(permit)
            _add_cookies(headers, cookies.header(task.url, domain.limits.cookies, own, now))
            candidates.append((bool(cookies.header(task.url, {}, {}, now)), headers))
        # If one identity has logged in, the others' anonymous page will not do.
        with_cookies = [headers for has_cookies, headers in candidates if has_cookies]
        return any(map(stored.suits, with_cookies or [headers for _, headers in candidates]))

    async def forget_cookies(self, permit: Permit) -> None:
        (await self._cookies(permit)).clear()

    async def _cookies(self, permit: Permit) -> Cookies:
        owner = owner_name(permit.identity.name, permit.task.spec.session)
        return await self._jar.open(permit.host, owner)

    def _headers(
        self,
        permit: Permit,
        settings: Settings,
        own: dict[str, str] | None,
        adds_referer: bool = True,
    ) -> CIMultiDict[str]:
        headers = build_headers(permit, settings, own, adds_referer)
        if login := self._logins.get(permit.origin.name):
            headers.setdefault("Authorization", login)
        return headers

    def _build(
        self, permit: Permit, settings: Settings, changed: Request | None, held_cookies: Cookies
    ) -> RawRequest:
        task, spec, domain = permit.task, permit.task.spec, permit.domain
        now, url, method, own = permit.sent_at, task.url, task.method, spec.sent("headers")
        body = spec.body if method == spec.method else b""
        cookies: dict[str, str] = {}
        if task.resource:
            own, cookies = task.resource.headers, task.resource.cookies
        elif changed:
            own = changed.headers
            if not task.hops or urls.locate(spec.url)[0] == permit.origin.name:
                url, body, stored = changed.url, changed.body, spec.sent("cookies") or {}
                cookies = {n: v for n, v in changed.cookies.items() if stored.get(n) != v}

        headers = self._headers(permit, settings, own, not changed or changed._adds_referer)
        if spec.cookies and not task.hops and task.role.for_spider:
            for name, value in spec.restored("cookies").items():
                held_cookies.put(Cookie(name, value, permit.host), now)
        if task.anonymous:
            # The browser knows which cookies may go from one site to another.
            cookies = (domain.limits.cookies if domain.name in settings.entries else {}) | cookies
            _add_cookies(headers, "; ".join(f"{name}={value}" for name, value in cookies.items()))
        elif (not changed or changed._uses_jar) and (
            held := held_cookies.header(url, domain.limits.cookies, cookies, now)
        ):
            _add_cookies(headers, held)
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


def _add_cookies(headers: CIMultiDict[str], held: str) -> None:
    if held:
        headers["Cookie"] = f"{headers['Cookie']}; {held}" if "Cookie" in headers else held
