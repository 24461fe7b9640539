"""DNS: asynchronous, cached, bounded, and checked for private addresses."""

from __future__ import annotations

import asyncio
import socket
import time
from contextvars import ContextVar

from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.resolver import AsyncResolver

from crawler.fetch.transport import Fault, RawRequest
from crawler.policy import scope
from crawler.policy.outcomes import Kind

# aiohttp passes nothing of ours to a connector or a resolver.
CONNECTING: ContextVar[RawRequest] = ContextVar("connecting")

_LIFETIME = 60.0
_CACHED = 4096
_AT_ONCE = 128


def system_resolver() -> AbstractResolver:
    return AsyncResolver()


class Resolver(AbstractResolver):
    """aiohttp's own cache would look up in another task, where the request is not known."""

    def __init__(self) -> None:
        self._system: AbstractResolver | None = None
        self._cache: dict[tuple[str, int], tuple[float, list[ResolveResult]]] = {}
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        expires, found = self._cache.get((host, port), (0.0, []))
        if expires <= time.monotonic():
            self._system = self._system or system_resolver()
            async with self._slots:
                found = await self._system.resolve(host, port, family)
            if len(self._cache) >= _CACHED:
                self._cache.clear()
            self._cache[host, port] = time.monotonic() + _LIFETIME, found
        request = CONNECTING.get()
        if request.public_only and request.identity.proxy is None:
            found = [address for address in found if not scope.is_private(address["host"])]
            if not found:
                raise Fault(Kind.PRIVATE, "private")
        return found

    async def close(self) -> None:
        if self._system:
            await self._system.close()
