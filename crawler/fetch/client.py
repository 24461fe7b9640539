"""Sends one request and reads its answer, within its time and size.

It drives aiohttp's connections, writer and parser itself, with no ClientSession. A session would
re-send after a reset, past every limit; it has no stop between connecting and writing, where the
token is taken; and it costs a tenth of a crawl's CPU.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from urllib.parse import unquote

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import StreamWriter
from multidict import CIMultiDict

from crawler.config.proxy_list import Proxy
from crawler.config.units import format_size
from crawler.errors import CrawlError
from crawler.fetch.connections import Connections
from crawler.fetch.decoding import BadEncoding, Decoder
from crawler.fetch.download import PartFile
from crawler.fetch.faults import BAD_CREDENTIALS, TooLarge, outcome_of, tunnel_status
from crawler.fetch.flight import FLIGHT, Flight, PrivateAddress, Recalled
from crawler.fetch.transport import RawRequest, RawResponse
from crawler.policy import scope
from crawler.policy.outcomes import REDIRECTS, Kind, Outcome
from crawler.task import SAFE_METHODS

_MAX_HEADER_SIZE = 2**18
_MAX_HEADERS = 1000
_WAIT_FOR_AN_EXCUSE = 0.25
_WORTH_DRAINING = 2**14  # reading this much of an unwanted body is cheaper than reconnecting


class Client:
    def __init__(self, concurrency: int) -> None:
        self._connections = Connections(concurrency)
        self._loop = asyncio.get_running_loop()

    async def close(self) -> None:
        await self._connections.close()

    async def fetch(self, order: RawRequest, flight: Flight) -> RawResponse | Outcome:
        """The answer, or the outcome of an attempt that got none."""
        proxy, connection, reusable = order.identity.proxy, None, False
        FLIGHT.set(flight)
        try:
            _check_address(order.host, flight)
            async with asyncio.timeout(order.timeout) as flight.deadline:
                connection = await self._connections.open(
                    order.origin, proxy, order.rotating, order.limits.connect_timeout
                )
                if proxy is None and connection.transport:
                    # A pooled connection has passed no resolver.
                    peer = connection.transport.get_extra_info("peername")
                    _check_address(peer[0] if peer else order.host, flight)
                if not await flight.depart():
                    reusable = True
                    raise Recalled
                answer, content = await self._exchange(order, connection, flight)
                relay = proxy if order.is_relayed else None
                if relay and (fault := await _proxys_own(order, relay, answer.status)):
                    return fault
                await _read(order, answer, content, flight)
                reusable = not relay or _offers_keep_alive(answer)
                return answer
        except CrawlError:
            raise
        except Exception as error:
            return outcome_of(error, proxy, flight.sent)
        finally:
            if connection is not None:
                self._connections.give_back(connection, reusable)

    async def _exchange(
        self, order: RawRequest, connection: Connection, flight: Flight
    ) -> tuple[RawResponse, aiohttp.StreamReader]:
        """Write the request, and read as far as the body."""
        protocol = connection.protocol
        assert protocol is not None
        if not protocol.is_connected():
            raise aiohttp.ServerDisconnectedError
        protocol.set_response_params(
            skip_payload=order.method == "HEAD",
            read_until_eof=True,
            auto_decompress=False,
            max_line_size=_MAX_HEADER_SIZE,
            max_field_size=_MAX_HEADER_SIZE,
            max_headers=_MAX_HEADERS,
        )
        writer = StreamWriter(protocol, self._loop)
        await writer.write_headers(*_head(order))
        flight.sent = True
        await writer.write(order.body, drain=False)
        message, content = await protocol.read()
        while 100 <= message.code < 200 and message.code != 101:  # such as Early Hints
            message, content = await protocol.read()
        return RawResponse(message.code, message.headers), content


def _check_address(address: str, flight: Flight) -> None:
    flight.private = scope.is_private(address)
    if flight.private and flight.guarded:
        raise PrivateAddress


def _head(order: RawRequest) -> tuple[str, CIMultiDict[str]]:
    """The request line and the headers. The URL goes byte for byte."""
    _, _, authority, path = order.url.split("/", 3)
    login, _, address = authority.rpartition("@")
    headers = CIMultiDict(Host=address)
    headers.update(order.headers)
    headers.popall("Transfer-Encoding", None)
    if order.body or order.method not in SAFE_METHODS or "Content-Length" in headers:
        headers["Content-Length"] = str(len(order.body))
    if login:
        user, _, password = map(unquote, login.partition(":"))
        headers.setdefault("Authorization", aiohttp.encode_basic_auth(user, password))
    if order.rotating:
        headers["Connection"] = "close"
    if not ((proxy := order.identity.proxy) and order.is_relayed):
        return f"{order.method} /{path} HTTP/1.1", headers
    if proxy.user:
        headers["Proxy-Authorization"] = aiohttp.encode_basic_auth(proxy.user, proxy.password)
    return f"{order.method} {order.origin}/{path} HTTP/1.1", headers


async def _read(
    order: RawRequest, answer: RawResponse, content: aiohttp.StreamReader, flight: Flight
) -> None:
    is_success = 200 <= answer.status < 300
    is_redirect = answer.status in REDIRECTS and "Location" in answer.headers
    if order.save_to and is_success:
        with PartFile(order.save_to) as file:

            def write(piece: bytes) -> None:
                file.write(piece)
                # A large file may take any time, so long as it keeps coming.
                flight.deadline.reschedule(asyncio.get_running_loop().time() + order.timeout)

            await _stream(answer, content, write, order.limits.max_download, "max_download")
            flight.deadline.reschedule(None)
            answer.path = await file.keep()
    elif is_redirect or (order.wants_body and not order.wants_body(answer.headers)):
        if 0 < _announced_size(answer) < _WORTH_DRAINING:
            await _if_it_comes(content.read(), answer, flight)
    else:
        pieces: list[bytes] = []
        limit = order.first_bytes or order.limits.max_body
        reading = _stream(
            answer, content, pieces.append, limit, None if order.first_bytes else "max_body"
        )
        await (reading if is_success else _if_it_comes(reading, answer, flight))
        answer.body = b"".join(pieces)


async def _if_it_comes(reading: Awaitable[object], answer: RawResponse, flight: Flight) -> None:
    """Read a body that may fail or stall, because the status and headers count without it."""
    deadline = flight.deadline.when()
    if "Retry-After" in answer.headers:  # other requests keep leaving until this one is settled
        deadline = min(deadline, asyncio.get_running_loop().time() + _WAIT_FOR_AN_EXCUSE)
    flight.deadline.reschedule(None)
    with contextlib.suppress(TooLarge, BadEncoding, aiohttp.ClientError, OSError):
        async with asyncio.timeout_at(deadline):
            await reading


async def _stream(
    answer: RawResponse,
    content: aiohttp.StreamReader,
    write: Callable[[bytes], None],
    limit: int,
    setting: str | None,
) -> None:
    """Pass on the decoded body. Beyond the limit it fails, or with no `setting` just ends."""
    codings = answer.headers.getall("Content-Encoding", None)
    decoder = Decoder(codings) if codings else None
    size = 0
    if setting and not content.is_eof() and _announced_size(answer) > limit:
        size = limit + 1
    while size <= limit and (chunk := await content.readany()):
        for piece in decoder.feed(chunk) if decoder else (chunk,):
            write(piece)
            size += len(piece)
            if size > limit:
                break
    if size > limit and setting:
        raise TooLarge(f"The body is larger than {setting}, {format_size(limit)}")
    if decoder and size <= limit:
        decoder.finish()


def _announced_size(answer: RawResponse) -> int:
    return int(answer.headers.get("Content-Length", 0))  # the parser has checked it


def _offers_keep_alive(answer: RawResponse) -> bool:
    """tinyproxy serves one request on a connection, and does not say so.

    A second would be cut off, or be passed to the site as it is, with the proxy's password.
    """
    offer = answer.headers.get("Proxy-Connection") or answer.headers.get("Connection", "")
    return "keep-alive" in offer.lower()


async def _proxys_own(order: RawRequest, proxy: Proxy, status: int) -> Outcome | None:
    """Without a tunnel, a proxy's refusal or error arrives like any answer from the site.

    So the proxy is asked for a tunnel, which only it can answer, and which sends the site nothing.
    """
    if status == 407 or (status == 401 and proxy.user):
        tunnel = await tunnel_status(proxy, order.origin)
        # Some proxies allow no tunnel to this port. Then a 407 is most likely theirs.
        may_assume = order.method in SAFE_METHODS or not order.identity.worked
        if tunnel in (401, 407) or (status == 407 and tunnel != 200 and may_assume):
            return Outcome(Kind.PROXY_FAULT, error=BAD_CREDENTIALS, sent=False)
    elif (
        status >= 500 and order.is_first_contact and await tunnel_status(proxy, order.origin) >= 500
    ):
        return Outcome(Kind.NO_ROUTE, error="no_route: the proxy cannot reach the site")
    return None
