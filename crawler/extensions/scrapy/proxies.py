"""The proxy that a Scrapy request names, whose password must reach neither the job nor the site."""

from __future__ import annotations

import re
from base64 import b64decode
from typing import Any
from urllib.parse import quote

import scrapy

from crawler.config.proxy_list import parse_proxy

HEADER = "Proxy-Authorization"

# Projects also keep proxies under keys of their own, and pass them on in cb_kwargs.
_LOGIN = re.compile(r"://[^/\s'\"]*:[^/\s'\"]*@|prox[^{}]*\{[^{}]*'password'", re.IGNORECASE)


def has_password(request: scrapy.Request, values: Any) -> bool:
    """`values` are all that would be stored of the request."""
    if HEADER in request.headers or _LOGIN.search(repr(values)):
        return True
    try:
        return bool((proxy := request.meta.get("proxy")) and parse_proxy(str(proxy)).password)
    except ValueError:
        return True  # a mistyped one may hold it all the same


def proxy_url(request: scrapy.Request) -> str | None:
    """`meta["proxy"]`, with the login that many middlewares give in a header."""
    if not (url := request.meta.get("proxy")):
        return None
    scheme, _, login = (request.headers.get(HEADER) or b"").partition(b" ")
    if scheme.lower() != b"basic" or "@" in url:
        return str(url)
    user, _, password = b64decode(login, altchars=b"-_").decode("latin-1").partition(":")
    protocol, _, address = url.rpartition("://")
    return f"{protocol or 'http'}://{quote(user, safe='')}:{quote(password, safe='')}@{address}"
