"""Which hosts a crawl may visit."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable
from functools import lru_cache

from crawler import urls


class Scope:
    """`allowed_domains`: these hosts and their subdomains, or any host if there are none.

    A `site` is narrower: the host and port of that URL, with or without `www.`.
    """

    def __init__(self, allowed: Iterable[str] | None, site: str | None = None) -> None:
        self._site = site and _site_of(urls.locate(site)[0])
        names = [allowed] if isinstance(allowed, str) else allowed or ()
        self._allowed = frozenset(map(urls.host_name, names))
        self._parents = tuple(f".{name}" for name in self._allowed)

    def allows(self, origin: str, host: str) -> bool:
        if self._site:
            return _site_of(origin) == self._site
        allowed = self._allowed
        return not allowed or host in allowed or host.endswith(self._parents)


def _site_of(origin: str) -> str:
    return origin.partition("://")[2].removeprefix("www.")


@lru_cache(maxsize=4096)
def is_private(host: str) -> bool:
    """Whether an address, or the name localhost, lies off the public internet."""
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.rpartition(".")[2] == "localhost"
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return not address.is_global or address.is_multicast
