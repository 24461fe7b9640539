"""The proxy that HTTPS_PROXY and its kin name, and the hosts that NO_PROXY exempts."""

from __future__ import annotations

import contextlib
import functools
import ipaddress
import logging
import os
import re
from dataclasses import replace

from crawler.config.proxy_list import Proxy, parse_proxy
from crawler.model import urls
from crawler.model.errors import UsageError


def _variable(name: str) -> str | None:
    """The spelling that is in force. Lower case wins, as it does for curl."""
    spelling = next((one for one in (name, name.upper()) if one in os.environ), None)
    return spelling if spelling and os.environ[spelling].strip() else None


def proxy_variables() -> list[str]:
    return list(filter(None, map(_variable, ("https_proxy", "http_proxy", "all_proxy"))))


@functools.cache
def warn_once(notice: str | None) -> None:
    if notice:
        logging.getLogger("crawler").warning("%s", notice, extra={"event": "unused_proxy"})


def environment_proxy() -> Proxy | None:
    """If only one scheme has a proxy, it serves both, so that nothing goes direct."""
    secure, plain = _proxy_for("https"), _proxy_for("http")
    if secure and plain and secure != plain:
        return replace(secure, for_http=plain)
    return secure or plain


def _proxy_for(scheme: str) -> Proxy | None:
    name = _variable(f"{scheme}_proxy") or _variable("all_proxy")
    try:
        return parse_proxy(os.environ[name]) if name else None
    except ValueError as error:
        raise UsageError(f"the environment variable {name}: {error}") from None


class NoProxy:
    """Host names with their subdomains, addresses, networks, or `*`. A port is left out."""

    def __init__(self) -> None:
        name = _variable("no_proxy")
        entries = re.findall(r"[^,;\s]+", os.environ[name]) if name else []
        self._everything = "*" in entries
        self.hosts: set[str] = set()
        self._networks: list[ipaddress.IPv4Network | ipaddress.IPv6Network] = []
        for entry in entries:
            if with_port := re.fullmatch(r"(\[.*\]|[^:]*):\d+", entry):
                entry = with_port[1]
            try:
                self._networks.append(ipaddress.ip_network(entry.strip("[]"), strict=False))
            except ValueError:
                with contextlib.suppress(ValueError):  # other programs' forms, such as <local>
                    self.hosts.add(urls.host_name(entry.lstrip("*.")))

    def covers(self, host: str) -> bool:
        if self._everything or not self.hosts.isdisjoint(urls.with_parents(host)):
            return True
        try:
            address = ipaddress.ip_address(host.strip("[]"))
        except ValueError:
            return False
        return any(address in network for network in self._networks)
