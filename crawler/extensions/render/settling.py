"""Takes one page from its document to its settled DOM, within its limits."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec

from crawler.extensions.render.devtools import BrowserError
from crawler.extensions.render.tab import Tab
from crawler.extensions.render.traffic import Traffic
from crawler.extensions.render.visit import Changes, Hopeless, Rendered, RenderFailed, Visit
from crawler.model.masking import mask_text

MAX_ELEMENTS = 250_000
MAX_HTML_LENGTH = 32_000_000  # characters
HORIZON_MS = 5000  # the timers that are due within this time run before a page is settled
POLL_DELAY_MS = 1000  # the shortest timer of a page that polls
MAX_RESTLESS = 2.0  # seconds that a DOM may keep changing with no timer or request behind it
SILENCE = 1.0  # seconds without a message, after which the streams have said all
LONG_SILENCE = 3.0  # the same, for a page that has little text yet
MAX_LISTENING = 5.0  # seconds, to streams that never fall silent
TICK = 0.05

_NAME_IT = "if it is whole, name what it must have in wait_for"


class Look(msgspec.Struct):
    """How far a page seems to have come."""

    is_blank: bool  # it shows no text
    is_thin: bool  # it shows little, apart from its menus
    has_media: bool  # other than a logo or a spinner
    has_threads: bool  # a worker, a database or WebAssembly may be at work
    is_waiting: bool  # it says "Loading" or the like, to a reader or to a screen reader


class PageLoad:
    def __init__(self, visit: Visit, tab: Tab, traffic: Traffic) -> None:
        self._visit, self._tab, self._traffic = visit, tab, traffic
        self._goal = "the page did not settle"
        self._left = visit.timeout
        self._listened = 0.0  # seconds, in this settling
        self._is_cut_short = False  # it was still waiting for a stream
        self._crash: str | None = None
        self._is_thin = False  # as it came to rest
        self.act_error: BaseException | None = None

    async def run(self, storage: Changes) -> Rendered:
        work = asyncio.create_task(self._make(storage))
        try:
            await self._supervise(work)
            return work.result()
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)

    async def _supervise(self, work: asyncio.Task[Rendered]) -> None:
        traffic = self._traffic
        ends: list[asyncio.Future[Any]] = [work, traffic.failure]
        while not work.done():
            if self._left <= 0:
                raise RenderFailed(self._why_too_late())
            started = time.monotonic()
            await asyncio.wait(ends, timeout=TICK, return_when=asyncio.FIRST_COMPLETED)
            if traffic.failure.done():
                raise traffic.failure.result()
            # A longer gap is a stall of our own loop, during which the page got no answers.
            passed = min(time.monotonic() - started, 4 * TICK)
            traffic.count_wire_time(passed)
            if not traffic.is_queued:
                self._left -= passed

    def _why_too_late(self) -> str:
        why = f"{self._goal} within {self._visit.timeout:g}s"
        if url := self._traffic.slow_call:
            why += (
                f", and its call to {mask_text(url)} is still open; raise `timeout`, or if that is "
                "a long poll, name what the page needs in wait_for"
            )
        return why

    async def _make(self, storage: Changes) -> Rendered:
        visit, options = self._visit, self._visit.options
        await self._tab.load(visit.url, visit.user_agent, storage)
        # Only the browser knows which selectors it accepts.
        if options.wait_for and await self._tab.call("has", options.wait_for) is None:
            raise Hopeless(f"wait_for is not a CSS selector: {options.wait_for!r}")
        await self._settle()
        if options.wait_for:
            await self._wait_for(options.wait_for)
        self._traffic.is_guarded = False
        await self._scroll(options.scroll)
        if not options.wait_for:
            await self._check_made()
        if visit.act:
            await self._act(visit.act)
        page = await self._tab.call("snapshot", MAX_HTML_LENGTH)
        html = page["pieces"] and await self._tab.with_frames(page["pieces"])
        if html is None or len(html) > MAX_HTML_LENGTH:
            raise RenderFailed(f"the page's HTML is longer than {MAX_HTML_LENGTH:,} characters")
        if not page["url"].startswith(("http://", "https://")):
            raise RenderFailed("the page went on to an address that could not be loaded")
        self._goal = "the screenshot was not taken"
        screenshot = await self._tab.screenshot() if options.screenshot else None
        missed = self._traffic.missed if self._is_thin else None
        return Rendered(page["url"], html, screenshot, page["stored"], self._doubt(), missed)

    def _doubt(self) -> str | None:
        if url := self._traffic.long_poll:
            return f"its call to {url} was taken for a long poll"
        if self._is_cut_short and self._traffic.streams.open and not self._visit.options.wait_for:
            return "it still seemed to wait for its stream; name what it needs in wait_for"
        return None

    async def _settle(self) -> None:
        self._goal = "the page did not settle"
        traffic, is_fresh, restless = self._traffic, True, 0.0
        self._listened = 0
        while True:
            if not await traffic.idle(within=TICK if traffic.streams else 4 * TICK):
                await self._while_waiting()
                continue
            if traffic.streams and await self._listen():
                continue
            activity, started = traffic.activity, time.monotonic()
            min_delay = POLL_DELAY_MS if traffic.is_polling else 0
            step = await self._tab.call("step", HORIZON_MS, min_delay, is_fresh, activity)
            is_fresh, self._crash = False, step["crash"]
            await traffic.streams.from_page(step["notes"], step["origin"])
            if step["elements"] > MAX_ELEMENTS:
                raise RenderFailed(f"the page has more than {MAX_ELEMENTS:,} elements")
            if traffic.activity != activity or step["state"] in ("loading", "running"):
                continue
            if (step["notes"] or traffic.streams.has_news) and await self._listen():
                continue
            # One long step is a slow script or a busy machine, and not a restless page.
            restless += min(time.monotonic() - started, MAX_RESTLESS / 8)
            if step["state"] == "changing" and restless < MAX_RESTLESS:
                continue
            # A call that has outlasted our patience is no long poll if the page has nothing else.
            if not (traffic.has_open_call and self._is_unmade(await self._look())):
                return
            await self._tick(4 * TICK, moves_clock=bool(traffic.streams))

    async def _while_waiting(self) -> None:
        traffic, timeout = self._traffic, self._visit.timeout
        if traffic.streams or traffic.longest_call > 2 * TICK:
            await self._tick(0)  # the server may hold the call until it hears from a socket
        # Only time tells a first long poll from a slow answer, so it has most of the page's.
        if self._left < timeout / 3 < traffic.longest_call:
            look = await self._look()
            if not (look.is_thin or look.is_waiting):
                traffic.give_up_calls(open_for=timeout / 3)

    async def _listen(self) -> bool:
        """Pass on what the streams bring for a moment. False if they have had their time."""
        began = time.monotonic()
        if not await self._may_bring_more(began):
            return False
        await self._tick(TICK)
        self._listened += time.monotonic() - began
        return True

    async def _may_bring_more(self, now: float) -> bool:
        streams, most = self._traffic.streams, self._visit.timeout / 3
        silence = 0 if streams.has_news else now - streams.stirred_at
        is_early = self._listened < min(MAX_LISTENING, most)
        if is_early and silence < SILENCE:
            return True
        if not (own := [each for each in streams.open if not each.is_to_other_domain]):
            return False
        look = await self._look()
        is_answering = any(each.method != "GET" for each in own)  # such a stream will end
        if look.is_waiting or is_answering:
            self._is_cut_short = self._listened >= most
            return not self._is_cut_short
        self._is_cut_short = False
        return is_early and look.is_thin and silence < LONG_SILENCE

    async def _look(self, is_glance: bool = False) -> Look:
        """A glance is cheap, but tells no more than `is_thin` of a page that is not."""
        return Look(**await self._tab.call("look", is_glance))

    def _is_unmade(self, look: Look) -> bool:
        is_placeholder = look.is_thin and look.is_waiting and not self._visit.options.wait_for
        return look.is_blank or is_placeholder

    async def _check_made(self) -> None:
        """A page that has come to rest with next to nothing may not be whole."""
        if not (look := await self._look(is_glance=True)).is_thin:
            return
        self._check_causes(look)
        if self._visit.act:  # which may be what the page is waiting for
            return
        if self._may_be_at_work(look):
            look = await self._wait_for_work(look)
            self._check_causes(look)
        if lack := self._lack(look):
            missed = self._traffic.missed
            cause = f"its request for {mask_text(missed)} failed" if missed else _NAME_IT
            raise RenderFailed(f"the page {lack}; {cause}")
        self._is_thin = look.is_thin

    def _lack(self, look: Look) -> str | None:
        """Why a page cannot be taken for whole, though nothing is known to have gone wrong."""
        if look.is_thin and look.is_waiting:
            return "shows little, and says that it is loading"
        visit, traffic = self._visit, self._traffic
        has_other_use = visit.options.screenshot or (visit.is_for_calls and traffic.has_calls)
        if not look.is_blank or look.has_media or has_other_use:
            return None
        # With no script, it is as blank as its author made it.
        return "shows nothing" if b"<script" in traffic.document.body.lower() else None

    def _may_be_at_work(self, look: Look) -> bool:
        if look.is_blank and look.has_threads:
            return True
        return bool(self._lack(look)) and (look.is_waiting or not self._traffic.missed)

    async def _wait_for_work(self, look: Look) -> Look:
        """A worker or a late timer gives no sign of itself, and has up to a third of the time."""
        end = max(self._left - self._visit.timeout / 3, self._visit.timeout / 3)
        while self._may_be_at_work(look) and self._left > end:
            await self._tick(4 * TICK)
            look = await self._look()
        await self._settle()
        return await self._look()

    def _check_causes(self, look: Look) -> None:
        stream = None if self._traffic.streams.has_opened else self._traffic.unopened
        if stream and (self._is_unmade(look) or (stream.is_lost and look.is_thin)):
            raise RenderFailed(f"its stream from {mask_text(stream.url)} did not open")
        if self._crash and self._is_unmade(look) and (look.is_waiting or not look.has_media):
            error = mask_text(str(self._crash)[:200])
            raise RenderFailed(f"the page is empty, and its script stopped with {error!r}")
        if (url := self._traffic.not_gone_to) and self._lack(look) and not self._visit.act:
            raise Hopeless(f"the page only leads to {mask_text(url)}, a file or another site")

    async def _wait_for(self, selector: str) -> None:
        waited = False
        while not await self._tab.call("has", selector):
            self._goal, waited = f"nothing matched {selector!r}", True
            self._traffic.release_repeats()
            await self._tick(4 * TICK)
        if waited:
            await self._settle()

    async def _scroll(self, times: int) -> None:
        for _ in range(times):
            before = await self._tab.call("extent")
            self._traffic.forget_repeats()
            await self._tab.call("scroll")
            await self._settle()
            if await self._tab.call("extent") == before:
                return

    async def _act(self, act: Callable[[Any], Awaitable[None]]) -> None:
        self._goal = "act did not end"
        self._traffic.is_acting = True
        self._traffic.forget_repeats()
        clock = asyncio.create_task(self._keep_time())
        try:
            await act(self._tab.page)
        except BaseException as error:
            self.act_error = error
            clock.cancel()
            raise
        self._traffic.is_acting = False
        await clock  # it may be passing on a message
        self._traffic.forget_repeats()
        await self._settle()

    async def _keep_time(self) -> None:
        try:
            with suppress(BrowserError):  # the settling that follows reports it
                while self._traffic.is_acting:
                    await self._tick(TICK)
        except RenderFailed as failure:
            self._traffic.fail(failure)

    async def _tick(self, seconds: float, moves_clock: bool = True) -> None:
        """Let the page's clock run as a real one does, except while the page waits for us."""
        await asyncio.sleep(seconds)
        streams, moves_clock = self._traffic.streams, moves_clock and not self._traffic.is_queued
        if moves_clock or streams:
            mail = await self._tab.call("tick", seconds * 1000 * moves_clock, streams.for_page())
            await streams.from_page(mail["notes"], mail["origin"])
