"""Where the answer to each request is. It is kept on disk, so memory does not grow with it."""

from __future__ import annotations

import asyncio
import glob
import json
import re
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from crawler.extensions.archive import dropped, matching, passwords, shortlist
from crawler.extensions.archive.reading import Damaged, Found, OpenFiles, Unpacked, WarcFile
from crawler.fetch.transport.http1.parser import HEAD_END
from crawler.model import urls
from crawler.model.errors import CrawlError

_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE;
CREATE TABLE answers (
    key, file, offset, kind, status, is_cut, visitor, route, peer, type,
    date, id, request, digest, refers_to, is_keyed, stream
);
CREATE TABLE requests (key, id, response);
"""
# An answer is taken for that of a plain GET, unless a request record says otherwise.
_PAIRING = """
UPDATE answers SET key = requests.key FROM requests
    WHERE answers.request = requests.id AND NOT is_keyed;
UPDATE answers SET key = requests.key FROM requests
    WHERE answers.id = requests.response AND NOT is_keyed;
CREATE INDEX by_key ON answers (key, visitor);
"""
_FOR_REVISITS = "CREATE INDEX by_id ON answers (id); CREATE INDEX by_digest ON answers (digest);"
_COLUMNS = """
    file, offset, kind, status, is_cut, visitor, peer, type, date, digest, refers_to, key, stream
"""
_INSERT = f"INSERT INTO answers VALUES (?{', ?' * 16})"
_FIRST_FEW = f"SELECT {_COLUMNS} FROM answers WHERE key = ? LIMIT {shortlist.FEW + 1}"
_HAS_ONE_VISITOR = """
    SELECT (SELECT min(visitor) FROM answers WHERE key = :key)
        = (SELECT max(visitor) FROM answers WHERE key = :key)
"""
# A 304 holds no page, and a body that was cut off or left unread is worth less than a whole one.
_BEST_FIRST = """
    status = 304 AND kind = 'response', is_cut AND status < 300, visitor != :visitor,
    (SELECT count(*) FROM json_each(:route) WHERE instr(answers.route, value)) DESC,
    date DESC, rowid DESC
"""
_STATUS = re.compile(rb"\s*HTTP/\S+ +(\d{3})", re.IGNORECASE)
_RANGE = re.compile(rb"\nrange:[ \t]*([^\r\n]*)", re.IGNORECASE)
_BREATHE_EVERY = 2000


class Answer(NamedTuple):
    file: int
    offset: int
    kind: str  # the record's type
    status: int
    is_cut: bool
    visitor: str
    peer: str | None
    type: str | None  # of a `resource`, which has no HTTP headers
    date: str
    digest: str | None
    refers_to: str | None
    key: str
    stream: str  # how it went, if it was one


class Index:
    def __init__(self, names: list[str]) -> None:
        self._open_files = OpenFiles()
        self.files = [WarcFile(name, self._open_files) for name in _each_once(names)]
        self.damage: list[str] = []
        self.passwords: set[str] = set()  # the fields that were masked for being such
        self.url_passwords: set[str] = set()  # and the parameters
        self.dropped: set[str] = set()  # the digests of URL patterns
        self._has_revisits = False
        self._db = sqlite3.connect("", check_same_thread=False)  # a file that ends with us

    async def build(self) -> None:
        try:
            self._db.executescript(_SCHEMA)
            for number, file in enumerate(self.files):
                try:
                    await self._add_file(number, file)
                except Unpacked:
                    self._db.execute("DELETE FROM answers WHERE file = ?", [number])
                    await self._add_file(number, file)
            self._db.executescript(_PAIRING + (_FOR_REVISITS if self._has_revisits else ""))
            self._db.executescript(shortlist.BUILD)
            self._db.execute("BEGIN")  # or each look-up would begin and end a transaction
        except sqlite3.OperationalError as error:
            raise CrawlError(f"cannot index the archive in the temporary folder: {error}") from None

    def close(self) -> None:
        self._db.close()
        self._open_files.close()

    def has(self, key: str) -> bool:
        return bool(self._first("key = :key", key=key))

    def find(self, key: str, visitor: str = "", marks: Iterable[str] = ()) -> Answer | None:
        """The last answer. One to another visitor will do only if there is no choice of them."""
        if len(rows := self._db.execute(_FIRST_FEW, [key]).fetchall()) < 2:  # the usual case
            return Answer(*rows[0]) if rows else None
        marks = list(marks)
        among = shortlist.LISTED if len(rows) > shortlist.FEW else "key = :key"
        listed, route = shortlist.listed_under(visitor, marks), json.dumps(marks)
        values = {"key": key, "visitor": visitor, "route": route, "listed": listed}
        answer = self._first(f"{among} ORDER BY {_BEST_FIRST}", **values)
        if not answer or answer.visitor == visitor:
            return answer
        if self._db.execute(_HAS_ONE_VISITOR, values).fetchone()[0]:
            return answer
        return self._first(f"{among} AND visitor = :visitor ORDER BY {_BEST_FIRST}", **values)

    def original(self, revisit: Answer) -> Answer | None:
        """The record that has the body which a revisit found again."""
        whole, values = "kind = 'response' AND status != 304 AND NOT is_cut", revisit._asdict()
        found = self._first(f"id = :refers_to AND {whole}", **values)
        if not found and revisit.status in (0, 304):
            earlier = "key = :key AND date <= :date AND status BETWEEN 200 AND 299"
            found = self._first(f"{earlier} AND {whole} ORDER BY date DESC", **values)
        if found or revisit.status == 304:
            return found
        return self._first(f"digest = :digest AND {whole}", **values)

    def _first(self, condition: str, **values: object) -> Answer | None:
        query = f"SELECT {_COLUMNS} FROM answers WHERE {condition} LIMIT 1"
        row = self._db.execute(query, values).fetchone()
        return Answer(*row) if row else None

    async def _add_file(self, number: int, file: WarcFile) -> None:
        request: Found | None = None  # the record before, if it is one
        try:
            for count, record in enumerate(file.records(), 1):
                kind = record.fields.get("WARC-Type")
                if kind == "request":
                    self._add_request(record)
                elif kind in ("response", "revisit", "resource"):
                    self._add_answer(number, record, kind, request)
                elif record.fields.get(dropped.FIELD):
                    self.dropped.update(dropped.digests_in(record.opening))
                request = record if kind == "request" else None
                if not count % _BREATHE_EVERY:
                    await asyncio.sleep(0)
        except Damaged as damage:
            self.damage.append(str(damage))

    def _add_request(self, record: Found) -> None:
        head, *rest = HEAD_END.split(record.opening, 1)
        body, part = b"".join(rest), _RANGE.search(head)
        if (head.startswith(b"GET ") and not (body or part)) or not (url := _url(record)):
            return
        method, fields = head.partition(b" ")[0].decode(errors="replace"), record.fields
        key = matching.key_of(method, url, body, part[1].decode(errors="replace") if part else "")
        for response in fields.getall("WARC-Concurrent-To", [None]):
            row = key, fields.get("WARC-Record-ID"), response
            self._db.execute("INSERT INTO requests VALUES (?, ?, ?)", row)

    def _add_answer(self, file: int, record: Found, kind: str, before: Found | None) -> None:
        if not (url := _url(record)):
            return  # such as a DNS lookup
        get, status = record.fields.get, _STATUS.match(record.opening)
        request, key = get("WARC-Concurrent-To"), get(matching.KEY)
        if before and not (request or before.fields.get("WARC-Concurrent-To")):
            request = before.fields.get("WARC-Record-ID") if _url(before) == url else None
        is_revisit, stream = kind == "revisit", get(matching.STREAM) or ""
        is_cut = bool(get("WARC-Truncated") or get("WARC-Segment-Number"))
        self._has_revisits |= is_revisit
        if names := get(matching.PASSWORDS):
            in_body, in_urls = passwords.read_names(names)
            self.passwords |= in_body
            self.url_passwords |= in_urls
        row = (
            key or matching.key_of("GET", url),
            file,
            record.offset,
            kind,
            int(status[1]) if status and kind != "resource" else 0 if is_revisit else 200,
            is_cut and not (is_revisit or stream),
            get(matching.VISITOR) or "",
            get(matching.ROUTE) or "",
            get("WARC-IP-Address"),
            get("Content-Type") if kind == "resource" else None,
            (get("WARC-Date") or "").removesuffix("Z"),  # so that fractions sort after
            get("WARC-Record-ID"),
            request,
            get("WARC-Payload-Digest"),
            get("WARC-Refers-To"),
            bool(key),
            stream,
        )
        self._db.execute(_INSERT, row)


def _each_once(names: list[str]) -> list[str]:
    """A name may be a pattern, as a shell gives a flag only one word."""
    found = [
        match
        for name in names
        for match in ([] if Path(name).exists() else sorted(glob.glob(name))) or [name]  # noqa: PTH207
    ]
    return list({Path(name).absolute(): name for name in found}.values())


def _url(record: Found) -> str | None:
    # The grammar of WARC 1.0 had brackets here by mistake, and wget writes them.
    return urls.clean((record.fields.get("WARC-Target-URI") or "").strip("<>"))
