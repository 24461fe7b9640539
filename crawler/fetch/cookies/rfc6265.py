"""Cookies by RFC 6265bis. Values go back byte for byte, which the libraries' jars do not do."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from functools import cache
from typing import Any

from msgspec import Struct

from crawler.model import urls

MAX_SIZE = 8192

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_AGE = re.compile(r"-?[0-9]+")
_MAX_AGE = 400 * 86400
_DATE_PRECISION = 2  # a Date that is behind by fewer seconds shows no wrong clock
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE_DELIMITERS = re.compile(r"[\t\x20-\x2f\x3b-\x40\x5b-\x60\x7b-\x7e]+")
_DATE_PARTS = {  # in the order in which a token is tried
    "time": re.compile(r"(\d\d?):(\d\d?):(\d\d?)(?!\d)", re.ASCII),
    "day": re.compile(r"\d\d?(?!\d)", re.ASCII),
    "month": re.compile("|".join(_MONTHS), re.ASCII | re.IGNORECASE),
    "year": re.compile(r"\d{2,4}(?!\d)", re.ASCII),
}


class Cookie(Struct, omit_defaults=True, gc=False):
    name: str
    value: str
    domain: str
    path: str = "/"
    host_only: bool = True
    secure: bool = False
    expires: float | None = None
    http_only: bool = False

    def expired(self, now: float) -> bool:
        return self.expires is not None and self.expires <= now

    def applies_to(self, host: str, path: str, secure: bool, now: float) -> bool:
        """For a host that is its domain, or is under it."""
        return (
            (self.domain == host or not self.host_only)
            and (secure or not self.secure)
            and (path == self.path or path.startswith(self.path.removesuffix("/") + "/"))
            and not self.expired(now)
        )


def parse_set_cookie(
    header: str, host: str, path: str, now: float, date: str | None = None
) -> Cookie | None:
    """The cookie that a header sets, or None if a browser would refuse it.

    `date` is the answer's Date header, by which `Expires` is measured.
    """
    pair, *rest = header.split(";")
    name, equals, value = (part.strip(" \t") for part in pair.partition("="))
    if not equals:
        name, value = "", name
    if not (name or value) or len(pair) > MAX_SIZE or _CONTROL.search(header):
        return None
    pairs = [(k.strip().lower(), v.strip()) for k, _, v in (a.partition("=") for a in rest)]
    attributes = dict(pairs)
    cookie = Cookie(name, value, host, secure="secure" in attributes)
    cookie.http_only = "httponly" in attributes
    cookie.path = attributes.get("path", "")
    if not cookie.path.startswith("/"):
        cookie.path = path.rpartition("/")[0] or "/"
    if domain := attributes.get("domain", "").removeprefix(".").lower():
        if domain not in urls.with_parents(host):
            return None
        if domain != host and _suffixes().is_public(domain):
            return None
        cookie.domain, cookie.host_only = domain, urls.is_address(host)
    cookie.expires = _expiry(pairs, now, date)
    return cookie if _lives_up_to_its_name(cookie, attributes) else None


def _lives_up_to_its_name(cookie: Cookie, attributes: dict[str, str]) -> bool:
    name = (cookie.name or cookie.value).lower()
    if not name.startswith(("__secure-", "__host-")):
        return True
    is_for_whole_host = cookie.host_only and "path" in attributes and cookie.path == "/"
    return bool(cookie.name) and cookie.secure and (is_for_whole_host or name.startswith("__s"))


def _expiry(attributes: list[tuple[str, str]], now: float, date: str | None) -> float | None:
    """Max-Age beats Expires. Of each, the last that can be read counts."""
    for name, value in reversed(attributes):
        if name == "max-age" and _AGE.fullmatch(value):
            return now + max(0, min(float(value), _MAX_AGE))
    for name, value in reversed(attributes):
        if name == "expires" and (expires := parse_cookie_date(value)) is not None:
            sent_at = parse_cookie_date(date) if date else None
            if sent_at is not None and not 0 <= now - sent_at < _DATE_PRECISION:
                expires += now - sent_at
            # In whole days, so that a cookie which is set again need not be saved again.
            return min(expires, now - now % 86400 + _MAX_AGE)
    return None


def parse_cookie_date(text: str) -> float | None:
    """By RFC 6265 section 5.1.1: the parts come in any order, and the zone is always UTC."""
    found: dict[str, re.Match[str]] = {}
    for token in _DATE_DELIMITERS.split(text):
        for part, pattern in _DATE_PARTS.items():
            if part not in found and (match := pattern.match(token)):
                found[part] = match
                break
    if len(found) < len(_DATE_PARTS):
        return None
    year, day = int(found["year"][0]), int(found["day"][0])
    if year < 100:
        year += 1900 if year >= 70 else 2000
    month = _MONTHS.index(found["month"][0].lower()) + 1
    hour, minute, second = map(int, found["time"].groups())
    try:
        date = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
    except ValueError:
        return None
    return date.timestamp() if year >= 1601 else None


def is_trustworthy(url: str, host: str) -> bool:
    """Whether a Secure cookie may come from it."""
    is_loopback = host == "[::1]" or (host.startswith("127.") and urls.is_address(host))
    return url.startswith("https:") or is_loopback or f".{host}".endswith(".localhost")


def is_same_site(host: str, other: str) -> bool:
    """Whether two hosts belong to one registered domain."""
    if host == other or urls.is_address(host) or urls.is_address(other):
        return host == other
    return bool((_suffixes().privatesuffix(host) or host) == _suffixes().privatesuffix(other))


@cache
def _suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()
