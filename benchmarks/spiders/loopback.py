"""A resolver that leads every name to 127.0.0.1, so that one server can be thousands of hosts."""

import socket

from aiohttp.abc import AbstractResolver, ResolveResult


class Loopback(AbstractResolver):
    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = {"hostname": host, "host": "127.0.0.1", "port": port}
        return [found | {"family": socket.AF_INET, "proto": 0, "flags": socket.AI_NUMERICHOST}]

    async def close(self) -> None:
        pass


def use_in_crawler() -> None:
    from crawler.fetch.transport.http1 import resolver

    # Setting a name that had been moved would do nothing, and real DNS would be asked.
    assert hasattr(resolver, "system_resolver")
    resolver.system_resolver = Loopback
