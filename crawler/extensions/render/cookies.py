"""Keeps a browser context's cookies and the job's the same, whichever side changes one."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from crawler.extensions.render.devtools import BrowserError
from crawler.extensions.render.visit import BrowserCookies
from crawler.fetch.cookies.jar import Jar
from crawler.fetch.cookies.rfc6265 import Cookie, parse_set_cookie
from crawler.model import urls
from crawler.spider.response import Response

Key = tuple[str, bool, str, str]  # domain, whether it is host-only, path and name


class CookieSync:
    """`synced` has each cookie as both sides last had it, so a difference shows who changed it."""

    def __init__(self, jar: Jar, now: Callable[[], float]) -> None:
        self._jar, self._now = jar, now
        self._lock = asyncio.Lock()

    async def sync(self, browser: BrowserCookies, host: str, owner: str) -> None:
        async with self._lock:
            synced: dict[Key, Cookie] = browser.synced
            before, now = dict(synced), self._now()
            found = await _read(browser)
            for key in found.keys() | before.keys():
                old, new = before.get(key), found.get(key)
                if synced.get(key) is old and _value(old) != _value(new):
                    cookie = new or replace(before[key], expires=0)
                    (await self._jar.open(cookie.domain, owner)).put(cookie, now)
                    _note(synced, key, new)

            held = {_key(one): one for one in (await self._jar.open(host, owner)).all(now)}
            domains = urls.with_parents(host)
            changes = [one for key, one in held.items() if _value(found.get(key)) != one.value]
            changes += [
                replace(one, expires=1)
                for key, one in found.items()
                if key not in held and one.domain in domains
            ]
            if changes:
                await _write(browser, changes)
                found = await _read(browser)  # one that it refused must not look removed later
                for key in map(_key, changes):
                    _note(synced, key, found.get(key))

    def passed_on(self, browser: BrowserCookies, response: Response) -> None:
        """Note cookies that both sides are given, so that a script's change of them is seen."""
        host, path = urls.locate(response.url)[1], "/" + response.url.split("/", 3)[3]
        for header in response.headers.getall("Set-Cookie"):
            cookie = parse_set_cookie(header, host, path.partition("?")[0], self._now())
            if cookie and _key(cookie) in browser.synced:  # a new one may yet be refused
                _note(browser.synced, _key(cookie), None if cookie.expired(self._now()) else cookie)


async def _read(browser: BrowserCookies) -> dict[Key, Cookie]:
    cookies = (
        Cookie(
            one["name"],
            one["value"],
            one["domain"].lstrip("."),
            one["path"],
            host_only=not one["domain"].startswith("."),
            secure=one["secure"],
            expires=one["expires"] if one["expires"] > 0 else None,
            http_only=one["httpOnly"],
        )
        for one in await browser.get()
    )
    return {_key(cookie): cookie for cookie in cookies}


async def _write(browser: BrowserCookies, cookies: list[Cookie]) -> None:
    # Bytes that are not UTF-8 cannot be given to the browser; our client still sends them.
    given = [_for_browser(one) for one in cookies if (one.name + one.value).isprintable()]
    try:
        await browser.set(given)
    except BrowserError:  # one that the browser refuses fails them all
        for one in given:
            with contextlib.suppress(BrowserError):
                await browser.set([one])


def _for_browser(cookie: Cookie) -> dict[str, Any]:
    is_one_host = cookie.host_only or urls.is_address(cookie.domain)
    return {
        "name": cookie.name,
        "value": cookie.value,
        "domain": cookie.domain if is_one_host else f".{cookie.domain}",
        "path": cookie.path,
        "secure": cookie.secure,
        "httpOnly": cookie.http_only,
    } | ({"expires": min(cookie.expires, 2**32)} if cookie.expires else {})


def _key(cookie: Cookie) -> Key:
    is_one_host = cookie.host_only or urls.is_address(cookie.domain)
    return cookie.domain, is_one_host, cookie.path, cookie.name


def _value(cookie: Cookie | None) -> str | None:
    return cookie.value if cookie else None


def _note(synced: dict[Key, Cookie], key: Key, cookie: Cookie | None) -> None:
    if cookie:
        synced[key] = cookie
    else:
        synced.pop(key, None)
