"""Writes a request and reads its response, with aiohttp's writer and parser.

A ClientSession would re-send after a reset, past every limit; it has no stop between connecting
and writing, where the token is taken; and it costs a tenth of a crawl's CPU.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from urllib.parse import unquote

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import StreamWriter
from multidict import CIMultiDict

from crawler.fetch.http1.errors import NETWORK_ERRORS, exchange_fault, invalid
from crawler.fetch.transport import RawRequest, RawResponse
from crawler.task import SAFE_METHODS

_MAX_HEADER_SIZE = 2**18
_MAX_HEADERS = 1000


class Http1Connection:
    __slots__ = ("_body", "_connection", "_give_back", "_request", "_response", "peer", "sent")

    def __init__(
        self, request: RawRequest, connection: Connection, give_back: Callable[[Connection], None]
    ) -> None:
        self._request, self._connection, self._give_back = request, connection, give_back
        peer = connection.transport and connection.transport.get_extra_info("peername")
        self.peer: str | None = peer[0] if peer else None
        self.sent = False

    async def send(self) -> RawResponse:
        request, protocol = self._request, self._connection.protocol
        if protocol is None or not protocol.is_connected():
            raise exchange_fault(aiohttp.ServerDisconnectedError(), request, sent=False)
        protocol.set_response_params(
            skip_payload=request.method == "HEAD",
            read_until_eof=True,
            auto_decompress=False,
            max_line_size=_MAX_HEADER_SIZE,
            max_field_size=_MAX_HEADER_SIZE,
            max_headers=_MAX_HEADERS,
        )
        writer, head = StreamWriter(protocol, asyncio.get_running_loop()), _head(request)
        try:
            await writer.write_headers(*head)  # which only checks and buffers them
        except ValueError as error:
            raise invalid(error, request) from None
        self.sent = True
        try:
            await writer.write(request.body, drain=False)
            message, self._body = await protocol.read()
            while 100 <= message.code < 200 and message.code != 101:  # such as Early Hints
                message, self._body = await protocol.read()
        except NETWORK_ERRORS as error:
            raise exchange_fault(error, request, sent=True) from None
        self._response = RawResponse(message.code, message.headers)
        return self._response

    def awaited_size(self) -> int:
        if self._body.is_eof():
            return 0
        # The parser allows any number of leading zeros, and `int` does not.
        return int(self._response.headers.get("Content-Length", "").strip().lstrip("0") or 0)

    async def read(self) -> bytes:
        try:
            return await self._body.readany()
        except NETWORK_ERRORS as error:
            raise exchange_fault(error, self._request, sent=True) from None
        except RuntimeError:
            if self._connection.closed:  # how aiohttp reports a read after a broken chunk
                raise exchange_fault(aiohttp.ClientPayloadError(), self._request, True) from None
            raise

    def release(self, reusable: bool) -> None:
        if reusable and not (self.sent and self._request.relay and self._proxy_closes()):
            self._give_back(self._connection)
        else:
            self._connection.close()

    def _proxy_closes(self) -> bool:
        """tinyproxy serves one request on a connection, and does not say so.

        A second would be cut off, or be passed to the site as it is, with the proxy's password.
        """
        headers = self._response.headers
        offer = headers.get("Proxy-Connection") or headers.get("Connection", "")
        return "keep-alive" not in offer.lower()


def basic_auth(user: str, password: str, request: RawRequest) -> str:
    try:
        return aiohttp.encode_basic_auth(user, password)
    except ValueError as error:
        raise invalid(error, request) from None


def _head(request: RawRequest) -> tuple[str, CIMultiDict[str]]:
    """The request line and the headers. The URL goes byte for byte."""
    _, _, authority, path = request.url.split("/", 3)
    login, _, address = authority.rpartition("@")
    headers = CIMultiDict(Host=address)
    headers.update(request.headers)
    headers.popall("Transfer-Encoding", None)
    if request.body or request.method not in SAFE_METHODS or "Content-Length" in headers:
        headers["Content-Length"] = str(len(request.body))
    if login:
        user, _, password = map(unquote, login.partition(":"))
        headers.setdefault("Authorization", basic_auth(user, password, request))
    if request.rotating:
        headers["Connection"] = "close"
    if not (proxy := request.relay):
        return f"{request.method} /{path} HTTP/1.1", headers
    if proxy.user:
        headers["Proxy-Authorization"] = basic_auth(proxy.user, proxy.password, request)
    return f"{request.method} {request.origin}/{path} HTTP/1.1", headers
