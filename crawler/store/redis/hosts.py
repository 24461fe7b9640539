"""The host table of a Redis server. Its one step is in hosts.lua."""

from __future__ import annotations

from importlib.resources import files
from typing import Any

import msgspec

from crawler.model.encoding import encode
from crawler.store.hosts import HostNote
from crawler.store.redis.store import explained, key_prefix

_PREFIX = key_prefix(":hosts") + "notes:"  # no job can have this name


class RedisHostTable:
    def __init__(self, client: Any, address: str) -> None:
        self._address = address
        self._script = client.register_script((files(__package__) / "hosts.lua").read_text())

    async def exchange(self, notes: list[HostNote]) -> list[HostNote]:
        with explained(self._address):
            reply = await self._script(args=[_PREFIX, encode(notes)])
        return msgspec.json.decode(reply, type=list[HostNote])

    async def close(self) -> None:
        pass  # the connection is the catalog's
