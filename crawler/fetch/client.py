"""Sends one request and reads its answer, within its time and size."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import aiohttp
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from crawler.config.models import DomainSettings
from crawler.config.proxy_list import Proxy
from crawler.config.units import format_size
from crawler.errors import CrawlError
from crawler.fetch.connections import Connections
from crawler.fetch.decoding import BadEncoding, Decoder
from crawler.fetch.download import PartFile
from crawler.fetch.faults import BAD_CREDENTIALS, TooLarge, outcome_of, rejects_credentials
from crawler.fetch.flight import FLIGHT, Flight, PrivateAddress
from crawler.policy import scope
from crawler.policy.identities import Identity
from crawler.policy.outcomes import REDIRECTS, Kind, Outcome

_WORTH_DRAINING = 2**14  # reading this much of an unwanted body is cheaper than reconnecting


@dataclass(slots=True)
class Order:
    """A request as it goes on the wire."""

    method: str
    url: str
    host: str
    headers: CIMultiDict[str]
    body: bytes
    identity: Identity
    rotating: bool
    limits: DomainSettings
    timeout: float
    wants_body: Callable[[Mapping[str, str]], bool] | None = None
    first_bytes: int | None = None  # read this much, and leave the rest
    save_to: Path | None = None


@dataclass(slots=True)
class Answer:
    status: int
    headers: CIMultiDictProxy[str]
    body: bytes = b""
    path: Path | None = None


class Client:
    def __init__(self, concurrency: int) -> None:
        self._connections = Connections(concurrency)

    async def close(self) -> None:
        await self._connections.close()

    async def fetch(self, order: Order, flight: Flight) -> Answer | Outcome:
        """The answer, or the outcome of an attempt that got none."""
        proxy = order.identity.proxy
        via_http = proxy if proxy and not proxy.socks else None
        FLIGHT.set(flight)
        try:
            flight.private = scope.is_private(order.host)
            if flight.private and flight.guarded:
                raise PrivateAddress
            url = URL(order.url, encoded=True)
            async with (
                asyncio.timeout(order.timeout) as flight.deadline,
                self._connections.session(proxy, order.rotating).request(
                    order.method,
                    url,
                    headers=order.headers,
                    data=order.body or None,
                    allow_redirects=False,
                    proxy=_proxy_url(via_http) if via_http else None,
                    timeout=_timeouts(order.limits.connect_timeout, via_http is None),
                ) as response,
            ):
                if via_http and url.scheme == "http":
                    _distrust_keep_alive(response, flight)
                    if await _turned_away(order, response, url):
                        return Outcome(Kind.PROXY_FAULT, error=BAD_CREDENTIALS, sent=False)
                return await self._read(order, response, flight)
        except CrawlError:
            raise
        except Exception as error:
            return outcome_of(error, proxy, flight.sent)
        finally:
            if flight.connection is not None:
                self._connections.done_with(flight.connection)

    async def _read(self, order: Order, response: aiohttp.ClientResponse, flight: Flight) -> Answer:
        answer = Answer(response.status, response.headers)
        is_redirect = response.status in REDIRECTS and "Location" in response.headers
        if order.save_to and 200 <= response.status < 300:
            with PartFile(order.save_to) as file:

                def write(piece: bytes) -> None:
                    file.write(piece)
                    # A large file may take any time, so long as it keeps coming.
                    flight.deadline.reschedule(asyncio.get_running_loop().time() + order.timeout)

                await _stream(order, response, write, order.limits.max_download, "max_download")
                flight.deadline.reschedule(None)
                answer.path = await file.keep()
        elif is_redirect or (order.wants_body and not order.wants_body(response.headers)):
            if (response.content_length or _WORTH_DRAINING) < _WORTH_DRAINING:
                await response.content.read()
        else:
            pieces: list[bytes] = []
            try:
                limit = order.first_bytes or order.limits.max_body
                await _stream(order, response, pieces.append, limit, "max_body")
            except (TooLarge, BadEncoding, aiohttp.ClientPayloadError) as error:
                # An error's status and headers matter, whatever became of its body.
                enough = order.first_bytes and isinstance(error, TooLarge)
                if 200 <= response.status < 300 and not enough:
                    raise
            answer.body = b"".join(pieces)
        return answer


async def _stream(
    order: Order,
    response: aiohttp.ClientResponse,
    write: Callable[[bytes], None],
    limit: int,
    setting: str,
) -> None:
    codings = response.headers.getall("Content-Encoding", None)
    decoder = Decoder(codings) if codings else None
    announced = 0 if order.first_bytes or order.method == "HEAD" else response.content_length
    size, content = 0, response.content
    if (announced or 0) <= limit:
        while size <= limit and (chunk := await content.readany()):
            for piece in decoder.feed(chunk) if decoder else (chunk,):
                write(piece)
                size += len(piece)
                if size > limit:
                    break
        if size <= limit:
            return decoder.finish() if decoder else None
    raise TooLarge(f"The body is larger than {setting}, {format_size(limit)}")


def _distrust_keep_alive(response: aiohttp.ClientResponse, flight: Flight) -> None:
    """Reuse a connection to an HTTP proxy only if the proxy offers that.

    tinyproxy serves one request and does not say so. A second would be cut off, or be passed to
    the site as it is, with the proxy's password.
    """
    offer = response.headers.get("Proxy-Connection") or response.headers.get("Connection", "")
    if "keep-alive" not in offer.lower():
        if response.connection:
            flight.connection.force_close()
        else:
            flight.connection.close()


async def _turned_away(order: Order, response: aiohttp.ClientResponse, url: URL) -> bool:
    """Without a tunnel, a proxy's refusal arrives like any answer from the site."""
    proxy = order.identity.proxy
    if response.status == 401 and proxy and proxy.user:
        return await rejects_credentials(proxy, url)
    return response.status == 407


@lru_cache(maxsize=4096)
def _proxy_url(proxy: Proxy) -> URL:
    return URL(proxy.secret_url())


@lru_cache(maxsize=256)
def _timeouts(connect: float, includes_dns: bool) -> aiohttp.ClientTimeout:
    # Through an HTTP proxy only the socket is timed, so that a timeout can be laid at its door.
    whole = connect if includes_dns else None
    return aiohttp.ClientTimeout(
        connect=whole and whole + 0.05, sock_connect=connect, ceil_threshold=1e9
    )
