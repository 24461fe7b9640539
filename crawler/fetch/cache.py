"""Stored answers, shared by all jobs, for `--cache` and `--revalidate`."""

from __future__ import annotations

import contextlib
import json
import re
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from multidict import CIMultiDict, CIMultiDictProxy

from crawler.errors import CrawlError
from crawler.fetch.transport import RawResponse
from crawler.policy.outcomes import Kind, Outcome
from crawler.request import request_key
from crawler.task import Task

FORMAT = 1

_LOGIN = re.compile(rb"""type=["']?password""", re.IGNORECASE)


class Stored(Struct):
    answer: RawResponse
    at: float
    private: bool

    def conditions(self) -> dict[str, str]:
        """The headers that ask whether the page has changed."""
        pairs = ("If-None-Match", "ETag"), ("If-Modified-Since", "Last-Modified")
        headers = self.answer.headers
        return {ask: headers[told] for ask, told in pairs if told in headers}


class Cache:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "answers.cache"
        with self._explained():
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._db = sqlite3.connect(self._path, isolation_level=None, timeout=30)
            if self._db.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                raise sqlite3.DatabaseError("a newer crawler wrote it")
            self._db.executescript(f"""
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                CREATE TABLE IF NOT EXISTS answers (
                    key TEXT PRIMARY KEY, at REAL, private INTEGER, status INTEGER, headers TEXT,
                    body BLOB
                );
                PRAGMA user_version = {FORMAT};
            """)

    def has(self, task: Task) -> bool:
        with self._explained():
            query = "SELECT 1 FROM answers WHERE key = ?"
            return _fits(task) and bool(self._db.execute(query, [_key(task)]).fetchone())

    def get(self, task: Task) -> Stored | None:
        with self._explained():
            query = "SELECT at, private, status, headers, body FROM answers WHERE key = ?"
            row = self._db.execute(query, [_key(task)]).fetchone() if _fits(task) else None
            if row is None:
                return None
            at, private, status, headers, body = row
            fields = CIMultiDictProxy(CIMultiDict[str](json.loads(headers)))
            return Stored(RawResponse(status, fields, zlib.decompress(body)), at, bool(private))

    def put(self, task: Task, answer: RawResponse, outcome: Outcome, now: float) -> None:
        """Keep what a page is. A block or a failure says only how the site was at the time."""
        lasting = outcome.kind in (Kind.OK, Kind.REDIRECT) or answer.status in (404, 410)
        if not (_fits(task) and lasting) or outcome.kind in (Kind.BLOCKED, Kind.TRANSIENT):
            return
        if "Set-Cookie" in answer.headers and (outcome.location or _LOGIN.search(answer.body)):
            return  # a cookie gate or a login form, whose next step needs a live cookie
        headers = [pair for pair in answer.headers.items() if pair[0].lower() != "set-cookie"]
        body = zlib.compress(answer.body, 1)
        with self._explained():
            self._db.execute(
                "INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?, ?, ?)",
                (_key(task), now, outcome.private, answer.status, json.dumps(headers), body),
            )

    def forget(self, task: Task) -> None:
        with self._explained():
            self._db.execute("DELETE FROM answers WHERE key = ?", [_key(task)])

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, zlib.error) as error:
            raise CrawlError(f"cannot use the cache {self._path}: {error}") from None


def _fits(task: Task) -> bool:
    return (
        task.role.uses_cache
        and not task.invalid
        and task.spec.save_as is None
        and (task.safe or (task.method == "POST" and task.spec.idempotent is True))
    )


def _key(task: Task) -> str:
    body = task.spec.body if task.method == task.spec.method else b""
    if task.spec.headers or task.spec.cookies:
        body += json.dumps([task.spec.headers, task.spec.cookies], sort_keys=True).encode()
    return request_key(task.url, task.method, body, task.spec.session)
