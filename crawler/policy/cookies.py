"""Cookies by RFC 6265. Values go back byte for byte, which the libraries' jars do not do."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from http.cookiejar import http2time  # type: ignore[attr-defined]
from typing import Any

from msgspec import Struct

from crawler import urls

MAX_SIZE = 8192

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class Cookie(Struct, omit_defaults=True, gc=False):
    name: str
    value: str
    domain: str
    path: str = "/"
    host_only: bool = True
    secure: bool = False
    expires: float | None = None

    def expired(self, now: float) -> bool:
        return self.expires is not None and self.expires <= now


def parse_set_cookie(header: str, host: str, path: str, now: float) -> Cookie | None:
    """The cookie that a header sets, or None if a browser would refuse it."""
    pair, *rest = header.split(";")
    name, equals, value = (part.strip(" \t") for part in pair.partition("="))
    if not equals:
        name, value = "", name
    if not (name or value) or len(pair) > MAX_SIZE or _CONTROL.search(header):
        return None
    attributes = {k.strip().lower(): v.strip() for k, _, v in (a.partition("=") for a in rest)}
    cookie = Cookie(name, value, host, secure="secure" in attributes)
    cookie.path = attributes.get("path", "")
    if not cookie.path.startswith("/"):
        cookie.path = path.rpartition("/")[0] or "/"
    if domain := attributes.get("domain", "").removeprefix(".").lower():
        if domain not in urls.with_parents(host):
            return None
        if domain != host and _suffixes().is_public(domain):
            return None
        cookie.domain, cookie.host_only = domain, False
    if re.fullmatch(r"-?[0-9]{1,18}", age := attributes.get("max-age", "")):
        cookie.expires = now + int(age)
    elif date := attributes.get("expires"):
        cookie.expires = _expiry(date)
    return cookie


def _expiry(date: str) -> float | None:
    if re.search(r"[ -](1[0-8]|19[0-6]|0[0-9])[0-9][0-9] ", date):
        return 0.0  # before the epoch, which the parser cannot express
    try:
        seconds = http2time(date)
    except (ValueError, OverflowError):
        return None
    return None if seconds is None else float(seconds)


def cookies_for(
    cookies: Iterable[Cookie], host: str, path: str, secure: bool, now: float
) -> list[tuple[str, str]]:
    """The names and values to send, longest path first."""
    matching = [
        cookie
        for cookie in cookies
        if (cookie.domain == host or not cookie.host_only)
        and (secure or not cookie.secure)
        and not cookie.expired(now)
        and (path == cookie.path or path.startswith(cookie.path.removesuffix("/") + "/"))
    ]
    matching.sort(key=lambda cookie: -len(cookie.path))
    return [(cookie.name, cookie.value) for cookie in matching]


@cache
def _suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()
