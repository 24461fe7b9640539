"""Stored answers, shared by all jobs, for `--cache` and `--revalidate`."""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from multidict import CIMultiDict, CIMultiDictProxy

from crawler.config.settings import Settings
from crawler.extensions.cache.visitors import may_log_in
from crawler.fetch.transport.protocol import RawResponse
from crawler.model import urls
from crawler.model.credentials import has_password_input
from crawler.model.errors import CrawlError
from crawler.model.keys import request_key
from crawler.model.task import Task
from crawler.scheduler.outcomes import REDIRECTS, Kind, Outcome

FORMAT = 1

# Stored among an answer's headers, under a name that no real header can have.
_VARIANT = ":variant"
# These describe the bytes of one transfer, so a 304 cannot change them for the stored body.
_OF_THE_BODY = ("content-length", "content-encoding", "content-type", "transfer-encoding")


class Key(NamedTuple):
    request: str  # it has no space
    visitor: str  # empty for one without further credentials

    def __str__(self) -> str:
        return f"{self.request} {self.visitor}" if self.visitor else self.request


class Stored(Struct):
    answer: RawResponse
    at: float
    variant: str  # a digest of the request headers that its Vary names, or "" if it names none

    def suits(self, request_headers: Mapping[str, str]) -> bool:
        """In caches of earlier releases, the digest covers the cookies too."""
        headers = self.answer.headers
        return self.variant in (
            _variant(headers, request_headers, cookies=None),
            _variant(headers, request_headers, request_headers.get("Cookie")),
        )

    def lacks_body(self, task: Task) -> bool:
        """Whether the spider that fetched it did not read its body."""
        answer = self.answer
        has_none = task.method == "HEAD" or answer.status in (204, 205, *REDIRECTS)
        return not (answer.body or has_none or answer.headers.get("Content-Length") == "0")

    def conditions(self) -> dict[str, str]:
        """The headers that ask whether a page has changed. An error page's say nothing of it."""
        pairs = ("If-None-Match", "ETag"), ("If-Modified-Since", "Last-Modified")
        headers = self.answer.headers if 200 <= self.answer.status < 300 else CIMultiDict[str]()
        return {ask: headers[told] for ask, told in pairs if told in headers}

    def refreshed(self, raw: RawResponse) -> RawResponse:
        """The page with a 304's new headers. Only that may set cookies, as it is the live one."""
        answer, headers = self.answer, self.answer.headers.copy()
        headers.popall("Set-Cookie", None)
        headers.update(
            [pair for pair in raw.headers.items() if pair[0].lower() not in _OF_THE_BODY]
        )
        return replace(
            raw, status=answer.status, headers=CIMultiDictProxy(headers), body=answer.body
        )


class Answers:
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

    def has(self, request: str) -> bool:
        """Whether an answer is stored for any visitor."""
        with self._explained():
            query = "SELECT 1 FROM answers WHERE key >= ? AND key < ?"
            return bool(self._db.execute(query, [request, f"{request}!"]).fetchone())

    def get(self, key: Key) -> Stored | None:
        with self._explained():
            query = "SELECT at, private, status, headers, body FROM answers WHERE key = ?"
            if (row := self._db.execute(query, [str(key)]).fetchone()) is None:
                return None
            at, private, status, headers, body = row
            fields = CIMultiDict[str](json.loads(headers))
            variant = fields.pop(_VARIANT, "")
            answer = RawResponse(
                status, CIMultiDictProxy(fields), zlib.decompress(body), private=bool(private)
            )
            return Stored(answer, at, variant)

    def put(self, key: Key, answer: RawResponse, outcome: Outcome, now: float) -> None:
        """Keep what a page is. A block or a failure says only how the site was at the time."""
        lasting = outcome.kind in (Kind.OK, Kind.REDIRECT) or answer.status in (404, 410)
        if not lasting or outcome.kind in (Kind.BLOCKED, Kind.TRANSIENT):
            return
        if "Set-Cookie" in answer.headers and (outcome.location or has_password_input(answer.body)):
            return  # a cookie gate or a login form, whose next step needs a live cookie
        variant = _variant(answer.headers, answer.request_headers or {}, cookies=None)
        # With Vary: * no request suits it, and it is stored only so that a miss can say that.
        body = zlib.compress(b"" if variant is None else answer.body, 1)
        headers = [*answer.headers.items(), (_VARIANT, "*" if variant is None else variant)]
        with self._explained():
            self._db.execute(
                "INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?, ?, ?)",
                (str(key), now, outcome.private, answer.status, json.dumps(headers), body),
            )

    def forget(self, key: Key) -> None:
        with self._explained():
            self._db.execute("DELETE FROM answers WHERE key = ?", [str(key)])

    def forget_redirects(self, request: str) -> None:
        """For every visitor, as the one that was redirected may have got new cookies since."""
        with self._explained():
            query = "DELETE FROM answers WHERE key >= ? AND key < ? AND status / 100 = 3"
            self._db.execute(query, [request, f"{request}!"])

    def forget_those_that_set(self, cookie: str) -> None:
        """`cookie` is name=value."""
        with self._explained():
            query = "DELETE FROM answers WHERE instr(headers, ?)"
            self._db.execute(query, [json.dumps(cookie)[:-1]])

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, zlib.error) as error:
            raise CrawlError(f"cannot use the cache {self._path}: {error}") from None


def is_cacheable(task: Task) -> bool:
    return (
        task.role.uses_cache
        and task.spec.save_as is None
        and (task.safe or (task.method == "POST" and task.spec.idempotent is True))
        and not may_log_in(task)
    )


def _variant(
    headers: CIMultiDictProxy[str], request_headers: Mapping[str, str], cookies: str | None
) -> str | None:
    """Equal for requests that get the same answer, by its Vary. None if no two do."""
    names = set(re.findall(r"[^,\s]+", ",".join(headers.getall("Vary", ())).lower()))
    names.discard("accept-encoding")  # bodies are stored decoded
    if "*" in names:
        return None
    sent = {name: request_headers.get(name) for name in sorted(names)}
    if "cookie" in sent:  # those that matter are part of the visitor
        sent["cookie"] = cookies and "; ".join(sorted(cookies.split("; ")))
    return hashlib.sha256(json.dumps(sent).encode()).hexdigest() if sent else ""


def _configured(task: Task, settings: Settings) -> list[object]:
    """What the config adds to a request that can tell the site who asks. Empty if nothing."""
    domain = settings.domain_of(urls.locate(task.url)[1])
    limits = settings.limits(domain)
    headers = {name.lower(): value for name, value in limits.headers.items()}
    parts = [headers, limits.cookies, limits.tls.client_cert, settings.route(domain).headers]
    return [*parts] if any(parts) else []


def key_of(task: Task, settings: Settings, login: str | None) -> str:
    """It covers the credentials in the request's spec and in the config."""
    body = task.body
    if task.spec.headers or task.spec.cookies:
        body += json.dumps([task.spec.headers, task.spec.cookies], sort_keys=True).encode()
    if configured := _configured(task, settings):
        body += json.dumps(configured, sort_keys=True).encode()
    if login:
        body += login.encode()
    return request_key(task.url, task.method, body, task.spec.session)
