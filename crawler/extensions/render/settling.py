"""Takes one page from its document to its settled DOM, within its limits."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from playwright.async_api import Error

from crawler.extensions.render.tab import Tab
from crawler.extensions.render.traffic import Traffic
from crawler.extensions.render.visit import BadOptions, Rendered, RenderFailed, Visit
from crawler.model.masking import mask_text

MAX_ELEMENTS = 250_000
MAX_HTML_LENGTH = 32_000_000  # characters
HORIZON_MS = 5000  # the timers that are due within this time run before a page is settled
POLL_DELAY_MS = 1000  # the shortest timer of a page that polls
MAX_RESTLESS = 2.0  # seconds that a DOM may keep changing with no timer or request behind it
TICK = 0.05


class PageLoad:
    def __init__(self, visit: Visit, tab: Tab, traffic: Traffic) -> None:
        self._visit, self._tab, self._traffic = visit, tab, traffic
        self._goal = "the page did not settle"
        self.act_error: BaseException | None = None

    async def run(self) -> Rendered:
        work = asyncio.create_task(self._make())
        try:
            await self._supervise(work)
            return work.result()
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)

    async def _supervise(self, work: asyncio.Task[Rendered]) -> None:
        traffic, left = self._traffic, self._visit.timeout
        ends: list[asyncio.Future[Any]] = [work, traffic.failure]
        while not work.done():
            if left <= 0:
                raise RenderFailed(self._why_too_late())
            started = time.monotonic()
            await asyncio.wait(ends, timeout=TICK, return_when=asyncio.FIRST_COMPLETED)
            if traffic.failure.done():
                raise traffic.failure.result()
            # A longer gap is a stall of our own loop, during which the page got no answers.
            passed = min(time.monotonic() - started, 4 * TICK)
            traffic.count_wire_time(passed)
            if not traffic.is_queued:
                left -= passed

    def _why_too_late(self) -> str:
        why = f"{self._goal} within {self._visit.timeout:g}s"
        if url := self._traffic.slow_call:
            why += (
                f", and its call to {mask_text(url)} is still open; raise `timeout`, or if that is "
                "a long poll, name what the page needs in wait_for"
            )
        return why

    async def _make(self) -> Rendered:
        visit, options = self._visit, self._visit.options
        await self._tab.load(visit.url, visit.user_agent)
        # Only the browser knows which selectors it accepts.
        if options.wait_for and await self._tab.call("has", options.wait_for) is None:
            raise BadOptions(f"wait_for is not a CSS selector: {options.wait_for!r}")
        await self._settle()
        if options.wait_for:
            await self._wait_for(options.wait_for)
        self._traffic.is_guarded = False
        await self._scroll(options.scroll)
        if visit.act:
            await self._act(visit.act)
        page = await self._tab.call("snapshot", MAX_HTML_LENGTH)
        if page["html"] is None:
            raise RenderFailed(f"the page's HTML is longer than {MAX_HTML_LENGTH:,} characters")
        if not page["url"].startswith(("http://", "https://")):
            raise RenderFailed("the page went on to an address that could not be loaded")
        self._goal = "the screenshot was not taken"
        screenshot = await self._tab.screenshot() if options.screenshot else None
        return Rendered(page["url"], page["html"], screenshot)

    async def _settle(self) -> None:
        self._goal = "the page did not settle"
        traffic, is_fresh, restless = self._traffic, True, 0.0
        while True:
            await traffic.idle()
            activity, started = traffic.activity, time.monotonic()
            min_delay = POLL_DELAY_MS if traffic.is_polling else 0
            step = await self._tab.call("step", HORIZON_MS, min_delay, is_fresh, activity)
            is_fresh = False
            if step["elements"] > MAX_ELEMENTS:
                raise RenderFailed(f"the page has more than {MAX_ELEMENTS:,} elements")
            if traffic.activity != activity or step["state"] in ("loading", "running"):
                continue
            # One long step is a slow script or a busy machine, and not a restless page.
            restless += min(time.monotonic() - started, MAX_RESTLESS / 8)
            if step["state"] == "changing" and restless < MAX_RESTLESS:
                continue
            # A call that has outlasted our patience is no long poll if the page has nothing else.
            if not (traffic.has_open_call and await self._tab.call("isBlank")):
                return
            await asyncio.sleep(4 * TICK)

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
            raise
        finally:
            clock.cancel()
        self._traffic.is_acting = False
        self._traffic.forget_repeats()
        await self._settle()

    async def _keep_time(self) -> None:
        with suppress(Error, RenderFailed):  # the settling that follows reports these
            while True:
                await self._tick(TICK)

    async def _tick(self, seconds: float) -> None:
        """Let the page's clock run as a real one does, except while the page waits for us."""
        await asyncio.sleep(seconds)
        if not self._traffic.is_queued:
            await self._tab.call("tick", seconds * 1000)
