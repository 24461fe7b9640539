"""WARC 1.1 records, each of which is a gzip member."""

from __future__ import annotations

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
_END = b"\r\n\r\n"
_STORED_END = b"\x01\x04\0\xfb\xff" + _END  # as the last block
_BLOCK = 2**16 - 1
_DIGITS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567" * 8
# Each step splits every run of digits in halves: a mask of the lower ones, and the others' move.
_SPREAD = [
    (sum((1 << 5 * half) - 1 << at for at in range(0, 256, 16 * half)), 3 * half)
    for half in (16, 8, 4, 2, 1)
]


class Payload:
    """A body. A large one waits beside the archive, in a file that has no name."""

    def __init__(self, archive: Path) -> None:
        self.size = 0
        self._archive = archive
        self._pieces: list[bytes] = []
        self._file: BinaryIO | None = None

    def add(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self.size += len(piece)
        if self.size > PIECE:
            self._file = self._file or tempfile.TemporaryFile(dir=self._archive.parent)  # noqa: SIM115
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

    def member(self) -> Iterator[bytes]:
        """The gzip member, after its header."""
        block, length, fields = hashlib.sha1(self.head), len(self.head), self.fields
        if self.payload is not None:
            payload = hashlib.sha1()
            for piece in self.payload:
                block.update(piece)
                payload.update(piece)
                length += len(piece)
            fields += f"WARC-Payload-Digest: sha1:{base32(payload.digest())}\r\n"
        opening = (
            f"WARC/1.1\r\n{fields}"
            f"WARC-Block-Digest: sha1:{base32(block.digest())}\r\n"
            f"Content-Length: {length}\r\n\r\n"
        ).encode() + self.head
        packer = None if self.is_packed else zlib.compressobj(2, zlib.DEFLATED, -15)
        pack = packer.compress if packer else _stored
        checksum, size = zlib.crc32(opening), len(opening) + 4
        yield pack(opening)
        for piece in self.payload or ():
            checksum, size = zlib.crc32(piece, checksum), size + len(piece)
            yield pack(piece)
        end = packer.compress(_END) + packer.flush() if packer else _STORED_END
        yield end + struct.pack("<II", zlib.crc32(_END, checksum), size % 2**32)


def _stored(data: bytes) -> bytes:
    """Deflate's blocks with no compression, for which zlib would first clear its tables."""
    if (size := len(data)) <= _BLOCK:
        return struct.pack("<xHH", size, size ^ _BLOCK) + data
    return b"".join(_stored(data[at : at + _BLOCK]) for at in range(0, size, _BLOCK))


def base32(sha1: bytes) -> str:
    """`base64.b32encode` is a loop in Python. This moves each five bits to a byte of their own."""
    bits = int.from_bytes(sha1)
    for low, shift in _SPREAD:
        bits = bits & low | (bits & ~low) << shift
    return bits.to_bytes(32).translate(_DIGITS).decode()


def new_id() -> str:
    """A random UUID, in a third of the time that `uuid` takes."""
    n = os.urandom(16).hex()
    return f"<urn:uuid:{n[:8]}-{n[8:12]}-4{n[13:16]}-8{n[17:20]}-{n[20:]}>"
