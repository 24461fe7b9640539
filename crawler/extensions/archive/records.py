"""WARC 1.1 records, each of which is a gzip member."""

from __future__ import annotations

import base64
import hashlib
import os
import struct
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct
from zlib_ng import zlib_ng as zlib

# We keep a body without its chunks' framing, and say so in the way that Common Crawl does.
WAS_CHUNKED = "X-Crawler-Transfer-Encoding"

PIECE = 2**20
_GZIP = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"


class Payload:
    """A body. A large one waits in a file that has no name."""

    def __init__(self, folder: Path) -> None:
        self.size = 0
        self._folder = folder
        self._pieces: list[bytes] = []
        self._file: BinaryIO | None = None

    def add(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self.size += len(piece)
        if self.size > PIECE:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._file.writelines(self._pieces)
            self._pieces.clear()

    def take_from(self, path: Path) -> None:
        self._file = path.open("rb")
        self.size = self._file.seek(0, os.SEEK_END)

    def __iter__(self) -> Iterator[bytes]:
        yield from self._pieces
        if self._file:
            self._file.seek(0)
            while piece := self._file.read(PIECE):
                yield piece

    def close(self) -> None:
        if self._file:
            self._file.raw.close()  # type: ignore[attr-defined]  # a flush could fail, in vain


class Record(Struct):
    fields: str  # its lines, apart from the digests and the length
    head: bytes  # the block, up to the payload
    payload: Iterable[bytes] | None = None
    is_packed: bool = False  # so that compressing it would gain nothing

    def member(self, header: bytes = _GZIP) -> Iterator[bytes]:
        """`header` is that of the gzip member."""
        block, length, fields = hashlib.sha1(self.head), len(self.head), self.fields
        if self.payload is not None:
            payload = hashlib.sha1()
            for piece in self.payload:
                block.update(piece)
                payload.update(piece)
                length += len(piece)
            fields += f"WARC-Payload-Digest: sha1:{base64.b32encode(payload.digest()).decode()}\r\n"
        opening = (
            f"WARC/1.1\r\n{fields}"
            f"WARC-Block-Digest: sha1:{base64.b32encode(block.digest()).decode()}\r\n"
            f"Content-Length: {length}\r\n\r\n"
        ).encode() + self.head
        # Setting up a whole window takes longer than compressing a small record does.
        level, window, memory = (0, 9, 8) if self.is_packed else (2, 15, 8)
        packer = zlib.compressobj(level, zlib.DEFLATED, -window, memory)
        checksum, size = zlib.crc32(opening), len(opening) + 4
        yield header + packer.compress(opening)
        for piece in self.payload or ():
            checksum, size = zlib.crc32(piece, checksum), size + len(piece)
            yield packer.compress(piece)
        trailer = struct.pack("<II", zlib.crc32(b"\r\n\r\n", checksum), size % 2**32)
        yield packer.compress(b"\r\n\r\n") + packer.flush() + trailer


def new_id() -> str:
    """A random UUID, in a third of the time that `uuid` takes."""
    n = os.urandom(16).hex()
    return f"<urn:uuid:{n[:8]}-{n[8:12]}-4{n[13:16]}-8{n[17:20]}-{n[20:]}>"
