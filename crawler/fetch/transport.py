"""What goes over the wire."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec import Struct
from multidict import CIMultiDict, CIMultiDictProxy

from crawler.config.models import DomainSettings
from crawler.policy.identities import Identity


class RawRequest(Struct):
    """A request as it goes on the wire."""

    method: str
    url: str
    origin: str
    host: str
    headers: CIMultiDict[str]
    body: bytes
    identity: Identity
    rotating: bool
    limits: DomainSettings
    timeout: float
    wants_body: Callable[[Mapping[str, str]], bool] | None = None
    first_bytes: int | None = None  # read this much, and leave the rest
    save_to: Path | None = None
    is_first_contact: bool = False

    @property
    def is_relayed(self) -> bool:
        """Whether an HTTP proxy reads it and passes it on, with no tunnel."""
        proxy = self.identity.proxy
        return proxy is not None and not proxy.socks and self.url.startswith("http:")


class RawResponse(Struct):
    status: int
    headers: CIMultiDictProxy[str]
    body: bytes = b""
    path: Path | None = None
    private: bool = False  # it came from a private address
