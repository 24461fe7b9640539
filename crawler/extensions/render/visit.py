"""What the engine and the renderer hand each other for one page."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from msgspec import Struct

from crawler.fetch.stream import Stream
from crawler.fetch.transport.protocol import RawResponse
from crawler.model.spec import RenderSpec

Items = dict[str, str]  # of one origin's localStorage, and one for each of its databases
Changes = dict[str, str | None]  # None removes an item
STREAMS = ("websocket", "eventsource")


class RenderFailed(Exception):
    """The page could not be made whole. The message says why, in a sentence without a stop."""


class Hopeless(RenderFailed):
    """Another try cannot help, as when the request's own options are at fault."""


class Sending(Protocol):
    is_on_wire: bool


class SubRequest(Struct, eq=False):
    """A request that a page makes."""

    url: str
    method: str
    headers: dict[str, str]
    body: bytes
    kind: str  # the DevTools resource type in lower case, such as script, xhr or document
    is_navigation: bool = False  # it would replace the page itself
    can_stream: bool = False  # the page can be given its answer bit by bit
    # The network sets these.
    stream: Stream | None = None  # if the answer is still open
    is_lost: bool = False  # a stream did not open, for a cause that may pass
    attempt: Sending | None = None
    is_to_other_domain: bool = False

    @property
    def is_on_wire(self) -> bool:
        """False while the request waits in our queues, or for a retry."""
        return self.attempt is not None and self.attempt.is_on_wire


class BrowserCookies(Protocol):
    """The cookies of one browser context, as the DevTools domain `Storage` has them."""

    synced: dict[Any, Any]  # the engine's notes, which start empty with each context

    async def get(self) -> list[dict[str, Any]]: ...

    async def set(self, cookies: list[dict[str, Any]]) -> None:
        """A cookie whose `expires` is in the past is removed."""


class Network(Protocol):
    """The only way out of a page."""

    async def send(self, request: SubRequest) -> RawResponse | None:
        """One hop, with any status and a decoded body. None means that it is to fail in the page.

        It raises RenderFailed if the page cannot be whole without it. Cancelling withdraws it.
        """

    async def before_message(self, handshake: SubRequest) -> None:
        """Called before the first message that the page sends on a WebSocket."""

    async def sync_cookies(self, cookies: BrowserCookies) -> None:
        """Called before the page loads, and again when it is done, whether or not it failed."""

    async def stored(self, origin: str) -> Items:
        """What the job has of the storage of the page's owner."""

    async def store(self, origin: str, changes: Changes) -> None: ...


class Visit(Struct):
    """A document that has been fetched, and how to render it."""

    url: str
    document: RawResponse
    owner: str  # pages of different owners never share cookies or storage
    user_agent: str
    timeout: float
    options: RenderSpec
    network: Network
    act: Callable[[Any], Awaitable[None]] | None = None  # it is given Playwright's Page
    is_for_calls: bool = False  # the spider reads `response.calls`, so the page may show nothing


class Rendered(Struct):
    url: str  # where the page ended up
    html: str
    screenshot: bytes | None
    stored: Items | None  # the storage of its origin
    doubt: str | None  # why it may be incomplete
    missed: str | None  # if it shows little: the URL of a script or a call that failed
