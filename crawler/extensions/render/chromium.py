"""Starts and stops a Chromium that has no network of its own."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import socket
import subprocess
import sys
import time
from typing import Any

import psutil

from crawler.config.models import BrowserSettings
from crawler.extensions.render import nobody
from crawler.extensions.render.devtools import BrowserError, Connection
from crawler.extensions.render.finding import find_browser
from crawler.extensions.render.profiles import Profile, remove_abandoned_profiles
from crawler.model.errors import CrawlError

# The browser has grown once its processes hold this much unshared memory.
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
    "--disable-breakpad",
    "--disable-component-extensions-with-background-pages",
    "--disable-default-apps",
    "--disable-extensions",
    "--disable-field-trial-config",
    "--metrics-recording-only",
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
    # These call home, change URLs or get in the way of DevTools.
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
_UNATTENDED = (
    "--headless",
    "--remote-debugging-pipe",
    "--no-startup-window",
    # No tab is in front, and none may be slowed down for that.
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-ipc-flooding-protection",
    # Nobody is there to answer.
    "--disable-hang-monitor",
    "--disable-popup-blocking",
    "--disable-prompt-on-repost",
    "--disable-search-engine-choice-screen",
    "--no-default-browser-check",
    "--password-store=basic",
    "--use-mock-keychain",
    "--mute-audio",
    # A desktop with a mouse, and with WebGL, on any machine.
    "--blink-settings=primaryHoverType=2,availableHoverTypes=2,"
    "primaryPointerType=4,availablePointerTypes=4",
    "--allow-pre-commit-input",
    "--enable-unsafe-swiftshader",
    "--force-color-profile=srgb",
    "--hide-scrollbars",
    "--disable-dev-shm-usage",  # Docker's is tiny
)
# The browser reads commands from descriptor 3, and answers on 4.
_WITH_PIPE = ("/bin/sh", "-c", 'exec "$@" 3<&0 4>&0 </dev/null', "sh")
_NO_SANDBOX = (
    "sandboxing failed",
    "No usable sandbox",
    "Failed to move to new namespace",
    "SUID sandbox",
)

log = logging.getLogger("crawler")


class Chromium:
    """One launch. If the crawl is killed, the browser sees its pipe close and ends."""

    def __init__(self, settings: BrowserSettings) -> None:
        self._settings = settings
        self._profile: Profile | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: Connection | None = None
        self._memory, self._measured_at = 0, 0.0

    async def start(self) -> Connection:
        """Raises CrawlError if it does not start. In any case it must be closed."""
        path = await asyncio.to_thread(find_browser, self._settings)
        try:
            if sys.platform == "win32":
                raise OSError("on Windows, crawl under WSL")
            return await self._start(path)
        except (BrowserError, OSError) as error:
            raise CrawlError(f"the browser {path} did not start: {self._cause(error)}") from None

    def has_grown(self) -> bool:
        if self._process and (now := time.monotonic()) >= self._measured_at + _MEASURE_EVERY:
            self._memory, self._measured_at = _unshared_memory(self._process.pid), now
        return self._memory > BASE_MEMORY + MEMORY_PER_PAGE * self._settings.pages

    async def close(self) -> None:
        await self._end()
        profile, self._profile = self._profile, None
        if profile:
            await asyncio.to_thread(profile.remove)

    async def _start(self, path: str) -> Connection:
        await asyncio.to_thread(remove_abandoned_profiles)
        profile = self._profile = Profile.create()
        options: dict[str, Any] = {"env": dict(os.environ)}
        if is_root := os.geteuid() == 0:
            options = nobody.hand_over(profile.folder, profile.user_data)
            path = await asyncio.to_thread(nobody.reachable_program, path, profile.folder)
        options["env"]["BREAKPAD_DUMP_LOCATION"] = str(profile.folder / "home" / "crashes")
        command = [path, *_UNATTENDED, *_NO_NETWORK, *QUIET_FLAGS]
        try:
            return await self._launch(profile, command, options)
        except BrowserError:
            await self._end()
            # A user's own files would lie open to the pages. `nobody` has none.
            if not (is_root and self._lacks_sandbox()):
                raise
        log.warning("this system allows the browser no sandbox, so pages run without, as `nobody`")
        return await self._launch(profile, [*command, "--no-sandbox"], options)

    async def _launch(
        self, profile: Profile, command: list[str], options: dict[str, Any]
    ) -> Connection:
        ours, its = socket.socketpair()
        with its, profile.log.open("wb") as output:
            _, self._connection = await asyncio.get_running_loop().create_unix_connection(
                Connection, sock=ours
            )
            self._process = subprocess.Popen(
                [*_WITH_PIPE, *command, f"--user-data-dir={profile.user_data}"],
                stdin=its.fileno(),
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C is for us, who let it finish its pages
                **options,
            )
        await self._connection.root.send("Browser.getVersion")
        profile.note_socket()
        return self._connection

    async def _end(self) -> None:
        connection, process = self._connection, self._process
        self._connection, self._process, self._memory = None, None, 0
        if connection:
            connection.close()
        if process:
            try:
                await asyncio.to_thread(process.wait, _TIME_TO_CLOSE)
            except subprocess.TimeoutExpired:
                process.kill()
                await asyncio.to_thread(process.wait)

    def _output(self) -> str:
        has_log = self._profile and self._profile.log.exists()
        return self._profile.log.read_text(errors="replace") if self._profile and has_log else ""

    def _lacks_sandbox(self) -> bool:
        return any(sign in self._output() for sign in _NO_SANDBOX)

    def _cause(self, error: Exception) -> str:
        if self._lacks_sandbox():
            return (
                "it cannot make its sandbox; allow it user namespaces, or install chromium-sandbox"
            )
        lines = self._output().strip().splitlines() or [str(error)]
        # After a fatal error, its crash reporter has the last word.
        return next((line for line in lines if ":FATAL:" in line), lines[-1])[:300]


def _unshared_memory(pid: int) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in (browser := psutil.Process(pid)), *browser.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                memory = process.memory_info()
                total += memory.rss - getattr(memory, "shared", 0)
    return total
