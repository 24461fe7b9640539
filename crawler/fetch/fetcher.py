"""Puts a permitted request on the wire: its headers, its cookies and its limits."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace
from multidict import CIMultiDict

from crawler.config.proxy_list import parse_proxy
from crawler.config.settings import Settings
from crawler.fetch.cookies.jar import Cookies, Jar, owner_name
from crawler.fetch.cookies.rfc6265 import Cookie
from crawler.fetch.download import Part
from crawler.fetch.headers import build_headers
from crawler.fetch.outgoing import Outgoing, WantsBody
from crawler.fetch.transport.protocol import RawRequest, RawResponse, Send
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
        jar: Jar,
        now: Callable[[], float],
        wants_body: WantsBody | None,
        prepare: Callable[[Task, Outgoing], None],
    ) -> None:
        self._jar, self._now, self._wants_body, self._prepare = jar, now, wants_body, prepare

    def outgoing(self, task: Task, changed: Request | None) -> Outgoing:
        """`changed` is the request as `on_request` left it."""
        spec, wants_body = task.spec, self._wants_body
        if wants_body and (
            task.role is ROBOTS or task.role.is_raw or task.reads_sitemaps or spec.save_as
        ):
            wants_body = None
        outgoing = Outgoing(
            task.url, task.body, spec.sent("headers"), {}, task.referer, spec.timeout, wants_body
        )
        outgoing.proxy = task.own_proxy
        if changed:
            outgoing.headers, outgoing.timeout = changed.headers, changed.timeout
            if urls.locate(spec.url)[0] == urls.locate(task.url)[0]:
                outgoing.url, outgoing.body, stored = (
                    changed.url,
                    changed.body,
                    spec.sent("cookies") or {},
                )
                outgoing.cookies = {n: v for n, v in changed.cookies.items() if stored.get(n) != v}
        if "#" in outgoing.url:  # a route is never sent
            outgoing.url = outgoing.url.partition("#")[0]
        self._prepare(task, outgoing)
        return outgoing

    async def fetch(
        self, permit: Permit, settings: Settings, outgoing: Outgoing, send: Send, part: Part | None
    ) -> RawResponse | Outcome:
        """The response, or the outcome of an attempt that got none."""
        task, held = permit.task, await self._cookies(permit)
        if task.spec.cookies and not task.hops and task.role.for_spider:
            for name, value in task.spec.restored("cookies").items():
                held.put(Cookie(name, value, permit.host), permit.sent_at)
        if outgoing.set_cookies:
            held.take(outgoing.set_cookies, task.url, self._now())
        request = _on_the_wire(
            permit, settings, outgoing, _headers(permit, settings, outgoing, held)
        )
        if part:
            part.prepare(request, is_retry=bool(task.attempts))
            request.part = part

        response = await send(request)
        if isinstance(response, RawResponse):
            response.request_headers = request.headers
            if "Set-Cookie" in response.headers and outgoing.uses_jar:
                date = response.headers.get("Date")
                held.take(response.headers.getall("Set-Cookie"), task.url, self._now(), date)
        elif outgoing.proxy and response.kind is Kind.PROXY_FAULT:
            # A page uses an attempt, and blames neither site nor pool. robots.txt stays unknown.
            response.kind = Kind.TRANSIENT if task.role is ROBOTS else Kind.REJECTED
        elif part:
            response.has_progressed = part.has_progressed
        return response

    async def likely_headers(
        self, task: Task, settings: Settings, outgoing: Outgoing
    ) -> dict[str, CIMultiDict[str]]:
        """For each identity of a request's domain. If some have cookies there, for only those."""
        origin, host = urls.locate(task.url)
        name, now = settings.domain_of(host), self._now()
        if not task.hops:
            outgoing.cookies = (task.spec.sent("cookies") or {}) | outgoing.cookies
        outgoing.cookies |= dict.fromkeys(outgoing.set_cookies, "")
        domain = Domain(name, settings.limits(name), settings.route(name))
        identities = [Identity(proxy.name, proxy) for proxy in domain.route.proxies]
        found: dict[bool, dict[str, CIMultiDict[str]]] = {True: {}, False: {}}
        for identity in identities or [Identity("direct")]:
            permit = Permit(task, domain, domain.origin(origin), host, identity, 0, 0.0, now)
            held = await self._cookies(permit)
            has_cookies = bool(held.header(task.url, {}, {}, now))
            found[has_cookies][identity.name] = _headers(permit, settings, outgoing, held)
        return found[True] or found[False]

    async def forget_cookies(self, permit: Permit) -> None:
        (await self._cookies(permit)).clear()

    async def _cookies(self, permit: Permit) -> Cookies:
        owner = owner_name(permit.identity.name, permit.task.spec.session)
        return await self._jar.open(permit.host, owner)


def _headers(
    permit: Permit, settings: Settings, outgoing: Outgoing, held: Cookies
) -> CIMultiDict[str]:
    headers, domain = build_headers(permit, settings, outgoing), permit.domain
    if permit.task.anonymous:
        given = (
            domain.limits.cookies if domain.name in settings.entries else {}
        ) | outgoing.cookies
        _add_cookies(headers, "; ".join(f"{name}={value}" for name, value in given.items()))
    elif outgoing.uses_jar and (
        cookies := held.header(
            outgoing.url, domain.limits.cookies, outgoing.cookies, permit.sent_at
        )
    ):
        _add_cookies(headers, cookies)
    return headers


def _on_the_wire(
    permit: Permit, settings: Settings, outgoing: Outgoing, headers: CIMultiDict[str]
) -> RawRequest:
    task, domain, identity = permit.task, permit.domain, permit.identity
    if outgoing.proxy:
        proxy = parse_proxy(outgoing.proxy)
        identity = Identity(proxy.address, proxy, worked=True)
    elif identity.proxy and identity.proxy.for_http:
        identity = replace(identity, proxy=identity.proxy.serving(outgoing.url))
    limits = domain.limits
    if task.spec.callback == READ_SITEMAP and "max_body" not in limits.model_fields_set:
        limits = limits.model_copy(update={"max_body": SITEMAP_MAX_SIZE})
    return RawRequest(
        task.method,
        outgoing.url,
        permit.origin.name,
        permit.host,
        headers,
        outgoing.body,
        identity,
        rotating=domain.route.rotating and not outgoing.proxy,
        limits=limits,
        timeout=outgoing.timeout or permit.timeout,
        public_only=not (task.trusted or settings.config.allow_private),
        wants_body=outgoing.wants_body,
        handled_statuses=outgoing.handled_statuses,
        first_bytes=ROBOTS_MAX_SIZE if task.role is ROBOTS else None,
        is_first_contact=not permit.origin.state.answered,
        repeatable=task.repeatable,
    )


def _add_cookies(headers: CIMultiDict[str], held: str) -> None:
    if held:
        headers["Cookie"] = f"{headers['Cookie']}; {held}" if "Cookie" in headers else held
