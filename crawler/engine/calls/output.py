"""What one call of the spider yielded. The job gets all of it, or none."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from crawler.engine.calls.guard import Call
from crawler.engine.journal.journal import Journal
from crawler.engine.options import RunOptions
from crawler.model import urls
from crawler.model.encoding import encode
from crawler.model.keys import request_key
from crawler.model.spec import SAFE_METHODS
from crawler.model.stored_request import NO_ITEMS, Slice, StoredRequest
from crawler.model.task import NO_DOMAIN
from crawler.scheduler.retry.attempts import mark_safe_post
from crawler.scheduler.scope import Scope
from crawler.spider.items import InvalidItem, encode_item
from crawler.spider.request import (
    DeadLink,
    Download,
    Request,
    Seed,
    SkippedLink,
    Tailored,
    clean_url,
    to_spec,
)
from crawler.store.batch import DUPLICATES, TOTAL, Entry, Keys, Row, own_counts

if TYPE_CHECKING:
    from crawler.engine.extension import Extension


class Link(NamedTuple):
    url: str  # without its `ignore_params`
    method: str
    body: bytes
    session: str | None


class Output:
    def __init__(
        self,
        options: RunOptions,
        scope: Scope,
        journal: Journal,
        extensions: list[Extension],
        call: Call,
    ) -> None:
        self.source, self.task = source, task = call.source, call.task
        self.entry = Entry()
        self.keys: set[str] = set()  # the duplicate keys of its requests
        # All that it led to within the scope, duplicates too, if an extension `sees_links`.
        sees_links = extensions and any(one.sees_links for one in extensions)
        self.links: dict[Link, None] | None = {} if sees_links else None
        self.skipped: list[SkippedLink] = []  # likewise, what the site spider has left out
        self.duplicates = 0
        self.action: StoredRequest | None = None  # its last request that must not be repeated
        self.invalid: list[tuple[Slice, str, str | None]] = []  # which items, why, and the item
        self.error: BaseException | None = None  # if the call raised `CutShort` for it
        self.stop_reason: str | None = None  # if the call raised Stop
        self._options, self._scope, self._journal = options, scope, journal
        self._extensions, self._call = extensions, call
        # A replay for an invalid item must not repeat the page's other output.
        self._only = task.keep_items if task and source == "callback" else None
        self._items = 0

    @property
    def known_urls(self) -> Container[str]:
        """Some of the URLs for which a plain GET would be a duplicate."""
        return () if self._call.session or self.links is not None else self._journal.seen.young

    def keep(self) -> None:
        """Hand all of it to the journal."""
        for extension in self._extensions:
            extension.on_output(self)
        if self.stop_reason:
            self._journal.stop(self.stop_reason)
        self._journal.count(DUPLICATES, self.duplicates)
        self._journal.add(self.entry)

    def count(self, name: str, group: str = TOTAL) -> None:
        self.entry.counts.append((group, name, 1))

    def add_counts(self, counts: Mapping[str, int] | None) -> None:
        """Of the spider's own counters."""
        if counts:
            self.entry.counts += own_counts(counts)

    def end_item(self) -> None:
        if self._only:
            self.add_counts(self._call.take_counts())

    def end_call(self) -> None:
        """A replay counts only what the page's first call did not get to."""
        only = self._only
        if self._call.counts and (not only or (only[1] is None and self._items > only[0])):
            self.add_counts(self._call.take_counts())

    def wants_next_item(self) -> bool:
        number, only = self._items, self._only
        self._items += 1
        if only and (only[1] is not None or number <= only[0]):
            self._call.take_counts()  # the page's first call has counted these
        return not only or (number >= only[0] and (only[1] is None or number < only[1]))

    def add_item(self, item: Any) -> None:
        self.entry.items.append(encode_item(item))

    def add_invalid_item(self, item: Any, why: str) -> None:
        text = None
        with contextlib.suppress(InvalidItem):
            text = encode_item(item)
        self.invalid.append(((self._items - 1, self._items), why, text))

    def cut_short(self, why: str) -> None:
        """A model raised inside the callback, which ends it. What came before is good."""
        self.invalid.append((self.rest, why, None))

    @property
    def rest(self) -> Slice:
        """The items that the call has not come to."""
        first = max(self._items, self._only[0]) if self._only else self._items
        return first, self._only and self._only[1]

    def add_request(self, request: Request, place: str = "") -> None:
        """`place` stands for where `start()` yielded it."""
        if self._only and self._was_made_before(request, self._only):
            return None
        if type(request) is DeadLink:
            href = request.url.encode(errors="replace").decode()
            return self._journal.count_skip("invalid", href, self._call.referer)
        if (url := clean_url(request)) is None:
            return self._add_invalid(request, place)
        if type(request) is SkippedLink:
            return self._add_skipped(request)
        if "#" in url:
            url = self._options.settings.page_url(url, request.render)
        origin, host = urls.locate(url)
        if not self._scope.allows(origin, host):
            return self._journal.count_skip("offsite", url, self._call.referer)
        session = self._call.session if request.session is None else request.session
        settings = self._options.settings
        plain = settings.without_ignored(url) if settings.ignores_params else url
        if self.links is not None:
            self.links[Link(plain, request.method, request.body, session)] = None
        key = request_key(plain, purpose := _purpose(request), request.body, session)
        if request.dont_filter:
            own = (request.key,) if type(request) is Tailored and request.key else ()
            return self._add_new(request, url, host, session, (place + key, *own) if place else own)
        if key in self.keys or (key in self._journal.seen and type(request) is not Seed):
            self.duplicates += 1
            return None
        # Both must be new, so that no URL is fetched twice in a job whose `ignore_params` change.
        exact = key if plain == url else request_key(url, purpose, request.body, session)
        return self._add_new(request, url, host, session, (key,) if exact == key else (key, exact))

    def _add_skipped(self, link: SkippedLink) -> None:
        if self.links is not None:
            self.skipped.append(link)
        if link.is_own and self.task:
            self.count(f"skip:{link.reason}")
            self._journal.list_skip(self.task, link.reason, link.why)
        else:
            self._journal.count_skip(link.reason, link.url, self._call.referer, link.why)

    def _was_made_before(self, request: Request, only: Slice) -> bool:
        if only == NO_ITEMS:
            return request.dont_filter or request.method not in SAFE_METHODS
        return only[1] is not None or self._items < only[0]

    def _add_new(
        self, request: Request, url: str, host: str, session: str | None, keys: Keys
    ) -> None:
        options, call = self._options, self._call
        depth = 0 if type(request) is Seed else call.depth
        if options.max_depth is not None and depth > options.max_depth:
            return self._journal.count_skip("depth", url, call.referer)
        if request.proxy:
            raise ValueError(
                "set a request's proxy in on_request(), so that the job does not store it"
            )
        spec = to_spec(request, url, session, options.spider)
        if spec.method == "POST":
            mark_safe_post(spec, options.settings)
        is_start = self.source == "start"
        stored = StoredRequest(
            spec=spec, depth=depth, referer=call.referer, start=is_start, trusted=call.trusted
        )
        due = spec.delay and self._journal.now() + spec.delay
        row = Row(options.settings.domain_of(host), spec.priority, due, encode(stored))
        self.entry.rows.append((keys, row))
        if not spec.repeatable:
            self.action = stored
        if not request.dont_filter:
            self.keys.add(keys[0])
        return None

    def _add_invalid(self, request: Request, place: str) -> None:
        """The spider itself asked for it, so it waits for its errback and its dead letter."""
        url = request.url[: urls.MAX_LENGTH].encode(errors="replace").decode()
        spec = to_spec(request, url, None, self._options.spider)
        stored = StoredRequest(spec=spec, depth=self._call.depth, referer=self._call.referer)
        stored.start, stored.trusted = self.source == "start", self._call.trusted
        keys = (f"{place}invalid:{url}",) if place or not request.dont_filter else ()
        self.entry.rows.append((keys, Row(NO_DOMAIN, 0, 0, encode(stored))))


def _purpose(request: Request) -> str:
    """Takes the method's place in the key, so that a link is no duplicate of these."""
    if isinstance(request, Download):
        return f"{request.method} to {request.path}"
    return (
        "GET as a list of pages" if type(request) is Seed and request.callback else request.method
    )
