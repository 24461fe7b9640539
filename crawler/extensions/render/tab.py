"""A browser tab, which shows one page after another."""

from __future__ import annotations

import asyncio
import json
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from crawler.extensions.render.devtools import BrowserError, Message, Session
from crawler.extensions.render.traffic import Traffic
from crawler.extensions.render.visit import Changes, RenderFailed, Visit
from crawler.model import urls

if TYPE_CHECKING:
    from playwright.async_api import Page

WIDTH, HEIGHT = 1280, 720
MAX_SCREENSHOT_HEIGHT = 16_384  # pixels; the rest of a longer page is left out
MAX_FRAMES = 100  # that have no URL, and so are read with their page

_SCRIPTS = {
    name: files(__package__).joinpath("scripts", f"{name}.js").read_text("utf-8")
    for name in ("features", "reading", "storage", "streams", "page", "undrawn")
}
_RESTORE = "if (window === top && location.origin === %s) __crawler.restore(%s)"
_FRAME = "function (n) { return this.defaultView.__crawlerReading.frames[n] }"
_MARKUP = "function () { return this.defaultView?.__crawlerReading?.markup() }"


class TabKind(Enum):
    """From the cheapest to the dearest."""

    HIDDEN = auto()  # it has no window
    DRAWN = auto()  # for scrolling and screenshots
    PLAYWRIGHT = auto()  # it has a Page, for `act`

    @property
    def place(self) -> Message:
        """For `Target.createTarget`. Only the front tab of a window is drawn."""
        return {"hidden" if self is TabKind.HIDDEN else "newWindow": True}

    @classmethod
    def needed_by(cls, visit: Visit) -> TabKind:
        if visit.act:
            return cls.PLAYWRIGHT
        return cls.DRAWN if visit.options.scroll or visit.options.screenshot else cls.HIDDEN


class Tab:
    def __init__(self, target_id: str, session: Session, kind: TabKind, page: Page | None) -> None:
        self.id = target_id  # also the id of its main frame
        self.session, self.kind, self.page = session, kind, page
        self.frames = {target_id}
        self.traffic: Traffic | None = None  # of the page that it shows
        self.has_popups = False
        self.pages_shown = 0
        self._user_agent: str | None = None
        self._dismissal: asyncio.Task[None] | None = None
        session.on_end = self._on_end
        session.handlers = {
            "Inspector.targetCrashed": lambda _: session.end("the page crashed"),
            "Page.frameAttached": lambda event: self.frames.add(event["frameId"]),
            "Page.javascriptDialogOpening": self._on_dialog,
            "Page.frameRequestedNavigation": self._to_traffic(Traffic.on_navigating),
            "Page.windowOpen": self._on_popup,
            "Network.requestWillBeSent": self._to_traffic(Traffic.on_started),
            "Network.responseReceived": self._to_traffic(Traffic.on_response),
            "Network.loadingFinished": self._to_traffic(Traffic.on_finished),
            "Network.loadingFailed": self._to_traffic(Traffic.on_failed),
        }

    async def prepare(self) -> None:
        send = self.session.send
        await send("Page.enable")
        is_drawn = self.kind is not TabKind.HIDDEN
        scripts = (text for name, text in _SCRIPTS.items() if not (is_drawn and name == "undrawn"))
        source = (
            f"((TAB, ACTS) => {{{''.join(scripts)}}})(...{json.dumps([self.id, bool(self.page)])})"
        )
        await send("Page.addScriptToEvaluateOnNewDocument", source=source)
        await send("Network.enable", maxTotalBufferSize=0, maxResourceBufferSize=0)
        if not self.page:
            await send("Emulation.setFocusEmulationEnabled", enabled=True)  # or it is throttled
            size = {"width": WIDTH, "height": HEIGHT, "deviceScaleFactor": 1, "mobile": False}
            await send("Emulation.setDeviceMetricsOverride", **size)

    async def load(self, url: str, user_agent: str, storage: Changes) -> None:
        """The changes are made to the storage of its origin before any of its scripts runs."""
        if storage:
            source = _RESTORE % (json.dumps(urls.locate(url)[0]), json.dumps([*storage.items()]))
            added = await self.session.send("Page.addScriptToEvaluateOnNewDocument", source=source)
            await self.load(url, user_agent, {})
            await self.call("has", "*")  # by its answer the document has begun
            await self.session.send("Page.removeScriptToEvaluateOnNewDocument", **added)
            return
        self.pages_shown += 1
        if user_agent != self._user_agent:
            await self.session.send("Emulation.setUserAgentOverride", userAgent=user_agent)
            self._user_agent = user_agent
        if error := (await self.session.send("Page.navigate", url=url)).get("errorText"):
            raise RenderFailed(f"the browser did not load the page: {error}")

    async def call(self, command: str, *args: object) -> Any:
        """Run a command of page.js, in the next document if this one is replaced meanwhile."""
        expression = f"__crawler.{command}(...{json.dumps(args)})"
        while True:
            try:
                reply = await self.session.send(
                    "Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True
                )
            except BrowserError:
                if self.session.ended:
                    raise
                await asyncio.sleep(0.02)
                continue
            if "exceptionDetails" in reply:
                cause = reply["result"].get("description", "").partition("\n")[0][:200]
                raise RenderFailed(f"the page cannot be read: {cause!r}")
            return reply["result"].get("value")

    async def with_frames(self, pieces: list[str]) -> str:
        """The page's markup, with the content of a frame between each two of its pieces."""
        send, left = self.session.send, MAX_FRAMES

        async def call_on(document: str, function: str, **options: Any) -> Any:
            options |= {"objectId": document, "functionDeclaration": function}
            return (await send("Runtime.callFunctionOn", **options))["result"]

        async def content(parent: str, number: int) -> str:
            # Only DevTools can step into a frame of another origin, as a sandboxed one is.
            frame = await call_on(parent, _FRAME, arguments=[{"value": number}])
            node = (await send("DOM.describeNode", objectId=frame.get("objectId", "")))["node"]
            if not (inner := node.get("contentDocument")):
                return ""
            found = await send("DOM.resolveNode", backendNodeId=inner["backendNodeId"])
            document = found["object"]["objectId"]
            markup = await call_on(document, _MARKUP, returnByValue=True)
            return f"<div data-frame>{await joined(document, markup.get('value') or [''])}</div>"

        async def joined(document: str, pieces: list[str]) -> str:
            nonlocal left
            if (left := left - len(pieces) + 1) < 0:
                raise RenderFailed(f"the page has more than {MAX_FRAMES} frames with no URL")
            html = pieces[0]
            for number, piece in enumerate(pieces[1:]):
                with suppress(BrowserError):  # the page has removed the frame meanwhile
                    html += await content(document, number)
                html += piece
            return html

        if len(pieces) == 1:
            return pieces[0]
        top = (await send("Runtime.evaluate", expression="document"))["result"]["objectId"]
        html = await joined(top, pieces)
        if self.session.ended:
            raise BrowserError(self.session.ended)
        return html

    async def screenshot(self) -> bytes:
        size = (await self.session.send("Page.getLayoutMetrics"))["cssContentSize"]
        height = min(max(size["height"], HEIGHT), MAX_SCREENSHOT_HEIGHT)
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": height, "scale": 1}
        shot = await self.session.send(
            "Page.captureScreenshot", clip=clip, captureBeyondViewport=True
        )
        return b64decode(shot["data"])

    async def clear(self) -> None:
        """End the page, with its timers, frames and workers."""
        await self.call("forget")
        await self.session.send("Page.navigate", url="about:blank")
        await self.session.send("Runtime.evaluate", expression="0")  # it may hang as it unloads
        self.frames = {self.id}

    async def is_alive(self) -> bool:
        with suppress(BrowserError, TimeoutError):
            async with asyncio.timeout(1):  # the news of a crash may still be on its way
                await self.session.send("Runtime.evaluate", expression="0")
        return not self.session.ended

    def _on_end(self, reason: str) -> None:
        if self.traffic:
            self.traffic.fail(RenderFailed(reason))

    def _to_traffic(self, handle: Callable[[Traffic, Message], None]) -> Callable[[Message], None]:
        return lambda event: handle(self.traffic, event) if self.traffic else None

    def _on_popup(self, _: Message) -> None:
        self.has_popups = True

    def _on_dialog(self, event: Message) -> None:
        if not self.page:  # Playwright dismisses those of its own, unless `act` listens
            self._dismissal = asyncio.create_task(self._dismiss(event["type"]))

    async def _dismiss(self, kind: str) -> None:
        with suppress(BrowserError):
            await self.session.send("Page.handleJavaScriptDialog", accept=kind == "beforeunload")
