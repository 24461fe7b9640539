"""Replaces the table `items` in a SQLite database that may also hold the user's own data."""

from __future__ import annotations

import re
import sqlite3
from contextlib import closing
from pathlib import Path

_CHECK_WAIT = 5.0  # seconds
_WRITE_WAIT = 30.0
_QUOTED = r'"(?:[^"]|"")*"'
# Every release has written just this, with no type and no constraint. Any other form is a user's.
_OUR_TABLE = re.compile(rf"CREATE TABLE items \({_QUOTED}(?:, {_QUOTED})*\)")


def check_database(path: Path) -> None:
    """Fail if `replace_items` would refuse this file."""
    try:
        with closing(_connect(path, _CHECK_WAIT)) as db:
            _our_columns(db)
    except sqlite3.OperationalError as error:
        # A lock may be gone by the end of the run, when the table is looked at again.
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
            raise


def replace_items(draft: Path, path: Path) -> None:
    """Copy the draft's table in one transaction. Closing without the commit undoes all of it."""
    with closing(sqlite3.connect(draft)) as source, closing(_connect(path, _WRITE_WAIT)) as db:
        db.execute("PRAGMA foreign_keys = OFF")  # or the drop could delete rows of other tables
        db.execute("BEGIN IMMEDIATE")
        new = _our_columns(source)
        kept = _still_needed(db, _our_columns(db), new)
        dependents = db.execute(
            "SELECT sql FROM sqlite_master WHERE tbl_name = 'items' COLLATE NOCASE "
            "AND type IN ('index', 'trigger') ORDER BY rowid"
        ).fetchall()
        db.execute("DROP TABLE IF EXISTS items")
        db.execute(f"CREATE TABLE items ({', '.join(new + kept)})")
        db.executemany(
            f"INSERT INTO items ({', '.join(new)}) VALUES ({', '.join('?' * len(new))})",
            source.execute("SELECT * FROM items"),
        )
        for (statement,) in dependents:  # after the rows, so that no trigger fires
            db.execute(statement)
        db.execute("COMMIT")


def _connect(path: Path, wait: float) -> sqlite3.Connection:
    if path.exists() and path.stat().st_size == 1:  # SQLite would take it for an empty file
        raise sqlite3.DatabaseError("file is not a database")
    return sqlite3.connect(path, timeout=wait, isolation_level=None)


def _our_columns(db: sqlite3.Connection) -> list[str]:
    """The quoted names of the columns of `items`. It fails if that name is the user's."""
    found = db.execute(
        "SELECT type, sql FROM sqlite_master "
        "WHERE name = 'items' COLLATE NOCASE AND type != 'trigger'"
    ).fetchone()
    if not found:
        return []
    kind, statement = found
    if not _OUR_TABLE.fullmatch(statement):
        raise sqlite3.DatabaseError(
            f"its {kind} `items` was not written by a crawl, or has been altered since; "
            "rename it, or write to another file"
        )
    return re.findall(_QUOTED, statement)


def _still_needed(db: sqlite3.Connection, old: list[str], new: list[str]) -> list[str]:
    """The columns that no item has any more, and that an index, trigger or view may name."""
    others = db.execute("SELECT sql FROM sqlite_master WHERE type != 'table' AND sql NOT NULL")
    text = "\n".join(statement for (statement,) in others if _names(statement, "items"))
    present = {column.lower() for column in new}
    return [one for one in old if text and one.lower() not in present and _names(text, one[1:-1])]


def _names(statement: str, name: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", statement, re.IGNORECASE))
