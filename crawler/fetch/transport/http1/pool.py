"""Connections for each way out, made by aiohttp's connectors."""

from __future__ import annotations

import asyncio
import contextlib
import sys
from collections.abc import Callable
from functools import partial
from ssl import SSLContext
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from crawler.config.proxy_list import Proxy
from crawler.config.tls import default_context
from crawler.fetch.transport.deadline import Clock, Deadline
from crawler.fetch.transport.http1.connection import Http1Connection, basic_auth
from crawler.fetch.transport.http1.errors import connect_fault, may_lack_address, no_ipv6
from crawler.fetch.transport.http1.idle import IdleConnections
from crawler.fetch.transport.http1.resolver import CONNECTING, Resolver
from crawler.fetch.transport.protocol import Fault, RawRequest

_MAX_IDLE = 512
_OTHER_FILES = 64
_MAX_HOST_NAME = 255
# The libraries' timers would count our own stalls. With None, the SOCKS library sets its own.
_NO_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10**7)


class Http1Transport:
    def __init__(self, concurrency: int, clock: Clock) -> None:
        self._clock = clock
        self._resolver = Resolver()
        self._connectors: dict[Proxy | None, aiohttp.BaseConnector] = {}
        # A connection in flight may hold a second socket while it connects, or a file.
        spare = _file_limit() - _OTHER_FILES - 2 * concurrency
        self._idle = IdleConnections(max(8, min(spare, max(_MAX_IDLE, 2 * concurrency))))

    async def connect(self, request: RawRequest, tls: SSLContext | None = None) -> Http1Connection:
        """`tls` takes the place of the domain's usual context, to offer another protocol too."""
        proxy, one_use = request.identity.proxy, request.rotating or not request.repeatable
        way = request.origin, proxy, tls or request.limits.tls.context
        if one_use:
            return Http1Connection(request, await self._open(request, way[2]), Connection.close)
        connection = self._idle.take(way) or await self._open(request, way[2])
        return Http1Connection(request, connection, partial(self._idle.put, way))

    async def _open(self, request: RawRequest, tls: SSLContext | None) -> Connection:
        proxy = request.identity.proxy
        socks, relay = (proxy, None) if proxy and proxy.socks else (None, proxy)
        # One connector serves every HTTP proxy; each SOCKS proxy needs its own.
        if (connector := self._connectors.get(socks)) is None:
            connector = self._connectors[socks] = self._new_connector(socks)
        CONNECTING.set(request)
        try:
            return await connector.connect(
                _destination(request.origin, relay, tls), [], _NO_TIMEOUT
            )
        except Fault:
            raise
        except Exception as error:
            if may_lack_address(error) and await self._needs_missing_ipv6(request):
                raise no_ipv6(request) from None
            if fault := connect_fault(error, request):
                raise fault from None
            raise

    async def tunnel_status(self, request: RawRequest) -> int:
        """What the request's relay answers to CONNECT, or 0. The site is sent nothing."""
        proxy, url = request.relay, URL(request.origin, encoded=True)
        assert proxy is not None
        target = f"{url.host_subcomponent}:{url.port}"
        lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
        if proxy.user:
            lines.append(f"Proxy-Authorization: {basic_auth(proxy.user, proxy.password, request)}")
        try:
            reader, writer = await asyncio.open_connection(
                proxy.host.strip("[]"), proxy.port, ssl=_usual_tls(proxy.scheme) or None
            )
            with contextlib.closing(writer):
                writer.write("\r\n".join([*lines, "", ""]).encode())
                return int((await reader.readline()).split()[1])
        except (OSError, ValueError, IndexError):
            return 0

    async def _needs_missing_ipv6(self, request: RawRequest) -> bool:
        if proxy := request.identity.proxy:
            return await self._resolver.needs_missing_ipv6(proxy.host, proxy.port)
        port = URL(request.origin, encoded=True).port or 0
        return await self._resolver.needs_missing_ipv6(request.host, port)

    async def close(self) -> None:
        self._idle.close()
        await asyncio.gather(*(connector.close() for connector in self._connectors.values()))
        await self._resolver.close()

    def _new_connector(self, socks: Proxy | None) -> aiohttp.BaseConnector:
        if socks is None:
            return self._timed(aiohttp.TCPConnector)(
                limit=0, resolver=self._resolver, use_dns_cache=False
            )
        from aiohttp_socks import ProxyConnector, ProxyType

        return self._timed(ProxyConnector)(
            socks.host.strip("[]"),
            socks.port,
            ProxyType.SOCKS4 if socks.scheme.startswith("socks4") else ProxyType.SOCKS5,
            socks.user or None,
            socks.password or None,
            rdns=True,
            limit=0,
            use_dns_cache=False,
        )

    def _timed(self, base: type[aiohttp.TCPConnector]) -> Callable[..., aiohttp.TCPConnector]:
        """The connector, with `connect_timeout` on DNS, TCP and TLS to the first machine.

        An HTTP proxy's tunnel is left out, so that a timeout here is the proxy's own fault.
        """
        clock = self._clock

        class Timed(base):  # type: ignore[valid-type,misc]
            async def _create_direct_connection(self, *args: Any, **options: Any) -> Any:
                if options.get("client_error") is aiohttp.ClientProxyConnectionError:
                    # aiohttp would use the site's TLS settings on an https proxy too.
                    args[0]._ssl = _usual_tls(args[0].url.scheme) or True
                try:
                    with Deadline(clock, CONNECTING.get().limits.connect_timeout):
                        return await super()._create_direct_connection(*args, **options)
                except TimeoutError as error:
                    raise aiohttp.ConnectionTimeoutError from error

        return Timed


def _destination(origin: str, relay: Proxy | None, tls: SSLContext | None) -> aiohttp.ClientRequest:
    """A connector is told where to go by a request. This one is never sent."""
    try:
        url, proxy = URL(origin, encoded=True), URL(relay.secret_url()) if relay else None
        # DNS, TLS and SOCKS each refuse such a name with an error of their own.
        if len((url.raw_host or "").encode("idna")) > _MAX_HOST_NAME:
            raise ValueError("the host name is too long")
        loop = asyncio.get_running_loop()
        context = tls or _usual_tls(url.scheme) or True
        return aiohttp.ClientRequest("GET", url, proxy=proxy, ssl=context, loop=loop)
    except ValueError as error:
        raise aiohttp.InvalidURL(origin) from error


def _usual_tls(scheme: str) -> SSLContext | bool:
    return scheme == "https" and (default_context() or True)


def _file_limit() -> int:
    if sys.platform == "win32":
        return 512
    import resource

    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return soft if soft > 0 else 2**20
