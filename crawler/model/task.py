"""A request as the job keeps it. Field names here are part of the job format."""

from __future__ import annotations

from typing import Any

import msgspec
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
    def acts(self) -> bool:
        return isinstance(self.render, RenderSpec) and self.render.act is not None

    @property
    def repeatable(self) -> bool:
        if self.idempotent is not None:
            return self.idempotent
        if self.render and self.acts:
            return False
        return self.method in IDEMPOTENT_METHODS or self.idempotency_key is not None


class Hop(Struct, gc=False):
    """A redirect that was followed: its status, and the request that it led to."""

    status: int
    url: str
    method: str


class Attempt(Struct, gc=False):
    at: float
    status: int | None
    error: str | None
    identity: str


class Resource(Struct):
    """What a rendered page adds to a request of its own."""

    asked: Any  # the renderer's SubRequest
    headers: dict[str, str]
    cookies: dict[str, str]
    proxy: str | None  # the page's, which it must go through
    is_third_party: bool  # it goes to another site, and so takes no credentials of ours along


class Role(Struct, frozen=True, eq=False):
    """Why a request is made. All requests take one path, and differ only as this table says."""

    name: str
    for_spider: bool  # it obeys robots.txt, feeds the breaker, and is retried like a page
    runs_on_request: bool
    runs_is_blocked: bool
    runs_on_response: bool
    uses_cache: bool


# fmt: off
#                                   for_spider  on_request  is_blocked  on_response  cache
PAGE      = Role("page",            True,       True,       True,       True,        True)
INLINE    = Role("inline",          True,       True,       True,       True,        True)
SET_UP    = Role("from on_start",   True,       True,       True,       True,        False)
FROM_HOOK = Role("from a hook",     True,       False,      True,       False,       False)
RESOURCE  = Role("a page's own",    True,       False,      False,      False,       True)
ROBOTS    = Role("robots.txt",      False,      False,      False,      False,       False)
PROBE     = Role("probe",           False,      True,       True,       False,       False)
# fmt: on


class Task(Struct, omit_defaults=True, eq=False):
    """A request, with all that has happened to it so far."""

    spec: Spec
    depth: int = 0
    referer: str | None = None
    start: bool = False
    trusted: bool = False  # it may go to a private address
    lost_trust: bool = False  # it was trusted until a public address redirected it
    invalid: bool = False  # its URL cannot be fetched
    hops: tuple[Hop, ...] = ()
    starts_over: bool = False  # a hop failed, so its next place in a queue is under its own URL
    skips_cache: bool = False  # the stored answers may be the redirects that led it astray
    attempts: tuple[Attempt, ...] = ()  # every send that failed, whether or not it was charged
    used: int = 0  # attempts charged against `max_attempts`
    spared: int = 0  # last attempts that were handed back because of an outage
    failed_on: str | None = None  # the domain of its last failure; redirects can span several
    failed_at: float | None = None  # when it first failed there
    last_wait: float = 0.0
    probed: bool = False
    refused_by: tuple[str, ...] = ()
    missed_by: str | None = None  # the identity through which it last failed
    via: str | None = None  # the identity that was redirected, whose cookies the hop needs
    rerouted: bool = False  # it has had its free move to another proxy
    waiting_since: float | None = None  # for its session's identity
    pause_until: float | None = None  # a pause on its way to whoever holds the domain
    replayed_at: float | None = None
    keep_items: tuple[int, int | None] | None = None  # the slice that a replay is for
    links_only: bool = False  # a shorter way has led to its page, whose items another request has

    # The rest is not stored.
    id: int = 0  # 0 for a transient request, which lives in memory only
    role: Role = PAGE
    crashes: int = 0
    maybe_sent: bool = False  # the job says that it may have been sent
    reply: Any = None  # the future of whoever awaits it
    resource: Resource | None = None  # for that role
    sent_as: Any = None  # the request that the hook was last given
    prepared: Any = None  # the request hook's result, when that came too late for its permit

    @property
    def url(self) -> str:
        return self.hops[-1].url if self.hops else self.spec.url

    @property
    def method(self) -> str:
        return self.hops[-1].method if self.hops else self.spec.method

    @property
    def repeatable(self) -> bool:
        return self.spec.repeatable or (self.method != self.spec.method and not self.spec.acts)

    @property
    def reads_sitemaps(self) -> bool:
        return self.spec.callback in (READ_SITEMAP, READ_ROBOTS)

    def failed_elsewhere(self, domain: str) -> bool:
        return self.failed_on not in (None, domain)

    @property
    def is_abandoned(self) -> bool:
        return self.reply is not None and bool(self.reply.done())

    @property
    def safe(self) -> bool:
        """Whether it can be sent just to see if the site is there."""
        return self.repeatable and self.method in SAFE_METHODS and self.spec.save_as is None


_encode = msgspec.json.Encoder().encode
decode_task = msgspec.json.Decoder(Task).decode


def encode(value: object) -> str:
    return _encode(value).decode()


def storable(task: Task) -> Task:
    return msgspec.structs.replace(
        task, id=0, crashes=0, maybe_sent=False, prepared=None, sent_as=None
    )
