"""Every key of config.yaml, with its default."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from functools import cached_property
from ssl import SSLContext
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
)

from crawler.config.proxy_list import Proxy, parse_proxy
from crawler.config.tls import context_offering, tls_context
from crawler.config.units import parse_duration, parse_rate, parse_size
from crawler.model import urls
from crawler.model.errors import suggestion
from crawler.version import __version__


def _expand(text: str) -> str:
    def variable(found: re.Match[str]) -> str:
        if not os.environ.get(found[1]):
            raise ValueError(f"the environment variable {found[1]} is not set")
        return os.environ[found[1]]

    return re.sub(r"\$\{(\w+)\}", variable, text)


def _header_value(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("this must be text; put it in quotes")
    text = _expand(str(value))
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", text):
        raise ValueError("this must be one line of text")
    return text


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+", name):
        raise ValueError("this is not a valid name for a header or a cookie")
    return name


def _proxy(value: object) -> Proxy:
    entry = value if isinstance(value, dict) else {"url": value}
    url, headers = entry.get("url"), entry.get("headers", {})
    if not isinstance(url, str) or not isinstance(headers, dict) or entry.keys() - _PROXY_KEYS:
        raise ValueError("a proxy is a line of text, or {url: ..., headers: {...}}")
    proxy = parse_proxy(_expand(url))
    fields = tuple((_header_name(name), _header_value(text)) for name, text in headers.items())
    return Proxy(proxy.scheme, proxy.host, proxy.port, proxy.user, proxy.password, fields)


POSTGRES_SCHEMES = "postgresql://", "postgres://"
REDIS_SCHEMES = "redis://", "rediss://"
# A URL, also a mistyped one, or libpq's keywords. As a folder it would be shown, and not shared.
_MEANS_A_SERVER = re.compile(
    r"://|^\s*(postgres(ql)?|rediss?):|(^|\s)(host|hostaddr|dbname|service|password)\s*=", re.I
)


def _store(text: str) -> str:
    text = _expand(text)
    if _MEANS_A_SERVER.search(text) and not text.startswith(POSTGRES_SCHEMES + REDIS_SCHEMES):
        raise ValueError(
            "the store must be a folder, or a postgresql://, redis:// or rediss:// URL"
        )
    return text


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _domain_proxies(value: object) -> object:
    return {"direct": True} if value is False or _lower(value) in ("none", "direct") else value


def _flag_or_file(value: object) -> bool | str:
    if not isinstance(value, bool | str):
        raise ValueError("this must be true, false, or a file with a CA's certificate")
    return value


def _flag_or_auto(value: object) -> bool | str:
    value = _lower(value)
    value = FLAGS.get(value, value) if isinstance(value, str) else value
    if isinstance(value, bool):
        return value
    if value != "auto":
        raise ValueError("this must be true, false or auto")
    return "auto"


def _resource_type(name: str) -> str:
    name = name.strip().lower()
    if name == "document":
        raise ValueError("the document is the page itself, and cannot be blocked")
    if name not in _RESOURCE_TYPES:
        hint = suggestion(name, _RESOURCE_TYPES)
        raise ValueError(f'there is no resource type "{name}"{hint}')
    return name


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _parameter(glob: str) -> str:
    if not re.fullmatch(r"[^\s&;,=]+(=[^\s&;,=]*)?", glob := glob.strip()):
        raise ValueError("this must be one parameter's name or a glob; list several as [a, utm_*]")
    return glob


def _no_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("this must be a number")
    return value


def _above_zero(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("this must be longer than 0")
    return seconds


FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# `Network.ResourceType` of the DevTools protocol, without the document.
_RESOURCE_TYPES = """stylesheet image media font script texttrack xhr fetch prefetch eventsource
    websocket manifest signedexchange ping cspviolationreport preflight fedcm
    emailverification other""".split()  # noqa: SIM905
_PROXY_KEYS = {"url", "headers"}
_NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"]})

Duration = Annotated[float, PlainValidator(parse_duration), _NUMBER_OR_TEXT]
Span = Annotated[Duration, AfterValidator(_above_zero), _NUMBER_OR_TEXT]
Size = Annotated[int, PlainValidator(parse_size), _NUMBER_OR_TEXT]
Rate = Annotated[
    float,
    PlainValidator(parse_rate),
    PlainSerializer(lambda rate: None if rate == math.inf else rate),
    _NUMBER_OR_TEXT,
]
Count = Annotated[int, Field(ge=1, le=10**9), BeforeValidator(_no_flag)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_no_flag)]
Text = Annotated[str, PlainValidator(_header_value), _NUMBER_OR_TEXT]
Fields = dict[Annotated[str, AfterValidator(_header_name)], Text]
Parameters = Annotated[
    list[Annotated[str, AfterValidator(_parameter)]], BeforeValidator(_listed, list[str] | str)
]
ProxyEntry = Annotated[
    Proxy,
    PlainValidator(_proxy),
    PlainSerializer(lambda proxy: proxy.address),
    WithJsonSchema({"type": ["string", "object"]}),
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class RetrySettings(Section):
    max_attempts: Count = 5
    """The most attempts, including the first."""
    base_delay: Duration = 1.0
    """The longest wait before the first retry."""
    multiplier: Annotated[float, Field(ge=1, le=1000)] = 2.0
    """The factor by which the longest wait grows with each retry."""
    max_delay: Duration = 120.0
    """The most that the longest wait can grow to."""
    jitter: Annotated[Literal["full", "equal", "decorrelated", "none"], BeforeValidator(_lower)] = (
        "full"
    )
    """How the wait is drawn: `full` from 0 to the longest, `equal` from half of it, `decorrelated`
    from `base_delay` to three times the last wait, or `none`."""
    schedule: list[Duration] | None = None
    """The longest wait before each retry, in place of the first four keys. `breaker.give_up_after`
    is raised to at least their sum."""
    statuses: list[Annotated[int, Field(ge=400, le=599)]] | None = None
    """The statuses to retry, in place of 408, 429 and 5xx."""

    @property
    def attempts(self) -> int:
        return self.max_attempts if self.schedule is None else len(self.schedule) + 1


class BreakerSettings(Section):
    window: Span = 60.0
    """The time over which `failure_ratio` is measured."""
    failure_ratio: Share = 0.5
    """The breaker opens when more than this share of recent requests have failed."""
    min_requests: Count = 10
    """The fewest requests in the window for that share to count."""
    consecutive: Count = 5
    """After this many failures in a row, a probe is sent. If that fails too, the breaker opens."""
    cooldown: Span = 15.0
    """How long an open breaker waits before a probe. It doubles after each failed probe."""
    max_cooldown: Span = 300.0
    """The most that this wait can grow to."""
    probes: Count = 2
    """How many probes must succeed to close the breaker."""
    give_up_after: Duration = 1800.0
    """After an outage this long, the domain's requests become `host_down` dead letters."""


class ProxySettings(Section):
    urls: list[ProxyEntry] = []
    """The proxies. Each is a URL, or `{url: ..., headers: {...}}`. The schemes are `http`, `https`,
    `socks4`, `socks4a`, `socks5` and `socks5h`."""
    file: str | None = None
    """A file with one proxy a line. Its path is relative to the config file."""
    cooldown: Span = 600.0
    """How long a proxy rests on a domain after its first block there. Each further block doubles
    that, up to 64 times."""
    rotating: bool = False
    """The proxies are gateways that give each connection a new IP address, so they never rest."""
    from_environment: bool = False
    """When no proxy is listed, use `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`."""


class DomainProxies(ProxySettings):
    direct: bool = False


class TlsSettings(Section):
    verify: Annotated[bool | str, BeforeValidator(_flag_or_file)] = True
    """Whether to check the site's certificate, or a PEM file of the only CAs to trust. An `https`
    proxy is always checked against the system's CAs, or those in `SSL_CERT_FILE`."""
    client_cert: str | None = None
    """A PEM file with your client certificate, and perhaps its key. Under `defaults` it would be
    shown to every site that asks for one."""
    client_key: str | None = None
    """A file with the key, if that is separate."""
    client_key_password: Text | None = Field(None, repr=False)
    """The password of an encrypted key. It is never shown."""
    legacy: bool = False
    """Allow TLS 1.0 and 1.1, weak ciphers and keys, and insecure renegotiation."""

    @property
    def files(self) -> dict[str, str]:
        paths = {key: getattr(self, key) for key in ("verify", "client_cert", "client_key")}
        return {key: path for key, path in paths.items() if isinstance(path, str)}

    @cached_property
    def context(self) -> SSLContext | None:
        return tls_context(self)

    @cached_property
    def http2_context(self) -> SSLContext:
        return context_offering(self, "h2", "http/1.1")


class DomainSettings(Section):
    """These go under `defaults`, or in an entry under `domains`. A domain is a host name, whatever
    the scheme or port. An entry's host and subdomains share one set of limits, and of several
    entries only the longest name applies. Hosts with no entry have limits of their own, but those
    of one registrable domain get at most ten times the defaults together.
    """

    rate: Rate = 2.0
    """Requests a second, over all proxies and processes. A `Crawl-delay` can lower it."""
    burst: Count = 1
    """How many requests may be sent at once after an idle spell."""
    concurrency: Count = 4
    """The most requests in flight to this domain."""
    timeout: Span = 30.0
    """The time for one whole attempt. Waiting for our own limits does not count."""
    connect_timeout: Span = 10.0
    """The time for DNS and connecting."""
    max_pause: Duration = 86400.0
    """The longest stated wait or `Crawl-delay` to wait for. A site that asks for more is given up.
    """
    max_body: Size = 32 * 2**20
    """The largest body, after decompression."""
    max_download: Size = 10 * 2**30
    """The largest body of a `Download`."""
    max_pages: Count | None = None
    """After this many pages, the domain's other requests are skipped for good."""
    ignore_params: Parameters = []
    """The URL parameters to ignore when looking for duplicates, and when `--again` compares URLs.
    Each is a name or a glob, and may name a value too, as `s=????*` and `sid=<random>` do."""
    adaptive: bool = True
    """Lower the rate or the concurrency when the site refuses requests, if that helps."""
    safe_posts: bool = False
    """The domain's POSTs and WebSocket messages only read, so they may be retried like a GET. It
    does not cover a PATCH, an `act`, or requests that are already queued."""
    http2: bool = False
    """Offer HTTP/2, and fall back to HTTP/1.1. It needs the extra `http2`."""
    render: Annotated[bool | Literal["auto"], BeforeValidator(_flag_or_auto)] = False
    """`true` runs every HTML page in a browser, and `auto` those that arrive nearly empty."""
    headers: Fields = {}
    """Headers to send with every request. Secret ones do not follow a redirect out of the entry,
    or from https to http."""
    cookies: Fields = {}
    """The cookies that the crawl starts with, through every proxy."""
    retry: RetrySettings = Field(default_factory=RetrySettings.model_construct)
    breaker: BreakerSettings = Field(default_factory=BreakerSettings.model_construct)
    tls: TlsSettings = Field(default_factory=TlsSettings.model_construct)
    proxies: Annotated[
        DomainProxies | None,
        BeforeValidator(_domain_proxies, DomainProxies | Literal["none", "direct", False] | None),
    ] = None
    """The domain's own proxies, with the keys of the top-level `proxies`. `none`, or `{direct:
    true}`, uses no proxy."""

    @property
    def give_up_after(self) -> float:
        return max(self.breaker.give_up_after, sum(self.retry.schedule or ()))


class Expectations(Section):
    min_items: Annotated[int, Field(ge=0)] | None = None
    """The fewest items that the job must have. A run that misses any `expect` exits with 3."""
    fields: dict[str, Share] = {}
    """For each field, the least share of items in which it is not null, blank or empty."""
    max_dead_ratio: Share | None = None
    """The greatest share of requests that may be dead letters."""
    max_removed_ratio: Share | None = None
    """With `--again`, the greatest share of the earlier items that a run may find removed."""


FieldNames = Annotated[list[str], BeforeValidator(_listed, list[str] | str)]


class ChangeSettings(Section):
    key: Annotated[FieldNames, Field(min_length=1)] = ["url"]
    """The fields that identify an item under `--again`. An item without them is not compared, and
    of several with one key only one is. The summary counts both."""
    ignore: FieldNames = []
    """The fields whose changes do not count."""
    keep: Count = 7
    """The number of runs whose changes and statistics the job keeps."""


class BrowserSettings(Section):
    path: str | None = None
    """The path of Chrome or Chromium, relative to the config file. Without it, one is searched for.
    """
    pages: Count = 4
    """The most pages that are open at once in one process."""
    block: list[Annotated[str, AfterValidator(_resource_type)]] = ["image", "media", "font"]
    """The DevTools resource types that a rendered page may not load. Others include `stylesheet`,
    `script`, `xhr`, `fetch` and `ping`."""


class Config(Section):
    """Commands read ./config.yaml. Where a key is set in several places, `-s` wins, then the file's
    `domains`, then the spider's `settings`, and then the rest of the file.

    Write a duration as `500ms`, `30s`, `5m`, `2h` or `7d`, a rate as `10`, `30/min` or `unlimited`,
    and a size as `500KB` or `2GB`. `${NAME}` reads an environment variable in `store`,
    `user_agent`, proxies, headers, cookies and `tls.client_key_password`.

    A running crawl follows edits to all keys but `store`, `keep_items` and `browser`. It refuses an
    edit that lifts a limit or drops the proxies by leaving a key out, since the file may be half
    written. Give the key its new value instead, such as `urls: []`.
    """

    concurrency: Count = 64
    """The most requests in flight in one process, over all domains. Allow four open files for each.
    Fewer start while the process is short of CPU."""
    user_agent: Text = f"crawler/{__version__}"
    """Says who you are. Its first product name selects the rules in robots.txt."""
    robots: bool = True
    """Obey robots.txt, as RFC 9309 says. Its first 512 KB are read, and kept for a day."""
    robots_agent: Text | None = None
    """The name whose rules in robots.txt apply, in place of the one in `user_agent`."""
    allow_private: bool = False
    """Let public pages lead to loopback, private and link-local addresses. A start URL always may.
    Behind a proxy, only literal addresses and `localhost` can be checked."""
    store: Annotated[str, AfterValidator(_store)] = ".crawl"
    """Where jobs are kept: a folder for SQLite files, or the URL of a Redis or PostgreSQL server.
    """
    downloads: str = "downloads"
    """The folder for downloads."""
    cookies_file: str | None = None
    """A browser's cookies.txt or Playwright's storage state, as with `--cookies`."""
    keep_items: bool = True
    """Keep items in the job after the sinks have them. `-o` and `expect.fields` need that."""
    csv_formula_guard: bool = True
    """Put a `'` before CSV text that a spreadsheet would run as a formula."""
    defaults: DomainSettings = Field(default_factory=DomainSettings.model_construct)
    domains: dict[Annotated[str, AfterValidator(urls.host_name)], DomainSettings] = {}
    proxies: ProxySettings = Field(default_factory=ProxySettings.model_construct)
    browser: BrowserSettings = Field(default_factory=BrowserSettings.model_construct)
    changes: ChangeSettings = Field(default_factory=ChangeSettings.model_construct)
    expect: Expectations = Field(default_factory=Expectations.model_construct)


def check_retry(changes: Mapping[str, Any]) -> dict[str, Any]:
    """A request's own retry keys, in their plain form."""
    for key in changes.keys() - RetrySettings.model_fields.keys():
        raise ValueError(
            f'unknown key "{key}" in retry{suggestion(key, RetrySettings.model_fields)}'
        )
    try:
        return RetrySettings.model_validate(dict(changes)).model_dump(exclude_unset=True)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"retry.{fault['loc'][0]}: {fault['msg']}") from None
