"""Small exchanges wait for the next commit, and are written together just before it.

They share the lock and the write. And their records are made one after another, which is far
cheaper than between pages, whose parsing empties the processor's caches.
"""

from __future__ import annotations

from collections.abc import Callable

from crawler.extensions.archive.records import PIECE, Record
from crawler.extensions.archive.writing import ArchiveFile

Records = Callable[[], list[Record]]


class Batches:
    """A commit must not wait for another writer, whose download may take minutes.

    So while there can be one, each exchange is written before its request goes on.
    """

    def __init__(self, file: ArchiveFile, is_shared: bool) -> None:
        self._file, self._writers = file, int(is_shared)
        self._waiting: list[Records] = []
        self._size = 0

    def hold(self, records: Records, size: int) -> bool:
        """False if the exchange is to be given to `write`. `size` is that of its body."""
        if self._writers or size > PIECE:
            return False
        self._waiting.append(records)
        self._size += size
        if self._size > PIECE:
            self.flush()
        return True

    async def write(self, exchange: list[Record], size: int) -> None:
        self.flush()
        self._writers += 1
        try:
            await self._file.add(exchange, size)
        finally:
            self._writers -= 1

    def flush(self) -> None:
        """What cannot be written stays, so that no later commit passes it."""
        if self._waiting:
            self._file.add_at_once([records() for records in self._waiting])
            self._waiting, self._size = [], 0
