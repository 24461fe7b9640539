"""Which hosts and pages a crawl may visit."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable
from functools import lru_cache

from crawler.model import urls
from crawler.model.task import Task
from crawler.scheduler.outcomes import Skip


class Scope:
    """`allowed_domains`: these hosts and their subdomains, or any host if there are none."""

    def __init__(self, allowed: Iterable[str] | None) -> None:
        names = [allowed] if isinstance(allowed, str) else allowed or ()
        self._allowed = frozenset(map(urls.host_name, names))
        self._parents = tuple(f".{name}" for name in self._allowed)

    def allows(self, origin: str, host: str) -> bool:
        allowed = self._allowed
        return not allowed or host in allowed or host.endswith(self._parents)

    def refuses_hop(self, task: Task, url: str) -> str | None:
        """The reason for which a request is skipped if it is redirected to this URL."""
        return None if self.allows(*urls.locate(url)) else "offsite"

    def leaves_out(self, task: Task) -> Skip | None:
        """Why a request that was queued under another scope is no longer wanted."""
        return None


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
