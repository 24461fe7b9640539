"""Makes one attempt, within its deadline and size limits, and only to an allowed address."""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable
from functools import cached_property

from crawler.config.units import format_size
from crawler.fetch.decoding import Decoder, codings
from crawler.fetch.download import Part
from crawler.fetch.partial import refuse_unasked_part
from crawler.fetch.transport.deadline import Clock, Deadline
from crawler.fetch.transport.http1.pool import Http1Transport
from crawler.fetch.transport.protocol import (
    BAD_CREDENTIALS,
    Connection,
    Fault,
    RawRequest,
    RawResponse,
    Transport,
)
from crawler.model.spec import SAFE_METHODS
from crawler.scheduler import scope
from crawler.scheduler.outcomes import REDIRECTS, Kind, Outcome

_RETRY_AFTER_BODY_WAIT = 0.25
_WORTH_DRAINING = 2**14  # reading this much of an unwanted body is cheaper than reconnecting
_NO_TUNNELS = (501, 505)  # a proxy that does not understand CONNECT says nothing about the route


class Client:
    def __init__(self, concurrency: int) -> None:
        self._clock = Clock()
        self._transport = Http1Transport(concurrency, self._clock)

    @cached_property
    def _http2(self) -> Transport:
        from crawler.fetch.transport.http2.pool import Http2Transport

        return Http2Transport(self._transport)

    async def close(self) -> None:
        await self._transport.close()

    async def fetch(
        self, request: RawRequest, acquire: Callable[[], float | None] = lambda: 0
    ) -> RawResponse | Outcome:
        """The response, or the outcome of an attempt that got none. Our own bugs are raised.

        `acquire` is asked as the request is about to be written: 0 to go, a wait, None to stop.
        """
        proxy, connection, reusable = request.identity.proxy, None, False
        try:
            private = _check_address(request.host, request)
            with Deadline(self._clock, request.timeout) as deadline:
                transport = self._http2 if request.limits.http2 else self._transport
                connect, via = transport.connect, request.via
                connection = await (via(request, connect) if via else connect(request))
                if proxy is None and connection.peer:  # a pooled connection passed no resolver
                    private = _check_address(connection.peer, request)
                while wait := acquire():
                    left, deadline.left = deadline.left, math.inf
                    await asyncio.sleep(max(wait, 0.001))
                    deadline.left = left
                if wait is None:
                    reusable = True
                    raise Fault(Kind.RECALLED, "recalled")
                response = await connection.send()
                response.private = private
                if request.relay and (outcome := await self._blame_proxy(request, response.status)):
                    return outcome
                if request.takes_over and request.takes_over(response, connection):
                    connection = None
                    return response
                refuse_unasked_part(request, response)
                await self._read_body(request, response, connection, deadline)
                reusable = True
                return response
        except Fault as fault:
            return Outcome(fault.kind, error=fault.words, sent=bool(connection and connection.sent))
        except TimeoutError:
            if connection and connection.sent:
                return Outcome(Kind.TRANSIENT, error="timeout: timed out waiting for the answer")
            kind = Kind.NO_ROUTE if proxy else Kind.TRANSIENT
            return Outcome(kind, error="timeout: timed out connecting", sent=False)
        finally:
            if connection:
                connection.release(reusable)

    async def _blame_proxy(self, request: RawRequest, status: int) -> Outcome | None:
        """Without a tunnel, a proxy's refusal or error arrives like any response from the site.

        So the proxy is asked for a tunnel, which only it can answer, and which sends the site
        nothing. Only a refusal of our credentials proves that the request was not passed on.
        """
        if status == 407 or (status == 401 and request.relay and request.relay.user):
            tunnel = await self._transport.tunnel_status(request)
            if tunnel in (401, 407):
                return Outcome(Kind.PROXY_FAULT, error=BAD_CREDENTIALS, sent=False)
            # Some proxies allow no tunnel to this port. Then a 407 is most likely theirs.
            may_assume = request.method in SAFE_METHODS or not request.identity.worked
            if status == 407 and tunnel != 200 and may_assume:
                return Outcome(Kind.PROXY_FAULT, error=BAD_CREDENTIALS)
        elif status >= 500 and request.is_first_contact:
            tunnel = await self._transport.tunnel_status(request)
            if tunnel >= 500 and tunnel not in _NO_TUNNELS:
                return Outcome(Kind.NO_ROUTE, error="no_route: the proxy cannot reach the site")
        return None

    async def _read_body(
        self, request: RawRequest, response: RawResponse, connection: Connection, deadline: Deadline
    ) -> None:
        is_success = 200 <= response.status < 300
        is_redirect = response.status in REDIRECTS and "Location" in response.headers
        is_redirect = is_redirect and response.status not in request.handled_statuses
        if request.part and request.part.takes(response):
            await _save(request, request.part, response, connection, deadline)
        elif is_redirect or (request.wants_body and not request.wants_body(response.headers)):
            awaited = connection.awaited_size()
            if awaited < _WORTH_DRAINING and (awaited or (is_redirect and request.via)):
                await self._read_optional(_drain(connection), response, deadline)
        else:
            pieces: list[bytes] = []
            limit = request.first_bytes or request.limits.max_body
            setting = None if request.first_bytes else "max_body"
            reading = _stream(response, connection, pieces.append, limit, setting)
            await (reading if is_success else self._read_optional(reading, response, deadline))
            response.body = b"".join(pieces)

    async def _read_optional(
        self, reading: Awaitable[None], response: RawResponse, deadline: Deadline
    ) -> None:
        """Read a body that may fail or stall, because the status and headers count without it."""
        left, deadline.left = deadline.left, math.inf
        if "Retry-After" in response.headers:  # other requests keep leaving until this one ends
            left = min(left, _RETRY_AFTER_BODY_WAIT)
        with contextlib.suppress(Fault, TimeoutError), Deadline(self._clock, left):
            await reading


def _check_address(address: str, request: RawRequest) -> bool:
    """Whether the address is private. If it is, a request that must stay public ends here."""
    private = scope.is_private(address)
    if private and request.public_only:
        raise Fault(Kind.PRIVATE, "private")
    return private


async def _save(
    request: RawRequest,
    part: Part,
    response: RawResponse,
    connection: Connection,
    deadline: Deadline,
) -> None:
    def write(piece: bytes) -> None:
        part.write(piece)
        deadline.left = request.timeout  # a file may take any time while it comes

    limit = request.limits.max_download
    with contextlib.closing(part):
        part.begin(response)
        await _stream(response, connection, write, limit, "max_download", part)
        deadline.left = math.inf
        await part.finish(response, limit)


async def _drain(connection: Connection) -> None:
    size = 0
    while size < _WORTH_DRAINING and (piece := await connection.read()):
        size += len(piece)


async def _stream(
    response: RawResponse,
    connection: Connection,
    write: Callable[[bytes], None],
    limit: int,
    setting: str | None,
    part: Part | None = None,
) -> None:
    """Pass on the decoded body. Beyond the limit it fails, or with no `setting` just ends."""
    decoder = Decoder(names, bool(part)) if (names := codings(response.headers)) else None
    had = part.size if part else 0
    size = limit + 1 if setting and had + connection.awaited_size() > limit else had
    while size <= limit:
        try:
            chunk = await connection.read()
        except Fault:
            if decoder and 0 < size == connection.awaited_size():
                break  # the length was that before compression, which browsers accept
            raise
        if not chunk:
            break
        for piece in decoder.feed(chunk) if decoder else (chunk,):
            write(piece)
            size += len(piece)
            if size > limit:
                break
    if size > limit and setting:
        words = f"too_large: The body is larger than {setting}, {format_size(limit)}"
        raise Fault(Kind.TOO_LARGE, words)
    if decoder and size <= limit:
        decoder.finish()
