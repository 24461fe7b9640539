"""Offers HTTP/2, and shares the connections on which a site agrees to it.

They are made and kept by the pool of HTTP/1.1, so proxies, the address guard and the bound on idle
connections are the same for both. One is borrowed from there for as long as any request holds it.
"""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from functools import partial
from ssl import SSLContext

from crawler.config.proxy_list import Proxy
from crawler.fetch.transport.http1.connection import Http1Connection
from crawler.fetch.transport.http1.errors import exchange_fault
from crawler.fetch.transport.http1.pool import Http1Transport
from crawler.fetch.transport.http2.connection import Http2Connection
from crawler.fetch.transport.http2.session import Session
from crawler.fetch.transport.protocol import Connection, RawRequest

_REMEMBERED = 4096  # origins that go without HTTP/2

# Requests share a connection if they have the same origin, proxy and TLS settings.
_Way = tuple[str, Proxy | None, SSLContext]


@dataclass(slots=True, eq=False)
class _Loan:
    connection: Http1Connection
    session: Session
    holders: int = 0

    @property
    def has_room(self) -> bool:
        session = self.session
        is_usable = session.is_open and not session.is_retired
        return is_usable and self.holders < session.machine.max_streams


class Http2Transport:
    def __init__(self, http1: Http1Transport) -> None:
        self._http1 = http1
        self._loans: dict[_Way, list[_Loan]] = {}
        self._connecting: dict[_Way, asyncio.Event] = {}
        # True for one that agrees to HTTP/2 and then asks for HTTP/1.1, so that none is offered.
        self._without_http2: dict[str, bool] = {}

    async def connect(self, request: RawRequest) -> Connection:
        """A stream, or a connection of HTTP/1.1. Nothing of the request is written."""
        origin = request.origin
        upgrades = request.takes_over and "Upgrade" in request.headers
        if upgrades or origin.startswith("http:") or self._without_http2.get(origin):
            return await self._http1.connect(request)
        way = origin, request.identity.proxy, request.limits.tls.http2_context
        if request.rotating or not request.repeatable:  # it needs a new one, as over HTTP/1.1
            return await self._borrow(request, way, is_shared=False)
        if not (loan := self._with_room(way)) and (connecting := self._connecting.get(way)):
            await connecting.wait()  # only once, or each would wait for the failures of all before
            loan = self._with_room(way)
        if loan:
            return self._hold(request, way, loan)
        if way in self._connecting or origin in self._without_http2:
            return await self._borrow(request, way)
        self._connecting[way] = asyncio.Event()
        try:
            return await self._borrow(request, way)
        finally:
            self._connecting.pop(way).set()

    def _with_room(self, way: _Way) -> _Loan | None:
        for loan in self._loans.get(way, ()):
            if loan.has_room:
                return loan
        return None

    async def _borrow(self, request: RawRequest, way: _Way, is_shared: bool = True) -> Connection:
        connection = await self._http1.connect(request, way[2])
        if not (transport := connection.transport_for("h2")):
            self._remember(request.origin, is_required=False)
            return connection
        try:
            if not isinstance(session := transport.get_protocol(), Session):
                on_http1_required = partial(self._remember, request.origin, is_required=True)
                session = Session(transport, connection.take_early_bytes(), on_http1_required)
                await _await_settings(session, request)
            if not (loan := _Loan(connection, session)).has_room:
                raise session.machine.why_no_stream()
        except BaseException:
            connection.release(reusable=False)
            raise
        if not self._without_http2.get(request.origin, True):
            del self._without_http2[request.origin]
        if is_shared:
            self._loans.setdefault(way, []).append(loan)
        return self._hold(request, way, loan)

    def _hold(self, request: RawRequest, way: _Way, loan: _Loan) -> Http2Connection:
        loan.holders += 1
        give_back = partial(self._give_back, way, loan)
        return Http2Connection(request, loan.session, loan.connection.peer, give_back)

    def _give_back(self, way: _Way, loan: _Loan) -> None:
        loan.holders -= 1
        if loan.holders:
            return
        if loan in (loans := self._loans.get(way, [])):
            loans.remove(loan)
            if not loans:
                del self._loans[way]
        loan.connection.release(reusable=loan.has_room)

    def _remember(self, origin: str, is_required: bool) -> None:
        known = self._without_http2
        known[origin] = known.pop(origin, False) or is_required
        if len(known) > _REMEMBERED:
            del known[next(iter(known))]


async def _await_settings(session: Session, request: RawRequest) -> None:
    """They hold the limit on streams. A server that fails before them has been sent no request."""
    machine = session.machine
    while not (machine.is_greeted or machine.violation):
        if session.error:
            raise exchange_fault(session.error, request, sent=False)
        await session.more(None)
