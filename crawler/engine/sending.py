"""Puts a permitted request on the wire: its headers, its cookies, and its last check."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from functools import lru_cache

from multidict import CIMultiDict

from crawler import urls
from crawler.engine.parts import Parts
from crawler.fetch.client import Answer, Client, Order
from crawler.fetch.decoding import ACCEPT_ENCODING
from crawler.fetch.download import Downloads
from crawler.fetch.flight import Flight
from crawler.fetch.jar import Jar, Purse
from crawler.policy.cookies import Cookie
from crawler.policy.gate import Permit
from crawler.policy.origins import ROBOTS_MAX_SIZE
from crawler.policy.outcomes import Kind, Outcome
from crawler.policy.redirects import headers_for_hop, referer
from crawler.request import Request
from crawler.spider import overrides

_SLOW_PACE = 1.0  # requests a second


class Sender:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._client = Client(parts.scheduler.settings.config.concurrency)
        self._folder = Downloads()
        self.jar = Jar(lambda names: parts.store.shelves(*names), parts.journal.shelve)
        self._wants_body = (
            parts.spider._wants_body if overrides(parts.spider, "_wants_body") else None
        )

    async def close(self) -> None:
        await self._client.close()

    async def send(
        self, permit: Permit, changed: Request | None, conditions: dict[str, str] | None
    ) -> tuple[Answer | Outcome, bool]:
        """The answer, and whether it came from a private address. `changed` is the hook's work."""
        parts, task, config = self._parts, permit.task, self._parts.scheduler.settings.config
        if committed := self._record_first(permit):
            await committed
        purse = await self.purse(permit)
        order = self._order(permit, changed, purse)
        order.is_first_contact = not permit.origin.state.answered
        if conditions:
            order.headers.update(conditions)
        if task.purpose == "robots":
            order.first_bytes = ROBOTS_MAX_SIZE
        elif task.spec.save_as is None:
            order.wants_body = self._wants_body
        else:
            try:
                order.save_to = self._folder.place(
                    config.downloads, task.spec.save_as, task.spec.url
                )
            except ValueError as error:
                return Outcome(Kind.TERMINAL, error=f"invalid: {error}", sent=False), False

        async def depart() -> bool:
            while parts.store.may_send() and not task.is_abandoned:
                had_to_wait = permit.waiting
                if not (wait := parts.scheduler.depart(permit, parts.store.now())):
                    if had_to_wait:
                        parts.wake()
                    return wait is not None
                wait = max(wait, 0.001)
                flight.deadline.reschedule(flight.deadline.when() + wait)
                await asyncio.sleep(wait)
            return False

        guarded = not (task.trusted or config.allow_private)
        flight = Flight(depart, guarded, direct=permit.identity.proxy is None)
        answer = await self._client.fetch(order, flight)
        if isinstance(answer, Answer) and "Set-Cookie" in answer.headers:
            purse.take(answer.headers.getall("Set-Cookie"), task.url, parts.store.now())
        return answer, flight.private

    async def purse(self, permit: Permit) -> Purse:
        name, session = permit.identity.name, permit.task.spec.session
        return await self.jar.open(permit.host, f"{name} {session}" if session else name)

    def _record_first(self, permit: Permit) -> Awaitable[None] | None:
        """Commit before sending, wherever a crash just after it would matter."""
        task, journal = permit.task, self._parts.journal
        if task.id and (task.crashes or not task.repeatable):
            task.marked = True
            journal.batch.marked.append(task.id)
            return journal.committed(durable=not task.repeatable)
        if permit.probe or permit.domain.rate(permit.sent_at) < _SLOW_PACE:
            return journal.committed()  # or a restart loop would beat the pace
        return None

    def _configured_headers(self, permit: Permit) -> dict[str, str]:
        """An entry's credentials are for all of its hosts, but a redirect takes no others along."""
        task, headers = permit.task, permit.domain.limits.headers
        has_entry = permit.domain.name in self._parts.scheduler.settings.entries
        is_downgrade = task.spec.url.startswith("https:") and task.url.startswith("http:")
        return headers_for_hop(task, headers) if is_downgrade or not has_entry else headers

    def _order(self, permit: Permit, changed: Request | None, purse: Purse) -> Order:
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

        headers = _usual_headers(self._parts.scheduler.settings.config.user_agent).copy()
        if task.referer and (source := referer(task.referer, permit.origin.name)):
            headers["Referer"] = source
        if domain.limits.headers:
            headers.update(self._configured_headers(permit))
        if proxy and proxy.headers:
            headers.update(proxy.headers)
        if spec.idempotency_key:
            headers["Idempotency-Key"] = spec.idempotency_key
        if own:
            headers.update(headers_for_hop(task, own) if task.hops else own)
        if spec.cookies and not task.hops and task.purpose == "page":
            for name, value in spec.cookies.items():
                purse.put(Cookie(name, value, permit.host), now)
        if held := purse.header(url, domain.limits.cookies, cookies, now):
            headers["Cookie"] = f"{headers['Cookie']}; {held}" if "Cookie" in headers else held
        return Order(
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
