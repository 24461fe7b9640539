"""Writes a project's FEEDS with Scrapy's own exporters, from the job's items where it can."""

from __future__ import annotations

import asyncio
import hashlib
import json
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path, PureWindowsPath
from typing import IO, Any, Self, cast
from urllib.parse import urlparse

from msgspec import Struct, convert, to_builtins
from scrapy import exporters
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.extensions.feedexport import FeedExporter, FileFeedStorage, apply_uri_params
from scrapy.extensions.postprocessing import PostProcessingManager
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.misc import build_from_crawler

from crawler.extensions.scrapy import internals
from crawler.extensions.scrapy.finding import Finding
from crawler.model.masking import mask_text
from crawler.output.export.drafts import draft_of, publish
from crawler.output.export.formats import guarded_cell
from crawler.output.export.outputs import File, Output, OutputError
from crawler.store.catalog import pages
from crawler.store.facts import FACTS, read_facts
from crawler.store.protocol import ItemSource, Store

_PAGE = 1000
# These write the same from an item's JSON values as from the item itself.
_PLAIN_EXPORTERS = (
    exporters.JsonItemExporter,
    exporters.JsonLinesItemExporter,
    exporters.CsvItemExporter,
    exporters.XmlItemExporter,
)


class LiveFeeds(FeedExporter):
    """Scrapy's extension, for only those feeds that cannot be written from the job."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        try:
            extension = super().from_crawler(crawler)
        except Exception:
            raise NotConfigured from None  # `feed_findings` words it
        feeds = extension.feeds.items()
        extension.feeds = {uri: feed for uri, feed in feeds if _why_live(extension, feed)}
        return extension


def _why_live(extension: FeedExporter, feed: dict[str, Any]) -> str | None:
    for option in "item_classes", "item_filter", "batch_item_count":
        if feed.get(option):
            return f"has {option}"
    is_plain = extension.exporters[feed["format"]] in _PLAIN_EXPORTERS
    return None if is_plain else f"has the format {feed['format']}"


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
        if cause := _why_live(extension, feed):
            text = (
                f"{name} {cause}, so Scrapy writes it as items come, and not from the job. After a "
                "resume, or with --workers, it may lack items or repeat some; -o has each once"
            )
            found.append(Finding("differs", text))
            continue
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
    return [
        Feed(extension, uri, formula_guard)
        for uri, feed in extension.feeds.items()
        if not _why_live(extension, feed)
    ]


def _filled(extension: FeedExporter, template: str, moment: datetime) -> str:
    return apply_uri_params(template, internals.feed_parameters(extension, template, moment))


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


class Feed(Output):
    streams = False

    def __init__(self, extension: FeedExporter, template: str, formula_guard: bool) -> None:
        self._extension, self._template = extension, template
        self._options, self._formula_guard = extension.feeds[template], formula_guard
        self._fact = "feed:" + hashlib.sha256(template.encode()).hexdigest()[:16]
        self._began = datetime.now(UTC)
        self._locate(self._began)

    def _locate(self, moment: datetime) -> None:
        uri, storages = _filled(self._extension, self._template, moment), self._extension.storages
        kind = storages["file" if PureWindowsPath(uri).drive else urlparse(uri).scheme]
        storage = build_from_crawler(kind, self._extension.crawler, uri, feed_options=self._options)
        self.name, self._storage = mask_text(uri), storage
        self.path = Path(storage.path).resolve() if type(storage) is FileFeedStorage else None

    def check(self) -> None:
        if self.path:
            File(str(self.path), "").check()

    async def finish_if_new(self, store: ItemSource) -> None:
        if self.path and not self.path.exists():
            await self.finish(store)

    async def finish(self, store: ItemSource) -> None:
        job = cast(Store, store)
        if not self._options["store_empty"] and not await job.items(0, 1):
            return
        try:
            with self._explained():
                await self._finish(job)
        except OutputError:
            raise
        except Exception as error:  # a storage or a plugin can raise anything
            raise OutputError(self, mask_text(f"cannot write {self.name}: {error!r}")) from None

    async def _finish(self, job: Store) -> None:
        record = await self._record(job)
        self._locate(record.began)
        await self._save(job, record)
        if self.path is None:
            assert self._extension.crawler.spider
            upload = self._storage.open(self._extension.crawler.spider)
            await self._export(job, upload, 0)
            await ensure_awaitable(self._storage.store(upload))
            return
        with draft_of(self.path) as draft:
            if self._options.get("overwrite"):
                with draft.open("wb") as file:
                    await self._export(job, file, 0)
                publish(draft, self.path)
            else:
                with self.path.open("a+b") as target, draft.open("w+b") as file:
                    await _lock(target)
                    await self._append(job, target, file)

    async def _append(self, job: Store, target: IO[bytes], draft: IO[bytes]) -> None:
        """Add the run's items to a file. Only bytes that this run wrote are ever taken back."""
        record = await self._record(job)  # again, as another process may have held the lock
        part = record.part if record.path == str(self.path) else None
        end, after = target.seek(0, 2), part.after if part else 0
        is_whole = part is not None and _digest(target, part.offset, part.size) == part.digest
        if part and is_whole:
            if not await job.items(part.last, 1):
                return
            if part.offset + part.size == end:
                end = part.offset
            else:
                after = part.last  # something else has been added since
        last = await self._export(job, draft, after)
        size = draft.tell()
        if part and not is_whole and 0 < (written := end - part.offset) <= size:
            is_cut_off = _digest(target, part.offset, written) == _digest(draft, 0, written)
            end = part.offset if is_cut_off else end
        target.truncate(end)
        record.path, record.part = (
            str(self.path),
            _Part(end, size, _digest(draft, 0, size), after, last),
        )
        await self._save(job, record)
        draft.seek(0)
        shutil.copyfileobj(draft, target)

    async def _record(self, job: Store) -> _Record:
        new = _Record(str((await read_facts(job)).run or 1), self._began)
        facts = await job.look_up(FACTS, [self._fact])
        known = convert(json.loads(facts[self._fact]), _Record) if self._fact in facts else new
        return known if known.run == new.run else new

    async def _save(self, job: Store, record: _Record) -> None:
        await job.write({FACTS: {self._fact: json.dumps(to_builtins(record))}})

    async def _export(self, job: Store, file: Any, after: int) -> int:
        """Returns the position of the last item."""
        options, kind = self._options, self._extension.exporters[self._options["format"]]
        fields, is_csv = options["fields"], kind is exporters.CsvItemExporter
        if is_csv and not fields:
            # From plain dicts, the exporter would keep only the fields of the first.
            names: dict[str, Any] = {}
            async for page in pages(job.items, _PAGE, after):
                for _, text in page:
                    names |= json.loads(text)
            fields = list(names)
        plugins = options.get("postprocessing")
        sink = PostProcessingManager(plugins, file, options) if plugins else file
        keywords = {"fields_to_export": fields, "encoding": options["encoding"]}
        keywords |= {"indent": options["indent"], **options["item_export_kwargs"]}
        exporter = build_from_crawler(kind, self._extension.crawler, sink, **keywords)
        if is_csv and self._formula_guard:
            _guard_formulas(exporter)
        exporter.start_exporting()
        async for page in pages(job.items, _PAGE, after):
            for _, text in page:
                exporter.export_item(json.loads(text))
            after = page[-1][0]
        exporter.finish_exporting()
        if plugins:
            sink.close()
        return after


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
