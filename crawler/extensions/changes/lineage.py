"""Finds the pages whose items a run could not confirm.

A page is in doubt if it failed, or was linked to and not reached. So is every page that it led to
in the baseline, and so on, up to the pages that this run did handle.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator

import msgspec

from crawler.extensions.changes.records import (
    FAMILY,
    START,
    Doubt,
    PageRecord,
    final_page,
    requested_page,
    was_redirected_temporarily,
)
from crawler.model.encoding import encode
from crawler.model.urls import Strip
from crawler.store.letters import Letter

_GONE = (404, 410)

_SCHEMA = """
CREATE TABLE pages (page TEXT, links TEXT);
-- replaced: links that a page no longer has, kept because what took their place has failed.
CREATE TABLE old_pages (page TEXT, links TEXT, replaced INTEGER);
CREATE TABLE owners (first INTEGER PRIMARY KEY, items INTEGER, page TEXT);
CREATE TABLE moved (page TEXT, target TEXT);
CREATE TABLE doubt (page TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE gone (page TEXT PRIMARY KEY) WITHOUT ROWID;
"""
_UNREACHED = """
CREATE INDEX pages_page ON pages (page);
CREATE INDEX old_pages_page ON old_pages (page);
INSERT OR IGNORE INTO doubt SELECT link.value FROM pages, json_each(links) link
    WHERE link.value NOT IN (SELECT page FROM pages);
INSERT OR IGNORE INTO doubt SELECT page FROM moved WHERE target IN doubt;
"""
# A link with a cursor or a token is another one in every run. If a page has such a new link, and
# it or its like fails further on, then the like link that it replaced is not known to be gone.
_REPLACED = f"""
CREATE TABLE dropped AS SELECT DISTINCT old.page AS parent, link.value AS page, old.replaced
    FROM old_pages old, json_each(old.links) link
    WHERE link.value NOT IN (SELECT page FROM pages) AND link.value NOT IN doubt
    AND old.page IN (SELECT page FROM pages) AND EXISTS (SELECT 1 FROM doubt);
CREATE TABLE kin AS SELECT link.value AS child, page AS parent FROM pages, json_each(links) link
    WHERE EXISTS (SELECT 1 FROM dropped)
    AND substr(link.value, 1, {FAMILY}) = substr(page, 1, {FAMILY});
CREATE INDEX kin_child ON kin (child);
CREATE TABLE troubled (page TEXT PRIMARY KEY) WITHOUT ROWID;
WITH RECURSIVE found(page) AS (
    SELECT page FROM doubt UNION SELECT parent FROM kin JOIN found ON child = found.page
) INSERT INTO troubled SELECT page FROM found;
CREATE TABLE new_trouble AS
    SELECT parent, substr(child, 1, {FAMILY}) AS family, max(is_new) AS is_new FROM (
        SELECT parent, child, NOT max(is_old) AS is_new FROM (
            SELECT page AS parent, link.value AS child, 0 AS is_old
                FROM pages, json_each(links) link
                WHERE page IN (SELECT parent FROM dropped) AND link.value IN troubled
            UNION ALL SELECT page, link.value, 1 FROM old_pages, json_each(links) link
                WHERE page IN (SELECT parent FROM dropped) AND link.value IN troubled
        ) GROUP BY parent, child HAVING NOT min(is_old)
    ) GROUP BY 1, 2;
CREATE TABLE replaced AS SELECT DISTINCT dropped.parent, page FROM dropped JOIN new_trouble
    ON new_trouble.parent = dropped.parent AND family = substr(page, 1, {FAMILY})
    WHERE is_new OR replaced;
INSERT OR IGNORE INTO doubt SELECT page FROM replaced;
"""
_HIDDEN = """
WITH RECURSIVE hidden(page) AS (
    SELECT page FROM doubt UNION
    SELECT link.value FROM hidden JOIN old_pages USING (page), json_each(links) link
        WHERE link.value NOT IN (SELECT page FROM pages)
) INSERT OR IGNORE INTO doubt SELECT page FROM hidden;
"""
_NEXT_BASELINE = """
SELECT page, links, 0 FROM pages WHERE links != '[]'
UNION ALL SELECT page, json_group_array(DISTINCT link.value), max(replaced)
    FROM doubt JOIN old_pages USING (page), json_each(links) link GROUP BY page
UNION ALL SELECT parent, json_group_array(page), 1 FROM replaced GROUP BY parent
"""

_decode_record = msgspec.json.Decoder(PageRecord).decode


class Lineage:
    def __init__(self, db: sqlite3.Connection, was_cut_short: bool, has_started: bool) -> None:
        self._db = db
        self._doubted = (Doubt.ALWAYS, Doubt.IF_CUT_SHORT) if was_cut_short else (Doubt.ALWAYS,)
        self.has_doubt = False
        db.executescript(_SCHEMA)
        if not has_started:
            self._add_doubt(START)

    def add_record(self, text: str) -> None:
        first, _, data = text.partition(" ")
        record = _decode_record(data)
        self._db.execute("INSERT INTO pages VALUES (?, ?)", (record.page, encode(record.links)))
        if record.items:
            self._db.execute(
                "INSERT INTO owners VALUES (?, ?, ?)", (first, record.items, record.page)
            )
        if record.doubt in self._doubted:
            self._add_doubt(record.page)
        elif record.doubt is Doubt.WITH_TARGET:
            self._db.execute("INSERT INTO moved VALUES (?, ?)", (record.page, *record.links))

    def add_old_page(self, text: str) -> None:
        self._db.execute("INSERT INTO old_pages VALUES (?, ?, ?)", text.split(" "))

    def add_letter(self, letter: Letter, strip: Strip) -> None:
        """A page that is gone has lost its own items. What it led to is in doubt all the same."""
        task = letter.task
        is_gone = (
            letter.reason == "terminal" and task.attempts and task.attempts[-1].status in _GONE
        )
        final = final_page(task, strip)
        for page in {requested_page(task.spec, strip), final}:
            self._add_doubt(page)
            if is_gone and (page == final or not was_redirected_temporarily(task)):
                self._db.execute("INSERT OR IGNORE INTO gone VALUES (?)", [page])

    def spread_doubt(self) -> None:
        """Called once everything has been added."""
        self._db.executescript(_UNREACHED + _REPLACED + _HIDDEN)
        self.has_doubt = bool(self._db.execute("SELECT 1 FROM doubt LIMIT 1").fetchone())

    def is_gone(self, page: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM gone WHERE page = ?", [page]).fetchone())

    def hides_items(self, page: str) -> bool:
        is_in_doubt = self._db.execute("SELECT 1 FROM doubt WHERE page = ?", [page]).fetchone()
        return bool(is_in_doubt) and not self.is_gone(page)

    def owners(self) -> Iterator[tuple[int, int, str]]:
        """Each call's first item, its number of items and its page, in the items' order."""
        return self._db.execute("SELECT first, items, page FROM owners ORDER BY first")

    def next_baseline(self) -> Iterator[str]:
        """This run's links, and the old links of the pages that are in doubt."""
        return (f"{page} {links} {flag}" for page, links, flag in self._db.execute(_NEXT_BASELINE))

    def _add_doubt(self, page: str) -> None:
        self._db.execute("INSERT OR IGNORE INTO doubt VALUES (?)", [page])
