"""What the client needs from a protocol: connect, send, read and release."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Container, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct
from multidict import CIMultiDict, CIMultiDictProxy

from crawler.config.models import DomainSettings
from crawler.config.proxy_list import Proxy
from crawler.scheduler.outcomes import Kind, Outcome
from crawler.scheduler.proxies.identities import Identity

if TYPE_CHECKING:
    from crawler.fetch.download import Part

BAD_CREDENTIALS = "proxy_auth: the proxy rejects our credentials"


class Fault(Exception):
    """An attempt failed for a known cause. Any other exception is a bug of ours."""

    def __init__(self, kind: Kind, words: str) -> None:
        self.kind, self.words = kind, words


class RawRequest(Struct):
    """A request as it goes on the wire."""

    method: str
    url: str
    origin: str
    host: str
    headers: CIMultiDict[str]
    body: bytes
    identity: Identity
    rotating: bool
    limits: DomainSettings
    timeout: float
    public_only: bool = False  # it must not reach a private address
    wants_body: Callable[[Mapping[str, str]], bool] | None = None
    handled_statuses: Container[int] = ()  # such a redirect is not followed, so its body is read
    first_bytes: int | None = None  # read this much, and leave the rest
    part: Part | None = None  # that a download is written to
    # Gives its connection: the one that it is offered, a wrapper of that, or one of its own.
    via: Via | None = None
    is_first_contact: bool = False
    repeatable: bool = True  # if not, it needs a new connection: a pooled one may just have closed
    # Asked at the answer's head. After a True the connection is its to read and to release.
    takes_over: Callable[[RawResponse, Connection], bool] | None = None

    @property
    def relay(self) -> Proxy | None:
        """The HTTP proxy that reads it and passes it on, with no tunnel."""
        proxy = self.identity.proxy
        return proxy if proxy and not proxy.socks and self.url.startswith("http:") else None


class RawResponse(Struct):
    status: int
    headers: CIMultiDictProxy[str]
    body: bytes = b""
    path: Path | None = None  # of a download, which has no body
    private: bool = False  # it came from a private address
    request_headers: CIMultiDict[str] | None = None  # as they were sent
    head: bytes = b""  # the first bytes of a download


Send = Callable[[RawRequest], Awaitable[RawResponse | Outcome]]


class Connection(Protocol):
    """A connection, or a stream of one, while one request holds it."""

    peer: str | None  # the address at its other end

    @property
    def sent(self) -> bool:
        """Whether the site may have got some of the request, and acted on it."""

    async def send(self) -> RawResponse:
        """Write the request, and read as far as the body."""

    def awaited_size(self) -> int:
        """The announced size of a body that is still arriving, or else 0."""

    async def read(self) -> bytes:
        """The next piece of the body, not decoded. It is empty at the end."""

    def write(self, data: bytes) -> None:
        """More to send, after a 101 to a request that has `takes_over`."""

    def release(self, reusable: bool) -> None: ...


Connect = Callable[[RawRequest], Awaitable[Connection]]
Via = Callable[[RawRequest, Connect], Awaitable[Connection]]


class Transport(Protocol):
    async def connect(self, request: RawRequest) -> Connection:
        """A connection from the pool, or a new one. Nothing is written to it."""
