"""The client's side of an HTTP/2 connection. It does no I/O, and never sends a request again.

The state machines of h2 and jh2 fail the open streams at a graceful GOAWAY, which nginx sends
routinely. So only the compression of headers is jh2's.
"""

from __future__ import annotations

from collections.abc import Callable

from jh2._hazmat import Decoder, Encoder

from crawler.fetch.transport.http1.parser import MAX_HEAD_SIZE, cut_off
from crawler.fetch.transport.http2 import frames
from crawler.fetch.transport.http2.fields import Field, decompress, too_many_bytes
from crawler.fetch.transport.http2.frames import (
    ACK,
    END_HEADERS,
    END_STREAM,
    FRAME_HEAD,
    MAX_31_BITS,
    MAX_PAYLOAD,
    PADDED,
    Violation,
    error_name,
    frame,
    unpadded,
)
from crawler.fetch.transport.http2.stream import WINDOW, Stream
from crawler.fetch.transport.protocol import Fault
from crawler.scheduler.outcomes import Kind

# A frame that brings no body is paid for from an allowance, and so is each header or setting in
# it. Requests and bodies earn it back, so only a flood can use it up.
ALLOWANCE = 10_000
_EARNED_BY_A_REQUEST, _EARNED_BY_AN_UPLOAD_FRAME = 100, 4

# It is renewed on receipt and not on reading, so a slow reader holds up only its own stream.
_CONNECTION_WINDOW = 2**30
_USUAL_MAX_STREAMS = 100  # for a server that names no limit
_LAST_ID = 2**30
_SIZES = {frames.RST_STREAM: 4, frames.PING: 8, frames.WINDOW_UPDATE: 4}
_OUR_SETTINGS = (
    (frames.ENABLE_PUSH, 0),
    (frames.INITIAL_WINDOW_SIZE, WINDOW),
    (frames.MAX_HEADER_LIST_SIZE, MAX_HEAD_SIZE),
)


class Machine:
    """After a call, its owner writes `outgoing`, wakes the readers of `moved`, and clears both."""

    def __init__(self) -> None:
        settings = b"".join(frames.SETTING.pack(*one) for one in _OUR_SETTINGS)
        self.outgoing = [frames.PREFACE, frame(frames.SETTINGS, 0, 0, settings)]
        self.moved: list[Stream] = []
        self.streams: dict[int, Stream] = {}  # the open ones
        self.max_streams = _USUAL_MAX_STREAMS
        self.is_greeted = False  # the server's first settings have come
        self.is_ending = False  # it takes no new streams
        self.has_served = False  # the server has taken up some request
        self.needs_http1 = False
        self.violation: Violation | None = None
        self._encoder, self._decoder = Encoder(), Decoder(MAX_HEAD_SIZE)
        self._next_id = 1
        self._unread = b""
        self._block = bytearray()  # of headers, until its last frame
        self._block_id = self._block_flags = 0
        self._uploads: dict[int, Stream] = {}
        self._send_window = self._initial_window = frames.FIRST_WINDOW
        self._unacknowledged = 0  # received since the connection's window was renewed
        self._in_flight = 0  # what may still come for streams that we have cancelled
        self._allowance: float = ALLOWANCE
        self._widen(0, _CONNECTION_WINDOW - frames.FIRST_WINDOW)

    def open(self, fields: list[Field], body: bytes, head_only: bool) -> Stream:
        stream = self.streams[self._next_id] = Stream(self._next_id, body, head_only)
        self._next_id += 2
        self.is_ending |= self._next_id > _LAST_ID
        self._earn(_EARNED_BY_A_REQUEST)
        block = self._encoder.encode(fields, huffman=False)
        kind, flags = frames.HEADERS, 0 if body else END_STREAM
        while len(block) > MAX_PAYLOAD:
            self.outgoing.append(frame(kind, flags, stream.id, block[:MAX_PAYLOAD]))
            kind, flags, block = frames.CONTINUATION, 0, block[MAX_PAYLOAD:]
        self.outgoing.append(frame(kind, flags | END_HEADERS, stream.id, block))
        if body:
            self._uploads[stream.id] = stream
            self._upload()
        return stream

    def why_no_stream(self) -> Fault:
        """For a request that was given this connection, and finds it ending or full."""
        if self.has_served or self.needs_http1:
            return _recalled()
        if self.violation:
            return _not_http2(self.violation)
        return _refused("it allows no stream on a new connection")

    def take(self, stream: Stream) -> bytes:
        """What has come of the body. That makes room for more."""
        piece = b"".join(stream.pieces)
        stream.pieces.clear()
        if stream.window < WINDOW // 2 and stream.id in self.streams:
            self._widen(stream.id, WINDOW - stream.window)
            stream.window = WINDOW
        return piece

    def cancel(self, stream: Stream) -> None:
        if stream.id in self.streams:
            self._reset(stream, frames.CANCEL, cut_off())

    def feed(self, data: bytes) -> None:
        """The result does not depend on how the bytes are split over the calls."""
        if self.violation:
            return
        data, at = self._unread + data, 0
        try:
            while len(data) - at >= FRAME_HEAD.size:
                word, flags, stream_id = FRAME_HEAD.unpack_from(data, at)
                if word >> 8 > MAX_PAYLOAD:
                    raise Violation("a frame is too long")
                start = at + FRAME_HEAD.size
                if (end := start + (word >> 8)) > len(data):
                    break
                self._on_frame(word & 0xFF, flags, stream_id & MAX_31_BITS, data[start:end])
                at = end
            self._unread = data[at:]
        except Violation as violation:
            self._give_up(violation)

    def _on_frame(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        if not self.is_greeted and (kind != frames.SETTINGS or flags & ACK):
            raise Violation("it does not begin with its settings")
        if self._block_id and (kind, stream_id) != (frames.CONTINUATION, self._block_id):
            raise Violation("its headers are interrupted")
        if kind == frames.DATA:
            self._on_data(flags, stream_id, payload)
            return
        self._spend(1)
        if len(payload) != _SIZES.get(kind, len(payload)):
            raise Violation("a frame has the wrong length")
        if kind in (frames.SETTINGS, frames.PING, frames.GOAWAY) and stream_id:
            raise Violation("a frame about the connection names a stream")
        if handle := _HANDLERS.get(kind):
            handle(self, flags, stream_id, payload)

    def _on_data(self, flags: int, stream_id: int, payload: bytes) -> None:
        size, data = len(payload), unpadded(payload) if flags & PADDED else payload
        self._unacknowledged += size
        if self._unacknowledged > _CONNECTION_WINDOW // 2:
            self._widen(0, self._unacknowledged)
            self._unacknowledged = 0
        if not (stream := self._stream(stream_id)):
            if 0 < size <= self._in_flight:
                self._in_flight -= size
            else:
                self._spend(1)
            return
        stream.window -= size
        if stream.window < 0:
            raise Violation("it sends more than its window allows")
        if data and stream.has_body:
            self._earn(len(data) / MAX_PAYLOAD)
        else:
            self._spend(1)
        try:
            stream.on_data(data)
            self._advance(stream, flags)
        except Fault as fault:
            self._refuse(stream, flags, fault)

    def _on_headers(self, flags: int, stream_id: int, payload: bytes) -> None:
        self._stream(stream_id)
        self._block_id, self._block_flags = stream_id, flags
        payload = unpadded(payload) if flags & PADDED else payload
        self._on_continuation(flags, stream_id, payload[5 if flags & frames.HAS_PRIORITY else 0 :])

    def _on_continuation(self, flags: int, stream_id: int, payload: bytes) -> None:
        if not self._block_id:
            raise Violation("it continues headers that it has not begun")
        self._block += payload
        if len(self._block) > MAX_HEAD_SIZE:
            raise too_many_bytes()
        if not flags & END_HEADERS:
            return
        # Those of a cancelled stream are read too, because they change the table.
        fields = decompress(self._decoder, bytes(self._block))
        size, self._block_id = len(self._block), 0
        self._block.clear()
        stream, flags = self.streams.get(stream_id), self._block_flags
        if stream:
            had_head, self.has_served = bool(stream.response), True
            try:
                stream.on_headers(fields, bool(flags & END_STREAM))
                self._advance(stream, flags)
            except Fault as fault:
                self._refuse(stream, flags, fault)
            if stream.response and not had_head:
                return  # the answer's own head is what was asked for
        self._spend(len(fields) + size // 256)

    def _on_reset(self, _flags: int, stream_id: int, payload: bytes) -> None:
        if not (stream := self._stream(stream_id)):
            return
        code = int.from_bytes(payload)
        if stream.response:
            fault = cut_off()
        elif code == frames.HTTP_1_1_REQUIRED:
            self.needs_http1, fault = True, _use_http1()
        elif code == frames.REFUSED_STREAM and not stream.is_answered:
            stream.is_unprocessed, fault = True, _refused(error_name(code))
        else:
            fault = Fault(Kind.TRANSIENT, f"reset: the site reset the stream ({error_name(code)})")
        self._close(stream, fault)

    def _on_goaway(self, _flags: int, _stream_id: int, payload: bytes) -> None:
        if len(payload) < 8:
            raise Violation("a frame has the wrong length")
        last_id, code = int.from_bytes(payload[:4]) & MAX_31_BITS, int.from_bytes(payload[4:8])
        self.is_ending = True
        self.has_served |= last_id > 0 and self._next_id > 1
        self.needs_http1 |= code == frames.HTTP_1_1_REQUIRED
        for stream in [one for one in self.streams.values() if not one.is_answered]:
            stream.is_unprocessed = stream.id > last_id
            if code == frames.HTTP_1_1_REQUIRED:
                self._close(stream, _use_http1())
            elif stream.is_unprocessed:
                # Unless each connection gets some request done, free retries would never end.
                is_routine = code == frames.NO_ERROR and last_id > 0
                self._close(stream, _recalled() if is_routine else _refused(error_name(code)))

    def _on_settings(self, flags: int, _stream_id: int, payload: bytes) -> None:
        if len(payload) % frames.SETTING.size:
            raise Violation("a frame has the wrong length")
        if flags & ACK:
            return
        self._spend(len(payload) // frames.SETTING.size)
        for name, value in frames.SETTING.iter_unpack(payload):
            if name == frames.MAX_CONCURRENT_STREAMS:
                self.max_streams = value
            elif name == frames.INITIAL_WINDOW_SIZE:
                if value > MAX_31_BITS:
                    raise Violation("its window is too large")
                self._initial_window = value
            elif name == frames.HEADER_TABLE_SIZE and value < self._encoder.header_table_size:
                self._encoder.header_table_size = value
        self.is_greeted = True
        self.outgoing.append(frame(frames.SETTINGS, ACK, 0))
        self._upload()

    def _on_window_update(self, _flags: int, stream_id: int, payload: bytes) -> None:
        more = int.from_bytes(payload) & MAX_31_BITS
        if not stream_id:
            self._send_window += more
        elif stream := self._stream(stream_id):
            stream.credit += more
        self._upload()

    def _on_ping(self, flags: int, _stream_id: int, payload: bytes) -> None:
        if not flags & ACK:
            self.outgoing.append(frame(frames.PING, ACK, 0, payload))

    def _on_push(self, _flags: int, _stream_id: int, _payload: bytes) -> None:
        raise Violation("it pushes an answer, which we have turned off")

    def _stream(self, stream_id: int) -> Stream | None:
        """None if it has been closed. The server may not have heard of that yet."""
        if stream_id % 2 == 0 or stream_id >= self._next_id:
            raise Violation("a frame names a stream that was never opened")
        return self.streams.get(stream_id)

    def _upload(self) -> None:
        for stream in list(self._uploads.values()):
            while stream.upload:
                room = min(self._send_window, self._initial_window + stream.credit, MAX_PAYLOAD)
                if room <= 0:
                    break
                piece, stream.upload = bytes(stream.upload[:room]), stream.upload[room:]
                self._send_window -= len(piece)
                stream.credit -= len(piece)
                self._earn(_EARNED_BY_AN_UPLOAD_FRAME)
                flags = 0 if stream.upload else END_STREAM
                self.outgoing.append(frame(frames.DATA, flags, stream.id, piece))
            else:
                del self._uploads[stream.id]

    def _advance(self, stream: Stream, flags: int) -> None:
        if not flags & END_STREAM:
            self.moved.append(stream)
            return
        stream.on_end()
        if stream.upload:  # it answered without reading all
            self._reset(stream, frames.CANCEL, None)
        else:
            self._close(stream, None)

    def _refuse(self, stream: Stream, flags: int, fault: Fault) -> None:
        """A malformed answer ends its own stream, and no other."""
        if flags & END_STREAM and not stream.upload:
            self._close(stream, fault)
        else:
            self._reset(stream, frames.PROTOCOL_ERROR, fault)

    def _reset(self, stream: Stream, code: int, fault: Fault | None) -> None:
        self._in_flight = min(self._in_flight + stream.window, _CONNECTION_WINDOW)
        self.outgoing.append(frame(frames.RST_STREAM, 0, stream.id, code.to_bytes(4)))
        self._close(stream, fault)

    def _close(self, stream: Stream, fault: Fault | None) -> None:
        stream.fault = fault
        del self.streams[stream.id]
        self._uploads.pop(stream.id, None)
        self.moved.append(stream)

    def _give_up(self, violation: Violation) -> None:
        self.violation, self.is_ending = violation, True
        self.outgoing.append(frame(frames.GOAWAY, 0, 0, frames.PROTOCOL_ERROR.to_bytes(8)))
        for stream in list(self.streams.values()):
            if violation.kind is Kind.TOO_LARGE and stream.id == self._block_id:
                fault = Fault(Kind.TOO_LARGE, f"too_large: The answer has {violation.why}")
            else:
                fault = _not_http2(violation)
            self._close(stream, fault)

    def _widen(self, stream_id: int, more: int) -> None:
        self.outgoing.append(frame(frames.WINDOW_UPDATE, 0, stream_id, more.to_bytes(4)))

    def _earn(self, amount: float) -> None:
        self._allowance = min(self._allowance + amount, ALLOWANCE)

    def _spend(self, amount: int) -> None:
        self._allowance -= amount
        if self._allowance < 0:
            raise Violation("it floods us with frames that bring no answer")


# Priorities, and frames of unknown types, are ignored.
_HANDLERS: dict[int, Callable[[Machine, int, int, bytes], None]] = {
    frames.HEADERS: Machine._on_headers,
    frames.CONTINUATION: Machine._on_continuation,
    frames.RST_STREAM: Machine._on_reset,
    frames.GOAWAY: Machine._on_goaway,
    frames.SETTINGS: Machine._on_settings,
    frames.WINDOW_UPDATE: Machine._on_window_update,
    frames.PING: Machine._on_ping,
    frames.PUSH_PROMISE: Machine._on_push,
}


def _recalled() -> Fault:
    """The request goes back to the scheduler, and nothing is held against it or the site."""
    return Fault(Kind.RECALLED, "recalled: the site was ending its connection")


def _refused(why: str) -> Fault:
    return Fault(Kind.TRANSIENT, f"refused: the site did not take the request ({why})")


def _not_http2(violation: Violation) -> Fault:
    return Fault(Kind.TRANSIENT, f"protocol: the site's HTTP/2 is not valid ({violation.why})")


def _use_http1() -> Fault:
    return Fault(Kind.RECALLED, "recalled: the site asked for HTTP/1.1")
