"""What counts as a password, and as a login."""

from __future__ import annotations

import re
from typing import Protocol
from urllib.parse import unquote_plus, urlsplit

_READ = 2**16  # bytes of a body
_FIELD = re.compile(r'(?:^|[?&])([^&=?]{1,200})=|"([^"]{1,200})"\s*:|name="([^"]{1,200})"')
_PASSWORD_INPUT = re.compile(rb"""TYPE\s*=\s*["']?PASSWORD""")
_PASSWORD = re.compile(
    r"pass(w|phrase|code)|pwd|(?<!by)(?<!com)pass(_?key)?(?![a-z_-])|(?<![a-z])pw(?![a-z])",
    re.IGNORECASE,
)
# A program logs in with these, and so does a second step.
_PROOF = re.compile(
    rf"{_PASSWORD.pattern}|grant_type|secret(_?key)?(?![a-z_-])|(?<![a-z])otp(?![a-z])",
    re.IGNORECASE,
)
_NEW_PASSWORD = re.compile(r"new|confirm|repeat|again|retype|(pass[a-z]*|pwd?)_?2$", re.IGNORECASE)
_SIGN_UP_PATH = re.compile(r"/(register|registration|sign[-_]?up|users)(\.\w+)?/?$", re.IGNORECASE)
_LOGIN_PATH = re.compile(
    r"(log|sign)[-_]?(in|on)(?![a-z])|security_check"
    r"|(auth|authenticate|authentication|token|sessions?)(\.\w+)?/?$",
    re.IGNORECASE,
)
_LOGIN_LINK = re.compile(
    r"(?<![a-z])(log.?[io]n|sign.?[io]n|o?auth|sso|magic)(?![a-z])|[?&](user|account|email)",
    re.IGNORECASE,
)
# A button or an action: `do=login`.
_LOGIN_VALUE = re.compile(rb"=(client)?(log|sign)(\+|%20|-|_)?(in|on)(&|$)", re.IGNORECASE)
_PART_OF_A_LOGIN = re.compile(
    r"user|mail|log_?[io]n|account|client|scope|token|[cx]srf|nonce|captcha|remember|next|redirect"
    r"|return|submit|commit|^(name|id|key|utf8|__.*)$",
    re.IGNORECASE,
)


class Sent(Protocol):
    @property
    def url(self) -> str: ...

    @property
    def body(self) -> bytes: ...


def has_password_input(page: bytes) -> bool:
    # Most pages lack the word, and `rfind` of capitals is the quickest way to tell that.
    return (page := page.upper()).rfind(b"PASSWORD") > 0 and bool(_PASSWORD_INPUT.search(page))


def is_password(name: str) -> bool:
    return bool(_PASSWORD.search(name))


def mentions_password(body: bytes) -> bool:
    """For a body of any syntax, where a false alarm costs little."""
    return bool(_PROOF.search(body.decode(errors="replace")))


def may_be_login_link(path: str) -> bool:
    """Whether a GET of it may log in. `path` includes the query."""
    return bool(_LOGIN_LINK.search(path))


def field_names(request: Sent) -> list[str]:
    query, body = urlsplit(request.url).query, request.body[:_READ].decode(errors="replace")
    found = _FIELD.findall(query) + _FIELD.findall(body)
    return [unquote_plus("".join(groups)) for groups in found]


def sends_password(request: Sent) -> bool:
    return bool(request.body) and any(map(_PROOF.search, field_names(request)))


def is_login(request: Sent) -> bool:
    """It may be sent again, unlike an order with an API secret or a form that sets a password."""
    names, url = field_names(request), urlsplit(request.url)
    passwords = list(filter(_PROOF.search, names))
    if not request.body or _SIGN_UP_PATH.search(url.path):
        return False
    if any(map(_NEW_PASSWORD.search, passwords)):
        return False
    if _LOGIN_PATH.search(url.path) or _LOGIN_VALUE.search(request.body):
        return bool(passwords) or "p" in names
    return bool(passwords) and all(
        name in passwords or _PART_OF_A_LOGIN.search(name) for name in names
    )
