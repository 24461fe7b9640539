"""Compares a run's items with the baseline. Both are sorted on disk, so memory stays flat."""

from __future__ import annotations

import heapq
import itertools
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import closing
from operator import itemgetter

import msgspec

from crawler.config.settings import Settings
from crawler.extensions.changes.lineage import UNTRACKED, Lineage
from crawler.extensions.changes.notices import pages_of_notices
from crawler.extensions.changes.records import PAGE_LOG, PageRecord, letter_records
from crawler.extensions.changes.values import Item, Values
from crawler.extensions.changes.verdicts import Loss
from crawler.model.encoding import encode
from crawler.model.errors import CrawlError
from crawler.model.masking import mask_body
from crawler.model.urls import Strip
from crawler.store.catalog import pages
from crawler.store.facts import Facts, unfinished
from crawler.store.history import RunSummary
from crawler.store.letters import read_letters
from crawler.store.protocol import PAGE_BYTES, Store

BASELINE_LOGS = ("items", "pages", "states", "passed")

_BATCH = 1000
_EXAMPLES = 3

_decode = msgspec.json.decode
_decode_record = msgspec.json.Decoder(PageRecord).decode

Row = tuple[bytes, int, str, str]  # key, whether it is of this run, pages, and item


async def compare(
    store: Store, facts: Facts, settings: Settings, values: Values, summary: RunSummary
) -> None:
    """Write the changes and the next baseline, to logs named after `summary.log`, and count."""
    try:
        with closing(sqlite3.connect("", isolation_level=None)) as db:  # a temporary file
            db.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -24000;")
            totals, strip = await store.counts(), settings.without_ignored
            is_cut_short = bool(unfinished(totals) or facts.stopped or totals.get("skip:max_pages"))
            lineage = Lineage(db, strip, is_cut_short, bool(facts.started))
            await _Comparison(db, store, lineage, values, summary).run(facts, strip)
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
        values: Values,
        summary: RunSummary,
    ) -> None:
        self._db, self._store, self._lineage = db, store, lineage
        self._values, self._summary = values, summary

    async def run(self, facts: Facts, strip: Strip) -> None:
        db, store, lineage = self._db, self._store, self._lineage
        db.executescript(
            "CREATE TABLE old (key, pages, item); CREATE TABLE new (key, pages, item); BEGIN;"
        )
        async for _, text in self._log(PAGE_LOG):
            first_item, _, record = text.partition(" ")
            lineage.add_record(_decode_record(record), int(first_item))
        async for _, letter in read_letters(store):
            is_inherited = letter.reason == "unsafe" and facts.over and letter.at < facts.created
            if not is_inherited:
                for one in letter_records(letter, strip):
                    lineage.add_record(one)
        if facts.baseline:
            await self._load_baseline(facts.baseline)
        await self._load_items(iter(()) if facts.untracked else lineage.owners())
        for page in pages_of_notices(db, self._values):
            lineage.add_notice(page)
        lineage.settle()

        changes, items, links, states, passed = (
            _Log(store, f"{self._summary.log}:{name}") for name in ("changes", *BASELINE_LOGS)
        )
        old = db.execute("SELECT key, 0, pages, item FROM old ORDER BY key")
        new = db.execute("SELECT key, 1, pages, item FROM new ORDER BY key")
        for _, rows in itertools.groupby(heapq.merge(old, new, key=itemgetter(0)), itemgetter(0)):
            change, kept = self._compare(rows)
            if change:
                await changes.add(encode(change))
            if kept:
                await items.add(kept)
        for text in lineage.next_links():
            await links.add(text)
        for text in lineage.next_states():
            await states.add(text)
        for text in lineage.next_passed():
            await passed.add(text)
        for log in changes, items, links, states, passed:
            await log.flush()

    async def _load_baseline(self, name: str) -> None:
        async for _, text in self._log(f"{name}:pages"):
            self._lineage.add_old_links(text)
        async for _, text in self._log(f"{name}:states"):
            self._lineage.add_old_state(text)
        async for _, page in self._log(f"{name}:passed"):
            self._lineage.add_old_passed(page)
        async for _, line in self._log(f"{name}:items"):
            found_on, _, text = line.partition(" ")
            if key := self._values.key(item := _decode(text)):
                self._db.execute("INSERT INTO old VALUES (?, ?, ?)", (key, found_on, text))
                self._lineage.add_old_item(found_on.split(","), item.get("url"))

    async def _load_items(self, owners: Iterator[tuple[int, int, str]]) -> None:
        first, count, page, last = 0, 0, UNTRACKED, UNTRACKED
        async for id, text in _rows(self._store.items):
            while id >= first + count:
                first, count, page = next(owners, (2**62, 0, UNTRACKED))
            if key := self._values.key(_decode(text)):
                found_on = page if id >= first else UNTRACKED
                if found_on != last:
                    self._lineage.add_fruitful_page(last := found_on)
                self._db.execute("INSERT INTO new VALUES (?, ?, ?)", (key, found_on, text))
            else:
                self._summary.keyless += 1
                _note_example(self._summary.keyless_examples, text)

    def _compare(self, rows: Iterator[Row]) -> tuple[Item | None, str | None]:
        """The change to one key's item, if any, and its entry in the next baseline, if any."""
        summary, old, new, conflicts = self._summary, None, None, False
        differences = self._values.differences
        old_pages: set[str] = set()
        new_pages: set[str] = set()
        for _, is_new, found_on, text in rows:  # the baseline's come first
            (new_pages if is_new else old_pages).update(found_on.split(","))
            if not is_new:
                old = text
            elif new is None:
                new = text
            elif differences(new, text):
                # Which one came first is chance, and must not look like a change.
                conflicts = True
                new = min(
                    new,
                    text,
                    key=lambda one: (bool(old and differences(old, one)), self._values.rank(one)),
                )
        if conflicts and new:
            summary.conflicts += 1
            _note_example(summary.conflict_examples, encode(self._values.key_fields(_decode(new))))
        summary.baseline += old is not None
        if new is None:
            assert old
            return self._missing(old, old_pages)
        still_on = [page for page in old_pages - new_pages if self._lineage.hides(page)]
        kept = f"{','.join((*new_pages, *still_on))} {new}"
        if old is None:
            # Which of some views gives an item can depend on the order in which they arrive.
            if self._values.is_site and all(map(self._lineage.was_passed, new_pages)):
                summary.unconfirmed += 1
                return None, None
            summary.added += 1
            return self._change("added", new), kept
        if before := differences(old, new):
            # The site spider makes an item of any answer, and so of a maintenance notice.
            signs = ~Loss.ITEMS if self._values.is_site else Loss.CONTENT
            if all(self._lineage.has_lost(page, signs) for page in new_pages):
                summary.unconfirmed += 1
                summary.stand_ins += 1
                return None, f"{','.join(old_pages | new_pages)} {old}"
            summary.changed += 1
            return self._change("changed", new, before), kept
        return None, kept

    def _missing(self, old: str, found_on: set[str]) -> tuple[Item | None, str | None]:
        if still_on := self._lineage.keeps(found_on, _decode(old).get("url")):
            self._summary.unconfirmed += 1
            return None, f"{','.join(still_on)} {old}"
        self._summary.removed += 1
        return self._change("removed", old), None

    def _change(self, kind: str, text: str, before: Item | None = None) -> Item:
        key, item = self._values.key_fields(_decode(text)), msgspec.Raw(text)
        return {"change": kind, "key": key, "item": item, "before": before or {}}

    def _log(self, name: str) -> AsyncIterator[tuple[int, str]]:
        return _rows(lambda after, limit: self._store.lines(name, after, limit))


async def _rows(
    read: Callable[[int, int], Awaitable[list[tuple[int, str]]]],
) -> AsyncIterator[tuple[int, str]]:
    async for page in pages(read, _BATCH):
        for row in page:
            yield row


def _note_example(examples: list[str], text: str) -> None:
    if len(examples) < _EXAMPLES:
        examples.append(mask_body(text.encode())[:200])
