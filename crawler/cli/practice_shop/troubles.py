"""What goes wrong in the practice shop."""

from __future__ import annotations

import asyncio
import time
from collections import Counter

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

BANNED_PROXY = "proxy-3"

_FLAKY = ("/books/7", "/books/23", "/books/52")  # every other answer fails
_BAN_AFTER, _THROTTLE_AT, _OUTAGE_AT = 10, 22, 40  # requests
_OUTAGE = 2.5


class Troubles:
    """A few flaky pages. When `stormy`, also a ban, a Retry-After, an outage and a dead page."""

    def __init__(self, stormy: bool) -> None:
        self.stormy = stormy
        self._visits: Counter[str] = Counter()
        self._requests = 0
        self._down_until = 0.0

    def middleware(self) -> Middleware:
        @web.middleware
        async def interfere(request: web.Request, handler: Handler) -> web.StreamResponse:
            trouble = self._trouble(request)
            if self.stormy:
                await asyncio.sleep(0.02 + 0.005 * (self._requests % 7))
            return await handler(request) if trouble is None else trouble

        return interfere

    def _trouble(self, request: web.Request) -> web.Response | None:
        count = self._requests = self._requests + 1
        if self.stormy:
            if count == _THROTTLE_AT:
                return web.Response(status=429, headers={"Retry-After": "2"})
            if count == _OUTAGE_AT:
                self._down_until = time.monotonic() + _OUTAGE
            if time.monotonic() < self._down_until:
                return web.Response(status=502)
            if count > _BAN_AFTER and request.headers.get("Via", "").endswith(BANNED_PROXY):
                return web.Response(status=403)
            if request.path == "/books/out-of-print":
                return web.Response(status=500)
        self._visits[request.path] += 1
        is_flaky = request.path in _FLAKY and self._visits[request.path] % 2
        return web.Response(status=500) if is_flaky else None
