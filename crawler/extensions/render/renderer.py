"""Renders visits, and replaces the browser when it has died, hung or grown."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from crawler.config.models import BrowserSettings
from crawler.extensions.render.chromium import Chromium
from crawler.extensions.render.devtools import BrowserError
from crawler.extensions.render.settling import PageLoad
from crawler.extensions.render.tab import Tab, TabKind
from crawler.extensions.render.tabs import Context, Tabs
from crawler.extensions.render.traffic import Traffic
from crawler.extensions.render.visit import Changes, Items, Rendered, RenderFailed, Visit
from crawler.model import urls
from crawler.model.errors import CrawlError

LAUNCH_TIMEOUT = 120.0
BROWSER_TIMEOUT = 30.0  # seconds for the browser to open or close a tab, or it is taken for hung
UNLOAD_TIMEOUT = 3.0  # seconds for a page to leave its tab, or the tab is closed


class Renderer:
    def __init__(self, settings: BrowserSettings) -> None:
        self._settings = settings
        # New pages go to the last. Any others are only finishing the pages that they have.
        self._browsers: list[_Browser] = []
        self._closing: set[asyncio.Task[None]] = set()

    async def render(self, visit: Visit) -> Rendered:
        if not self._browsers or self._browsers[-1].is_spent():
            self._browsers.append(_Browser(self._settings))
            self._close_unused(self._browsers[:-1])
        browser = self._browsers[-1]
        browser.users += 1
        try:
            return await browser.render(visit)
        finally:
            browser.users -= 1
            self._close_unused(self._browsers[:-1])

    async def close(self) -> None:
        browsers, self._browsers = self._browsers, []
        await asyncio.gather(*self._closing, *(browser.close() for browser in browsers))

    def _close_unused(self, browsers: list[_Browser]) -> None:
        for browser in browsers:
            if not browser.users:
                self._browsers.remove(browser)
                task = asyncio.create_task(browser.close())
                self._closing.add(task)
                task.add_done_callback(self._closing.discard)


class _Browser:
    """One launch of Chromium."""

    def __init__(self, settings: BrowserSettings) -> None:
        self.users = 0
        self._settings = settings
        self._chromium = Chromium(settings)
        self._tabs: Tabs | None = None
        self._launching: asyncio.Task[Tabs] | None = None
        self._is_broken = False

    def is_spent(self) -> bool:
        if self._is_broken or not self._tabs:
            return self._is_broken
        return bool(self._tabs.root.ended) or self._chromium.has_grown()

    async def close(self) -> None:
        await asyncio.shield(self._close())

    async def _close(self) -> None:
        if self._launching:
            await asyncio.gather(self._launching, return_exceptions=True)
        await self._chromium.close()
        if self._tabs:
            await self._tabs.close()

    async def render(self, visit: Visit) -> Rendered:
        self._launching = self._launching or asyncio.create_task(self._launch())
        tabs = await asyncio.shield(self._launching)  # other pages may be waiting for it too
        async with self._watched():
            context = await tabs.enter(visit.owner)
        try:
            await self._sync_cookies(visit, context)
            async with self._watched():
                tab = await tabs.take(context, TabKind.needed_by(visit))
            try:
                rendered = await self._load(visit, tabs, tab, context)
            except BaseException:
                with suppress(RenderFailed):
                    async with self._watched():
                        await tabs.discard(tab)
                    await self._sync_cookies(visit, context)
                raise
            await self._put_back(tabs, tab, context)
            await self._sync_cookies(visit, context)
            return rendered
        finally:
            tabs.leave(context)

    async def _launch(self) -> Tabs:
        try:
            async with asyncio.timeout(LAUNCH_TIMEOUT):
                connection = await self._chromium.start()
        except TimeoutError:
            raise CrawlError(f"the browser did not start within {LAUNCH_TIMEOUT:g}s") from None
        async with self._watched():
            self._tabs = await Tabs.attach(connection, self._settings.pages)
        return self._tabs

    async def _load(self, visit: Visit, tabs: Tabs, tab: Tab, context: Context) -> Rendered:
        """The page, with the job's storage before it, and its own in the job after it."""
        origin = urls.locate(visit.url)[0]
        stored = await visit.network.stored(origin)
        before = context.storage.get(origin, {})
        rendered = await self._settle(visit, tabs, tab, _changes(before, stored))
        if context.storage.get(origin, before) is before:  # no other page has ended meanwhile
            context.storage[origin] = stored
        if rendered.stored is not None:
            origin = urls.locate(rendered.url)[0]
            before, context.storage[origin] = context.storage.get(origin, {}), rendered.stored
            if changes := _changes(before, rendered.stored):
                await visit.network.store(origin, changes)
        return rendered

    async def _settle(self, visit: Visit, tabs: Tabs, tab: Tab, storage: Changes) -> Rendered:
        traffic = tab.traffic = Traffic(visit, tabs.root, tab.id, self._settings.block)
        load = PageLoad(visit, tab, traffic)
        try:
            return await load.run(storage)
        except Exception as error:
            is_of_act = error is load.act_error
            if await tab.is_alive() if is_of_act else not isinstance(error, BrowserError):
                raise
            reason = tab.session.ended or f"the browser failed: {_first_line(error)}"
            raise RenderFailed(reason) from None
        finally:
            tab.traffic = None
            await traffic.close()

    async def _put_back(self, tabs: Tabs, tab: Tab, context: Context) -> None:
        is_kept = False
        try:
            with suppress(BrowserError, RenderFailed, TimeoutError):
                async with asyncio.timeout(UNLOAD_TIMEOUT):
                    await tabs.keep(tab, context)
                is_kept = True
        finally:
            if not is_kept:
                async with self._watched():
                    await tabs.discard(tab)

    async def _sync_cookies(self, visit: Visit, context: Context) -> None:
        async with self._watched(), context.syncing:
            await visit.network.sync_cookies(context)

    @asynccontextmanager
    async def _watched(self) -> AsyncIterator[None]:
        """Work that no page has a say in, so that a failure is the browser's."""
        try:
            async with asyncio.timeout(BROWSER_TIMEOUT):
                yield
        except TimeoutError:
            self._is_broken = True
            raise RenderFailed("the browser stopped answering") from None
        except BrowserError as error:
            self._is_broken = True
            raise RenderFailed(f"the browser failed: {_first_line(error)}") from None


def _changes(old: Items, new: Items) -> Changes:
    return {key: new.get(key) for key in old.keys() | new.keys() if old.get(key) != new.get(key)}


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
