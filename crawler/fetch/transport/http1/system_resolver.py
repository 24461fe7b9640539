"""Looks names up with `getaddrinfo`, as other programs on the machine do.

c-ares skips NSS modules, mDNS and split DNS, and can give one name of the hosts file another's
address.
"""

from __future__ import annotations

import asyncio
import contextlib
import socket
import threading

from aiohttp.abc import AbstractResolver, ResolveResult

_AT_ONCE = 128
_NUMERIC = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV

Addresses = list[tuple[socket.AddressFamily, str]]

_LOOPBACK: Addresses = [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")]


class SystemResolver(AbstractResolver):
    """Each lookup has a daemon thread.

    A lookup cannot be cancelled. In the loop's small pool, a few that hang would hold up all of
    the others, and the process's exit.
    """

    def __init__(self) -> None:
        self._lookups: dict[str, asyncio.Future[Addresses | Exception]] = {}
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        # By RFC 6761, which browsers and curl follow, and getaddrinfo does not.
        is_local = host.rstrip(".").endswith(".localhost")
        return [
            ResolveResult(
                hostname=host, host=address, port=port, family=kind, proto=0, flags=_NUMERIC
            )
            for kind, address in (_LOOPBACK if is_local else await self._addresses(host))
            if family in (socket.AF_UNSPEC, kind)
        ]

    async def close(self) -> None:
        """The threads end by themselves."""

    async def _addresses(self, host: str) -> Addresses:
        if host not in self._lookups:
            await self._slots.acquire()
            if host in self._lookups:
                self._slots.release()
            else:
                loop = asyncio.get_running_loop()
                threading.Thread(target=self._look_up, args=[host, loop], daemon=True).start()
                self._lookups[host] = loop.create_future()
        found = await asyncio.shield(self._lookups[host])
        if isinstance(found, Exception):
            raise found
        return found

    def _look_up(self, host: str, loop: asyncio.AbstractEventLoop) -> None:
        found: Addresses | Exception
        try:
            entries = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
            found = [(kind, str(address[0])) for kind, *_, address in entries]
        except Exception as error:
            found = error
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(self._finish, host, found)

    def _finish(self, host: str, found: Addresses | Exception) -> None:
        self._slots.release()
        self._lookups.pop(host).set_result(found)
