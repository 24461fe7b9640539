"""Tells a login, which may be sent again, from an action that carries a password."""

from __future__ import annotations

import re
from urllib.parse import unquote_plus, urlsplit

from crawler.model.spec import Spec
from crawler.spider.request import Request

_READ = 2**16  # bytes of a body
_FIELD = re.compile(r'(?:^|[?&])([^&=?]{1,200})=|"([^"]{1,200})"\s*:|name="([^"]{1,200})"')
_PASSWORD = re.compile(
    r"pass(w|phrase|code)|pwd|grant_type|((?<!by)(?<!com)pass|secret)(_?key)?(?![a-z_-])"
    r"|(?<![a-z])(pw|otp)(?![a-z])",
    re.IGNORECASE,
)
_NEW_PASSWORD = re.compile(r"new|confirm|repeat|again|retype|(pass[a-z]*|pwd?)_?2$", re.IGNORECASE)
_SIGN_UP_PATH = re.compile(r"/(register|registration|sign[-_]?up|users)(\.\w+)?/?$", re.IGNORECASE)
_LOGIN_PATH = re.compile(
    r"(log|sign)[-_]?(in|on)(?![a-z])|security_check"
    r"|(auth|authenticate|authentication|token|sessions?)(\.\w+)?/?$",
    re.IGNORECASE,
)
# A button or an action: `do=login`.
_LOGIN_VALUE = re.compile(rb"=(client)?(log|sign)(\+|%20|-|_)?(in|on)(&|$)", re.IGNORECASE)
_PART_OF_A_LOGIN = re.compile(
    r"user|mail|log_?[io]n|account|client|scope|token|[cx]srf|nonce|captcha|remember|next|redirect"
    r"|return|submit|commit|^(name|id|key|utf8|__.*)$",
    re.IGNORECASE,
)


def field_names(request: Request | Spec) -> list[str]:
    query, body = urlsplit(request.url).query, request.body[:_READ].decode(errors="replace")
    found = _FIELD.findall(query) + _FIELD.findall(body)
    return [unquote_plus("".join(groups)) for groups in found]


def sends_password(request: Request | Spec) -> bool:
    return bool(request.body) and any(map(_PASSWORD.search, field_names(request)))


def is_login(request: Request | Spec) -> bool:
    """An order with an API secret is none, and nor is a form that sets a password."""
    names, url = field_names(request), urlsplit(request.url)
    passwords = list(filter(_PASSWORD.search, names))
    if not request.body or _SIGN_UP_PATH.search(url.path):
        return False
    if any(map(_NEW_PASSWORD.search, passwords)):
        return False
    if _LOGIN_PATH.search(url.path) or _LOGIN_VALUE.search(request.body):
        return bool(passwords) or "p" in names
    return bool(passwords) and all(
        name in passwords or _PART_OF_A_LOGIN.search(name) for name in names
    )
