"""Turns what one call of the spider yields into a harvest, which is kept whole or not at all."""

from __future__ import annotations

import asyncio
import inspect
from collections import Counter
from typing import Any

from pydantic import ValidationError

from crawler import urls
from crawler.engine.journal import RecentKeys
from crawler.engine.parts import Caller, Parts
from crawler.items import InvalidItem, describe, encode_item, is_item, outputs, validated
from crawler.request import DeadLink, Download, Request, clean_url, request_key, to_spec
from crawler.store.protocol import CallbackOutput, Row
from crawler.task import Task, encode

_BREATHE_EVERY = 2000  # outputs

Slice = tuple[int, int | None]


class OutputBuffer:
    def __init__(self, parts: Parts, caller: Caller, only: Slice | None = None) -> None:
        self.output = CallbackOutput()
        self.invalid: list[tuple[Slice, str, str | None]] = []  # which items, why, and the item
        self._parts = parts
        self._caller = caller
        self._only = only  # a replay for an invalid item must not repeat the page's other output
        self._keys: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._duplicates = 0
        self._items = 0

    async def take_all(self, result: Any) -> None:
        # Most links are plain duplicates, whose key is their URL, so that answer comes first.
        known = () if self._caller.session else self._parts.journal.recent.young
        count = 0
        async for output in result if inspect.isasyncgen(result) else outputs(result):
            if isinstance(output, Request):
                is_special = output.dont_filter or output.body or output.session
                is_page = output.method == "GET" and not isinstance(output, Download)
                if output.url in known and is_page and not is_special:
                    self._duplicates += 1
                else:
                    self.add_request(output)
            elif output is not None:
                await self.add_item(output)
            count += 1
            if not count % _BREATHE_EVERY:
                await asyncio.sleep(0)

    def cut_short(self, error: ValidationError) -> None:
        """A model raised inside the callback, which ends it. What came before is good."""
        first = max(self._items, self._only[0]) if self._only else self._items
        self.invalid.append(((first, self._only and self._only[1]), describe(error), None))

    def keep(self) -> None:
        journal = self._parts.journal
        journal.add(self.output)
        if self.output.key is None:  # or the job may yet drop all of it
            journal.recent.update(self._keys)
        if self._duplicates:
            journal.count("skip:duplicate", self._duplicates)
        for name, amount in self._counts.items():
            journal.count(name, amount)

    def add_request(self, request: Request, start_key: str | None = None) -> None:
        only, url = self._only, None if type(request) is DeadLink else clean_url(request)
        if only and (only[1] is not None or self._items < only[0]):
            return None
        if url is None:
            return self._add_invalid(request, start_key)
        if url in self._parts.journal.offsite:
            return None
        session = self._caller.session if request.session is None else request.session
        key = request_key(url, request.method, request.body, session)
        if isinstance(request, Download):
            key = request_key(url, f"{request.method} to {request.path}", request.body, session)
        if request.dont_filter:
            return self._add_new(request, url, session, start_key and start_key + key, start_key)
        if key in self._keys or key in self._parts.journal.recent:
            self._duplicates += 1
            return None
        return self._add_new(request, url, session, key, start_key)

    def _add_new(
        self, request: Request, url: str, session: str | None, key: str | None, start: str | None
    ) -> None:
        parts, caller = self._parts, self._caller
        (origin, host), max_depth = urls.locate(url), parts.plan.max_depth
        if not parts.scope.allows(origin, host):
            return self._skip("offsite", url, parts.journal.offsite)
        if max_depth is not None and caller.depth > max_depth:
            return self._skip("depth", url, parts.journal.too_deep)
        spec = to_spec(request, url, session, parts.spider)
        task = Task(spec, caller.depth, caller.referer, start is not None, caller.trusted)
        due = spec.delay and parts.store.now() + spec.delay
        row = Row(parts.scheduler.settings.domain_of(host), spec.priority, due, encode(task))
        self.output.rows.append((key, row))
        if key and not request.dont_filter:
            self._keys.add(key)
        return None

    def _add_invalid(self, request: Request, start_key: str | None) -> None:
        url = request.url[: urls.MAX_LENGTH].encode(errors="replace").decode()
        if type(request) is DeadLink:
            self._counts["skip:invalid"] += 1
            return
        # The spider itself asked for it, so it is kept as a dead letter.
        spec = to_spec(request, url, None, self._parts.spider)
        task = Task(spec, self._caller.depth, self._caller.referer, invalid=True)
        key = f"{start_key or ''}invalid:{url}" if start_key or not request.dont_filter else None
        self.output.rows.append((key, Row("", 0, 0, encode(task))))

    def _skip(self, reason: str, url: str, counted: RecentKeys) -> None:
        """Count a URL once, though many pages link to it."""
        if url not in counted:
            counted.update({url} if len(url) < 500 else set())
            self._parts.journal.count(f"skip:{reason}")

    async def add_item(self, given: Any) -> None:
        if not is_item(given):
            raise TypeError(
                f"the spider yielded a {type(given).__name__}; yield a Request, or an item: a "
                "dict, a dataclass or a pydantic model (loop over follow_all() to yield its links)"
            )
        number, only, spider = self._items, self._only, self._parts.spider
        self._items += 1
        if only and (number < only[0] or (only[1] is not None and number >= only[1])):
            return
        try:
            item = validated(given, spider.item_model)
            for pipeline in spider.pipelines:
                item = pipeline(item)
                if (item := await item if inspect.isawaitable(item) else item) is None:
                    self._counts["dropped"] += 1
                    return
                if not is_item(item):
                    raise TypeError(f"a pipeline returned a {type(item).__name__}, not an item")
                item = validated(item, None)
            self.output.items.append(encode_item(item))
        except (InvalidItem, ValidationError) as error:
            why = describe(error) if isinstance(error, ValidationError) else str(error)
            self.invalid.append(((number, number + 1), why, _as_text(given)))


def _as_text(item: Any) -> str | None:
    try:
        return encode_item(item)
    except InvalidItem:
        return None
