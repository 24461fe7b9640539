"""A WARC file, whoever wrote it: all of its sound records in turn, or one by its place."""

from __future__ import annotations

import base64
import gzip
import hashlib
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fastwarc.warc import ArchiveIterator, WarcRecord
from multidict import CIMultiDict

from crawler.extensions.archive.blocks import MAX_HEADER, Block
from crawler.model.errors import CrawlError, UsageError
from crawler.model.masking import mask_text, printable

Read = Callable[[int], bytes]

_GZIP = b"\x1f\x8b"
_PIECE = 2**18
_MAX_REQUEST = 2**26
_MAX_OPEN = 32
_READ_WHOLE = ("request", "metadata")
_DIGESTS = ("sha1", "sha256", "sha512", "md5")


class Damaged(CrawlError):
    """Nothing of the file can be read from here on."""


class Unpacked(Exception):
    """The file's records have new places, so they are to be read again from the first."""


class Found(NamedTuple):
    offset: int
    fields: CIMultiDict[str]
    opening: bytes  # of its block; all of a request's, and of metadata


class OpenFiles:
    """A large crawl has more files than a process may have open."""

    def __init__(self) -> None:
        self.unpacked: dict[str, BinaryIO] = {}
        self._recent: dict[str, BinaryIO] = {}

    def get(self, path: str) -> BinaryIO:
        if not (file := self.unpacked.get(path) or self._recent.get(path)):
            if len(self._recent) >= _MAX_OPEN:
                self._recent.pop(next(iter(self._recent))).close()
            file = self._recent[path] = open(path, "rb", buffering=0)  # noqa: PTH123, SIM115
        return file

    def close(self) -> None:
        for file in *self.unpacked.values(), *self._recent.values():
            file.close()


class WarcFile:
    def __init__(self, name: str, files: OpenFiles) -> None:
        self.name, self._path, self._files = name, str(Path(name).absolute()), files
        try:
            self._is_gzip = self._bytes_at(0, 2) == _GZIP
        except OSError as error:
            raise UsageError(f"cannot read {name}: {error.strerror or error}") from None
        self._is_cut_off = False  # as unpacking has shown
        try:
            start = self._bytes_at(0, 2**16)
            is_warc = (zlib.decompressobj(31).decompress(start, 5) if self._is_gzip else start)[:5]
        except zlib.error:
            is_warc = b""
        if is_warc != b"WARC/":
            files.close()
            raise UsageError(
                f"{name} is not a WARC file, plain or in gzip: record 1 does not begin with WARC/"
            )

    @property
    def _file(self) -> BinaryIO:
        return self._files.get(self._path)

    def block_at(self, offset: int) -> Read:
        return Block(self._bytes_at, offset, self._is_gzip).read

    def records(self) -> Iterator[Found]:
        """Raises `Damaged` after the last sound one, or `Unpacked`.

        Each is held back until the next has begun, because a checksum comes after its data.
        """
        number, held, reading = 1, None, None
        offset: int | None
        try:
            for record in ArchiveIterator(
                _Cursor(self._bytes_at),
                parse_http=False,
                max_header_len=MAX_HEADER,
                buffer_size=_PIECE,
            ):
                offset = record.stream_pos
                if held:
                    if self._is_gzip and (
                        offset <= held.offset or self._bytes_at(offset, 2) != _GZIP
                    ):
                        self._unpack()
                    yield held
                    number, held = number + 1, None
                fields = CIMultiDict(record.headers.items())  # whose `get` is ten times as quick
                reading = Found(offset, fields, b"")
                held, reading = Found(offset, fields, self._checked(record, fields)), None
            why = "it is cut off" if self._is_cut_off else None
        except OSError as error:
            why = _plainly(error)
        offset = reading.offset if reading else None if held else 0
        if held and self._is_gzip and (offset := self._end_of_member(held.offset)) is None:
            reading, offset, why = held, held.offset, why or "it is cut off"
        elif held:
            yield held
            number += 1
            if self._is_gzip and offset != os.fstat(self._file.fileno()).st_size:
                why = why or "it is cut off"
        if why:
            url = reading and reading.fields.get("WARC-Target-URI")
            place = "" if offset is None else f", at byte {offset:,}"
            what = f" ({printable(mask_text(url))})" if url else ""
            raise Damaged(f"{self.name} is damaged in record {number:,}{place}{what}: {why}")

    def _bytes_at(self, offset: int, size: int) -> bytes:
        (file := self._files.get(self._path)).seek(offset)
        return file.read(size)

    def _checked(self, record: WarcRecord, fields: CIMultiDict[str]) -> bytes:
        """The opening of its block. gzip has a checksum, and a plain file only its digests."""
        length, read = record.content_length, record.reader.read
        kind, digest, stated = fields.get("WARC-Type"), None, ""
        if not self._is_gzip and kind != "revisit":  # wget's digests of those are wrong
            algorithm, _, stated = (fields.get("WARC-Block-Digest") or "").partition(":")
            digest = hashlib.new(algorithm.lower()) if algorithm.lower() in _DIGESTS else None
        piece = opening = read(min(length, _MAX_REQUEST if kind in _READ_WHOLE else 64))
        size = 0
        while piece:
            size += len(piece)
            if digest:
                digest.update(piece)
            piece = read(min(length - size, _PIECE)) if size < length else b""
        if size < length or fields.get("Content-Length") is None:
            raise OSError("it is cut off")
        if digest and stated.rstrip("=").upper() not in _spellings(digest.digest()):
            raise OSError("its digest is wrong")
        return opening

    def _end_of_member(self, offset: int) -> int | None:
        """None if the gzip member is not sound."""
        stream = zlib.decompressobj(31)
        try:
            while not stream.eof and (data := self._bytes_at(offset, 2**13)):
                stream.decompress(data)
                offset += len(data) - len(stream.unused_data)
        except zlib.error:
            return None
        return offset if stream.eof else None

    def _unpack(self) -> None:
        """A file that was compressed as a whole has no places to jump to."""
        self._file.seek(0)
        try:
            plain = tempfile.TemporaryFile()  # noqa: SIM115
            with gzip.open(self._file) as packed:
                try:
                    while piece := packed.read1(_PIECE):
                        plain.write(piece)
                except (gzip.BadGzipFile, EOFError, zlib.error):
                    self._is_cut_off = True
        except OSError as error:
            raise CrawlError(f"cannot unpack {self.name}: {error.strerror}") from None
        self._files.unpacked[self._path], self._is_gzip = plain, False
        raise Unpacked


class _Cursor:
    """A place of its own in a file that is also read elsewhere."""

    def __init__(self, bytes_at: Callable[[int, int], bytes]) -> None:
        self._bytes_at, self._offset = bytes_at, 0

    def read(self, size: int = -1) -> bytes:
        data = self._bytes_at(self._offset, size)
        self._offset += len(data)
        return data

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (self._offset if whence == os.SEEK_CUR else 0)
        return self._offset

    def close(self) -> None:
        pass


def _spellings(digest: bytes) -> list[str]:
    encodings = base64.b32encode, base64.b16encode, base64.b64encode, base64.urlsafe_b64encode
    return [encode(digest).decode().rstrip("=").upper() for encode in encodings]


def _plainly(error: OSError) -> str:
    words = error.strerror or str(error)
    if "Gzip" in words:
        return "its compressed data is corrupt"
    return "it has no valid WARC header" if "WARC" in words else words
