"""Keeps items as the pipelines left them, for the feeds that need more than their JSON values.

Each call that has items adds one line to a log. It has, for each item, the feeds that do not take
it, and the item with its class and its types.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any

from itemadapter import ItemAdapter
from scrapy import exporters
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter, ItemFilter

from crawler.extensions.scrapy.components import taken_over
from crawler.model import values
from crawler.model.keys import digest
from crawler.spider.items import encode_item
from crawler.store.batch import Entry
from crawler.store.catalog import pages
from crawler.store.protocol import Store

_LOG = "scrapy:items"  # part of the job format
_PAGE = 1000
# These write the same from an item's JSON values as from the item itself.
_JSON_EXPORTERS = (exporters.JsonItemExporter, exporters.JsonLinesItemExporter)

_NOTED: ContextVar[list[Any]] = ContextVar("noted")


def feed_id(template: str) -> str:
    return digest(template.encode())[:8]


class Originals:
    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        self._filters: dict[str, Any] = {}
        self._is_needed = bool(settings["FEED_EXPORTERS"])  # a resume may name one with -o
        if taken_over(crawler).writes_feeds and (settings["FEEDS"] or settings["FEED_URI"]):
            extension = FeedExporter(crawler)
            for uri, feed in extension.feeds.items():
                if type(own := extension.filters[uri]) is not ItemFilter or own.item_classes:
                    self._filters[feed_id(uri)] = own
                self._is_needed |= extension.exporters[feed["format"]] not in _JSON_EXPORTERS

    def begin(self) -> None:
        """A call begins, whose items are noted in their order."""
        _NOTED.set([])

    def note(self, item: Any, data: dict[str, Any]) -> None:
        if self._is_needed or self._filters:
            encode_item(data)  # one that the job refuses must get no place
            refusing = [name for name, one in self._filters.items() if not one.accepts(item)]
            packed = _packed(item, data) if self._is_needed else None
            _NOTED.get().append([refusing, packed])

    def keep(self, entry: Entry) -> None:
        if noted := _NOTED.get(None):
            entry.lines.append((_LOG, json.dumps(noted)))
            noted.clear()


def _packed(item: Any, data: dict[str, Any]) -> Any:
    try:
        packed = values.pack(item, "item")
    except TypeError:
        # As a dict then, in which only the fields that cannot be stored have their JSON values.
        fields, adapter = dict(data), ItemAdapter(item)
        for name, value in adapter.items():
            if not adapter.get_field_meta(name).get("serializer"):
                with contextlib.suppress(TypeError):
                    fields[name] = values.copied(value, "item")
        packed = values.pack(fields, "item")
    return packed if packed[1] else None


def _unpacked(packed: Any) -> Any:
    data, shape = packed
    return values.unpack(data, shape, "item")


async def feed_items(job: Store, template: str) -> AsyncIterator[tuple[int, Any]]:
    """The items that a feed takes, with their positions in the job."""
    name, notes = feed_id(template), _notes(job)
    note = await anext(notes, None)
    async for page in pages(job.items, _PAGE):
        for position, text in page:
            while note and note[0] < position:
                note = await anext(notes, None)
            refusing, packed = note[1] if note and note[0] == position else ((), None)
            if name not in refusing:
                yield position, _unpacked(packed) if packed else json.loads(text)


async def _notes(job: Store) -> AsyncIterator[tuple[int, Any]]:
    async for page in pages(lambda after, limit: job.lines(_LOG, after, limit), _PAGE):
        for _, line in page:
            first, _, text = line.partition(" ")
            for note in enumerate(json.loads(text), int(first)):
                yield note
