"""Replaces the table `items` in a SQLite database that may also hold the user's own data."""

from __future__ import annotations

import re
import sqlite3
from contextlib import closing
from pathlib import Path

_CHECK_WAIT = 5.0  # seconds
_WRITE_WAIT = 30.0
_QUOTED = r'"(?:[^"]|"")*"'
# SQLite puts an added column after this comment, where nothing else would tell it from ours.
_END = " /* written by a crawl */"
# Earlier releases wrote no such comment. A type, a constraint or any other form is a user's.
_OUR_TABLE = re.compile(rf"CREATE TABLE items \({_QUOTED}(?:, {_QUOTED})*(?:{re.escape(_END)})?\)")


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
        old, new = _our_columns(db), _our_columns(source)
        present = {column.lower() for column in new}
        gone = [column for column in old if column.lower() not in present]
        if gone and gone[-1] == old[-1]:
            _refuse_if_it_may_be_added(db, gone[-1])
        kept = _still_needed(db, gone)
        dependents = db.execute(
            "SELECT sql FROM sqlite_master WHERE tbl_name = 'items' COLLATE NOCASE "
            "AND type IN ('index', 'trigger') ORDER BY rowid"
        ).fetchall()
        db.execute("DROP TABLE IF EXISTS items")
        db.execute(f"CREATE TABLE items ({', '.join(new + kept)}{_END})")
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


def _refuse_if_it_may_be_added(db: sqlite3.Connection, column: str) -> None:
    """An earlier release began a new file, so a schema that was only added to is still its own."""
    rows = db.execute("SELECT sql FROM sqlite_master WHERE name NOT GLOB 'sqlite_*'").fetchall()
    is_marked = any(statement.endswith(f"{_END})") for (statement,) in rows)
    if is_marked or db.execute("PRAGMA schema_version").fetchone()[0] <= len(rows):
        return
    if db.execute(f"SELECT 1 FROM items WHERE {column} NOT NULL").fetchone():
        raise sqlite3.DatabaseError(
            f"its table `items` has values in {column}, which no item has and you may have added; "
            "drop that column, rename the table, or write to another file"
        )


def _still_needed(db: sqlite3.Connection, gone: list[str]) -> list[str]:
    """Those columns that an index, trigger or view may name, also by way of other views."""
    others = dict(
        db.execute("SELECT sql, name FROM sqlite_master WHERE type != 'table' AND sql NOT NULL")
    )
    sources, text = ["items"], ""
    while sources:
        source = sources.pop()
        for statement in [one for one in others if _names(one, source)]:
            sources.append(others.pop(statement))
            text += f"{statement}\n"
    return [column for column in gone if text and _names(text, column[1:-1])]


def _names(statement: str, name: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", statement, re.IGNORECASE))
