"""The requests of one page: answers them, and knows which of them the page is waiting for."""

from __future__ import annotations

import asyncio
import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from crawler.extensions.render import messages
from crawler.extensions.render.devtools import BrowserError, Message, Session
from crawler.extensions.render.streams import Streams
from crawler.extensions.render.visit import STREAMS, Hopeless, RenderFailed, SubRequest, Visit
from crawler.fetch.transport.protocol import RawResponse
from crawler.model.masking import mask_text
from crawler.spider.content_type import content_type

MAX_REQUESTS = 1000  # that one page may send
MAX_NAVIGATIONS = 30  # that a page may make by itself, redirects included
MAX_RELOADS = 3  # after which a page that keeps loading one address stays as it is
POLL_REPEATS = 4  # a page that sends one request this often is polling
MAX_REPEATS = 12  # further repeats are held back, so that a poller without a timer settles
POLL_PATIENCE = 1.0  # seconds on the wire that a beacon or a long poll is waited for
OPENING_PATIENCE = 3.0  # and a stream, until it opens
HANDOVER_PATIENCE = 5.0  # seconds that a request is waited for while it is inside the browser

_CACHE_BUSTER = re.compile(r"\b(?:(\d{10})(?:\d{3})?|0\.\d{8,})\b")  # the time, or Math.random()
_CLOCK_DRIFT = 3600  # seconds that a page's clock may be away from ours
_MAKE_CONTENT = ("script", "xhr", "fetch", "preflight")
_READABLE = re.compile(r"|text/.*|.*[/+](xml|json)")  # media types
_Key = tuple[str, str, int]


@dataclass(eq=False, slots=True)
class _Pending:
    request: SubRequest
    key: _Key  # the same for each repeat of the request
    network_id: str | None
    may_be_long_poll: bool  # so it is not waited for beyond half of the timeout
    is_long_poll: bool
    is_held: bool = False
    wire_time: float = 0.0


async def refuse(root: Session, paused: Message) -> None:
    # An aborted navigation leaves the page as it is; any other failure shows an error page.
    reason = "Aborted" if paused["resourceType"] == "Document" else "BlockedByClient"
    with suppress(BrowserError):  # the page has withdrawn it, or is gone
        await root.send("Fetch.failRequest", requestId=paused["requestId"], errorReason=reason)


def _without_cache_busters(url: str) -> str:
    """A long number that is not the present time is an id or a cursor, and stays."""

    def kept(found: re.Match[str]) -> str:
        return found[0] if found[1] and abs(int(found[1]) - time.time()) > _CLOCK_DRIFT else ""

    return _CACHE_BUSTER.sub(kept, url)


class Traffic:
    def __init__(
        self, visit: Visit, root: Session, main_frame: str, blocked: Collection[str]
    ) -> None:
        self.failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self.activity = 0  # rises whenever a request starts or ends
        self.is_acting = False  # what `act` repeats, it means to
        self.is_guarded = bool(visit.options.wait_for)  # a selector will show if the page is whole
        self._visit, self._root, self._main_frame, self._blocked = visit, root, main_frame, blocked
        self.streams = Streams(visit, self._exchange, self.fail)
        self.unopened: SubRequest | None = None  # a stream to the page's own site
        self.long_poll: str | None = None  # the URL of a first call that was given up
        self.missed: str | None = None  # the URL of a script or a call that failed, on any site
        self.document = visit.document  # or the one that the page has moved on to
        self.has_calls = False  # that were answered well
        self.not_gone_to: str | None = None  # the URL of a navigation that left the page in place
        self._has_document = False
        self._fetches: set[str] = set()  # of the top frame, where streams.js sees the answers
        self._sent = 0
        self._navigations: Counter[_Key] = Counter()
        self._tasks: set[asyncio.Task[None]] = set()
        self._pending: dict[_Pending, asyncio.Task[object]] = {}
        self._in_browser: dict[str, float] = {}  # what the renderer awaits, and until when we do
        self._repeats: Counter[_Key] = Counter()
        self._wire_time: defaultdict[_Key, float] = defaultdict(float)
        self._answered: set[_Key] = set()
        self._slow_endpoints: set[tuple[str, str]] = set()  # that took half of the timeout
        self._changed = asyncio.Event()
        self._released = asyncio.Event()

    @property
    def is_queued(self) -> bool:
        """The page is waiting for us, not for a site."""
        return any(not each.request.is_on_wire and self._is_awaited(each) for each in self._pending)

    @property
    def is_polling(self) -> bool:
        return max(self._repeats.values(), default=0) >= POLL_REPEATS

    @property
    def has_open_call(self) -> bool:
        """Or a stream, on which the page's own site may yet send its content."""
        requests = (*(each.request for each in self._pending), *self.streams.open)
        return any(
            each.kind in ("xhr", "fetch") or (each.kind in STREAMS and not each.is_to_other_domain)
            for each in requests
        )

    @property
    def longest_call(self) -> float:
        """For how many seconds a call that the page waits for has been on the wire."""
        return max((each.wire_time for each in self._awaited_calls()), default=0)

    @property
    def slow_call(self) -> str | None:
        """The URL of a call that the page has long been waiting for."""
        slow = (each for each in self._awaited_calls() if each.wire_time >= self._visit.timeout / 2)
        return next((each.request.url for each in slow), None)

    @property
    def awaited_url(self) -> str | None:
        return next((each.request.url for each in self._pending if self._is_awaited(each)), None)

    async def idle(self, within: float) -> bool:
        """Whether the page has come to wait for no request within these seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                while self.awaited_url or self._is_handing_over():
                    self._changed.clear()
                    await self._changed.wait()
                return True
        return False

    def give_up_calls(self, open_for: float) -> None:
        for each in self._awaited_calls():
            if each.wire_time >= open_for:
                each.is_long_poll, self.long_poll = True, each.request.url

    def count_wire_time(self, seconds: float) -> None:
        on_wire = [each for each in self._pending if each.request.is_on_wire]
        for each in on_wire:
            each.wire_time += seconds
        for key in {each.key for each in on_wire}:
            self._wire_time[key] += seconds

    def release_repeats(self) -> None:
        self._released.set()
        self._released.clear()

    def forget_repeats(self) -> None:
        """After a scroll or a click, the same request may well bring something new."""
        self._repeats.clear()
        self.release_repeats()

    def fail(self, error: BaseException) -> None:
        if not self.failure.done():
            self.failure.set_result(error)

    def on_paused(self, paused: Message) -> None:
        task = asyncio.create_task(self._answer(paused))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def on_navigating(self, event: Message) -> None:
        if event["frameId"] == self._main_frame and event["disposition"] == "currentTab":
            # Not every navigation makes a request, so this is waited for only briefly.
            self._in_browser[self._main_frame] = time.monotonic() + 1
            self._note_change()

    def on_started(self, event: Message) -> None:
        """The renderer reports a request before it answers our next command. `Fetch` is later."""
        # The end of a worker's script or of a frame's document may be told to another session.
        is_ours = event.get("type") != "Document" or event.get("frameId") == self._main_frame
        if is_ours and event.get("loaderId") and event["request"]["url"].startswith("http"):
            if event.get("type") == "Document":
                self._in_browser.pop(self._main_frame, None)
            self._in_browser[event["requestId"]] = time.monotonic() + HANDOVER_PATIENCE
            if event.get("type") == "Fetch" and event.get("frameId") == self._main_frame:
                self._fetches.add(event["requestId"])
                for each in self._pending:
                    each.request.can_stream |= each.network_id == event["requestId"]
            self._note_change()

    def on_response(self, event: Message) -> None:
        # A fetch whose body nobody reads never finishes.
        if event["type"] in ("Fetch", "Ping"):
            self.on_finished(event)

    def on_finished(self, event: Message) -> None:
        if self._in_browser.pop(event["requestId"], None):
            self._note_change()

    def on_failed(self, event: Message) -> None:
        self.on_finished(event)
        for each, task in self._pending.items():
            if each.network_id == event["requestId"]:
                task.cancel()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.streams.close()

    def _awaited_calls(self) -> list[_Pending]:
        calls = (each for each in self._pending if each.request.kind in ("xhr", "fetch"))
        return [each for each in calls if self._is_awaited(each)]

    def _is_handing_over(self) -> bool:
        """A request is on its way from the page to us, or an answer from us to the page."""
        now, with_us = time.monotonic(), {each.network_id for each in self._pending}
        return any(end > now and each not in with_us for each, end in self._in_browser.items())

    def _is_awaited(self, pending: _Pending) -> bool:
        if pending.is_held:
            return False
        on_wire = self._wire_time.get(pending.key, 0.0)
        match pending.request.kind:
            case "websocket" | "eventsource":
                return on_wire < min(OPENING_PATIENCE, self._visit.timeout / 4)
            case "ping":
                return on_wire < POLL_PATIENCE
            case "xhr" | "fetch" if pending.is_long_poll:
                return pending.wire_time < POLL_PATIENCE
            case "xhr" | "fetch" if pending.may_be_long_poll or pending.request.is_to_other_domain:
                return on_wire < self._visit.timeout / 2
        return True

    def _note_change(self) -> None:
        self.activity += 1
        self._changed.set()

    async def _answer(self, paused: Message) -> None:
        try:
            answer = await self._find_answer(paused)
        except Exception as error:
            self.fail(error)
            return
        if answer is None:
            await refuse(self._root, paused)
            return
        try:
            await self._root.send("Fetch.fulfillRequest", requestId=paused["requestId"], **answer)
        except BrowserError:  # it was withdrawn, or the browser does not accept the answer
            await refuse(self._root, paused)

    async def _find_answer(self, paused: Message) -> Message | None:
        request = messages.sub_request(paused, self._visit.user_agent, self._main_frame)
        if not self._has_document:
            self._has_document = request.is_navigation
            return messages.document_answer(self._visit.document) if self._has_document else None
        if (
            (request.kind in self._blocked and not request.is_navigation)
            or not request.url.startswith(("http://", "https://"))
            or (request.kind == "other" and request.url.endswith("/favicon.ico"))
        ):
            return None
        response = await self._exchange(request, paused.get("networkId"))
        if request.kind in _MAKE_CONTENT and not (response and response.status < 400):
            self.missed = self.missed or request.url
        elif request.kind in ("xhr", "fetch"):
            self.has_calls = True
        if response and request.is_navigation:
            if not self._may_go_to(request, response):
                self.not_gone_to = request.url
                return None
            if not 300 <= response.status < 400:
                self.document = response
        if response and request.stream and request.can_stream:
            response = replace(response, body=self.streams.adopt(request))
        elif response and request.stream:
            body = await self.streams.collect(request)
            response = None if body is None else replace(response, body=body)
        return None if response is None else messages.answer(response)

    def _may_go_to(self, request: SubRequest, answer: RawResponse) -> bool:
        """An error page must not pass for this one. At a file it stays, as at a download."""
        if self._visit.act or 300 <= answer.status < 400:
            return True
        if answer.status >= 400 and answer.status != self._visit.document.status:
            url = mask_text(request.url)
            raise Hopeless(f"the page moved on to {url}, which answered HTTP {answer.status}")
        is_readable = _READABLE.fullmatch(content_type(answer.headers)[0] or "")
        return bool(is_readable) and answer.status != 204

    async def _exchange(
        self, request: SubRequest, network_id: str | None = None
    ) -> RawResponse | None:
        request.can_stream = request.kind == "websocket" or network_id in self._fetches
        key = (request.method, _without_cache_busters(request.url), hash(request.body))
        # Time alone cannot tell a long poll from a slow answer, but a long poll is made again.
        endpoint = request.method, request.url.partition("?")[0]
        pending = _Pending(
            request,
            key,
            network_id,
            may_be_long_poll=self.is_guarded or key in self._answered,
            is_long_poll=endpoint in self._slow_endpoints,
        )
        task = asyncio.current_task()
        assert task
        self._pending[pending] = task
        self._note_change()
        try:
            return await self._send(pending)
        finally:
            del self._pending[pending]
            self._answered.add(key)
            if request.kind in STREAMS and not (request.stream or request.is_to_other_domain):
                self.unopened = request
            if pending.wire_time >= self._visit.timeout / 2:
                self._slow_endpoints.add(endpoint)
            if pending.network_id in self._in_browser:
                self._in_browser[pending.network_id] = time.monotonic() + HANDOVER_PATIENCE
            self._note_change()

    async def _send(self, pending: _Pending) -> RawResponse | None:
        if pending.request.kind in ("xhr", "fetch", "ping", *STREAMS):
            self._repeats[pending.key] += 1
            if not self.is_acting and self._repeats[pending.key] > MAX_REPEATS:
                pending.is_held = True
                await self._released.wait()
                pending.is_held = False
        elif pending.request.is_navigation and not self.is_acting:
            self._navigations[pending.key] += 1
            if self._navigations[pending.key] > MAX_RELOADS:
                return None
            if self._navigations.total() > MAX_NAVIGATIONS:
                raise RenderFailed(f"the page moved on more than {MAX_NAVIGATIONS} times")
        self._sent += 1
        if self._sent > MAX_REQUESTS:
            raise RenderFailed(f"the page made more than {MAX_REQUESTS:,} requests")
        return await self._visit.network.send(pending.request)
