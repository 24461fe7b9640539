"""Stored answers, shared by all jobs, for `--cache` and `--revalidate`."""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from multidict import CIMultiDict, CIMultiDictProxy

from crawler.config.settings import Settings
from crawler.fetch.transport.protocol import RawResponse
from crawler.model import urls
from crawler.model.errors import CrawlError
from crawler.model.keys import request_key
from crawler.model.task import Task
from crawler.scheduler.outcomes import REDIRECTS, Kind, Outcome

FORMAT = 1

_LOGIN = re.compile(rb"""type=["']?password""", re.IGNORECASE)
# Stored among an answer's headers, under a name that no real header can have.
_VARIANT = ":variant"
# These describe the bytes of one transfer, so a 304 cannot change them for the stored body.
_OF_THE_BODY = ("content-length", "content-encoding", "content-type", "transfer-encoding")


class Stored(Struct):
    answer: RawResponse
    at: float
    private: bool
    variant: str  # a digest of the request headers that its Vary names, or "" if it names none
    lacks_body: bool  # the spider that fetched it did not read its body

    def suits(self, request_headers: Mapping[str, str]) -> bool:
        return self.variant == _variant(self.answer.headers, request_headers)

    def conditions(self, request_headers: Mapping[str, str]) -> dict[str, str]:
        """The headers that ask whether the page has changed, if it suits the request at all."""
        if not self.suits(request_headers):
            return {}
        pairs = ("If-None-Match", "ETag"), ("If-Modified-Since", "Last-Modified")
        headers = self.answer.headers
        return {ask: headers[told] for ask, told in pairs if told in headers}

    def refreshed(self, raw: RawResponse, request_headers: Mapping[str, str]) -> RawResponse | None:
        """The page with a 304's new headers. None if `raw` is no 304 to our conditions."""
        if raw.status != 304 or not self.conditions(request_headers):
            return None
        headers = self.answer.headers.copy()
        headers.update(
            [pair for pair in raw.headers.items() if pair[0].lower() not in _OF_THE_BODY]
        )
        answer = self.answer
        return replace(
            raw, status=answer.status, headers=CIMultiDictProxy(headers), body=answer.body
        )


class Answers:
    def __init__(self, folder: Path, login_for: Callable[[Task], str | None]) -> None:
        self._login_for = login_for
        self._path = folder / "answers.cache"
        self._passed_over: set[str] = set()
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

    def has(self, task: Task, settings: Settings) -> bool:
        """Whether something is stored, which may yet turn out not to suit the request."""
        with self._explained():
            if not _fits(task) or (key := self._key(task, settings)) in self._passed_over:
                return False
            query = "SELECT 1 FROM answers WHERE key = ?"
            return bool(self._db.execute(query, [key]).fetchone())

    def pass_over(self, task: Task, settings: Settings) -> None:
        """Stop offering an answer that did not suit, or its request could come back for ever."""
        self._passed_over.add(self._key(task, settings))

    def get(self, task: Task, settings: Settings) -> Stored | None:
        with self._explained():
            query = "SELECT at, private, status, headers, body FROM answers WHERE key = ?"
            row = (
                self._db.execute(query, [self._key(task, settings)]).fetchone()
                if _fits(task)
                else None
            )
            if row is None:
                return None
            at, private, status, headers, body = row
            fields = CIMultiDict[str](json.loads(headers))
            variant = fields.pop(_VARIANT, "")
            answer = RawResponse(status, CIMultiDictProxy(fields), zlib.decompress(body))
            return Stored(answer, at, bool(private), variant, _lacks_body(task, answer))

    def put(
        self, task: Task, settings: Settings, answer: RawResponse, outcome: Outcome, now: float
    ) -> None:
        """Keep what a page is. A block or a failure says only how the site was at the time."""
        lasting = outcome.kind in (Kind.OK, Kind.REDIRECT) or answer.status in (404, 410)
        if not (_fits(task) and lasting) or outcome.kind in (Kind.BLOCKED, Kind.TRANSIENT):
            return
        if "Set-Cookie" in answer.headers and (outcome.location or _LOGIN.search(answer.body)):
            return  # a cookie gate or a login form, whose next step needs a live cookie
        if (variant := _variant(answer.headers, answer.request_headers or {})) is None:
            self.forget(task, settings)
            return
        headers = [pair for pair in answer.headers.items() if pair[0].lower() != "set-cookie"]
        headers += [(_VARIANT, variant)] if variant else []
        key, body = self._key(task, settings), zlib.compress(answer.body, 1)
        self._passed_over.discard(key)
        with self._explained():
            self._db.execute(
                "INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?, ?, ?)",
                (key, now, outcome.private, answer.status, json.dumps(headers), body),
            )

    def forget(self, task: Task, settings: Settings) -> None:
        with self._explained():
            self._db.execute("DELETE FROM answers WHERE key = ?", [self._key(task, settings)])

    def close(self) -> None:
        self._db.close()

    def _key(self, task: Task, settings: Settings) -> str:
        return _key(task, settings, self._login_for(task))

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, zlib.error) as error:
            raise CrawlError(f"cannot use the cache {self._path}: {error}") from None


def _fits(task: Task) -> bool:
    return (
        task.role.uses_cache
        and task.spec.save_as is None
        and (task.safe or (task.method == "POST" and task.spec.idempotent is True))
    )


def _lacks_body(task: Task, answer: RawResponse) -> bool:
    """Judged from the answer alone, because caches of earlier releases hold such answers too."""
    has_none = task.method == "HEAD" or answer.status in (204, 205, *REDIRECTS)
    return not (answer.body or has_none or answer.headers.get("Content-Length") == "0")


def _variant(headers: CIMultiDictProxy[str], request_headers: Mapping[str, str]) -> str | None:
    """Equal for requests that get the same answer, by its Vary. None if no two do."""
    names = set(re.findall(r"[^,\s]+", ",".join(headers.getall("Vary", ())).lower()))
    names.discard("accept-encoding")  # bodies are stored decoded
    if "*" in names:
        return None
    sent = {name: request_headers.get(name) for name in sorted(names)}
    if cookies := sent.get("cookie"):
        sent["cookie"] = "; ".join(sorted(cookies.split("; ")))
    return hashlib.sha256(json.dumps(sent).encode()).hexdigest() if sent else ""


def _configured(task: Task, settings: Settings) -> list[object]:
    """What the config adds to a request that can tell the site who asks. Empty if nothing."""
    domain = settings.domain_of(urls.locate(task.url)[1])
    limits = settings.limits(domain)
    headers = {name.lower(): value for name, value in limits.headers.items()}
    parts = [headers, limits.cookies, limits.tls.client_cert, settings.route(domain).headers]
    return [*parts] if any(parts) else []


def _key(task: Task, settings: Settings, login: str | None) -> str:
    body = task.body
    if task.spec.headers or task.spec.cookies:
        body += json.dumps([task.spec.headers, task.spec.cookies], sort_keys=True).encode()
    if configured := _configured(task, settings):
        body += json.dumps(configured, sort_keys=True).encode()
    if login:
        body += login.encode()
    return request_key(task.url, task.method, body, task.spec.session)
