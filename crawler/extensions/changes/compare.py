"""Compares a run's items with the baseline. Both are sorted on disk, so memory stays flat."""

from __future__ import annotations

import heapq
import itertools
import re
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import closing
from operator import itemgetter
from typing import Any

import msgspec

from crawler.config.settings import Settings
from crawler.extensions.changes.lineage import Lineage
from crawler.extensions.changes.records import PAGE_LOG, page_id
from crawler.model import urls
from crawler.model.encoding import encode
from crawler.model.errors import CrawlError
from crawler.model.masking import mask_body
from crawler.store.catalog import pages
from crawler.store.facts import Facts, unfinished
from crawler.store.history import RunSummary
from crawler.store.letters import read_letters
from crawler.store.protocol import PAGE_BYTES, Store

_BATCH = 1000
_EXAMPLES = 3
_UNKNOWN = "?"  # the page of an item from a run that noted none
_URL = re.compile(r"""https?://[^\s/?#@]+/[^\s#<>()"]*""")

_canonical = msgspec.json.Encoder(order="sorted").encode
_decode = msgspec.json.decode

Item = dict[str, Any]
Row = tuple[bytes, int, str, str]  # key, whether it is of this run, pages, and item


async def compare(store: Store, facts: Facts, settings: Settings, summary: RunSummary) -> None:
    """Write the changes and the next baseline, to logs named after `summary.log`, and count."""
    try:
        with closing(sqlite3.connect("", isolation_level=None)) as db:  # a temporary file
            db.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -24000;")
            is_cut_short = bool(unfinished(await store.counts()))
            lineage = Lineage(db, is_cut_short, bool(facts.started))
            await _Comparison(db, store, lineage, settings, summary).run(facts)
    except sqlite3.Error as error:
        raise CrawlError(
            f"cannot compare the runs in a temporary file: {error}. Make room, or set TMPDIR, and "
            "run it again"
        ) from None


class _Log:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._texts: list[str] = []
        self._size = 0

    async def add(self, text: str) -> None:
        self._texts.append(text)
        self._size += len(text)
        if len(self._texts) >= _BATCH or self._size >= PAGE_BYTES:
            await self.flush()

    async def flush(self) -> None:
        if self._texts:
            await self._store.append(self._name, self._texts)
        self._texts, self._size = [], 0


class _Comparison:
    def __init__(
        self,
        db: sqlite3.Connection,
        store: Store,
        lineage: Lineage,
        settings: Settings,
        summary: RunSummary,
    ) -> None:
        self._db, self._store, self._lineage = db, store, lineage
        self._settings, self._summary = settings.config.changes, summary
        self._strip, self._ignores_params = settings.without_ignored, settings.ignores_params

    async def run(self, facts: Facts) -> None:
        db, store, lineage, baseline = self._db, self._store, self._lineage, facts.baseline
        knows_pages = not facts.untracked
        db.executescript(
            "CREATE TABLE old (key, pages, item); CREATE TABLE new (key, pages, item);"
        )
        db.execute("BEGIN")
        async for _, text in self._log(PAGE_LOG):
            lineage.add_record(text)
        async for _, letter in read_letters(store):
            lineage.add_letter(letter, self._strip)
        if baseline:
            async for _, text in self._log(f"{baseline}:pages"):
                lineage.add_old_page(text)
            async for _, text in self._log(f"{baseline}:items"):
                found_on, _, item = text.partition(" ")
                if key := self._key(_decode(item)):
                    db.execute("INSERT INTO old VALUES (?, ?, ?)", (key, found_on, item))
        await self._load_items(lineage.owners() if knows_pages else iter(()))
        lineage.spread_doubt()

        changes, items, links = (
            _Log(store, f"{self._summary.log}:{name}") for name in ("changes", "items", "pages")
        )
        old = db.execute("SELECT key, 0, pages, item FROM old ORDER BY key")
        new = db.execute("SELECT key, 1, pages, item FROM new ORDER BY key")
        for _, rows in itertools.groupby(heapq.merge(old, new, key=itemgetter(0)), itemgetter(0)):
            change, kept = self._compare(rows)
            if change:
                await changes.add(encode(change))
            if kept:
                await items.add(kept)
        for text in lineage.next_baseline():
            await links.add(text)
        for log in changes, items, links:
            await log.flush()

    async def _load_items(self, owners: Iterator[tuple[int, int, str]]) -> None:
        first, count, page = 0, 0, _UNKNOWN
        async for id, text in _rows(self._store.items):
            while id >= first + count:
                first, count, page = next(owners, (2**62, 0, _UNKNOWN))
            if key := self._key(_decode(text)):
                found_on = page if id >= first else _UNKNOWN
                self._db.execute("INSERT INTO new VALUES (?, ?, ?)", (key, found_on, text))
            else:
                self._summary.keyless += 1
                _note_example(self._summary.keyless_examples, text)

    def _compare(self, rows: Iterator[Row]) -> tuple[Item | None, str | None]:
        """The change to one key's item, if any, and its entry in the next baseline, if any."""
        summary, old, new, conflicts = self._summary, None, None, False
        old_pages: set[str] = set()
        new_pages: set[str] = set()
        for _, is_new, found_on, text in rows:  # the baseline's come first
            (new_pages if is_new else old_pages).update(found_on.split(","))
            if not is_new:
                old = text
            elif new is None:
                new = text
            elif self._differences(new, text):
                # Which one came first is chance, and must not look like a change.
                conflicts = True
                new = min(
                    new,
                    text,
                    key=lambda one: (
                        bool(old and self._differences(old, one)),
                        _canonical(self._counted(one)),
                    ),
                )
        if conflicts and new:
            summary.conflicts += 1
            _note_example(summary.conflict_examples, encode(self._key_fields(_decode(new))))
        summary.baseline += old is not None
        if new is None:
            assert old
            return self._missing(old, old_pages)
        still_on = [page for page in old_pages - new_pages if self._lineage.hides_items(page)]
        kept = f"{','.join((*new_pages, *still_on))} {new}"
        if old is None:
            summary.added += 1
            return self._change("added", new), kept
        if before := self._differences(old, new):
            summary.changed += 1
            return self._change("changed", new, before), kept
        return None, kept

    def _missing(self, old: str, found_on: set[str]) -> tuple[Item | None, str | None]:
        lineage = self._lineage
        still_on = [page for page in found_on if lineage.hides_items(page)]
        if _UNKNOWN in found_on and lineage.has_doubt:
            # Any failure could have hidden it, unless it names its own page and that is gone.
            url = urls.clean_with_route(str(_decode(old).get("url")))
            still_on += [] if url and lineage.is_gone(page_id(self._strip(url))) else [_UNKNOWN]
        if still_on:
            self._summary.unconfirmed += 1
            return None, f"{','.join(still_on)} {old}"
        self._summary.removed += 1
        return self._change("removed", old), None

    def _differences(self, old_text: str, new_text: str) -> Item:
        """The earlier values of the fields that differ. An absent field is None."""
        if old_text == new_text:
            return {}
        old, new = self._counted(old_text), self._counted(new_text)
        return {
            name: old.get(name)
            for name in old | new
            if not _same(old.get(name), new.get(name))
            and not _same(self._stable(old.get(name)), self._stable(new.get(name)))
        }

    def _stable(self, value: Any) -> Any:
        """A value without the `ignore_params` of the URLs in it. A new session id is no change."""
        if not self._ignores_params:
            return value
        if isinstance(value, dict):
            return {name: self._stable(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return [self._stable(inner) for inner in value]
        return _URL.sub(lambda url: self._strip(url[0]), value) if isinstance(value, str) else value

    def _counted(self, text: str) -> Item:
        item: Item = _decode(text)
        return {name: value for name, value in item.items() if name not in self._settings.ignore}

    def _change(self, kind: str, text: str, before: Item | None = None) -> Item:
        key, item = self._key_fields(_decode(text)), msgspec.Raw(text)
        return {"change": kind, "key": key, "item": item, "before": before or {}}

    def _key_fields(self, item: Item) -> Item:
        return {name: self._stable(item.get(name)) for name in self._settings.key}

    def _key(self, item: Item) -> bytes | None:
        values = [self._stable(item.get(name)) for name in self._settings.key]
        return None if None in values else _canonical(values)

    def _log(self, name: str) -> AsyncIterator[tuple[int, str]]:
        return _rows(lambda after, limit: self._store.lines(name, after, limit))


async def _rows(
    read: Callable[[int, int], Awaitable[list[tuple[int, str]]]],
) -> AsyncIterator[tuple[int, str]]:
    async for page in pages(read, _BATCH):
        for row in page:
            yield row


def _same(one: Any, other: Any) -> bool:
    """Equal as JSON, in which 1 is not true at any depth."""
    if one != other:
        return False
    if isinstance(one, dict):
        return all(_same(inner, other[name]) for name, inner in one.items())
    if isinstance(one, list):
        return all(map(_same, one, other))
    return isinstance(one, bool) == isinstance(other, bool)


def _note_example(examples: list[str], text: str) -> None:
    if len(examples) < _EXAMPLES:
        examples.append(mask_body(text.encode())[:200])
