"""The host table of a Redis server. Its one step is in hosts.lua."""

from __future__ import annotations

from importlib.resources import files
from typing import Any

import msgspec

from crawler.model.encoding import encode
from crawler.scheduler.pace.sharing import LEASE
from crawler.store.protocol import HostChange, HostView
from crawler.store.redis.store import explained, key_prefix

_PREFIX = key_prefix(":hosts")  # no job can have this name


class RedisHostTable:
    def __init__(self, client: Any, address: str) -> None:
        self._address = address
        self._script = client.register_script((files(__package__) / "hosts.lua").read_text())

    async def exchange(self, process: str, changes: dict[str, HostChange]) -> HostView:
        with explained(self._address):
            reply = await self._script(args=[_PREFIX, process, encode(changes), LEASE])
        return msgspec.json.decode(reply, type=HostView)

    async def close(self) -> None:
        pass  # the connection is the catalog's
