"""The block of a record whose place is known. A parser of whole files is slow to set up for one."""

from __future__ import annotations

import re
from collections.abc import Callable

from zlib_ng import zlib_ng as zlib

from crawler.fetch.transport.http1.parser import HEAD_END

_FIRST_READ = 2**15  # most pages are in that
_PIECE = 2**18
_LENGTH = re.compile(rb"\n[Cc](?i:ontent-length)[ \t]*:\s*\+?(\d+)")

MAX_HEADER = 2**18  # a URL alone may have 32 KB


class Block:
    """It raises `OSError` if the file no longer holds that record."""

    def __init__(self, bytes_at: Callable[[int, int], bytes], offset: int, is_gzip: bool) -> None:
        self._bytes_at, self._offset = bytes_at, offset
        self._member = zlib.decompressobj(31) if is_gzip else None
        self._packed = b""
        data = self._more(_FIRST_READ).lstrip()
        while not (end := HEAD_END.search(data)) and len(data) < MAX_HEADER:
            data = (data + self._more(_FIRST_READ)).lstrip()
        if not (end and data[:5] == b"WARC/" and (length := _LENGTH.search(data, 0, end.end()))):
            raise OSError("no record begins here")
        self._held, self._left = data[end.end() :], int(length[1])

    def read(self, size: int) -> bytes:
        """It gives fewer bytes only at the end."""
        size = min(size, self._left)
        while (missing := size - len(self._held)) > 0:
            self._held += self._more(missing)
        piece, self._held = self._held[:size], self._held[size:]
        self._left -= size
        return piece

    def _more(self, size: int) -> bytes:
        if not (data := self._packed):
            data = self._bytes_at(self._offset, max(size, _FIRST_READ))
            self._offset += len(data)
        if member := self._member:
            if member.eof:  # a record may go on in the next
                member = self._member = zlib.decompressobj(31)
            try:
                plain = member.decompress(data, _PIECE)
            except zlib.error as error:  # type: ignore[misc]  # its stub is wrong
                raise OSError(error) from None
            self._packed = member.unused_data if member.eof else member.unconsumed_tail
        else:
            plain = data
        if not (data or plain):
            raise OSError("it is cut off")
        return plain
