"""Connections that wait for their next request.

aiohttp's own pool has no bound on them, belongs to one connector, and costs a page 2% of its CPU.
"""

from __future__ import annotations

import asyncio
from collections import OrderedDict, deque
from collections.abc import Hashable

from aiohttp.connector import Connection

_KEEP_ALIVE = 15.0  # seconds


class IdleConnections:
    def __init__(self, most: int) -> None:
        self._most, self._loop = most, asyncio.get_running_loop()
        # Both have the oldest first. A way is all that connections must have in common.
        self._by_way: dict[Hashable, deque[Connection]] = {}
        self._all: OrderedDict[Connection, tuple[Hashable, float]] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None

    def take(self, way: Hashable) -> Connection | None:
        while way in self._by_way:
            connection, until = self._pop(way)
            if not connection.closed and self._loop.time() < until:
                return connection
            connection.close()
        return None

    def put(self, way: Hashable, connection: Connection) -> None:
        if way not in self._by_way:
            self._by_way[way] = deque()
        self._by_way[way].append(connection)
        self._all[connection] = way, self._loop.time() + _KEEP_ALIVE
        if len(self._all) > self._most:
            self._drop_oldest()
        elif not self._timer:
            self._timer = self._loop.call_later(_KEEP_ALIVE, self._expire)

    def close(self) -> None:
        self._most = 0  # for one that comes back late
        if self._timer:
            self._timer.cancel()
        while self._all:
            self._pop_oldest().close()

    def _expire(self) -> None:
        now = self._loop.time()
        for _ in range(sum(until <= now for _, until in self._all.values())):
            self._pop_oldest().close()
        self._timer = self._loop.call_later(_KEEP_ALIVE, self._expire) if self._all else None

    def _drop_oldest(self) -> None:
        """At once, because TLS's orderly close would hold its file for a while."""
        connection = self._pop_oldest()
        if connection.protocol is not None:
            connection.protocol.abort()
        connection.close()

    def _pop_oldest(self) -> Connection:
        way, _ = next(iter(self._all.values()))
        return self._pop(way)[0]

    def _pop(self, way: Hashable) -> tuple[Connection, float]:
        """A way's oldest connection, and when it expires."""
        connection = (waiting := self._by_way[way]).popleft()
        if not waiting:
            del self._by_way[way]
        return connection, self._all.pop(connection)[1]
