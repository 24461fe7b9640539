"""A folder of SQLite jobs: their files and locks."""

from __future__ import annotations

import functools
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from crawler.model.errors import CrawlError, UsageError
from crawler.store.batch import Namespace
from crawler.store.protocol import check_format
from crawler.store.sqlite import schema as sqlite_schema
from crawler.store.sqlite.database import SqliteDatabase, explained
from crawler.store.sqlite.hosts import SqliteHostTable
from crawler.store.sqlite.store import SqliteStore

_OLDEST_SQLITE = (3, 35)  # for RETURNING


class SqliteCatalog:
    def __init__(self, folder: Path, worker: int = 0) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise UsageError(
                f"a job needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}; "
                "use a Python that brings its own, as conda's and uv's do, or a server as `store`"
            )
        self._folder, self._worker = folder, worker

    async def names(self) -> dict[str, float]:
        jobs = {}
        for path in self._folder.glob("*.sqlite"):
            # Reading a job can touch its file; only a run touches its lock.
            lock = self._lock_path(path.stem)
            jobs[path.stem] = (lock if lock.exists() else path).stat().st_mtime
        return dict(sorted(jobs.items(), key=lambda job: job[1]))

    async def open(self, name: str, facts: Namespace | None = None) -> SqliteStore:
        path = self._folder / f"{name}.sqlite"
        with explained(name, path), _closed_on_error() as opened:
            if facts is not None and not self._worker:
                # Jobs hold cookies and request bodies.
                self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
                opened.append(self._lock(name))
            db = _connect(path)
            opened.append(db)
            _prepare(db, name, None if self._worker else facts)
            is_running = functools.partial(self._is_running, name)
            database = SqliteDatabase(name, path, db)
            if not self._worker:
                return SqliteStore(name, database, opened, is_running)
            from crawler.store.sqlite.worker import WorkerStore

            return WorkerStore(self._worker, name, database, opened, is_running)

    async def migrate(self, name: str) -> None:
        path = self._folder / f"{name}.sqlite"
        with explained(name, path), closing(_connect(path)) as db:
            _prepare(db, name, None)
            if not self._is_running(name):
                sqlite_schema.migrate(db)

    async def remove(self, name: str) -> None:
        path = self._folder / f"{name}.sqlite"
        if not path.exists():
            return
        with explained(name, path), closing(self._lock(name)):
            for suffix in ("-wal", "-shm", ""):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
            with suppress(PermissionError):
                self._lock_path(name).unlink()
                return
        # Windows deletes no open file. If this fails too, a new run has taken the lock.
        with suppress(OSError):
            self._lock_path(name).unlink()

    def host_table(self) -> SqliteHostTable:
        return SqliteHostTable(self._folder)

    async def close(self) -> None:
        pass

    def _lock_path(self, name: str) -> Path:
        return self._folder / f"{name}.lock"

    def _lock(self, name: str) -> sqlite3.Connection:
        """SQLite's own file lock: portable, and gone the moment that its process is.

        Unlike `flock`, it keeps out earlier releases too, and can be tested without being taken.
        """
        with _closed_on_error() as opened:
            lock = sqlite3.connect(self._lock_path(name), isolation_level=None, timeout=0.5)
            opened.append(lock)
            try:
                lock.execute("PRAGMA journal_mode = OFF")
                lock.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                raise UsageError(
                    f'job "{name}" is already running in another process; wait for it. To run a '
                    "job in several processes, start it with --workers N"
                ) from None
            self._lock_path(name).touch()
            return lock

    def _is_running(self, name: str) -> bool:
        if not self._lock_path(name).exists():
            return False
        with closing(sqlite3.connect(self._lock_path(name), timeout=0)) as lock:
            try:
                lock.execute("PRAGMA user_version")
            except sqlite3.OperationalError:
                return True
        return False


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, isolation_level=None, timeout=30, cached_statements=256)


def _prepare(db: sqlite3.Connection, name: str, facts: Namespace | None) -> None:
    (application,) = db.execute("PRAGMA application_id").fetchone()
    is_new = not db.execute("SELECT 1 FROM sqlite_master").fetchone()
    if is_new and facts is None:
        raise CrawlError(f'job "{name}" is empty: it stopped before anything was saved')
    if not is_new and application != sqlite_schema.APPLICATION_ID:
        raise sqlite3.DatabaseError("it is some other program's database")
    check_format(name, sqlite_schema.format_of(db))
    db.execute("PRAGMA journal_mode = WAL")
    # With WAL this loses nothing to a crash. A power cut can cost the last commits, never the job.
    db.execute("PRAGMA synchronous = NORMAL")
    db.execute("PRAGMA fullfsync = ON")  # without it, a sync on macOS stops at the drive's cache
    db.execute("PRAGMA cache_size = -8000")
    db.execute("PRAGMA wal_autocheckpoint = 4000")
    if is_new and facts is not None:
        sqlite_schema.create(db, facts)
    elif facts is not None:
        sqlite_schema.migrate(db)


@contextmanager
def _closed_on_error() -> Iterator[list[sqlite3.Connection]]:
    opened: list[sqlite3.Connection] = []
    try:
        yield opened
    except BaseException:
        for connection in opened:
            connection.close()
        raise
