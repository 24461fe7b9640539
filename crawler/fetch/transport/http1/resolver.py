"""DNS: cached, and checked for private addresses."""

from __future__ import annotations

import errno
import socket
import time
from contextvars import ContextVar

from aiohttp.abc import AbstractResolver, ResolveResult

from crawler.fetch.transport.http1.system_resolver import SystemResolver
from crawler.fetch.transport.protocol import Fault, RawRequest
from crawler.model import urls
from crawler.scheduler import scope
from crawler.scheduler.outcomes import Kind

# aiohttp passes nothing of ours to a connector or a resolver.
CONNECTING: ContextVar[RawRequest] = ContextVar("connecting")

NO_ADDRESS = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT, errno.ENETUNREACH)

_LIFETIME = 60.0
_CACHED = 4096


def system_resolver() -> AbstractResolver:
    return SystemResolver()


def _lacks_ipv6_route(address: str, port: int) -> bool:
    """Connecting a UDP socket sends nothing and takes no TCP port. It only looks for a route."""
    if ":" not in address:
        return False
    try:
        with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as probe:
            probe.connect((address, port))
    except OSError as error:
        return error.errno in NO_ADDRESS
    return False


class Resolver(AbstractResolver):
    """aiohttp's own cache would look up in another task, where the request is not known."""

    def __init__(self) -> None:
        self._system: AbstractResolver | None = None
        self._cache: dict[tuple[str, int], tuple[float, list[ResolveResult]]] = {}

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        expires, found = self._cache.get((host, port), (0.0, []))
        if expires <= time.monotonic():
            self._system = self._system or system_resolver()
            found = await self._system.resolve(host, port, family)
            # The error of an address that cannot be used would hide those of the others.
            found = [one for one in found if not _lacks_ipv6_route(one["host"], port)] or found
            if len(self._cache) >= _CACHED:
                self._cache.clear()
            self._cache[host, port] = time.monotonic() + _LIFETIME, found
        request = CONNECTING.get()
        if request.public_only and request.identity.proxy is None:
            found = [address for address in found if not scope.is_private(address["host"])]
            if not found:
                raise Fault(Kind.PRIVATE, "private")
        return found

    async def needs_missing_ipv6(self, host: str, port: int) -> bool:
        """Whether all of a host's addresses are IPv6 ones, to which this machine has no route."""
        if urls.is_address(host):
            return _lacks_ipv6_route(host.strip("[]"), port)
        try:
            found = await self.resolve(host, port, socket.AF_UNSPEC)
        except OSError:
            return False
        return all(_lacks_ipv6_route(one["host"], port) for one in found)

    async def close(self) -> None:
        if self._system:
            await self._system.close()
