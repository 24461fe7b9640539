"""aiohttp sessions for each way out, and one bound on all of their idle connections."""

from __future__ import annotations

import asyncio
import sys
from collections import Counter, OrderedDict
from typing import Any

import aiohttp
from aiohttp.connector import Connection

from crawler.config.proxy_list import Proxy
from crawler.fetch.flight import FLIGHT, PrivateAddress, Recalled
from crawler.fetch.resolver import Resolver
from crawler.policy import scope

_MAX_HEADER_SIZE = 2**18
_MAX_HEADERS = 1000
_MAX_IDLE = 512
_OTHER_FILES = 64


class Connections:
    def __init__(self, concurrency: int) -> None:
        self._resolver = Resolver()
        self._sessions: dict[tuple[Proxy | None, bool], aiohttp.ClientSession] = {}
        self._users: Counter[Any] = Counter()
        self._idle: OrderedDict[Any, None] = OrderedDict()
        # A connection in flight may hold a second socket while it connects, or a file.
        spare = _file_limit() - _OTHER_FILES - 2 * concurrency
        self._max_idle = max(8, min(spare, max(_MAX_IDLE, 2 * concurrency)))
        self._request_class = _gated_request(self)

    def session(self, proxy: Proxy | None, rotating: bool) -> aiohttp.ClientSession:
        """One session serves every HTTP proxy; each SOCKS proxy needs its own."""
        key = proxy if proxy and proxy.socks else None, rotating
        if key not in self._sessions:
            session = self._sessions[key] = aiohttp.ClientSession(
                connector=self._connector(*key),
                cookie_jar=aiohttp.DummyCookieJar(),
                request_class=self._request_class,
                auto_decompress=False,
                skip_auto_headers=["Content-Type"],
                max_line_size=_MAX_HEADER_SIZE,
                max_field_size=_MAX_HEADER_SIZE,
                max_headers=_MAX_HEADERS,
            )
            # Otherwise aiohttp silently sends a request again after a reset, past every limit.
            session._retry_connection = False
        return self._sessions[key]

    def in_use(self, protocol: Any) -> None:
        self._idle.pop(protocol, None)
        self._users[protocol] += 1

    def done_with(self, protocol: Any) -> None:
        # aiohttp frees a connection as its body ends, so the next request may have it already.
        self._users[protocol] -= 1
        if not self._users[protocol]:
            self._users.pop(protocol)
            if protocol.is_connected():
                self._idle[protocol] = None
                if len(self._idle) > self._max_idle:
                    self._idle.popitem(last=False)[0].abort()

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions.values()))
        await self._resolver.close()

    def _connector(self, socks: Proxy | None, rotating: bool) -> aiohttp.BaseConnector:
        if socks is None:
            return aiohttp.TCPConnector(
                limit=0, resolver=self._resolver, use_dns_cache=False, force_close=rotating
            )
        from aiohttp_socks import ProxyConnector, ProxyType

        return ProxyConnector(
            socks.host.strip("[]"),
            socks.port,
            ProxyType.SOCKS4 if socks.scheme.startswith("socks4") else ProxyType.SOCKS5,
            socks.user or None,
            socks.password or None,
            rdns=True,
            limit=0,
            use_dns_cache=False,
            force_close=rotating,
        )


def _gated_request(connections: Connections) -> type[aiohttp.ClientRequest]:
    class GatedRequest(aiohttp.ClientRequest):
        """Stops between connecting and writing: the last moment at which nothing is sent."""

        async def send(self, conn: Connection) -> aiohttp.ClientResponse:
            flight = FLIGHT.get()
            flight.connection = conn.protocol
            connections.in_use(conn.protocol)
            if flight.direct and conn.transport:
                # A pooled connection has passed no resolver.
                peer = conn.transport.get_extra_info("peername")
                flight.private = scope.is_private(peer[0]) if peer else flight.guarded
                if flight.private and flight.guarded:
                    raise PrivateAddress
            if not await flight.depart():
                raise Recalled
            flight.sent = True
            return await super().send(conn)

    return GatedRequest


def _file_limit() -> int:
    if sys.platform == "win32":
        return 512
    import resource

    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return soft if soft > 0 else 2**20
