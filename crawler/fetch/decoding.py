"""Undoes content and transfer codings, at a cost in proportion to the answer's size.

aiohttp's own decoding misses `x-gzip` and stacked codings, and takes a cut stream for a whole one.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import brotli
from multidict import CIMultiDictProxy
from zlib_ng import zlib_ng as zlib  # the same results as zlib's, in 0.6 of the time

from crawler.fetch.transport.protocol import Fault
from crawler.scheduler.outcomes import Kind

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ACCEPT_ENCODING = "gzip, deflate, br, zstd"

_PIECE = 2**18  # the most that is inflated before the size is checked again
_SLICE = 2**16  # the most that a stream is given, since it copies all that lies past its end
_MAX_CODINGS = 4
_CORRUPT: Any = (zlib.error, brotli.error, zstd.ZstdError)

# Work is counted in bytes that are read by a decoder. What comes in and goes out earns more.
_FREE_WORK = 2**22
_WORK_OF_A_STREAM = 512
_EARNED_BY_INPUT, _EARNED_BY_OUTPUT = 16, 2

_GZIP, _GZIP_TRAILER = b"\x1f\x8b", 8
_GZIP_FRAMING, _ZLIB_FRAMING, _NO_FRAMING = 31, 15, -15  # as zlib's `wbits`
_ZSTD_FRAME = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
_MAX_REPLAYED = 2**23


class _Zlib:
    """As in browsers, a gzip trailer is not checked, and what follows the stream is ignored."""

    checks_trailer = False

    def __init__(self, on_stream: Callable[[], None]) -> None:
        self._on_stream = on_stream
        self._stream: zlib._Decompress | None = None
        self._pending = b""
        self._trailer = 0  # the bytes to pass over once the stream has ended
        self.finished = self._has_junk = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        data, self._pending = self._pending + data, b""
        while data and not self._has_junk:
            if self._stream is None:
                if (start := self._begin(data)) is None:
                    self._pending = data
                    return
                data = data[start:]
            if stream := self._stream:
                while not stream.eof and (piece := stream.decompress(data, _PIECE)):
                    yield piece
                    data = stream.unconsumed_tail
                data = stream.unused_data
                if stream.eof:
                    self._stream, self.finished = None, True

    def _begin(self, data: bytes) -> int | None:
        """Where the next stream starts, or None if that cannot be told yet."""
        start = self._trailer
        if len(data) < start + 2:
            return None
        # Servers call three framings "deflate" or "gzip"; the first bytes tell which.
        if data.startswith(_GZIP, start):
            self.finished, framing = False, _GZIP_FRAMING
            if not self.checks_trailer:
                if not (start := _gzip_header_end(data, start)):
                    return None
                self._trailer, framing = _GZIP_TRAILER, _NO_FRAMING
        elif self.finished:
            self._has_junk = True
            return start
        else:
            is_zlib = data[0] & 15 == 8 and int.from_bytes(data[:2]) % 31 == 0
            framing = _ZLIB_FRAMING if is_zlib else _NO_FRAMING
        self._on_stream()
        self._stream = zlib.decompressobj(framing)
        return start


class _CheckedZlib(_Zlib):
    """A damaged page shows it to its reader. A damaged file may not, for years."""

    checks_trailer = True


def _gzip_header_end(data: bytes, start: int) -> int:
    """By RFC 1952. It is 0 if the header is not complete."""
    end = start + 10
    if len(data) < end:
        return 0
    flags = data[start + 3]
    if flags & 4:  # an extra field
        end += 2 + int.from_bytes(data[end : end + 2], "little")
    for text in 8, 16:  # a name and a comment
        if flags & text:
            end = (data.find(0, end) + 1) or len(data) + 1
    end += flags & 2  # a checksum
    if end > start + 2 * _SLICE:
        raise _corrupt()
    return end if end <= len(data) else 0


class _Brotli:
    def __init__(self, on_stream: Callable[[], None]) -> None:
        self._stream = brotli.Decompressor()
        self._fed = bytearray()
        self._given = 0
        self.finished = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        if self.finished:
            return
        try:
            for piece in self._inflate(data):
                self._given += len(piece)
                yield piece
        except brotli.error:
            if len(self._fed) >= _MAX_REPLAYED:
                raise
            yield from self._replay(data)
        if len(self._fed) < _MAX_REPLAYED:
            self._fed += data

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        while not self.finished and (
            piece := self._stream.process(data, output_buffer_limit=_PIECE)
        ):
            self.finished, data = self._stream.is_finished(), b""
            yield piece
        self.finished = self._stream.is_finished()

    def _replay(self, last: bytes) -> Iterator[bytes]:
        """The library fails on bytes after the stream, so its end is approached byte by byte."""
        self._stream, repeated = brotli.Decompressor(), self._given
        for data in bytes(self._fed), *_slices(last, 1):
            for piece in self._inflate(data):
                if repeated < len(piece):
                    yield piece[repeated:]
                repeated = max(0, repeated - len(piece))


class _Zstd:
    def __init__(self, on_stream: Callable[[], None]) -> None:
        self._on_stream = on_stream
        self._stream = zstd.ZstdDecompressor()
        self._pending = b""  # what follows a frame, while it is too short to judge or is junk
        self.finished = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        data, self._pending = self._pending + data, b""
        while data or not (self.finished or self._stream.needs_input):
            if self.finished:
                if not _ZSTD_FRAME.match(data):
                    self._pending = data[:4]
                    return
                self._on_stream()
                self._stream = zstd.ZstdDecompressor()
            yield self._stream.decompress(data, _PIECE)
            self.finished = self._stream.eof
            data = self._stream.unused_data


_DECODERS: dict[str, type[_Zlib | _Brotli | _Zstd]] = {
    "gzip": _Zlib,
    "x-gzip": _Zlib,
    "deflate": _Zlib,
    "br": _Brotli,
    "zstd": _Zstd,
}
_FILE_DECODERS = {name: _CheckedZlib if one is _Zlib else one for name, one in _DECODERS.items()}


def codings(headers: CIMultiDictProxy[str]) -> list[str]:
    """The values that name an answer's codings, in the order in which they were applied."""
    content = headers.getall("Content-Encoding", [])
    if (transfer := headers.getall("Transfer-Encoding", None)) and transfer != ["chunked"]:
        return content + transfer
    return content


class Decoder:
    """Names that are no coding, such as `identity` or `utf-8`, are passed over as browsers do."""

    def __init__(self, headers: list[str], is_file: bool = False) -> None:
        names = [name.strip().lower() for header in headers for name in header.split(",")]
        known = [name for name in reversed(names) if name in _DECODERS]
        if len(known) > _MAX_CODINGS:
            raise Fault(Kind.TRANSIENT, f"body: the body has {len(known)} layers of compression")
        self._allowance = allowance = _Allowance()
        decoders = _FILE_DECODERS if is_file else _DECODERS
        self._stages = [decoders[name](allowance.spend) for name in known]
        self._fed = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        self._fed = True
        self._allowance.left += _EARNED_BY_INPUT * len(data)
        try:
            yield from self._through(0, data)
        except _CORRUPT:
            raise _corrupt() from None

    def finish(self) -> None:
        if self._fed and not all(stage.finished for stage in self._stages):
            raise Fault(Kind.TRANSIENT, "body: the compressed body is cut off")

    def _through(self, index: int, data: bytes) -> Iterator[bytes]:
        if index == len(self._stages):
            self._allowance.left += _EARNED_BY_OUTPUT * len(data)
            yield data
            return
        for part in _slices(data, _SLICE):
            self._allowance.spend(len(part))
            for piece in self._stages[index].feed(part):
                yield from self._through(index + 1, piece)


class _Allowance:
    """`max_body` sees only what comes out, and empty streams or inner layers give nothing."""

    left = _FREE_WORK

    def spend(self, work: int = _WORK_OF_A_STREAM) -> None:
        self.left -= work
        if self.left < 0:
            why = "takes far more work to decompress than its size explains"
            raise Fault(Kind.TOO_LARGE, f"too_large: The body {why}")


def _corrupt() -> Fault:
    return Fault(Kind.TRANSIENT, "body: the compressed body is corrupt")


def _slices(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]
