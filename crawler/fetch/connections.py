"""Connectors for each way out, and one bound on all of their idle connections."""

from __future__ import annotations

import asyncio
import sys
from collections import OrderedDict
from functools import lru_cache
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from crawler.config.proxy_list import Proxy
from crawler.fetch.resolver import Resolver

_MAX_IDLE = 512
_OTHER_FILES = 64


class Connections:
    def __init__(self, concurrency: int) -> None:
        self._resolver = Resolver()
        self._connectors: dict[tuple[Proxy | None, bool], aiohttp.BaseConnector] = {}
        self._destination = lru_cache(maxsize=_MAX_IDLE)(_destination)
        self._idle: OrderedDict[Any, None] = OrderedDict()
        # A connection in flight may hold a second socket while it connects, or a file.
        spare = _file_limit() - _OTHER_FILES - 2 * concurrency
        self._max_idle = max(8, min(spare, max(_MAX_IDLE, 2 * concurrency)))

    async def open(
        self, origin: str, proxy: Proxy | None, rotating: bool, timeout: float
    ) -> Connection:
        """A connection from the pool, or a new one. Nothing is written to it."""
        socks, relay = (proxy, None) if proxy and proxy.socks else (None, proxy)
        # One connector serves every HTTP proxy; each SOCKS proxy needs its own.
        if (connector := self._connectors.get((socks, rotating))) is None:
            connector = self._connectors[socks, rotating] = self._new_connector(socks, rotating)
        try:
            limits = _timeouts(timeout, relay is None)
            connection = await connector.connect(self._destination(origin, relay), [], limits)
        except TimeoutError as error:
            raise aiohttp.ConnectionTimeoutError from error
        self._idle.pop(connection.protocol, None)
        return connection

    def give_back(self, connection: Connection, reusable: bool) -> None:
        protocol = connection.protocol
        if not reusable or protocol is None:
            return connection.close()
        connection.release()  # which closes it, if its answer was not read to the end
        if protocol.is_connected():
            self._idle[protocol] = None
            if len(self._idle) > self._max_idle:
                self._idle.popitem(last=False)[0].abort()
        return None

    async def close(self) -> None:
        await asyncio.gather(*(connector.close() for connector in self._connectors.values()))
        await self._resolver.close()

    def _new_connector(self, socks: Proxy | None, rotating: bool) -> aiohttp.BaseConnector:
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


def _destination(origin: str, relay: Proxy | None) -> aiohttp.ClientRequest:
    """A connector is told where to go by a request. This one is never sent."""
    proxy = URL(relay.secret_url()) if relay else None
    loop = asyncio.get_running_loop()
    return aiohttp.ClientRequest("GET", URL(origin, encoded=True), proxy=proxy, loop=loop)


@lru_cache(maxsize=256)
def _timeouts(connect: float, includes_dns: bool) -> aiohttp.ClientTimeout:
    # Through an HTTP proxy only the socket is timed, so that a timeout can be laid at its door.
    whole = connect + 0.05 if includes_dns else None
    return aiohttp.ClientTimeout(connect=whole, sock_connect=connect, ceil_threshold=1e9)


def _file_limit() -> int:
    if sys.platform == "win32":
        return 512
    import resource

    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return soft if soft > 0 else 2**20
