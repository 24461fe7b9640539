"""The contexts and tabs of one browser, and which tab each paused request belongs to."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from playwright.async_api import Browser, BrowserContext, CDPSession, Error

from crawler.extensions.render.devtools import Message, Session
from crawler.extensions.render.tab import HEIGHT, WIDTH, Tab, TabKind
from crawler.extensions.render.traffic import refuse
from crawler.extensions.render.visit import Items

MAX_CONTEXTS = 16  # beyond this, the one unused for longest goes, and its storage with it
MAX_PAGES_A_TAB = 50  # a renderer process grows a little with each page
# The first version that is known to obey the header which keeps WebRTC out of a hidden tab.
MIN_VERSION_FOR_HIDDEN_TABS = 156


class Context:
    """The cookies and storage of one owner."""

    def __init__(self, root: CDPSession, playwright: BrowserContext, context_id: str) -> None:
        self.id, self.playwright = context_id, playwright
        self.synced: dict[Any, Any] = {}
        self.storage: dict[str, Items] = {}  # by origin, as the job last knew it to be here
        self.syncing = asyncio.Lock()
        self.users = 0
        self._root = root

    async def get(self) -> list[Message]:
        reply = await self._root.send("Storage.getCookies", {"browserContextId": self.id})
        return list(reply["cookies"])

    async def set(self, cookies: list[Message]) -> None:
        try:
            await self._root.send(
                "Storage.setCookies", {"browserContextId": self.id, "cookies": cookies}
            )
        except Error:
            # One cookie that the browser will not have makes it refuse them all.
            if len(cookies) > 1:
                for cookie in cookies:
                    await self.set([cookie])


class Tabs:
    def __init__(self, browser: Browser, root: CDPSession, max_idle: int) -> None:
        self.browser, self.root, self._max_idle = browser, root, max_idle
        self._contexts: dict[str, Context] = {}  # by owner, the last used last
        self._tabs: dict[str, Tab] = {}  # by session
        self._frame_sessions: dict[str, Session] = {}
        self._idle: dict[Tab, Context] = {}
        self._opening = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    @classmethod
    async def attach(cls, browser: Browser, max_idle: int) -> Tabs:
        root = await browser.new_browser_cdp_session()
        tabs = cls(browser, root, max_idle)
        browser.on("disconnected", tabs._on_disconnected)
        root.on("Target.receivedMessageFromTarget", tabs._on_message)
        root.on("Target.detachedFromTarget", tabs._on_detached)
        root.on("Fetch.requestPaused", tabs._on_paused)
        # Only on the browser's own session does this see every request, redirects included.
        await root.send("Fetch.enable")
        return tabs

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
        version = int(self.browser.version.partition(".")[0])
        if kind is TabKind.HIDDEN and version < MIN_VERSION_FOR_HIDDEN_TABS:
            kind = TabKind.DRAWN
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
        self._tabs.pop(tab.session.id, None)
        tab.end("the page was closed")
        doomed = [tab.id]
        if tab.has_popups:
            targets = (await self.root.send("Target.getTargets"))["targetInfos"]
            for opener in doomed:
                doomed += [each["targetId"] for each in targets if each.get("openerId") == opener]
        for target in doomed:
            with suppress(Error):  # it is gone already
                await self.root.send("Target.closeTarget", {"targetId": target})

    async def _new_context(self) -> Context:
        unused = [owner for owner, context in self._contexts.items() if not context.users]
        while len(self._contexts) >= MAX_CONTEXTS and unused:
            oldest = self._contexts.pop(unused.pop(0))
            self._idle = {tab: its for tab, its in self._idle.items() if its is not oldest}
            await oldest.playwright.close()
        known = await self._context_ids()
        context = await self.browser.new_context(
            accept_downloads=False, viewport={"width": WIDTH, "height": HEIGHT}
        )
        context.set_default_timeout(0)  # Playwright's would count the time in our queues
        return Context(self.root, context, (await self._context_ids() - known).pop())

    async def _context_ids(self) -> set[str]:
        return set((await self.root.send("Target.getBrowserContexts"))["browserContextIds"])

    async def _new_tab(self, context: Context, kind: TabKind) -> Tab:
        page = None
        if kind is TabKind.PLAYWRIGHT:
            page = await context.playwright.new_page()
            probe = await context.playwright.new_cdp_session(page)
            target = (await probe.send("Target.getTargetInfo"))["targetInfo"]["targetId"]
            await probe.detach()
        else:
            blank: Message = {"url": "about:blank", "browserContextId": context.id}
            # Only the front tab of a window is drawn.
            place = "hidden" if kind is TabKind.HIDDEN else "newWindow"
            blank[place] = True
            target = (await self.root.send("Target.createTarget", blank))["targetId"]
        attached = await self.root.send("Target.attachToTarget", {"targetId": target})
        tab = Tab(target, Session(self.root, attached["sessionId"]), kind, page)
        self._tabs[tab.session.id] = tab
        try:
            await tab.prepare()
        except asyncio.CancelledError:
            self._in_background(self.discard(tab))
            raise
        return tab

    def _on_message(self, event: Message) -> None:
        if tab := self._tabs.get(event["sessionId"]):
            tab.session.receive(event["message"])
        elif session := self._frame_sessions.get(event["sessionId"]):
            session.receive(event["message"])

    def _on_detached(self, event: Message) -> None:
        if tab := self._tabs.pop(event["sessionId"], None):
            tab.end("the page was closed")

    def _on_disconnected(self, _: Browser) -> None:
        for tab in self._tabs.values():
            tab.end("the browser died")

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
        return next((tab for tab in self._tabs.values() if frame in tab.frames), None)

    async def _look_up(self, paused: Message) -> None:
        """A worker, a popup or a frame in another process leads to its tab through its parents."""
        tab, frame, is_popup = None, paused["frameId"], False
        with suppress(Error):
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
        with suppress(Error, TimeoutError):  # it is gone, or busy
            attached = await self.root.send("Target.attachToTarget", {"targetId": target})
            session = Session(self.root, attached["sessionId"])
            self._frame_sessions[session.id] = session
            try:
                async with asyncio.timeout(2):
                    trees.append((await session.send("Page.getFrameTree"))["frameTree"])
            finally:
                del self._frame_sessions[session.id]
                await self.root.send("Target.detachFromTarget", {"sessionId": session.id})
        for tree in trees:
            trees += tree.get("childFrames", ())
        return {tree["frame"]["id"] for tree in trees}
