"""A scripted HTTP/2 site, which can send any frame. It shares no code with the client."""

import asyncio
import contextlib
import inspect
import itertools
from dataclasses import dataclass, field

from jh2.hpack import hpack
from sites import Site

DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH, PING, GOAWAY, WINDOW, CONTINUATION = range(10)
END_STREAM, END_HEADERS, PADDED = 1, 4, 8
TABLE_SIZE, MAX_STREAMS, INITIAL_WINDOW = 1, 3, 4
INTERNAL_ERROR, REFUSED_STREAM, CANCEL, ENHANCE_YOUR_CALM, HTTP_1_1_REQUIRED = 2, 7, 8, 11, 13


def frame(kind, stream=0, payload=b"", flags=0):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def frames_in(data):
    """Each as (kind, flags, stream, payload)."""
    while data:
        end = 9 + int.from_bytes(data[:3])
        yield data[3], data[4], int.from_bytes(data[5:9]), data[9:end]
        data = data[end:]


def settings(values=None):
    pairs = (name.to_bytes(2) + value.to_bytes(4) for name, value in (values or {}).items())
    return frame(SETTINGS, 0, b"".join(pairs))


def block(stream, compressed, end=False):
    first, *rest = [compressed[at : at + 2**14] for at in range(0, len(compressed) or 1, 2**14)]
    data = frame(HEADERS, stream, first, end | (0 if rest else END_HEADERS))
    for left, piece in zip(range(len(rest), 0, -1), rest, strict=True):
        data += frame(CONTINUATION, stream, piece, END_HEADERS * (left == 1))
    return data


def head(stream, status=200, headers=(), end=False):
    """It adds nothing to the table of compression, so heads can be sent in any order."""
    fields = [(name, value, True) for name, value in [(":status", str(status)), *headers]]
    return block(stream, hpack.Encoder().encode(fields, huffman=False), end)


def body(stream, data, end=True):
    pieces = [frame(DATA, stream, data[at : at + 2**14]) for at in range(0, len(data), 2**14)]
    return b"".join(pieces) + frame(DATA, stream, b"", END_STREAM) * end


def answer(stream, data=b"<title>page</title>", status=200, headers=()):
    return head(stream, status, [("content-type", "text/html"), *headers]) + body(stream, data)


def reset(stream, code):
    return frame(RST_STREAM, stream, code.to_bytes(4))


def goaway(last, code=0):
    return frame(GOAWAY, 0, last.to_bytes(4) + code.to_bytes(4))


@dataclass
class Asked:
    connection: int  # from 1
    stream: int
    fields: list
    writer: asyncio.StreamWriter
    body: bytes = b""
    visit: int = 0  # 1 for the first request to this path
    headers: dict = field(init=False)

    def __post_init__(self):
        self.headers = dict(self.fields)
        self.method, self.path = self.headers[":method"], self.headers[":path"]


class Http2Site(Site):
    """`script` gives the bytes to send for a whole request. HTTP/1.1 is served from `routes`."""

    def __init__(self, tls):
        self.script = lambda asked: answer(asked.stream)
        self.greeting = settings()
        self.asked, self.resets = [], []
        self._numbers = itertools.count(1)
        super().__init__(tls=tls)

    async def _serve(self, reader, writer):
        if writer.get_extra_info("ssl_object").selected_alpn_protocol() != "h2":
            return await super()._serve(reader, writer)
        self._connections.add(asyncio.current_task())
        with contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            writer.write(self.greeting)
            await reader.readexactly(24)
            await self._read_frames(reader, writer)
        writer.transport.abort()
        return self._connections.discard(asyncio.current_task())

    async def _read_frames(self, reader, writer):
        number, decoder, streams = next(self._numbers), hpack.Decoder(), {}
        while True:
            start = await reader.readexactly(9)
            rest = await reader.readexactly(int.from_bytes(start[:3]))
            ((kind, flags, stream, payload),) = frames_in(start + rest)
            if kind == HEADERS:
                fields = [tuple(one[:2]) for one in decoder.decode(payload)]
                streams[stream] = Asked(number, stream, fields, writer)
            elif kind == DATA:
                streams[stream].body += payload
            elif kind == RST_STREAM:
                self.resets.append((stream, int.from_bytes(payload)))
            if kind in (HEADERS, DATA) and flags & END_STREAM:
                self._connections.add(asyncio.create_task(self._play(streams.pop(stream))))

    async def _play(self, asked):
        self.asked.append(asked)
        asked.visit = sum(one.path == asked.path for one in self.asked)
        data = self.script(asked)
        if data := await data if inspect.isawaitable(data) else data:
            asked.writer.write(data)
