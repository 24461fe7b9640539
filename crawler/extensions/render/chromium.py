"""Starts and stops a Chromium that has no network of its own."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
import time

import psutil
from playwright.async_api import Browser, Error, Playwright, async_playwright

from crawler.config.models import BrowserSettings
from crawler.extensions.render.finding import find_browser
from crawler.extensions.render.profiles import Profile, remove_abandoned_profiles
from crawler.model.errors import CrawlError

# The browser has grown once its processes, and Playwright's, hold this much unshared memory.
BASE_MEMORY = 512 * 2**20
MEMORY_PER_PAGE = 256 * 2**20  # for each of `browser.pages`
_MEASURE_EVERY = 5.0
_TIME_TO_CLOSE = 5.0

_NO_NETWORK = (
    # No name or address resolves, not even the proxy's, so no other program can become the proxy.
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--proxy-server=http://no-network.invalid",
    "--proxy-bypass-list=<-loopback>",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
)
_NO_BACKGROUND_TRAFFIC = (
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
)
_DISABLED_FEATURES = (
    # Our client guards private addresses. The browser never learns where an answer came from.
    "LocalNetworkAccessChecks",
    # In another process, a sandboxed frame that has no URL could not be read with its page.
    "IsolateSandboxedIframes",
    # These spend CPU on new processes and frames, or on a window that nobody sees.
    "RenderDocument",
    "ProactivelySwapBrowsingInstance",
    "BackForwardCache",
    "SpareRendererForSitePerProcess",
    "WebUIOmniboxPopup",
    "WebUIOmniboxAimPopup",
    "InitialWebUI",
    "WebUIReloadButton",
    "Translate",
    # Chromium reads only the last --disable-features, so this repeats what Playwright turns off.
    "AimEnabled",
    "AvoidCorsURLLoaderRestartOnRedirect",
    "AvoidUnnecessaryBeforeUnloadCheckSync",
    "DestroyProfileOnBrowserClose",
    "HttpsFirstBalancedModeAutoEnable",
    "HttpsUpgrades",
    "LensOverlay",
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "PaintHolding",
    "PreconnectToSearch",
    "ThirdPartyStoragePartitioning",
)
QUIET_FLAGS = (*_NO_BACKGROUND_TRAFFIC, f"--disable-features={','.join(_DISABLED_FEATURES)}")


class Chromium:
    """If the crawl is killed, Playwright's driver sees its pipe close and ends the browser."""

    def __init__(self, settings: BrowserSettings) -> None:
        self._settings = settings
        self._changing = asyncio.Lock()
        self._profile: Profile | None = None
        self._playwright: Playwright | None = None
        self._browser: Browser | None = None
        self._driver: psutil.Process | None = None
        self._memory, self._measured_at = 0, 0.0

    async def browser(self) -> Browser:
        """The running browser, or a new one. Raises CrawlError if none can be started."""
        if self._changing.locked() or not (browser := self._running()):
            # Shielded, because a launch that is cut short leaves a driver that nobody can stop.
            return await asyncio.shield(self._replace())
        return browser

    def has_grown(self) -> bool:
        if self._driver and (now := time.monotonic()) >= self._measured_at + _MEASURE_EVERY:
            self._memory, self._measured_at = _unshared_memory(self._driver), now
        return self._memory > BASE_MEMORY + MEMORY_PER_PAGE * self._settings.pages

    async def close(self) -> None:
        async def in_turn() -> None:
            async with self._changing:
                await self._stop()

        await asyncio.shield(in_turn())

    def _running(self) -> Browser | None:
        if self._browser and self._browser.is_connected():
            # Playwright does not call a browser disconnected when its own driver has died.
            return None if self._driver and not self._driver.is_running() else self._browser
        return None

    async def _replace(self) -> Browser:
        async with self._changing:
            if browser := self._running():
                return browser
            await self._stop()
            path = await asyncio.to_thread(find_browser, self._settings)
            try:
                return await self._launch(path)
            except (Error, OSError, NotImplementedError) as error:
                await self._stop()
                raise CrawlError(f"the browser {path} did not start: {_cause(error)}") from None

    async def _launch(self, path: str) -> Browser:
        await asyncio.to_thread(remove_abandoned_profiles)
        profile = self._profile = Profile.create()
        self._playwright = await async_playwright().start()
        # Only a persistent context lets us say where the profile is. No page is rendered in it.
        context = await self._playwright.chromium.launch_persistent_context(
            profile.user_data,
            executable_path=path,
            args=[*_NO_NETWORK, *QUIET_FLAGS],
            artifacts_dir=profile.folder / "artifacts",
            env={**os.environ, "BREAKPAD_DUMP_LOCATION": str(profile.folder / "crashes")},
            # Chromium cannot make its sandbox as root.
            chromium_sandbox=sys.platform == "win32" or os.geteuid() != 0,
            handle_sigint=False,
        )
        assert context.browser
        profile.note_socket()
        self._driver = await asyncio.to_thread(_driver_of, profile)
        self._browser = context.browser
        return self._browser

    async def _stop(self) -> None:
        playwright, profile, driver = self._playwright, self._profile, self._driver
        self._playwright = self._profile = self._driver = self._browser = None
        self._memory = 0
        if playwright:
            # The driver closes its browser as it ends.
            stopping = asyncio.ensure_future(playwright.stop())
            await asyncio.wait([stopping], timeout=_TIME_TO_CLOSE)
            if driver and not stopping.done():
                with contextlib.suppress(psutil.Error):
                    driver.kill()
        if profile:
            await asyncio.to_thread(profile.remove)


def _driver_of(profile: Profile) -> psutil.Process | None:
    """The child of ours that the browser descends from."""
    for process in profile.processes():
        with contextlib.suppress(psutil.Error):
            for parent in process.parents():
                if parent.ppid() == os.getpid():
                    return parent
    return None


def _unshared_memory(driver: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in driver, *driver.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                memory = process.memory_info()
                total += memory.rss - getattr(memory, "shared", 0)
    return total


def _cause(error: Exception) -> str:
    """Playwright's message holds the whole command line and log. This keeps what explains it."""
    if isinstance(error, NotImplementedError):  # the selector loop, on Windows
        return "this event loop cannot start programs; on Windows, crawl under WSL"
    if "sandboxing failed" in (text := str(error)) or "No usable sandbox" in text:
        return "it cannot make its sandbox; allow it user namespaces, or install chromium-sandbox"
    complaints = [line.partition("[err] ")[2] for line in text.splitlines() if "[err] " in line]
    return (complaints[-1] if complaints else text.partition("\n")[0])[:300]
