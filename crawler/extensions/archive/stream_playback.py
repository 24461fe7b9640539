"""A recorded stream, which holds back what came after a page's message until the page sends it."""

from __future__ import annotations

import asyncio
import base64
import hashlib

from multidict import CIMultiDictProxy

from crawler.extensions.archive.index import Answer, Index
from crawler.extensions.archive.playback import Playback, missing
from crawler.extensions.archive.streams import Said, message_of
from crawler.fetch.transport.protocol import Fault, RawRequest, RawResponse
from crawler.scheduler.outcomes import Kind

_ACCEPT = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455, section 1.3


class StreamPlayback(Playback):
    def __init__(self, index: Index, answer: Answer, request: RawRequest) -> None:
        super().__init__(index, answer, request)
        self._end, *said = answer.stream.split()
        self._awaited = [Said(int(at), one) for at, _, one in (s.partition(":") for s in said)]
        self._known = {said.message for said in self._awaited}
        self._has_strayed = False
        self._stirred = asyncio.Event()
        self._given = 0

    async def send(self) -> RawResponse:
        head, self._held = self._head_and_rest()
        headers = head.headers.copy()
        if key := self._request.headers.get("Sec-WebSocket-Key"):
            proof = hashlib.sha1(key.encode() + _ACCEPT).digest()
            headers["Sec-WebSocket-Accept"] = base64.b64encode(proof).decode()
        return RawResponse(head.status, CIMultiDictProxy(headers))

    def awaited_size(self) -> int:
        return 0

    async def read(self) -> bytes:
        while not self._has_strayed:
            self._held = self._held or self._next()
            room = self._awaited[0].after - self._given if self._awaited else len(self._held)
            if piece := self._held[:room]:
                self._held, self._given = self._held[room:], self._given + len(piece)
                return piece
            if self._end == "closed" and not self._awaited:
                return b""
            if self._end == "broken" and not self._awaited:
                raise Fault(Kind.TRANSIENT, "connection: it broke, in the archive")
            self._stirred.clear()
            await self._stirred.wait()
        raise missing("The page sent a message that the archive has no answer to")

    def write(self, data: bytes) -> None:
        if message := message_of(data):
            self._has_strayed |= message not in self._known  # a heartbeat may come once more
            if said := next((one for one in self._awaited if one.message == message), None):
                self._awaited.remove(said)
            self._stirred.set()
