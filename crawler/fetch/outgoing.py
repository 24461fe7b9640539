"""What a request asks to have sent, before its identity and its domain add theirs."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence

from msgspec import Struct

WantsBody = Callable[[Mapping[str, str]], bool]


class Outgoing(Struct):
    url: str
    body: bytes
    headers: dict[str, str] | None
    cookies: dict[str, str]  # they win over the jar's, and are not kept
    referer: str | None
    timeout: float | None
    wants_body: WantsBody | None  # asked with the answer's headers; None always does
    proxy: str | None = None  # a URL, in place of the permit's identity
    login: str | None = None  # the Authorization header, unless it has one
    uses_jar: bool = True
    set_cookies: Sequence[str] = ()  # put in the jar first, as if its URL had set them
    handled_statuses: Container[int] = ()  # other than 2xx, that reach the callback
