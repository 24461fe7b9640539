"""The numbers and the layout of HTTP/2's frames, from RFC 9113."""

from __future__ import annotations

from struct import Struct

from crawler.scheduler.outcomes import Kind

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS = range(5)
PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = range(5, 10)

END_STREAM, ACK, END_HEADERS, PADDED, HAS_PRIORITY = 0x1, 0x1, 0x4, 0x8, 0x20

HEADER_TABLE_SIZE, ENABLE_PUSH, MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE = range(1, 5)
MAX_HEADER_LIST_SIZE = 6

NO_ERROR, PROTOCOL_ERROR, REFUSED_STREAM, CANCEL, HTTP_1_1_REQUIRED = 0, 1, 7, 8, 13
_ERRORS = """NO_ERROR PROTOCOL_ERROR INTERNAL_ERROR FLOW_CONTROL_ERROR SETTINGS_TIMEOUT
    STREAM_CLOSED FRAME_SIZE_ERROR REFUSED_STREAM CANCEL COMPRESSION_ERROR CONNECT_ERROR
    ENHANCE_YOUR_CALM INADEQUATE_SECURITY HTTP_1_1_REQUIRED""".split()  # noqa: SIM905

MAX_PAYLOAD = 2**14  # what both sides must accept. We neither ask for more nor send more.
FIRST_WINDOW = 2**16 - 1
MAX_31_BITS = 2**31 - 1

# The length and the type, which share a word; the flags; the stream.
FRAME_HEAD = Struct(">IBI")
SETTING = Struct(">HI")


class Violation(Exception):
    """The server has broken the protocol, or passed a limit, and the connection cannot go on."""

    def __init__(self, why: str, kind: Kind = Kind.TRANSIENT) -> None:
        self.kind = kind  # for the stream whose headers were being read
        self.why = why


def frame(kind: int, flags: int, stream_id: int, payload: bytes = b"") -> bytes:
    return FRAME_HEAD.pack(len(payload) << 8 | kind, flags, stream_id) + payload


def unpadded(payload: bytes) -> bytes:
    if not payload or payload[0] >= len(payload):
        raise Violation("a frame has more padding than length")
    return payload[1 : len(payload) - payload[0]]


def error_name(code: int) -> str:
    return _ERRORS[code] if code < len(_ERRORS) else f"error {code}"
