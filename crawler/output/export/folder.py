"""Writes a job's items as a folder with one Markdown file for each page.

The files themselves record which page has which name. The work is done in a scratch database,
so that memory stays flat, and pages get their names in an order that the crawl has no say in.
"""

from __future__ import annotations

import asyncio
import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import can_ada
import msgspec

from crawler.model import urls
from crawler.output.export.drafts import draft_of, publish
from crawler.output.export.front_matter import front_matter, url_of
from crawler.output.export.page_links import with_relative_links
from crawler.output.export.page_paths import candidate_paths, folded
from crawler.store.catalog import pages
from crawler.store.protocol import ItemSource

_PAGE = 200
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE pages (url TEXT PRIMARY KEY, head TEXT, text TEXT, canonical TEXT);
    CREATE TABLE targets (key TEXT PRIMARY KEY, path BLOB);  -- of links
    CREATE TABLE places (url TEXT PRIMARY KEY, path BLOB);
    CREATE INDEX shortest_first ON pages (length(url), url);
    CREATE TABLE files (folded BLOB, path BLOB, url TEXT, is_folder INTEGER);
    CREATE INDEX by_name ON files (folded);
"""
_SAVED_FILE = {"url", "path", "size"}  # the item of a download
_STILL_IN_JOB = "`crawl export -o items.jsonl` writes all of the job's items"

log = logging.getLogger("crawler")


async def write_folder(store: ItemSource, root: Path) -> None:
    root.mkdir(parents=True, exist_ok=True)
    with (
        draft_of(root / "page") as draft,
        closing(sqlite3.connect(draft.with_name("pages"))) as db,
    ):
        db.executescript(_SCHEMA)
        folder = _Folder(root, db, draft)
        await folder.read_items(store)
        await folder.read_files()
        await folder.write_pages()


class _Folder:
    def __init__(self, root: Path, db: sqlite3.Connection, draft: Path) -> None:
        self._root, self._db, self._draft = root, db, draft
        self._hosts: set[str] = set()  # at most two

    async def read_items(self, store: ItemSource) -> None:
        usable = unusable = clashing = 0
        async for page in pages(store.items, _PAGE):
            for _, text in page:
                item = msgspec.json.decode(text)
                if (url := page_url(item.get("url"))) and isinstance(item.get("markdown"), str):
                    usable += 1
                    clashing += not self._add_page(url, item)
                elif item.keys() != _SAVED_FILE:
                    unusable += 1
        if unusable and not usable:
            raise OSError(
                "no item has both a `url` and `markdown`; crawl a URL with --markdown, or yield "
                f"response.markdown() in that field. Nothing is lost: {_STILL_IN_JOB}"
            )
        for count, why in (
            (unusable, "lack a `url` or `markdown`"),
            (clashing, "share their `url` with an item that says more"),
        ):
            if count:
                log.warning(
                    "%s: %d item(s) %s and have no file; %s", self._root, count, why, _STILL_IN_JOB
                )

    async def read_files(self) -> None:
        for entry in _walk(self._root):
            path = Path(entry.path)
            url = url_of(path) if entry.name.endswith(".md") else None
            if parsed := page_url(url):
                self._note_host(parsed)
            self._add_file(path.relative_to(self._root).as_posix(), url, _is_real_folder(entry))
            await asyncio.sleep(0)

    async def write_pages(self) -> None:
        under_host = len(self._hosts) > 1
        await self._name_pages(under_host)
        placed = "SELECT url, head, text, path FROM pages JOIN places USING (url)"
        for url, head, text, name in self._db.execute(placed):
            parsed, path = can_ada.parse(url), os.fsdecode(name)
            text = with_relative_links(text, path, self._target)
            self._write(self._root / path, f"{head}{text}\n".encode())
            # It has moved, if the folder used to hold one host alone.
            old = under_host and self._own_file(url, candidate_paths(parsed, under_host=False))
            if old and old != path and url_of(self._root / old) == url:
                (self._root / old).unlink(missing_ok=True)
            await asyncio.sleep(0)

    async def _name_pages(self, under_host: bool) -> None:
        """All have their names before one is written, so that each can link to the others."""
        db, in_order = self._db, "SELECT url, canonical FROM pages ORDER BY length(url), url"
        for url, canonical in db.execute(in_order):
            choices = candidate_paths(can_ada.parse(url), under_host)
            path = os.fsencode(self._own_file(url, choices) or self._claim(url, choices))
            db.execute("INSERT INTO places VALUES (?, ?)", [url, path])
            db.execute("REPLACE INTO targets VALUES (?, ?)", [urls.duplicate_key(url), path])
            # A page stands for its canonical URL, unless others name that too.
            named = "INSERT INTO targets VALUES (?, ?) ON CONFLICT DO UPDATE SET path = NULL"
            if canonical:
                db.execute(named, [f"canonical {urls.duplicate_key(canonical)}", path])
            await asyncio.sleep(0)

    def _target(self, link: str) -> str | None:
        """The file of a link's page, also under the site's other scheme or name."""
        if not (url := page_url(link)):
            return None
        key = urls.duplicate_key(url.href)
        bare = key.partition("://")[2].removeprefix("www.")
        twins = (f"{scheme}://{www}{bare}" for scheme in ("https", "http") for www in ("", "www."))
        for one in key, f"canonical {key}", *twins:
            found = self._db.execute("SELECT path FROM targets WHERE key = ?", [one]).fetchone()
            if found and found[0]:
                return os.fsdecode(found[0])
        return None

    def _add_page(self, url: can_ada.URL, item: dict[str, Any]) -> bool:
        """False if the page already has other content. Then the longer of the two is kept."""
        self._note_host(url)
        head, text = front_matter(url.href, item), item["markdown"].removesuffix("\n")
        new, canonical = head + text, page_url(item.get("canonical"))
        found = self._db.execute(
            "SELECT head, text FROM pages WHERE url = ?", [url.href]
        ).fetchone()
        old = found and "".join(found)
        if not found or (len(new), new) > (len(old), old):
            row = url.href, head, text, canonical and canonical.href
            self._db.execute("REPLACE INTO pages VALUES (?, ?, ?, ?)", row)
        return not found or old == new

    def _note_host(self, url: can_ada.URL) -> None:
        if len(self._hosts) < 2:
            self._hosts.add(url.host)

    def _add_file(self, path: str, url: str | None, is_folder: bool = False) -> None:
        row = _key(path), os.fsencode(path), url, is_folder
        self._db.execute("INSERT INTO files VALUES (?, ?, ?, ?)", row)

    def _own_file(self, url: str, choices: list[str]) -> str | None:
        query = "SELECT path FROM files WHERE folded = ? AND url = ?"
        for path in choices:
            if found := self._db.execute(query, [_key(path), url]).fetchone():
                return os.fsdecode(found[0])
        return None

    def _claim(self, url: str, choices: list[str]) -> str:
        for path in choices:
            if self._is_free(path, url):
                self._add_file(path, url)
                return path
        raise OSError(f"other files have all the names that a page may take, such as {choices[0]}")

    def _is_free(self, path: str, url: str) -> bool:
        taken = "SELECT 1 FROM files WHERE folded = ?"
        if self._db.execute(taken, [_key(path)]).fetchone():
            return False
        for parent in Path(path).parents[:-1]:
            if self._db.execute(f"{taken} AND NOT is_folder", [_key(parent.as_posix())]).fetchone():
                return False
        # The disk has the last word: another process may be writing, and Windows has short names.
        place = self._root / path
        return not os.path.lexists(place) or url_of(place) == url

    def _write(self, place: Path, content: bytes) -> None:
        if not place.resolve().is_relative_to(self._root):
            raise OSError(f"{place} leads out of the folder")
        if not (place.exists() and place.read_bytes() == content):
            place.parent.mkdir(parents=True, exist_ok=True)
            self._draft.write_bytes(content)
            publish(self._draft, place)


def page_url(value: object) -> can_ada.URL | None:
    url = urls.parse(value) if isinstance(value, str) else None
    if url and (url.username or url.password):
        return urls.parse(f"{url.protocol}//{url.href.partition('@')[2]}")
    return url


def _key(path: str) -> bytes:
    return folded(path).encode(errors="surrogatepass")


def _walk(root: Path) -> Iterator[os.DirEntry[str]]:
    """Everything that could stand in a page's way. No page's path has a hidden part."""
    try:
        entries = os.scandir(root)
    except (FileNotFoundError, PermissionError):
        return
    with entries:
        for entry in entries:
            if not entry.name.startswith("."):
                yield entry
                if _is_real_folder(entry):
                    yield from _walk(Path(entry.path))


def _is_real_folder(entry: os.DirEntry[str]) -> bool:
    # A junction on Windows passes for a folder, until it is resolved.
    return entry.is_dir(follow_symlinks=False) and os.path.realpath(entry) == entry.path
