"""Which hosts belong to one site, by the public suffix list."""

from __future__ import annotations

from functools import cache
from typing import Any

from crawler.model import urls


def site_of(host: str) -> str:
    """A host's registrable domain, or the host itself if it has none."""
    if host.count(".") < 2 or urls.is_address(host):  # spares loading the list
        return host
    return _suffixes().privatesuffix(host) or host


@cache
def _suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()
