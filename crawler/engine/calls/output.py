"""What one call of the spider yielded. The job gets all of it, or none."""

from __future__ import annotations

import contextlib
from collections.abc import Container
from typing import Any

from crawler.engine.calls.guard import Call
from crawler.engine.journal.entry import Entry
from crawler.engine.journal.journal import Journal
from crawler.engine.options import RunOptions
from crawler.extensions.changes.records import Doubt, PageRecord, page_id
from crawler.model import urls
from crawler.model.encoding import encode
from crawler.model.keys import request_key
from crawler.model.stored_request import StoredRequest
from crawler.scheduler.retry.attempts import mark_safe_post
from crawler.scheduler.scope import Scope
from crawler.spider.items import InvalidItem, encode_item
from crawler.spider.request import (
    DeadLink,
    Download,
    Request,
    Seed,
    SkippedLink,
    clean_url,
    to_spec,
)
from crawler.store.protocol import Row

Slice = tuple[int, int | None]  # of a call's items, by their places


class OutputBuffer(Entry):
    def __init__(
        self, options: RunOptions, scope: Scope, journal: Journal, call: Call, only: Slice | None
    ) -> None:
        # Under --max-depth a known link is no duplicate if this is a shorter way to it.
        self._notes_depth = options.max_depth is not None and call.depth <= options.max_depth
        super().__init__(journal.seen_at(call.depth) if self._notes_depth else journal.seen)
        self.invalid: list[tuple[Slice, str, str | None]] = []  # which items, why, and the item
        self._options, self._scope, self._journal, self._call = options, scope, journal, call
        self._only = only  # a replay for an invalid item must not repeat the page's other output
        self._items = 0
        self._links: dict[str, None] | None = {} if journal.repeats else None

    @property
    def known_urls(self) -> Container[str]:
        """Some of the URLs for which a plain GET would be a duplicate."""
        return () if self._call.session or self._links is not None else self.seen.young

    def note_page(self, page: str, doubt: Doubt = Doubt.NONE) -> None:
        """In a job that repeats, have the commit say which page all of this came from."""
        if self._links is not None:
            doubt = Doubt.ALWAYS if self.stop_reason else doubt  # it may have had more to yield
            record = PageRecord(page, list(self._links), len(self.output.items), doubt)
            self.output.record = encode(record)

    def note_key(self, key: str, exact: str | None, depth: int | None) -> None:
        """Tell the job what else it needs to judge one of the output's keys."""
        output = self.output
        if exact and exact != key:
            output.exact_keys = output.exact_keys or {}
            output.exact_keys[key] = exact
        if depth is not None:
            output.depths = output.depths or {}
            output.depths[key] = depth

    def end_item(self) -> None:
        if self._only:
            self.add_counts(self._call.take_counts())

    def end_call(self) -> None:
        """A replay counts only what the page's first call did not get to."""
        only = self._only
        if self._call.counts and (not only or (only[1] is None and self._items > only[0])):
            self.add_counts(self._call.take_counts())

    def wants_next_item(self) -> bool:
        if self.links_only:
            return False
        number, only = self._items, self._only
        self._items += 1
        if only and (only[1] is not None or number <= only[0]):
            self._call.take_counts()  # the page's first call has counted these
        return not only or (number >= only[0] and (only[1] is None or number < only[1]))

    def add_item(self, item: Any) -> None:
        self.output.items.append(encode_item(item))

    def add_invalid_item(self, item: Any, why: str) -> None:
        text = None
        with contextlib.suppress(InvalidItem):
            text = encode_item(item)
        self.invalid.append(((self._items - 1, self._items), why, text))

    def cut_short(self, why: str) -> None:
        """A model raised inside the callback, which ends it. What came before is good."""
        first = max(self._items, self._only[0]) if self._only else self._items
        self.invalid.append(((first, self._only and self._only[1]), why, None))

    def add_request(self, request: Request, start_key: str | None = None) -> None:
        only, url = self._only, None if type(request) is DeadLink else clean_url(request)
        if only and (only[1] is not None or self._items < only[0]):
            return None
        if url is None:
            return self._add_invalid(request, start_key)
        if type(request) is SkippedLink:
            return self._journal.count_skip(request.reason, url)
        if self._scope.is_fixed and url in self._journal.skipped["offsite"]:
            return None
        session = self._call.session if request.session is None else request.session
        settings = self._options.settings
        plain = settings.without_ignored(url) if settings.ignores_params else url
        if self._links is not None and self._scope.allows(*urls.locate(url)):
            self._links[page_id(plain, request.method, request.body, session)] = None
        method = f"{request.method} to {request.path}" if isinstance(request, Download) else None
        if type(request) is Seed and request.callback:
            method = "GET as a list of pages"
        key = request_key(plain, method or request.method, request.body, session)
        if request.dont_filter:
            if self.links_only:
                return None  # the first call has made it
            return self._add_new(request, url, session, start_key and start_key + key, start_key)
        if key in self.keys or (key in self.seen and type(request) is not Seed):
            self.duplicates += 1
            return None
        if plain != url:
            exact = request_key(url, method or request.method, request.body, session)
            self.note_key(key, exact, None)
        return self._add_new(request, url, session, key, start_key)

    def _add_new(
        self, request: Request, url: str, session: str | None, key: str | None, start: str | None
    ) -> None:
        options, call, (origin, host) = self._options, self._call, urls.locate(url)
        if not self._scope.allows(origin, host):
            return self._journal.count_skip("offsite", url)
        depth = 0 if type(request) is Seed else call.depth
        if options.max_depth is not None and depth > options.max_depth:
            return self._journal.count_skip("depth", url)
        if request.proxy:
            raise ValueError(
                "set a request's proxy in on_request(), so that the job does not store it"
            )
        spec = to_spec(request, url, session, options.spider)
        if spec.method == "POST":
            mark_safe_post(spec, options.settings)
        task = StoredRequest(
            spec=spec,
            depth=depth,
            referer=call.referer,
            start=start is not None,
            trusted=call.trusted,
        )
        due = spec.delay and self._journal.now() + spec.delay
        row = Row(options.settings.domain_of(host), spec.priority, due, encode(task))
        self.output.rows.append((key, row))
        if key and not request.dont_filter:
            self.keys.add(key)
            if self._notes_depth:
                self._journal.withdraw_skip("depth", url)
                self.note_key(key, None, depth if task.safe else None)
        return None

    def _add_invalid(self, request: Request, start_key: str | None) -> None:
        if type(request) is DeadLink:
            return self.count("skip:invalid")
        # The spider itself asked for it, so it is kept as a dead letter.
        url = request.url[: urls.MAX_LENGTH].encode(errors="replace").decode()
        spec = to_spec(request, url, None, self._options.spider)
        task = StoredRequest(spec=spec, depth=self._call.depth, referer=self._call.referer)
        key = f"{start_key or ''}invalid:{url}" if start_key or not request.dont_filter else None
        return self.output.rows.append((key, Row("", 0, 0, encode(task))))
