"""Writes a project's FEEDS with Scrapy's own exporters, from the job's items."""

from __future__ import annotations

import asyncio
import hashlib
import json
import shutil
import sys
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from pathlib import Path, PureWindowsPath
from typing import IO, Any, NamedTuple, cast
from urllib.parse import urlparse

from itemadapter import ItemAdapter
from msgspec import Struct, convert, to_builtins
from scrapy import exporters, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.extensions.feedexport import FeedExporter, FeedSlot, FileFeedStorage, FTPFeedStorage
from scrapy.extensions.postprocessing import PostProcessingManager
from scrapy.utils.misc import build_from_crawler

from crawler.extensions.scrapy import internals, reactor, versions
from crawler.extensions.scrapy.finding import Finding
from crawler.extensions.scrapy.originals import feed_items
from crawler.model.masking import mask_text
from crawler.output.export.drafts import draft_of, publish
from crawler.output.export.formats import guarded_cell
from crawler.output.export.outputs import File, Output, OutputError
from crawler.store.facts import FACTS, read_facts
from crawler.store.protocol import ItemSource, Store


def feed_findings(crawler: Crawler) -> list[Finding]:
    if not (crawler.settings["FEEDS"] or crawler.settings["FEED_URI"]):
        return []
    try:
        extension = FeedExporter(crawler)
        for uri in extension.feeds:
            _filled(extension, uri, datetime.now(UTC))
    except NotConfigured:
        why = "a format or a storage is unknown or not installed, or batches have no %(batch_id)d"
        return [Finding("stops", f"FEEDS cannot be written: {why}")]
    except KeyError as error:
        return [Finding("stops", f"FEEDS: the spider has no attribute {error} for a placeholder")]
    except Exception as error:
        return [Finding("stops", mask_text(f"FEEDS is not valid: {error}"))]
    found = []
    for uri, feed in extension.feeds.items():
        name = f"FEEDS: {mask_text(uri)}"
        found.append(Finding("mapped", f"{name} is written from the job when the run ends"))
        if feed["format"] == "csv":
            text = f"{name} has ' before text that looks like a formula (`csv_formula_guard`)"
            found.append(Finding("differs", text))
        if feed["format"] == "csv" and not feed["fields"]:
            text = f"{name} has a column for each field that some item has, as they first appear"
            found.append(Finding("differs", text))
    return found


def feed_outputs(crawler: Crawler, formula_guard: bool) -> list[Feed]:
    if not (crawler.settings["FEEDS"] or crawler.settings["FEED_URI"]):
        return []
    extension = FeedExporter(crawler)
    return [Feed(extension, uri, formula_guard) for uri in extension.feeds]


def _filled(extension: FeedExporter, template: str, moment: datetime, batch: int = 1) -> str:
    return versions.feed_uri(
        template, internals.feed_parameters(extension, template, moment, batch)
    )


class _Part(Struct):
    """What a run has appended to a file: its items above `after`, up to `last`."""

    offset: int
    size: int
    digest: str
    after: int
    last: int


class _Record(Struct):
    """What the job knows of a feed, so that a resume writes the same file and no item twice."""

    run: str
    began: datetime
    path: str = ""
    part: _Part | None = None


class _Batch(NamedTuple):
    """What goes into one file. A feed without batches has one."""

    fact: str
    last: int  # the position of its last item
    items: _Items


class _Items:
    """Reads a feed's items once, from batch to batch."""

    def __init__(self, job: Store, template: str) -> None:
        self._source, self.position, self.count = feed_items(job, template), 0, 0

    async def between(self, after: int, last: int) -> AsyncIterator[Any]:
        while self.position < last:
            self.position, item = await anext(self._source)
            self.count += 1
            if self.position > after:
                yield item

    async def skip(self, last: int) -> None:
        async for _ in self.between(last, last):
            pass


class Feed(Output):
    streams = False

    def __init__(self, extension: FeedExporter, template: str, formula_guard: bool) -> None:
        self._extension, self._template = extension, template
        self._options, self._formula_guard = extension.feeds[template], formula_guard
        self._fact = "feed:" + hashlib.sha256(template.encode()).hexdigest()[:16]
        self._kind = extension.exporters[self._options["format"]]
        self._began = datetime.now(UTC)
        self._locate(self._began)

    def _locate(self, moment: datetime, batch: int = 1) -> None:
        uri = _filled(self._extension, self._template, moment, batch)
        storages = self._extension.storages
        kind = storages["file" if PureWindowsPath(uri).drive else urlparse(uri).scheme]
        storage = build_from_crawler(kind, self._extension.crawler, uri, feed_options=self._options)
        self.name, self._uri, self._storage = mask_text(uri), uri, storage
        self.path = Path(storage.path).resolve() if type(storage) is FileFeedStorage else None

    def check(self) -> None:
        if self.path:
            File(str(self.path), "").check()

    async def finish_if_new(self, store: ItemSource) -> None:
        if self.path and not self.path.exists():
            await self.finish(store)

    async def finish(self, store: ItemSource) -> None:
        try:
            async with reactor.running():  # storages upload in its threads
                with self._explained():
                    await self._finish(cast(Store, store))
        except OutputError:
            raise
        except Exception as error:  # a storage or a plugin can raise anything
            raise OutputError(self, mask_text(f"cannot write {self.name}: {error!r}")) from None

    async def _finish(self, job: Store) -> None:
        ends = await self._survey(job)
        if not ends and not self._options["store_empty"]:
            return
        record = await self._record(job, self._fact)
        await self._save(job, self._fact, record)
        items = _Items(job, self._template)
        for number, last in enumerate(ends or [0], 1):
            self._locate(record.began, number)
            fact = self._fact if number == 1 else f"{self._fact}:{number}"
            before = items.count
            await self._write(job, _Batch(fact, last, items))
            await self._announce(number, items.count - before)

    async def _announce(self, batch: int, count: int) -> None:
        """Projects upload or check a file when they hear that it is closed."""
        extension, options, crawler = self._extension, self._options, self._extension.crawler
        assert crawler.spider and crawler.stats
        slot = FeedSlot(
            *(self._storage, self._uri, options["format"], options["store_empty"], batch),
            *(self._template, extension.filters[self._template], options, crawler.spider),
            *(extension.exporters, crawler.settings, crawler),
        )
        slot.itemcount = count
        crawler.stats.inc_value(f"feedexport/success_count/{type(self._storage).__name__}")
        await versions.send_async(crawler.signals, signals.feed_slot_closed, slot=slot)

    async def _survey(self, job: Store) -> list[int]:
        """Where each batch ends. It also finds the columns of a CSV file."""
        size, ends = self._options["batch_item_count"], list[int]()
        count, self._columns = 0, dict[str, None]()
        async for position, item in feed_items(job, self._template):
            if not count or (size and not count % size):
                ends.append(position)
            ends[-1], count = position, count + 1
            if self._kind is exporters.CsvItemExporter:
                self._columns |= dict.fromkeys(ItemAdapter(item).field_names())
        return ends

    async def _write(self, job: Store, batch: _Batch) -> None:
        if self.path is None:
            await self._upload(job, batch)
            return
        with draft_of(self.path) as draft:
            if self._options.get("overwrite"):
                with draft.open("wb") as file:
                    await self._export(batch, file, 0)
                publish(draft, self.path)
            else:
                with self.path.open("a+b") as target, draft.open("w+b") as file:
                    await _lock(target)
                    await self._append(job, batch, target, file)

    async def _upload(self, job: Store, batch: _Batch) -> None:
        """A server that appends gets only the items that it does not have yet."""
        record = await self._record(job, batch.fact)
        appends = isinstance(self._storage, FTPFeedStorage) and not self._storage.overwrite
        part = record.part if appends and record.path == self.name else None
        if part and part.last >= batch.last:
            await batch.items.skip(batch.last)
            return
        assert self._extension.crawler.spider
        upload, after = self._storage.open(self._extension.crawler.spider), part.last if part else 0
        await self._export(batch, upload, after)
        await versions.result_of(self._storage.store(upload))
        if appends:
            record.path, record.part = self.name, _Part(0, 0, "", after, batch.last)
            await self._save(job, batch.fact, record)

    async def _append(self, job: Store, batch: _Batch, target: IO[bytes], draft: IO[bytes]) -> None:
        """Add the run's items to a file. Only bytes that this run wrote are ever taken back."""
        record = await self._record(job, batch.fact)  # another process may have held the lock
        part = record.part if record.path == str(self.path) else None
        end, after = target.seek(0, 2), part.after if part else 0
        is_whole = part is not None and _digest(target, part.offset, part.size) == part.digest
        if part and is_whole:
            if part.last >= batch.last:
                await batch.items.skip(batch.last)
                return
            if part.offset + part.size == end:
                end = part.offset
            else:
                after = part.last  # something else has been added since
        await self._export(batch, draft, after)
        size = draft.seek(0, 2)
        if part and not is_whole and 0 < (written := end - part.offset) <= size:
            is_cut_off = _digest(target, part.offset, written) == _digest(draft, 0, written)
            end = part.offset if is_cut_off else end
        target.truncate(end)
        record.path = str(self.path)
        record.part = _Part(end, size, _digest(draft, 0, size), after, batch.last)
        await self._save(job, batch.fact, record)
        draft.seek(0)
        shutil.copyfileobj(draft, target)

    async def _record(self, job: Store, fact: str) -> _Record:
        new = _Record(str((await read_facts(job)).run or 1), self._began)
        facts = await job.look_up(FACTS, [fact])
        known = convert(json.loads(facts[fact]), _Record) if fact in facts else new
        return known if known.run == new.run else new

    async def _save(self, job: Store, fact: str, record: _Record) -> None:
        await job.write({FACTS: {fact: json.dumps(to_builtins(record))}})

    async def _export(self, batch: _Batch, file: Any, after: int) -> None:
        options = self._options
        # The CSV exporter would keep only the fields of the first item.
        fields = options["fields"] or list(self._columns) or None
        plugins = options.get("postprocessing")
        sink = PostProcessingManager(plugins, file, options) if plugins else file
        keywords = {"fields_to_export": fields, "encoding": options["encoding"]}
        keywords |= {"indent": options["indent"], **options["item_export_kwargs"]}
        exporter = build_from_crawler(self._kind, self._extension.crawler, sink, **keywords)
        if self._kind is exporters.CsvItemExporter and self._formula_guard:
            _guard_formulas(exporter)
        exporter.start_exporting()
        async for item in batch.items.between(after, batch.last):
            exporter.export_item(item)
        exporter.finish_exporting()
        if plugins:
            sink.close()


def _guard_formulas(exporter: Any) -> None:
    serialize = exporter.serialize_field

    def guarded(field: Any, name: str, value: Any) -> Any:
        cell = serialize(field, name, value)
        return guarded_cell(cell) if isinstance(cell, str) else cell

    exporter.serialize_field = guarded


async def _lock(file: IO[bytes]) -> None:
    """Other spiders of the project, and other workers, may append to the same file."""
    if sys.platform != "win32":
        import fcntl

        await asyncio.to_thread(fcntl.flock, file, fcntl.LOCK_EX)


def _digest(file: IO[bytes], offset: int, size: int) -> str:
    digest = hashlib.sha256()
    file.seek(offset)
    while size and (block := file.read(min(size, 2**20))):
        digest.update(block)
        size -= len(block)
    return digest.hexdigest()
