"""Finds the browser, or says how to install what is missing."""

from __future__ import annotations

import functools
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from crawler.config.models import BrowserSettings
from crawler.model.errors import UsageError
from crawler.model.extras import need_extra

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_INSTALL = "playwright install chromium"


def find_browser(settings: BrowserSettings) -> str:
    """The path of the program to launch."""
    need_extra("rendering", "browser", "playwright", "wsproto")
    if settings.path:
        if found := shutil.which(Path(settings.path).expanduser()):
            return str(Path(found).absolute())
        raise UsageError(
            f'browser.path is "{settings.path}", which is not a program; '
            f"correct it, or remove it and run: {_INSTALL}"
        )
    if found := next(filter(None, map(shutil.which, _PROGRAMS)), None):
        return found
    if found := shutil.which(_playwrights_path()):
        return found
    raise UsageError(
        "rendering needs Chrome or Chromium, and neither is on PATH; "
        f"name one in browser.path, or run: {_INSTALL}"
    )


@functools.cache
def _playwrights_path() -> str:
    from playwright.sync_api import sync_playwright

    def ask() -> str:
        with sync_playwright() as playwright:
            return playwright.chromium.executable_path

    # The synchronous API refuses a thread that runs an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(ask).result()
