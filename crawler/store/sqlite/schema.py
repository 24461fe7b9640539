"""The tables of a SQLite job, and the steps from each format to the next."""

from __future__ import annotations

import sqlite3

from crawler.store.batch import Namespace
from crawler.store.protocol import FORMAT

APPLICATION_ID = 0x6372776C  # "crwl"

_FORMAT_1 = f"""
BEGIN IMMEDIATE;
-- due: 0 ready, above 0 a time, 1 - 2n claimed by worker n, -2n claimed by it and maybe sent.
-- A process that runs the job alone is worker 1.
-- marked: maybe sent by an earlier run.
CREATE TABLE queue (
    id INTEGER PRIMARY KEY, domain TEXT NOT NULL, priority INTEGER NOT NULL, due REAL NOT NULL,
    data TEXT NOT NULL, crashes INTEGER NOT NULL DEFAULT 0, marked INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX queue_order ON queue (due, domain, priority DESC);
-- held: the worker that has its lease, or 0.
-- wake: when to look at its ready requests; null if it has none that its holder does not know of.
CREATE TABLE domains (
    name TEXT PRIMARY KEY, held INTEGER NOT NULL DEFAULT 0, wake REAL, top REAL,
    queued INTEGER NOT NULL DEFAULT 0, total INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX domains_wake ON domains (held, wake);
CREATE TABLE seen (key TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE items (id INTEGER PRIMARY KEY AUTOINCREMENT, data TEXT NOT NULL);
CREATE TABLE letters (
    id INTEGER PRIMARY KEY AUTOINCREMENT, reason TEXT NOT NULL, data TEXT NOT NULL
);
-- The namespaces: `shelf` is a namespace's name.
CREATE TABLE shelves (shelf TEXT, key TEXT, value TEXT NOT NULL, UNIQUE (shelf, key));
CREATE TABLE counts (
    kind TEXT, name TEXT, n INTEGER NOT NULL, PRIMARY KEY (kind, name)
) WITHOUT ROWID;
CREATE TABLE events (id INTEGER PRIMARY KEY, data TEXT NOT NULL);
PRAGMA application_id = {APPLICATION_ID};
"""

# The statements that lead to each format. A new job takes them too, so it equals a migrated one.
# A job that is only read keeps its format, so a reader must do without what they add.
_STEPS: dict[int, tuple[str, ...]] = {
    2: (),  # the tables are the same, but an older version would not see a request's `render`
    3: (  # a job that repeats has had these
        "CREATE TABLE IF NOT EXISTS logs (id INTEGER PRIMARY KEY, log, data)",
        "CREATE INDEX IF NOT EXISTS logs_log ON logs (log)",
    ),
}


def format_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def create(db: sqlite3.Connection, facts: Namespace) -> None:
    with db:
        db.executescript(_FORMAT_1)
        db.executemany("INSERT INTO shelves VALUES ('job', ?, ?)", facts.items())
        _take_steps(db, 1)


def migrate(db: sqlite3.Connection) -> None:
    """All steps are one transaction, so a crash leaves the job in the format that it had."""
    if format_of(db) < FORMAT:
        with db:
            db.execute("BEGIN IMMEDIATE")
            _take_steps(db, format_of(db))  # read again, as another process may have been first


def _take_steps(db: sqlite3.Connection, version: int) -> None:
    for target in range(version + 1, FORMAT + 1):
        for statement in _STEPS[target]:
            db.execute(statement)
        db.execute(f"PRAGMA user_version = {target}")
