"""Writes a request and reads its response, on a connection that aiohttp has made.

A ClientSession would re-send after a reset, past every limit; it has no stop between connecting
and writing, where the token is taken; and it costs a tenth of a crawl's CPU.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from urllib.parse import unquote

import aiohttp
from aiohttp.connector import Connection
from multidict import CIMultiDict

from crawler.config.proxy_list import Proxy
from crawler.fetch.transport.http1.errors import exchange_fault, invalid
from crawler.fetch.transport.http1.parser import ResponseParser
from crawler.fetch.transport.http1.receiver import Receiver
from crawler.fetch.transport.protocol import Fault, RawRequest, RawResponse
from crawler.model.spec import SAFE_METHODS
from crawler.scheduler.outcomes import NEEDS_HTTP2, Kind

_CONTROL = bytes([*range(9), *range(10, 32), 127])


class Http1Connection:
    __slots__ = (
        "_connection",
        "_give_back",
        "_parser",
        "_receiver",
        "_request",
        "_response",
        "peer",
        "sent",
    )

    def __init__(
        self, request: RawRequest, connection: Connection, give_back: Callable[[Connection], None]
    ) -> None:
        self._request, self._connection, self._give_back = request, connection, give_back
        peer = (transport := connection.transport) and transport.get_extra_info("peername")
        self.peer: str | None = peer[0] if peer else None
        self.sent = False

    def transport_for(self, protocol: str) -> asyncio.Transport | None:
        """Its transport, if it is open and the TLS handshake has agreed on that protocol."""
        transport = self._connection.transport
        if transport is None or transport.is_closing():
            return None
        tls = transport.get_extra_info("ssl_object")
        return transport if tls and tls.selected_alpn_protocol() == protocol else None

    def take_early_bytes(self) -> bytes:
        """What a server that speaks first has sent since the handshake."""
        handler = self._connection.protocol
        assert handler is not None
        early, handler._tail = handler._tail, b""
        # aiohttp-socks hands the transport over, but not what its own reader has taken from it.
        writer = getattr(handler, "_writer", None)
        return bytes(writer._reader._buffer) + early if writer else early

    async def send(self) -> RawResponse:
        request, handler = self._request, self._connection.protocol
        if handler is None or (transport := handler.transport) is None or transport.is_closing():
            raise exchange_fault(aiohttp.ServerDisconnectedError(), request, sent=False)
        upgrades = bool(request.takes_over) and "Upgrade" in request.headers
        try:
            head = _encode(*request_head(request, upgrades))
        except ValueError as error:
            raise invalid(error, request) from None
        receiver, may_lack_head, may_need_http2 = transport.get_protocol(), False, False
        if not isinstance(receiver, Receiver):
            receiver = Receiver(transport, handler)
            # Elsewhere, bytes with no status line are another protocol's, or an earlier answer's.
            may_lack_head = not request.relay and _has_default_port(request.origin)
            may_need_http2 = request.is_first_contact and _ignores_our_offer(request, transport)
        self._receiver = receiver
        if upgrades and request.relay:
            await self._tunnel(transport, request.relay)
        self._parser = parser = ResponseParser(request.method == "HEAD", may_lack_head, upgrades)
        self.sent = True
        receiver.start(parser)
        transport.write(head + request.body)
        while parser.head is None:
            if receiver.error:
                fault = self._fault(receiver.error)
                if may_need_http2 and fault.words.startswith("reset:"):
                    fault.words += f"; {NEEDS_HTTP2}"
                raise fault
            await receiver.more()
        if request.body and transport.get_write_buffer_size():  # it answered without reading all
            parser.reusable = False
        self._response = RawResponse(parser.head.status, parser.head.headers)
        return self._response

    def awaited_size(self) -> int:
        return 0 if self._parser.done else self._parser.length

    async def read(self) -> bytes:
        parser, receiver = self._parser, self._receiver
        while not (parser.pieces or parser.done):
            if receiver.error:
                raise self._fault(receiver.error)
            await receiver.more()
        piece = b"".join(parser.pieces)
        parser.pieces.clear()
        return piece

    def write(self, data: bytes) -> None:
        if (transport := self._connection.transport) and not transport.is_closing():
            transport.write(data)

    def release(self, reusable: bool) -> None:
        if self.sent:
            self._receiver.stop()
            reusable = reusable and self._parser.done and self._parser.reusable
            reusable = reusable and not (self._request.relay and self._proxy_closes())
        elif (handler := self._connection.protocol) is None or handler.should_close:
            reusable = False  # as when the server has spoken unasked
        if reusable:
            self._give_back(self._connection)
        else:
            self._connection.close()

    async def _tunnel(self, transport: asyncio.Transport, proxy: Proxy) -> None:
        """A proxy does not pass an upgrade on, so browsers ask for a tunnel even without TLS."""
        request, receiver, parser = self._request, self._receiver, ResponseParser(head_only=True)
        target = request.origin.partition("//")[2] + ":80" * _has_default_port(request.origin)
        headers = CIMultiDict(Host=target)
        if proxy.user:
            headers["Proxy-Authorization"] = basic_auth(proxy.user, proxy.password, request)
        receiver.start(parser)
        transport.write(_encode(f"CONNECT {target} HTTP/1.1", headers))
        while parser.head is None and not receiver.error:
            await receiver.more()
        receiver.stop()
        if parser.head is None or parser.head.status != 200:
            raise Fault(Kind.NO_ROUTE, "no_route: the proxy gives no tunnel to the site")

    def _fault(self, error: Exception) -> Fault:
        return error if isinstance(error, Fault) else exchange_fault(error, self._request, True)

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


def request_head(request: RawRequest, upgrades: bool) -> tuple[str, CIMultiDict[str]]:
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
    if request.rotating and not upgrades:
        headers["Connection"] = "close"
    if upgrades or not (proxy := request.relay):
        return f"{request.method} /{path} HTTP/1.1", headers
    if proxy.user:
        headers["Proxy-Authorization"] = basic_auth(proxy.user, proxy.password, request)
    return f"{request.method} {request.origin}/{path} HTTP/1.1", headers


def _encode(request_line: str, headers: CIMultiDict[str]) -> bytes:
    """Bytes that came from the site and are not UTF-8 go back as they came."""
    lines = "\r\n".join([request_line, *map(": ".join, headers.items()), "\r\n"])
    head = lines.encode("utf-8", "surrogateescape")
    if len(head) - len(head.translate(None, _CONTROL)) != 2 * len(headers) + 4:
        raise ValueError("a header holds a line break or another control character")
    return head


def _ignores_our_offer(request: RawRequest, transport: asyncio.Transport) -> bool:
    """Whether TLS has not agreed on HTTP/1.1. A server of HTTP/2 alone may then just hang up."""
    tls = transport.get_extra_info("ssl_object")
    is_offered = request.url.startswith("https:") and not request.limits.http2
    return bool(is_offered and tls and tls.selected_alpn_protocol() is None)


def _has_default_port(origin: str) -> bool:
    return not origin.rpartition(":")[2].isdigit()
