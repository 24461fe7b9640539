"""The `user:password@` of start URLs. Each serves its own origin, and no other."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterable
from urllib.parse import unquote_to_bytes

from crawler.model import urls

Logins = dict[str, str]  # the Authorization header for each origin


def logins_of(start_urls: Iterable[str]) -> Logins:
    """Raises a ValueError if an origin is given two."""
    logins: Logins = {}
    for url in start_urls:
        if login := login_of(url):
            origin, (user, _, password) = urls.locate(url)[0], login.partition(":")
            header = f"Basic {b64encode(unquote_to_bytes(f'{user}:{password}')).decode()}"
            if logins.setdefault(origin, header) != header:
                raise ValueError(f"the start URLs give {origin} two logins; run a job for each")
    return logins


def login_of(url: str) -> str:
    """What a clean URL has before the `@` of its host."""
    return url.split("/", 3)[2].rpartition("@")[0]


def with_login(url: str, login: str) -> str:
    """A clean URL with another login, or with none if that is empty."""
    scheme, _, authority, rest = url.split("/", 3)
    return f"{scheme}//{login and f'{login}@'}{authority.rpartition('@')[2]}/{rest}"
