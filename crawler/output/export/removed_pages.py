"""Takes the files of removed pages out of a folder, and nothing else."""

from __future__ import annotations

import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, suppress
from pathlib import Path

import can_ada

from crawler.output.export.folder import page_url
from crawler.output.export.front_matter import url_of
from crawler.output.export.page_paths import candidate_paths


async def drop_pages(
    root: Path, removed: AsyncIterator[object], kept: AsyncIterator[object]
) -> None:
    """Both give the `url` of items. A page stays as long as any item that is kept names it."""
    with closing(sqlite3.connect("")) as db:  # a temporary file, so that memory stays flat
        db.execute("CREATE TABLE removed (url PRIMARY KEY) WITHOUT ROWID")
        async for value in removed:
            if url := page_url(value):
                db.execute("INSERT OR IGNORE INTO removed VALUES (?)", [url.href])
        async for value in kept:
            if url := page_url(value):
                db.execute("DELETE FROM removed WHERE url = ?", [url.href])
        for (href,) in db.execute("SELECT url FROM removed"):
            for file in _files_of(can_ada.parse(href), root):
                file.unlink(missing_ok=True)
                with suppress(OSError):  # at the first folder that is not empty
                    for folder in file.relative_to(root).parents[:-1]:
                        (root / folder).rmdir()


def _files_of(url: can_ada.URL, root: Path) -> Iterator[Path]:
    """A copy under another name, or behind a symbolic link, is the user's."""
    for path in {*candidate_paths(url, False), *candidate_paths(url, True)}:
        if url_of(file := root / path) == url.href and file.resolve() == file:
            yield file
