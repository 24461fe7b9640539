"""The answers that came in one pass of the loop are written together.

They share the lock and the write. And their records are made one after another, which is far
cheaper than between pages, whose parsing empties the processor's caches.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from crawler.extensions.archive.records import PIECE, Record
from crawler.extensions.archive.writing import ArchiveFile

Records = Callable[[], list[Record]]


class _Batch(list[Records]):
    size = 0  # of its bodies
    writing: asyncio.Future[object] | None = None  # unless it was written at once


class Batches:
    def __init__(self, file: ArchiveFile) -> None:
        self._file, self._open = file, _Batch()

    async def add(self, records: Records, size: int, is_urgent: bool) -> None:
        """Wait until an exchange is in the file. An urgent one does not wait for others."""
        batch = self._open
        batch.append(records)
        batch.size += size
        if is_urgent or batch.size > PIECE:
            self._write(batch)
        else:
            if len(batch) == 1:
                asyncio.get_running_loop().call_soon(self._write, batch)
            await asyncio.sleep(0)  # the loop calls in order, so `_write` comes first
        if batch.writing:
            await asyncio.shield(batch.writing)

    def _write(self, batch: _Batch) -> None:
        if batch is self._open:
            self._open = _Batch()
            try:
                batch.writing = self._file.add_small([records() for records in batch])
            except Exception as error:
                batch.writing = asyncio.get_running_loop().create_future()
                batch.writing.set_exception(error)
            batch.clear()
