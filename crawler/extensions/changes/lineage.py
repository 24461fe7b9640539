"""Decides whether a run proves that an item is removed.

Each page of the run gets a verdict. One that is not believed *hides* what the baseline has on it,
and on the pages that only it led to. If it may be a *listing*, it also holds back the removal of
every other item, since items move between listings.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from functools import cache
from typing import Any

from crawler.extensions.changes.records import FAMILY, FETCH, START, Mark, PageRecord, page_id
from crawler.extensions.changes.verdicts import (
    DOUBTED,
    PATIENCE,
    Kind,
    Loss,
    State,
    Verdict,
    Visit,
    judge,
)
from crawler.model import urls
from crawler.model.encoding import encode
from crawler.model.urls import Strip

# In the baseline, these stand for an item's page.
UNTRACKED = "?"  # it is from a run that noted no pages
_HELD = "-"  # it is missing, and a listing may be hiding it
_WARNED = "~"  # it is missing, and was kept for one run because of a new page that gave nothing

_LIST = 3  # links; a page that keeps its menu and loses fewer has only been edited

_SCHEMA = """
CREATE TABLE calls (page, links, mark);
CREATE TABLE owners (first INTEGER PRIMARY KEY, items, page);
CREATE TABLE needs (page, needed);  -- a redirect needs its target, and a page its inline fetches
CREATE TABLE fruitful (page PRIMARY KEY) WITHOUT ROWID;  -- has given an item with a key
CREATE TABLE passed (page PRIMARY KEY) WITHOUT ROWID;  -- not fetched, by the site spider's choice
CREATE TABLE left_out (page PRIMARY KEY, stands_for) WITHOUT ROWID;  -- fetched, as a view or copy
CREATE TABLE noticed (page PRIMARY KEY) WITHOUT ROWID;  -- its item may be a notice's
CREATE TABLE old_passed (page PRIMARY KEY) WITHOUT ROWID;  -- passed or left out by the last run
CREATE TABLE states (page PRIMARY KEY, kind, verdict, failures, loss, is_new, is_gone)
    WITHOUT ROWID;
CREATE TABLE hidden (page PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE spared (page PRIMARY KEY) WITHOUT ROWID;  -- hidden only by what was passed
CREATE TABLE old_links (page, links);
CREATE TABLE old_items (page, url);
CREATE TABLE old_states (page PRIMARY KEY, kind, verdict, failures, loss) WITHOUT ROWID;
"""
_COUNT_LINKS = """
sum(json_array_length(links)) AS links,
sum((SELECT count(*) FROM json_each(links) WHERE value != page AND value NOT IN menu)) AS own_links
"""
_PREPARE = f"""
CREATE INDEX calls_page ON calls (page);
CREATE INDEX needs_needed ON needs (needed);
CREATE INDEX old_links_page ON old_links (page);
CREATE TABLE old_counts AS SELECT page, count(*) AS items, url FROM old_items GROUP BY page;
CREATE INDEX old_counts_page ON old_counts (page);
-- A link that most pages have says nothing about any of them.
CREATE TABLE sample AS SELECT page FROM old_states WHERE kind = 'page'
    ORDER BY substr(page, {FAMILY + 1}) LIMIT 500;
CREATE TABLE menu (page PRIMARY KEY) WITHOUT ROWID;
INSERT INTO menu SELECT value FROM old_links, json_each(links) WHERE page IN sample GROUP BY value
    HAVING count(DISTINCT page) > max(3, (SELECT count(*) FROM sample) * 3 / 4);
CREATE TABLE old_reach AS SELECT page, {_COUNT_LINKS} FROM old_links GROUP BY page;
CREATE INDEX old_reach_page ON old_reach (page);
-- Pages that may go on with a list of items, however few they hold.
CREATE TABLE sequels (page PRIMARY KEY) WITHOUT ROWID;
INSERT INTO sequels
    SELECT value FROM old_counts JOIN old_links USING (page), json_each(links) WHERE items > 1
    UNION SELECT substr(page, 1, {FAMILY}) FROM old_counts WHERE items > 1;
INSERT INTO calls SELECT DISTINCT value, '[]', {Mark.UNREACHED} FROM calls, json_each(links)
    WHERE value NOT IN (SELECT page FROM calls) AND value NOT IN passed;
-- The site itself says that such a page is only another name for one that has given its item.
DELETE FROM left_out WHERE stands_for IN fruitful;
"""
# A baseline of job format 2 has links and items, and no states.
_STATES_FROM_LINKS = """
INSERT INTO old_states SELECT page, 'page', 'fine', 0, 0
    FROM (SELECT page FROM old_links UNION SELECT page FROM old_items);
INSERT OR IGNORE INTO old_states
    SELECT value, 'unknown', 'fine', 0, 0 FROM old_links, json_each(links);
"""
_VISITS = f"""
SELECT page, marks, new.links, new.own_links, page IN fruitful,
    ifnull(old.links, 0), ifnull(old.own_links, 0), ifnull(items, 0),
    page IN (SELECT page FROM left_out), page IN noticed, kind, verdict, failures, loss
FROM (SELECT page, sum(DISTINCT 1 << mark) AS marks, {_COUNT_LINKS} FROM calls GROUP BY page) new
    LEFT JOIN old_reach old USING (page) LEFT JOIN old_counts USING (page)
    LEFT JOIN old_states USING (page)
"""
_KEPT_LINKS = """
SELECT value NOT IN menu FROM (
    SELECT value FROM old_links, json_each(links) WHERE page = :page AND value != page
    INTERSECT SELECT value FROM calls, json_each(links) WHERE page = :page
) ORDER BY 1 DESC LIMIT 1
"""
_SAME_LINKS = """
SELECT min(links IN (SELECT links FROM calls WHERE page = old_links.page)) FROM old_links
    WHERE page = ?
"""
_IS_DOUBTED = f"verdict IN {tuple(map(str, DOUBTED))}"
_VANISHED = "FROM old_states WHERE page NOT IN (SELECT page FROM states)"
_HIDE_DOUBTED = f"""
WITH RECURSIVE found(page) AS (
    SELECT page FROM states WHERE {_IS_DOUBTED}
    UNION SELECT needs.page FROM found JOIN needs ON needed = found.page
) INSERT INTO hidden SELECT page FROM found
"""
_HIDE_WHAT_THEY_LED_TO = """
WITH RECURSIVE found(page) AS (
    SELECT page FROM hidden UNION
    SELECT value FROM found JOIN old_links USING (page), json_each(links)
        WHERE value NOT IN (SELECT page FROM states)
) INSERT OR IGNORE INTO hidden SELECT page FROM found
"""
# Views have the site's menus, so one keeps only those pages that no fetched page used to link.
_HIDE_PASSED = """
CREATE TABLE unlinked AS SELECT DISTINCT value FROM old_links, json_each(links)
    WHERE page IN (SELECT page FROM states) AND value NOT IN (SELECT page FROM states);
WITH RECURSIVE found(page) AS (
    SELECT page FROM passed JOIN old_states USING (page) WHERE page NOT IN (SELECT page FROM states)
    UNION SELECT value FROM found JOIN old_links USING (page), json_each(links)
        WHERE value NOT IN (SELECT page FROM states) AND value NOT IN unlinked
) INSERT INTO spared SELECT page FROM found WHERE page NOT IN hidden;
INSERT INTO hidden SELECT page FROM spared
"""
# A detour that has failed keeps only its old links, to be known again when it is mended.
_NEXT_LINKS = f"""
WITH believed AS NOT MATERIALIZED (
    SELECT page, links FROM calls WHERE links != '[]' AND NOT (mark = {Mark.DETOUR}
        AND EXISTS (SELECT 1 FROM states WHERE page = calls.page AND verdict = 'failed'))
)
SELECT page, links FROM believed UNION ALL SELECT page, json_group_array(value) FROM (
    SELECT page, value FROM old_links, json_each(links) WHERE page IN hidden
    EXCEPT SELECT page, value FROM believed, json_each(links) WHERE page IN hidden
) GROUP BY page
"""
_NEXT_PASSED = """
SELECT page FROM passed UNION SELECT page FROM left_out EXCEPT SELECT page FROM fruitful
"""
_NEXT_STATES = f"""
SELECT page, kind, verdict, failures, loss FROM states
UNION ALL SELECT page, kind, iif(page IN spared, 'passed', 'hidden'), failures, 0
    {_VANISHED} AND page IN hidden
"""


class Lineage:
    """It is given the run and the baseline, then `settle` is called, and then it can be asked."""

    def __init__(
        self, db: sqlite3.Connection, strip: Strip, is_cut_short: bool, has_started: bool
    ) -> None:
        self._db, self._strip, self._is_cut_short = db, strip, is_cut_short
        self._is_held = False  # a listing is not believed
        self._is_held_by_failure = False  # and it has not answered that it is gone
        self._is_wary = False  # a new page that gave nothing may be standing in for a listing
        self._has_failures = self._has_blanks = False
        db.executescript(_SCHEMA)
        self.add_record(PageRecord(START, [], 0, Mark.READ if has_started else Mark.FAILED))

    def add_record(self, record: PageRecord, first_item: int = 0) -> None:
        db, page = self._db, record.page
        if record.mark is Mark.PASSED:
            db.execute("INSERT OR IGNORE INTO passed VALUES (?)", [page])
            return
        if record.passed:
            db.executemany("INSERT OR IGNORE INTO passed VALUES (?)", zip(record.passed))
        if record.stands_for:
            db.execute("INSERT OR IGNORE INTO left_out VALUES (?, ?)", (page, record.stands_for))
        db.execute("INSERT INTO calls VALUES (?, ?, ?)", (page, encode(record.links), record.mark))
        if record.items:
            db.execute("INSERT INTO owners VALUES (?, ?, ?)", (first_item, record.items, page))
        if record.mark in (Mark.MOVED, Mark.DETOUR):
            db.execute("INSERT INTO needs VALUES (?, ?)", (page, *record.links))
        if record.caller:
            db.execute("INSERT INTO needs VALUES (?, ?)", (record.caller, page))

    def owners(self) -> Iterator[tuple[int, int, str]]:
        """Each call's first item, its number of items and its page, in the items' order."""
        return self._db.execute("SELECT first, items, page FROM owners ORDER BY first")

    def add_fruitful_page(self, page: str) -> None:
        self._db.execute("INSERT OR IGNORE INTO fruitful VALUES (?)", [page])

    def add_notice(self, page: str) -> None:
        self._db.execute("INSERT OR IGNORE INTO noticed VALUES (?)", [page])

    def add_old_passed(self, page: str) -> None:
        self._db.execute("INSERT INTO old_passed VALUES (?)", [page])

    def add_old_links(self, line: str) -> None:
        self._db.execute("INSERT INTO old_links VALUES (?, ?)", line.split(" ")[:2])

    def add_old_state(self, line: str) -> None:
        self._db.execute("INSERT INTO old_states VALUES (?, ?, ?, 0 + ?, 0 + ?)", line.split(" "))

    def add_old_item(self, pages: list[str], url: object) -> None:
        url = url if isinstance(url, str) else None
        for page in pages:
            if page not in (UNTRACKED, _HELD, _WARNED):
                self._db.execute("INSERT INTO old_items VALUES (?, ?)", (page, url))

    def settle(self) -> None:
        db = self._db
        if not self._one("SELECT 1 FROM old_states"):
            db.executescript(_STATES_FROM_LINKS)
        db.executescript(f"{_PREPARE} BEGIN;")
        db.executemany("INSERT INTO states VALUES (?, ?, ?, ?, ?, ?, ?)", self._judge_pages())
        db.execute(_HIDE_DOUBTED)
        self._follow_strays()
        db.execute(_HIDE_WHAT_THEY_LED_TO)
        if self._one("SELECT 1 FROM passed"):
            for statement in _HIDE_PASSED.split(";"):
                db.execute(statement)
        doubted = f"SELECT page, failures, is_gone FROM states WHERE {_IS_DOUBTED}"
        for page, failures, is_gone in db.execute(doubted):
            self._has_failures = True
            if (failures < PATIENCE or self._is_cut_short) and self._may_be_listing(page):
                self._is_held = True
                if not is_gone:
                    self._is_held_by_failure = True
                    break
        self._has_blanks = self._has_more(Verdict.BLANK) or self._has_more(Verdict.ABSENT)
        self._is_wary = self._has_more(Verdict.BLANK) and bool(
            self._one("SELECT 1 FROM old_states")
        )
        self._is_wary |= self._has_more(Verdict.ABSENT) and any(self._vanished_listings())

    def hides(self, page: str) -> bool:
        query = "SELECT ? IN hidden OR ? IN (SELECT page FROM left_out)"
        return bool(self._one(query, page, page))

    def has_lost(self, page: str, what: Loss) -> bool:
        """Whether it has lost any of that, and the next run is yet to confirm it."""
        query = "SELECT loss FROM states WHERE page = ? AND verdict = 'lost'"
        return bool((self._one(query, page) or 0) & what)

    def was_passed(self, page: str) -> bool:
        return bool(self._one("SELECT ? IN old_passed", page))

    def keeps(self, pages: set[str], url: object) -> list[str]:
        """The pages under which a missing item stays in the baseline. Empty, if it is removed."""
        named = self._page_named(url)
        own = {named} if named and (named in pages or UNTRACKED in pages) else set()
        if any(map(self._is_gone, own)):
            return []
        proofs = {page for page in pages if self._proves_removal(page, named)}
        if hiding := [page for page in pages - proofs if self.hides(page)]:
            return hiding
        if proofs:
            return []
        untracked = [UNTRACKED] if UNTRACKED in pages else []
        if self._is_held or (untracked and self._has_failures):
            return untracked or [_HELD]
        if _WARNED not in pages and (self._is_wary or (untracked and self._has_blanks)):
            return [_WARNED, *untracked]
        return []

    def next_links(self) -> Iterator[str]:
        """This run's links, and the old links of the pages that hide something."""
        return map(" ".join, self._db.execute(_NEXT_LINKS))

    def next_states(self) -> Iterator[str]:
        return (" ".join(map(str, row)) for row in self._db.execute(_NEXT_STATES))

    def next_passed(self) -> Iterator[str]:
        return (page for (page,) in self._db.execute(_NEXT_PASSED))

    def _judge_pages(self) -> Iterator[tuple[Any, ...]]:
        for row in self._db.execute(_VISITS):
            page, bits, links, own_links, has_items, old_links, old_own_links, old_items = row[:8]
            marks, is_left_out, old = _marks(bits), row[8], State(*row[10:]) if row[10] else None
            is_blank, loss = not (has_items or own_links or is_left_out), Loss.CONTENT * row[9]
            if old_items and not (has_items or is_left_out):
                loss |= Loss.ITEMS
            # A stand-in may have a few links of its own, or the site's menu. A page whose links
            # are all new, and about as many, only has tokens in them or has turned over.
            if 2 * links < old_links and self._kept_links(page) is None:
                loss |= Loss.LINKS
            if old_own_links >= max(_LIST, 2 * own_links + 1) and not self._kept_links(page):
                loss |= Loss.OWN_LINKS
            if page.startswith(FETCH):  # what it gave is not known, unless it is gone
                is_blank = False
                loss = Loss.ITEMS if Mark.GONE in marks and old and old.kind == Kind.PAGE else 0
            is_as_before = Mark.DETOUR in marks and not old_items and self._one(_SAME_LINKS, page)
            visit = Visit(marks, is_blank, int(loss), bool(is_as_before))
            yield page, *judge(visit, old, self._is_cut_short), not old, Mark.GONE in marks

    def _kept_links(self, page: str) -> bool | None:
        """Whether the page still has an old link outside the menu. None if it has none at all."""
        row = self._db.execute(_KEPT_LINKS, {"page": page}).fetchone()
        return row and bool(row[0])

    def _follow_strays(self) -> None:
        """With a token in its URL, a page is new in every run, so a stray may be an old listing."""
        db, strays = self._db, "FROM states WHERE verdict = 'stray'"
        if not self._one(f"SELECT 1 {strays}"):
            return
        if not self._has_more(Verdict.STRAY):  # they have taken the places of the last run's
            earlier = f"SELECT min(failures) {_VANISHED} AND verdict = 'stray'"
            db.execute(
                f"UPDATE states SET failures = failures + ({earlier}) WHERE verdict = 'stray'"
            )
        is_fresh = self._one(f"SELECT min(failures) {strays}") < PATIENCE
        listings = self._vanished_listings("" if is_fresh else "AND verdict = 'hidden'")
        db.executemany("INSERT OR IGNORE INTO hidden VALUES (?)", zip(listings))

    def _has_more(self, verdict: Verdict) -> bool:
        """Whether more new pages have a verdict than those with it that nothing leads to now."""
        new = self._one("SELECT count(*) FROM states WHERE is_new AND verdict = ?", verdict)
        return bool(
            new and new > self._one(f"SELECT count(*) {_VANISHED} AND verdict = ?", verdict)
        )

    def _vanished_listings(self, condition: str = "") -> Iterator[str]:
        rows = self._db.execute(
            f"SELECT page {_VANISHED} AND kind != 'unknown' AND verdict != 'passed' {condition}"
        )
        return (page for (page,) in rows if self._may_be_listing(page))

    def _may_be_listing(self, page: str, follows_redirect: bool = True) -> bool:
        kind = self._one("SELECT kind FROM old_states WHERE page = ?", page)
        if kind == Kind.REDIRECT and follows_redirect:
            targets = "SELECT value FROM old_links, json_each(links) WHERE page = ?"
            return any(
                self._may_be_listing(one, False) for (one,) in self._db.execute(targets, [page])
            )
        return (
            kind != Kind.PAGE
            or page.startswith((START, FETCH))
            or bool(self._one("SELECT own_links FROM old_reach WHERE page = ?", page))
            or not self._had_only_its_own_item(page)
        )

    def _had_only_its_own_item(self, page: str) -> bool:
        query = "SELECT items, url FROM old_counts WHERE page = ?"
        items, url = self._db.execute(query, [page]).fetchone() or (0, None)
        if items != 1:
            return not items
        is_sequel = self._one("SELECT 1 FROM sequels WHERE page IN (?, ?)", page, page[:FAMILY])
        return not is_sequel or self._page_named(url) == page

    def _proves_removal(self, page: str, named: str | None) -> bool:
        """A listing that is gone says nothing about an item which may have moved on."""
        if not self._is_gone(page):
            return False
        lives_elsewhere = named is not None and named[:FAMILY] != page[:FAMILY]
        return self._had_only_its_own_item(page) or not (
            lives_elsewhere or self._is_held_by_failure
        )

    def _is_gone(self, page: str) -> bool:
        return bool(self._one("SELECT is_gone FROM states WHERE page = ?", page))

    def _page_named(self, url: object) -> str | None:
        clean = urls.clean_with_route(url) if isinstance(url, str) else None
        return clean and page_id(self._strip(clean))

    def _one(self, query: str, *values: str) -> Any:
        return (self._db.execute(query, values).fetchone() or [None])[0]


@cache
def _marks(bits: int) -> frozenset[Mark]:
    return frozenset(mark for mark in Mark if bits >> mark & 1)
