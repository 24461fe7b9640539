"""Undoes Content-Encoding within a size limit.

aiohttp's own decoding misses `x-gzip` and stacked codings, and takes a cut stream for a whole one.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import brotli
from zlib_ng import zlib_ng as zlib  # the same results as zlib's, in 0.6 of the time

from crawler.fetch.transport.protocol import Fault
from crawler.scheduler.outcomes import Kind

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ACCEPT_ENCODING = "gzip, deflate, br, zstd"

_PIECE = 2**18  # the most that is inflated before the size is checked again
_MAX_CODINGS = 4
_CORRUPT: Any = (zlib.error, brotli.error, zstd.ZstdError)


class _Zlib:
    def __init__(self) -> None:
        self._stream: zlib._Decompress | None = None
        self._pending = b""
        self.finished = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        data, self._pending = self._pending + data, b""
        while data:
            if self._stream is None:
                if len(data) < 2:
                    self._pending = data
                    return
                gzip = data.startswith(b"\x1f\x8b")
                if self.finished and not gzip:
                    return  # browsers ignore what trails the stream
                # Servers call three framings "deflate" or "gzip"; the first bytes tell which.
                framed = gzip or (data[0] & 15 == 8 and int.from_bytes(data[:2]) % 31 == 0)
                self._stream, self.finished = zlib.decompressobj(47 if framed else -15), False
            stream = self._stream
            while piece := stream.decompress(data, _PIECE):
                yield piece
                data = stream.unconsumed_tail
                if stream.eof:
                    break
            data = stream.unused_data
            if stream.eof:
                self._stream, self.finished = None, True


class _Brotli:
    def __init__(self) -> None:
        self._stream = brotli.Decompressor()
        self.finished = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        while not self.finished and (
            piece := self._stream.process(data, output_buffer_limit=_PIECE)
        ):
            self.finished, data = self._stream.is_finished(), b""
            yield piece
        self.finished = self._stream.is_finished()


class _Zstd:
    def __init__(self) -> None:
        self._stream = zstd.ZstdDecompressor()
        self.finished = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data or not (self.finished or self._stream.needs_input):
            if self.finished:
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


class Decoder:
    """Names that are no coding, such as `identity` or `utf-8`, are passed over as browsers do."""

    def __init__(self, headers: Iterable[str]) -> None:
        names = [name.strip().lower() for header in headers for name in header.split(",")]
        known = [name for name in reversed(names) if name in _DECODERS]
        if len(known) > _MAX_CODINGS:
            raise Fault(Kind.TRANSIENT, f"body: the body has {len(known)} layers of compression")
        self._stages = [_DECODERS[name]() for name in known]
        self._fed = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        self._fed = True
        try:
            yield from self._through(0, data)
        except _CORRUPT:
            raise Fault(Kind.TRANSIENT, "body: the compressed body is corrupt") from None

    def finish(self) -> None:
        if self._fed and not all(stage.finished for stage in self._stages):
            raise Fault(Kind.TRANSIENT, "body: the compressed body is cut off")

    def _through(self, index: int, data: bytes) -> Iterator[bytes]:
        if index == len(self._stages):
            yield data
        else:
            for piece in self._stages[index].feed(data):
                yield from self._through(index + 1, piece)
