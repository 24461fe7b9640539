"""The contexts and tabs of one browser, and which tab each paused request belongs to."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from crawler.extensions.render.devtools import BrowserError, Connection, Message, Session
from crawler.extensions.render.probe import cheapest_safe_tab
from crawler.extensions.render.tab import Tab, TabKind
from crawler.extensions.render.traffic import refuse
from crawler.extensions.render.visit import Items

if TYPE_CHECKING:
    from crawler.extensions.render.acting import Playwright

MAX_CONTEXTS = 16  # beyond this, the one unused for longest goes
MAX_PAGES_A_TAB = 50  # a renderer process grows a little with each page


class Context:
    """The cookies and storage of one owner."""

    def __init__(self, root: Session, context_id: str) -> None:
        self.id = context_id
        self.synced: dict[Any, Any] = {}
        self.storage: dict[str, Items] = {}  # by origin, as the job last knew it to be here
        self.syncing = asyncio.Lock()
        self.users = 0
        self._root = root

    async def get(self) -> list[Message]:
        reply = await self._root.send("Storage.getCookies", browserContextId=self.id)
        return list(reply["cookies"])

    async def set(self, cookies: list[Message]) -> None:
        try:
            await self._root.send("Storage.setCookies", browserContextId=self.id, cookies=cookies)
        except BrowserError:
            # One cookie that the browser will not have makes it refuse them all.
            if len(cookies) > 1:
                for cookie in cookies:
                    await self.set([cookie])


class Tabs:
    def __init__(self, connection: Connection, cheapest: TabKind, max_idle: int) -> None:
        self.root, self._connection = connection.root, connection
        self._cheapest, self._max_idle = cheapest, max_idle
        self._playwright: Playwright | None = None
        self._contexts: dict[str, Context] = {}  # by owner, the last used last
        self._tabs: set[Tab] = set()
        self._idle: dict[Tab, Context] = {}
        self._opening = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    @classmethod
    async def attach(cls, connection: Connection, max_idle: int) -> Tabs:
        tabs = cls(connection, await cheapest_safe_tab(connection), max_idle)
        tabs.root.handlers["Fetch.requestPaused"] = tabs._on_paused
        # Only on the browser's own session does this see every request, redirects included.
        await tabs.root.send("Fetch.enable")
        return tabs

    async def close(self) -> None:
        if self._playwright:
            await self._playwright.close()

    async def enter(self, owner: str) -> Context:
        """The owner's context, which stays open until `leave`."""
        async with self._opening:
            context = self._contexts.pop(owner, None) or await self._new_context()
            self._contexts[owner] = context
            context.users += 1
            return context

    def leave(self, context: Context) -> None:
        context.users -= 1

    async def take(self, context: Context, kind: TabKind) -> Tab:
        kind = self._cheapest if kind is TabKind.HIDDEN else kind
        for tab, its_context in list(self._idle.items()):
            if its_context is context and tab.kind is kind:
                del self._idle[tab]
                if not tab.session.ended:
                    return tab
                await self.discard(tab)
        return await self._new_tab(context, kind)

    async def keep(self, tab: Tab, context: Context) -> None:
        # What `act` did to its Page, such as adding listeners, cannot be undone.
        if tab.page or tab.has_popups or tab.pages_shown >= MAX_PAGES_A_TAB:
            await self.discard(tab)
            return
        await tab.clear()
        self._idle[tab] = context
        if len(self._idle) > self._max_idle:
            await self.discard(next(iter(self._idle)))

    async def discard(self, tab: Tab) -> None:
        self._idle.pop(tab, None)
        self._tabs.discard(tab)
        tab.session.end("the page was closed")
        doomed = [tab.id]
        if tab.has_popups:
            targets = (await self.root.send("Target.getTargets"))["targetInfos"]
            for opener in doomed:
                doomed += [each["targetId"] for each in targets if each.get("openerId") == opener]
        for target in doomed:
            with suppress(BrowserError):  # it is gone already
                await self.root.send("Target.closeTarget", targetId=target)

    async def _new_context(self) -> Context:
        unused = [owner for owner, context in self._contexts.items() if not context.users]
        while len(self._contexts) >= MAX_CONTEXTS and unused:
            oldest = self._contexts.pop(unused.pop(0))
            self._idle = {tab: its for tab, its in self._idle.items() if its is not oldest}
            if self._playwright:
                await self._playwright.forget(oldest.id)
            with suppress(BrowserError):  # Playwright has done so
                await self.root.send("Target.disposeBrowserContext", browserContextId=oldest.id)
        self._tabs = {tab for tab in self._tabs if not tab.session.ended}
        created = await self.root.send("Target.createBrowserContext")
        await self.root.send("Browser.setDownloadBehavior", behavior="deny", **created)
        return Context(self.root, created["browserContextId"])

    async def _new_tab(self, context: Context, kind: TabKind) -> Tab:
        page = None
        if kind is TabKind.PLAYWRIGHT:
            from crawler.extensions.render.acting import Playwright

            self._playwright = self._playwright or Playwright(self._connection)
            page, target = await self._playwright.new_page(context.id)
        else:
            blank = {"url": "about:blank", "browserContextId": context.id, **kind.place}
            target = (await self.root.send("Target.createTarget", **blank))["targetId"]
        tab = Tab(target, await self._connection.attach(target), kind, page)
        self._tabs.add(tab)
        try:
            await tab.prepare()
        except asyncio.CancelledError:
            self._in_background(self.discard(tab))
            raise
        return tab

    def _on_paused(self, paused: Message) -> None:
        if (tab := self._tab_of(paused["frameId"])) and tab.traffic:
            tab.traffic.on_paused(paused)
        else:
            self._in_background(self._look_up(paused))

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _tab_of(self, frame: str) -> Tab | None:
        return next((tab for tab in self._tabs if frame in tab.frames), None)

    async def _look_up(self, paused: Message) -> None:
        """A worker, a popup or a frame in another process leads to its tab through its parents."""
        tab, frame, is_popup = None, paused["frameId"], False
        with suppress(BrowserError):
            infos = (await self.root.send("Target.getTargets"))["targetInfos"]
            targets = {target["targetId"]: target for target in infos}
            if frame not in targets and not self._tab_of(frame):
                frame = await self._target_holding(frame, infos)
            while not (tab := self._tab_of(frame)) and (target := targets.pop(frame, None)):
                is_popup |= "openerId" in target
                frame = target.get("parentFrameId") or target.get("parentId")
                frame = frame or target.get("openerId")
                if target["type"] == "shared_worker":  # features.js has named it after its tab
                    frame = target["title"].rpartition(" ")[2]
        # Only `act` can look at a popup, so without it the site is spared the requests.
        if tab and tab.traffic and (tab.page or not is_popup):
            if not is_popup:
                tab.frames.add(paused["frameId"])
            tab.traffic.on_paused(paused)
        else:
            await refuse(self.root, paused)

    async def _target_holding(self, frame: str, targets: list[Message]) -> str:
        """A frame in its parent's process is no target, so only that parent knows of it."""
        holders = [each["targetId"] for each in targets if each["type"] == "iframe"]
        contents = await asyncio.gather(*map(self._frames_in, holders))
        return next((each for each, its in zip(holders, contents, strict=True) if frame in its), "")

    async def _frames_in(self, target: str) -> set[str]:
        trees: list[Message] = []
        with suppress(BrowserError, TimeoutError):  # it is gone, or busy
            session = await self._connection.attach(target)
            try:
                async with asyncio.timeout(2):
                    trees.append((await session.send("Page.getFrameTree"))["frameTree"])
            finally:
                await self.root.send("Target.detachFromTarget", sessionId=session.id)
        for tree in trees:
            trees += tree.get("childFrames", ())
        return {tree["frame"]["id"] for tree in trees}
