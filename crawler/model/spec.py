"""What a spider asked for, as data. Field names here are part of the job format."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from crawler.model.values import NotRestored, Shape, pack, unpack

READ_SITEMAP = "_read_sitemap"  # the stored callback by which a request for a sitemap is known
READ_ROBOTS = "_read_robots"  # and one for the robots.txt that names sitemaps
SITEMAP_MAX_SIZE = 50 * 2**20  # the protocol's own limit
SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
IDEMPOTENT_METHODS = SAFE_METHODS | {"PUT", "DELETE", "TRACE"}


class RenderSpec(Struct, omit_defaults=True, gc=False):
    """`Render`, as data."""

    wait_for: str | None = None
    scroll: int = 0
    act: str | None = None
    screenshot: bool = False


class Spec(Struct, omit_defaults=True, gc=False):
    """What the spider asked for."""

    url: str
    callback: str | None = None
    errback: str | None = None
    method: str = "GET"
    headers: dict[str, str] | None = None
    body: bytes = b""
    cookies: dict[str, str] | None = None
    meta: dict[str, Any] | None = None
    cb_kwargs: dict[str, Any] | None = None
    priority: int = 0
    delay: float = 0.0
    dont_filter: bool = False
    idempotent: bool | None = None
    idempotency_key: str | None = None
    session: str | None = None
    retry: dict[str, Any] | None = None
    save_as: str | None = None
    timeout: float | None = None
    render: RenderSpec | bool | None = None  # None leaves it to the domain's settings
    content_disposition: bool = False  # the server names the download
    or_http: bool = False  # its https is a guess
    ignores_robots: bool = False
    shapes: dict[str, Shape] | None = None  # of the fields that stand for more than plain JSON

    def put(self, field: str, value: dict[Any, Any]) -> None:
        """Set `meta`, `cb_kwargs`, `headers` or `cookies`."""
        data, shape = pack(value, field)
        setattr(self, field, data)
        if shape:
            self.shapes = (self.shapes or {}) | {field: shape}

    def restored(self, field: str) -> Any:
        """A copy of what was put."""
        return unpack(getattr(self, field), (self.shapes or {}).get(field), field)

    def sent(self, field: str) -> dict[str, str] | None:
        """`headers` or `cookies`, with any bytes that are not UTF-8."""
        fields: dict[str, str] | None = getattr(self, field)
        return self.restored(field) if fields and self.shapes else fields

    def why_not_restored(self) -> str | None:
        try:
            for field in self.shapes or ():
                self.restored(field)
        except NotRestored as error:
            return str(error)
        return None

    @property
    def needs_extension(self) -> bool:
        return bool(self.render)

    @property
    def acts(self) -> bool:
        return isinstance(self.render, RenderSpec) and self.render.act is not None

    @property
    def repeatable(self) -> bool:
        if self.idempotent is not None:
            return self.idempotent
        if self.render and self.acts:
            return False
        return self.method in IDEMPOTENT_METHODS or self.idempotency_key is not None
