"""One request's share of a connection, and what has come of its answer. It does no I/O."""

from __future__ import annotations

from crawler.fetch.transport.http1.head import announced_length, not_http
from crawler.fetch.transport.http1.parser import NO_BODY, cut_off
from crawler.fetch.transport.http2.fields import Field, response_head
from crawler.fetch.transport.protocol import Fault, RawResponse

WINDOW = 2**22  # the most of a body that can be on its way, or wait for its reader


class Stream:
    """Only its `Machine` changes it. The methods raise a Fault if the answer cannot be read."""

    __slots__ = (
        "_received",
        "credit",
        "done",
        "fault",
        "has_body",
        "id",
        "is_answered",
        "is_unprocessed",
        "length",
        "pieces",
        "response",
        "upload",
        "window",
    )

    def __init__(self, stream_id: int, upload: bytes, head_only: bool) -> None:
        self.id = stream_id
        self.upload = memoryview(upload)  # what is still to be sent
        self.credit = 0  # what may be sent, less the server's initial window, which can change
        self.window = WINDOW  # what may still be received
        self.response: RawResponse | None = None
        self.pieces: list[bytes] = []
        self.length: int | None = None  # as announced
        self.has_body = not head_only
        self.is_answered = False  # an interim answer counts too
        self.done = False
        self.fault: Fault | None = None
        self.is_unprocessed = False  # by the server's word
        self._received = 0

    def on_headers(self, fields: list[Field], is_last: bool) -> None:
        self.is_answered = True
        if self.response:
            if not is_last:  # trailers are passed over, as in HTTP/1.1
                raise not_http("it has headers in the middle of its body")
            return
        response = response_head(fields)
        if response.status < 200:  # such as Early Hints
            if is_last or response.status == 101:
                raise not_http(f"it ends with the status {response.status}")
            return
        self.has_body &= response.status not in NO_BODY
        if self.has_body and (values := response.headers.getall("Content-Length", None)):
            self.length = announced_length(values)
        self.response = response

    def on_data(self, data: bytes) -> None:
        if not self.response:
            self.is_answered = True
            raise not_http("its body comes before its headers")
        if data and self.has_body:
            self._received += len(data)
            if self.length is not None and self._received > self.length:
                raise not_http("its body is longer than its Content-Length")
            self.pieces.append(data)

    def on_end(self) -> None:
        if self.length is not None and self._received < self.length:
            raise cut_off()
        self.done = True
