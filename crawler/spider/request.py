"""What a spider asks for."""

from __future__ import annotations

import inspect
import json as jsonlib
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlencode

from crawler.config.models import check_retry
from crawler.config.units import parse_duration
from crawler.model import urls
from crawler.model.file_names import file_name, name_in_url
from crawler.model.keys import digest
from crawler.model.lazy import lazy
from crawler.model.masking import mask_text
from crawler.model.spec import RenderSpec, Spec
from crawler.model.values import NotRestored, copied

Callback = Callable[..., Any] | str
Form = Mapping[str, Any] | Iterable[tuple[str, Any]]

_NO_JSON: Any = object()
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
SCRAPY_META = {
    "proxy": "`proxies` in config.yaml, or Request(session=...)",
    "cookiejar": "Request(session=...)",
    "dont_merge_cookies": "Request(session=...)",
    "dont_retry": 'Request(retry={"max_attempts": 1})',
    "max_retry_times": 'Request(retry={"max_attempts": ...})',
    "dont_redirect": 'meta={"handle_httpstatus_list": [301, 302, 303, 307, 308]}',
    "dont_obey_robotstxt": "`robots` in config.yaml",
    "download_timeout": "Request(timeout=...)",
    "download_maxsize": "`max_body` in config.yaml",
    "download_slot": "`domains` in config.yaml",
    "dont_cache": "a run without --cache",
    "bindaddress": "`proxies` in config.yaml",
    "referrer_policy": "a Referer header",
    "playwright": "Request(render=True)",
}


@dataclass(frozen=True, kw_only=True, slots=True)
class Render:
    """How to render a page in a browser.

    Arguments:
        wait_for: A CSS selector that must match before the page counts as whole.
        scroll: The most times to scroll to its end, after that.
        act: A method of the spider, which is then given Playwright's `Page`. It must wait for the
            results of its own clicks, and only the request's `timeout` limits it.
        screenshot: Puts a PNG in `response.screenshot`. For images in it, change `browser.block`.
    """

    wait_for: str | None = None
    scroll: int = 0
    act: Callback | None = None
    screenshot: bool = False

    def __post_init__(self) -> None:
        selector = self.wait_for
        if selector is not None and not (isinstance(selector, str) and selector.strip()):
            raise TypeError(f"wait_for must be a CSS selector, not {selector!r}")
        if selector and re.search(r"::(text|attr)\b", selector):
            raise ValueError(f"wait_for picks an element; leave ::text or ::attr out of {selector}")
        if type(self.scroll) is not int or not 0 <= self.scroll <= 10**6:
            raise ValueError(
                f"scroll is the most times to scroll, from 0 to 10**6, not {self.scroll!r}"
            )
        if not (self.act is None or isinstance(self.act, str) or callable(self.act)):
            raise TypeError(f"act must be a method of the spider, not {type(self.act).__name__}")
        if not isinstance(self.screenshot, bool):
            raise TypeError("screenshot must be True or False; the PNG is in response.screenshot")


class GuessedHttps(str):
    """A URL that was typed without a scheme. It goes by http if its host has no https."""


class Request:
    """A URL to fetch, and the spider's method to call with the answer.

    It is a duplicate if the job has one with the same method, URL, body and session. Escaping, the
    order of parameters, and fragments other than a rendered page's routes do not count.

    `meta` and `cb_kwargs` can hold JSON values, bytes, decimals, UUIDs, dates, times, tuples, sets
    and the standard kinds of dict. They can also hold enums, named tuples, dataclasses and pydantic
    models whose class is not defined in a function. The callback gets an equal copy.

    Arguments:
        method: By default GET, or POST if there is `json` or `form`.
        headers: Headers to send, beside the domain's.
        body: The body as it is sent. Give only one of `body`, `json` and `form`.
        json: A value to send as JSON.
        form: Fields to send as a form. With GET they go into the query.
        cookies: Cookies to add to the jar, for the request's host.
        meta: A dict that the callback reads as `response.meta`. Its keys `handle_httpstatus_list`
            and `handle_httpstatus_all` let more statuses reach the callback.
        cb_kwargs: Keyword arguments for the callback.
        priority: Within a domain, a higher priority goes first. Domains take turns.
        delay: The seconds to wait before it may be sent.
        dont_filter: Send it even if it is a duplicate.
        errback: A method that gets the `Failure` if the request fails.
        idempotent: Whether it is safe to repeat. By default a POST or a PATCH is not.
        idempotency_key: Makes it safe to repeat, and is sent as `Idempotency-Key`.
        session: The name of a session, which has its own cookies and keeps to one proxy. The
            callback's requests inherit it, unless they pass `""`.
        retry: Its own values for the `retry` keys, such as `{"max_attempts": 2}`.
        render: Whether to run the page in a browser, or a `Render` that says how.
        timeout: The seconds for each attempt, in place of the domain's `timeout`.
        proxy: A proxy's URL. Only `on_request` may set it, so that no password reaches the job.
    """

    __slots__ = (
        "_or_http",
        "_valid",
        "body",
        "callback",
        "cb_kwargs",
        "cookies",
        "delay",
        "dont_filter",
        "errback",
        "headers",
        "idempotency_key",
        "idempotent",
        "meta",
        "method",
        "priority",
        "proxy",
        "render",
        "retry",
        "session",
        "timeout",
        "url",
    )

    def __init__(
        self,
        url: str,
        callback: Callback | None = None,
        *,
        method: str | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | str | None = None,
        json: Any = _NO_JSON,
        form: Form | None = None,
        cookies: Mapping[str, str] | None = None,
        meta: Mapping[str, Any] | None = None,
        cb_kwargs: Mapping[str, Any] | None = None,
        priority: int = 0,
        delay: float = 0,
        dont_filter: bool = False,
        errback: Callback | None = None,
        idempotent: bool | None = None,
        idempotency_key: str | None = None,
        session: str | None = None,
        retry: Mapping[str, Any] | None = None,
        render: Render | bool | None = None,
        timeout: float | None = None,
        proxy: str | None = None,
    ) -> None:
        if not isinstance(url, str):
            raise TypeError(f"a Request's url must be a str, not {type(url).__name__}")
        if form is not None and (method or "").upper() in ("GET", "HEAD"):
            url, form = f"{url}{'&' if '?' in url else '?'}{urlencode(form_pairs(form))}", None
        if not isinstance(cookies, Mapping | None):
            raise TypeError("cookies must be a dict of names and values")
        self._valid, self._or_http = urls.clean_with_route(url), type(url) is GuessedHttps
        self.url = self._valid or url
        self.callback = callback
        self.errback = errback
        self.headers = dict(headers) if headers else {}
        self.body, content_type = _payload(body, json, form)
        if content_type and "content-type" not in map(str.lower, self.headers):
            self.headers["Content-Type"] = content_type
        self.method = method.upper() if method else "POST" if content_type else "GET"
        self.cookies = dict(cookies) if cookies else {}
        self.meta: dict[str, Any] = copied(_check_meta(meta), "meta") if meta else {}
        self.cb_kwargs: dict[str, Any] = copied(dict(cb_kwargs), "cb_kwargs") if cb_kwargs else {}
        self.priority = priority
        self.delay = delay
        self.dont_filter = dont_filter
        self.idempotent = idempotent
        self.idempotency_key = idempotency_key
        self.session = session
        self.timeout, self.proxy = timeout, proxy
        self.retry = check_retry(retry) if retry else None
        self.render = None if render is None else _check_render(render, self)

    def replace(self, **changes: Any) -> Self:
        """A copy, with some arguments changed."""
        names = {*Request.__slots__, *type(self).__dict__.get("__slots__", ())}
        kept = {name: getattr(self, name) for name in names - {"_valid", "_or_http"}}
        if changes.keys() & {"json", "form"}:
            headers = {k: v for k, v in self.headers.items() if k.lower() != "content-type"}
            kept |= {"body": None, "headers": headers, "method": self.method if self.body else None}
        if kept.get("path") == _usual_path(self):
            del kept["path"]
        return type(self)(**kept | changes)

    def __repr__(self) -> str:
        return f"<{self.method} {mask_text(self.url)}>"


class Download(Request):
    """A file to stream to disk. `path` is relative to the config's `downloads` folder.

    Without `path`, its name is a digest and the name in the URL, or with `content_disposition` the
    name that the server gives in that header. A second download to one path is a dead letter.
    `timeout` limits how long the server may be silent, and not the whole transfer.
    """

    __slots__ = ("content_disposition", "path")

    def __init__(
        self,
        url: str,
        callback: Callback | None = None,
        *,
        path: str | None = None,
        content_disposition: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(url, callback, **options)
        if self._valid:  # a file has no routes
            self.url = self._valid = self._valid.partition("#")[0]
        self.path = _usual_path(self) if path is None else os.fspath(path)
        self.content_disposition = content_disposition
        if content_disposition and self.path != _usual_path(self):
            raise ValueError("give a Download only one of path and content_disposition")


class DeadLink(Request):
    """What `follow` gives for a link that leads nowhere. It is counted and skipped."""

    __slots__ = ()


class Seed(Request):
    """A request that a callback adds to the start of a crawl, at depth 0.

    With a callback it reads a file that lists pages, and a link to that file is no duplicate of it.
    """

    __slots__ = ()


class PlainLink(Request):
    """Most requests are links that are dropped as duplicates, so this sets only what it must."""

    method, body, priority, delay, dont_filter = "GET", b"", 0, 0, False
    _or_http = False
    errback = idempotent = idempotency_key = session = retry = render = timeout = proxy = None
    if not TYPE_CHECKING:
        headers, cookies, meta, cb_kwargs = (lazy(lambda _: {}) for _ in range(4))


class SkippedLink(PlainLink):
    """A URL that the site spider leaves out. It is counted and listed under its reason.

    With `is_own` it stands for the request that is being handled, and not for one of its links.
    """

    dont_filter = True

    def __init__(self, url: str, reason: str, why: str = "", is_own: bool = False) -> None:
        self.url = self._valid = url
        self.callback, self.reason, self.why, self.is_own = None, reason, why, is_own


class Tailored(PlainLink):
    """A request with the options that only an extension may set."""

    key: str | None = None  # with `dont_filter`, the duplicate key in place of the usual one
    ignores_robots = False

    def __init__(self, url: str, callback: Callback) -> None:
        self.url = self._valid = url
        self.callback = callback


def link(url: str, callback: Callback | None) -> Request:
    """`Request(url, callback)` for a URL that is already clean."""
    request = object.__new__(PlainLink)
    request.url = request._valid = url
    request.callback = callback
    return request


def clean_url(request: Request) -> str | None:
    """The URL to send, with any route, or None if it cannot be fetched."""
    return request.url if request.url is request._valid else urls.clean_with_route(request.url)


def to_spec(request: Request, url: str, session: str | None, owner: object) -> Spec:
    """A request as data. Anything that would not come back the same is refused."""
    spec = Spec(url, session=session or None, dont_filter=bool(request.dont_filter))
    if request.callback is not None:
        spec.callback = _method_name(request.callback, owner)
    if type(request) is PlainLink and not request.__dict__:
        return spec  # none of its options has been set
    spec.or_http = request._or_http
    spec.ignores_robots = type(request) is Tailored and request.ignores_robots
    if request.errback is not None:
        spec.errback = _method_name(request.errback, owner)
    if request.method != "GET":
        if not _TOKEN.fullmatch(request.method):
            raise ValueError(f"{request.method!r} is not an HTTP method")
        spec.method = request.method
    if request.headers:
        spec.put("headers", header_fields(request.headers, "header"))
    if request.cookies:
        spec.put("cookies", header_fields(request.cookies, "cookie"))
    if request.body:
        spec.body = _payload(request.body, _NO_JSON, None)[0]
    if request.meta:
        spec.put("meta", _check_meta(request.meta))
    if request.cb_kwargs:
        spec.put("cb_kwargs", dict(request.cb_kwargs))
    if request.priority:
        if not isinstance(request.priority, int) or abs(request.priority) > 10**12:
            raise ValueError("priority must be a whole number, from -10**12 to 10**12")
        spec.priority = int(request.priority)
    if request.delay:
        if not math.isfinite(request.delay):
            raise ValueError("delay must be a finite number of seconds")
        spec.delay = max(0.0, float(request.delay))
    if request.idempotent is not None:
        spec.idempotent = bool(request.idempotent)
    if request.idempotency_key is not None:
        (spec.idempotency_key,) = header_fields(
            {"Idempotency-Key": request.idempotency_key}, "header"
        ).values()
    if session and not isinstance(session, str):
        raise TypeError(f"session must be a name, not {type(session).__name__}")
    if request.retry:
        spec.retry = check_retry(request.retry)
    if request.timeout is not None:
        if not (spec_timeout := parse_duration(request.timeout)):
            raise ValueError("timeout must be longer than 0")
        spec.timeout = spec_timeout
    if request.render is not None:
        spec.render = _render_spec(_check_render(request.render, request), owner)
    if isinstance(request, Download):
        parts = [part for part in re.split(r"[/\\]", request.path) if part.strip(". ")]
        spec.save_as = "/".join(map(file_name, parts[-16:])) or "file"
        spec.content_disposition = bool(request.content_disposition)
    return spec


def from_spec(spec: Spec, owner: object) -> Request:
    """The request as it was yielded."""
    request = link(spec.url, spec.callback and getattr(owner, spec.callback, spec.callback))
    if spec == Spec(spec.url, callback=spec.callback):
        return request
    if spec.save_as is not None:
        by_server = spec.content_disposition
        path, sent = None if by_server else spec.save_as, {"method": spec.method, "body": spec.body}
        request = Download(
            spec.url, request.callback, path=path, content_disposition=by_server, **sent
        )
    request.errback = spec.errback and getattr(owner, spec.errback, spec.errback)
    request.method, request.body, request.session = spec.method, spec.body, spec.session
    request.priority, request.delay = spec.priority, spec.delay
    request.dont_filter, request.retry = spec.dont_filter, spec.retry
    request.timeout = spec.timeout
    request.idempotent, request.idempotency_key = spec.idempotent, spec.idempotency_key
    if spec.render is not None:
        request.render = _render_of(spec.render, owner)
    # Copies, so that what a hook or a callback changes is never stored.
    if spec.headers:
        request.headers = dict(spec.sent("headers") or ())
    if spec.cookies:
        request.cookies = dict(spec.sent("cookies") or ())
    if spec.meta:
        request.meta = _restored(spec, "meta")
    if spec.cb_kwargs:
        request.cb_kwargs = _restored(spec, "cb_kwargs")
    return request


def _restored(spec: Spec, field: str) -> Any:
    try:
        return spec.restored(field)
    except NotRestored:
        return {}  # only a probe gets here: a page is kept as a dead letter when it is claimed


def header_fields(fields: Mapping[str, str], kind: str) -> dict[str, str]:
    """A copy of headers or cookies, checked so that no value can start another."""
    for name, value in fields.items():
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise ValueError(f"{name!r} is not a valid {kind} name")
        if not isinstance(value, str):
            raise TypeError(f"{kind} {name} must be a str, not {type(value).__name__}")
        if _CONTROL.search(value) or (kind == "cookie" and ";" in value):
            raise ValueError(f"{kind} {name} holds a line break or another separator")
    return {str(name): str(value) for name, value in fields.items()}


def form_pairs(form: Form) -> list[tuple[str, str]]:
    """Fields in order. A list stands for a repeated field, and None for an absent one."""
    return [
        (name, value.decode() if isinstance(value, bytes) else str(value))
        for name, values in (form.items() if isinstance(form, Mapping) else form)
        for value in (values if isinstance(values, list | tuple) else [values])
        if value is not None
    ]


def _payload(body: bytes | str | None, json: Any, form: Form | None) -> tuple[bytes, str | None]:
    has_json = json is not _NO_JSON and json is not None
    if bool(body) + has_json + (form is not None) > 1:
        raise ValueError("give a Request only one of body, json and form")
    if has_json:
        return jsonlib.dumps(json, allow_nan=False).encode(), "application/json"
    if form is not None:
        return urlencode(form_pairs(form)).encode(), "application/x-www-form-urlencoded"
    if not isinstance(body, bytes | str | None):
        raise TypeError(f"body must be bytes or str; for a {type(body).__name__}, use json or form")
    return (body.encode() if isinstance(body, str) else body or b""), None


def _check_meta(meta: Mapping[str, Any]) -> Any:
    for key in meta.keys() & SCRAPY_META.keys():
        raise ValueError(f'meta["{key}"] is Scrapy\'s and has no effect; use {SCRAPY_META[key]}')
    if not isinstance(meta.get("handle_httpstatus_list", []), list):
        raise TypeError('meta["handle_httpstatus_list"] must be a list of statuses')
    return dict(meta)


def _check_render(render: object, request: Request) -> Render | bool:
    if not isinstance(render, Render | bool):
        hint = "; `auto` is set in config.yaml" if render == "auto" else ""
        raise TypeError(f"render must be True, False or Render(...), not {render!r}{hint}")
    if render and isinstance(request, Download):
        raise ValueError("a Download is saved as it arrives and cannot be rendered; use a Request")
    return render


def _render_spec(render: Render | bool, owner: object) -> RenderSpec | bool:
    if isinstance(render, bool):
        return render
    act = None if render.act is None else _act_name(render.act, owner)
    return RenderSpec(render.wait_for, render.scroll, act, render.screenshot)


def _render_of(stored: RenderSpec | bool, owner: object) -> Render | bool:
    if isinstance(stored, bool):
        return stored
    method = getattr(owner, stored.act, None) if stored.act else None
    act = method if callable(method) else stored.act
    return Render(
        wait_for=stored.wait_for, scroll=stored.scroll, act=act, screenshot=stored.screenshot
    )


def _act_name(act: Callback, owner: object) -> str:
    try:
        name = _method_name(act, owner)
    except TypeError:
        raise TypeError(
            f"act={getattr(act, '__name__', act)!r} is not a method of the spider, so it cannot "
            "be stored; use a method, such as `async def click(self, page)`"
        ) from None
    method = getattr(owner, name)
    if inspect.isasyncgenfunction(method) or inspect.isgeneratorfunction(method):
        raise TypeError(f"act={name!r} cannot yield; yield from the request's callback")
    return name


def _method_name(callback: Callback, owner: object) -> str:
    name = callback if isinstance(callback, str) else getattr(callback, "__name__", "")
    method = getattr(owner, name, None)
    if not callable(method) or not (isinstance(callback, str) or method == callback):
        raise TypeError(
            f"the callback {name or callback!r} is not a method of the spider, so it cannot be "
            "stored; use a method, and pass it values with cb_kwargs"
        )
    return name


def _usual_path(request: Request) -> str:
    # The digest keeps apart two files of one name.
    source = request.url.encode(errors="replace")
    if request.method != "GET" or request.body:
        source += f" {request.method} ".encode() + request.body
    return f"{digest(source)[:12]}-{name_in_url(request.url)}"
