"""Where a job's items go. The job is the truth, and every output is written from it."""

from __future__ import annotations

import contextlib
import os
import secrets
import sqlite3
import sys
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from crawler.errors import CrawlError, UsageError
from crawler.export import formats
from crawler.store.catalog import pages
from crawler.store.protocol import Store

Page = list[tuple[int, str]]

_PAGE = 1000


class Output:
    """Takes a job's items in order: as they come if it `streams`, and the rest in `finish`."""

    name = "the output"
    streams = True
    slows_the_crawl = False
    position = 0  # the last item that it has

    def check(self) -> None:
        """Fail now, before anything is sent, if it cannot be written."""

    async def write(self, page: Page) -> None:
        self.position = page[-1][0]

    def start_over(self) -> None:
        """The job may have lost its last commits."""

    async def catch_up(self, store: Store) -> None:
        async for page in pages(store.items, _PAGE, self.position):
            await self.write(page)

    async def finish(self, store: Store) -> None:
        await self.catch_up(store)

    async def finish_if_new(self, store: Store) -> None:
        """Finish, unless that would replace something."""

    def close(self) -> None:
        pass

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise CrawlError(f"cannot write {self.name}: {cause}") from None


class Stdout(Output):
    name = "standard output"

    async def write(self, page: Page) -> None:
        with self._explained():
            sys.stdout.buffer.write(formats.json_lines(page, for_terminal=sys.stdout.isatty()))
            sys.stdout.buffer.flush()
        await super().write(page)


class File(Output):
    """Built beside its place and moved there, so that a reader never sees half of it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._path = Path(name).expanduser().resolve()

    def check(self) -> None:
        with self._explained(), self._draft() as draft:
            if self._path.exists():
                self._path.open("ab").close()
            draft.touch()

    async def finish_if_new(self, store: Store) -> None:
        if not self._path.exists():
            await self.finish(store)

    @contextlib.contextmanager
    def _draft(self) -> Iterator[Path]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_name(f".{self._path.name[:100]}.{secrets.token_hex(4)}")
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    def _publish(self, draft: Path) -> None:
        if self._path.exists():
            draft.chmod(self._path.stat().st_mode)
        draft.replace(self._path)


class WholeFile(File):
    streams = False

    def __init__(self, name: str, write: Callable[[Store, Path], Awaitable[None]]) -> None:
        super().__init__(name)
        self._write = write

    async def finish(self, store: Store) -> None:
        with self._explained(), self._draft() as draft:
            await self._write(store, draft)
            self._publish(draft)


class LinesFile(File):
    """JSON Lines, which grows during the run. It replaces an older file at its first item."""

    _file: BinaryIO | None = None

    async def write(self, page: Page) -> None:
        self._append(formats.json_lines(page))
        await super().write(page)

    def start_over(self) -> None:
        self.close()
        self.position = 0

    async def finish(self, store: Store) -> None:
        with self._explained():
            if self._file and not self._is_in_place(self._file):
                self.start_over()  # it was removed, or another process of the fleet replaced it
        await super().finish(store)
        self._append(b"")

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):  # `_append` has reported it
                self._file.close()
        self._file = None

    def _append(self, data: bytes) -> None:
        with self._explained():
            if self._file is None:
                with self._draft() as draft:
                    draft.write_bytes(data)
                    self._file = draft.open("ab")
                    self._publish(draft)
            else:
                self._file.write(data)
                self._file.flush()

    def _is_in_place(self, file: BinaryIO) -> bool:
        return self._path.exists() and os.path.samestat(self._path.stat(), os.fstat(file.fileno()))


def open_outputs(names: list[str], store: str) -> list[Output]:
    for path in (Path(name).expanduser().resolve() for name in names):
        if path.suffix == ".sqlite" and path.parent == Path(store).expanduser().resolve():
            raise UsageError(f"{path.name} would pass for a job in {store}; write it elsewhere")
    return [_output(name) for name in dict.fromkeys(names)]


def _output(name: str) -> Output:
    suffix = Path(name).suffix.lower()
    if name == "-":
        return Stdout()
    if suffix == ".jsonl":
        return LinesFile(name)
    if suffix in formats.WRITERS:
        return WholeFile(name, formats.WRITERS[suffix])
    raise UsageError(f"cannot tell the format of {name}; end it in .jsonl, .json, .csv or .sqlite")
