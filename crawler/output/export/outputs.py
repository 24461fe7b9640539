"""Where a job's items go. The job is the truth, and every output is written from it."""

from __future__ import annotations

import asyncio
import contextlib
import io
import os
import re
import select
import sqlite3
import sys
import tempfile
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import BinaryIO

from crawler.config.models import POSTGRES_SCHEMES
from crawler.model.errors import CrawlError, UsageError
from crawler.model.extras import need_extra
from crawler.output.export import formats
from crawler.output.export.database import check_database, replace_items
from crawler.output.export.drafts import draft_of, publish, remove_abandoned_drafts, sync
from crawler.output.export.names import Placeholders
from crawler.output.export.writers import Writer, writer_for
from crawler.store.catalog import pages
from crawler.store.protocol import ItemSource

Page = list[tuple[int, str]]

_PAGE = 1000
_READER_GRACE = 1.0  # how long a full pipe is waited for, once the run is interrupted


class OutputError(CrawlError):
    def __init__(self, output: Output, message: str) -> None:
        super().__init__(message)
        self.output = output


class Output:
    """Takes a job's items in order: as they come if it `streams`, and the rest in `finish`."""

    name = "the output"
    streams = True
    slows_the_crawl = False
    position = 0  # the last item that it has

    def fill_name(self, values: Placeholders) -> None:
        """Fill the placeholders in the name that it was given."""

    def check(self) -> None:
        """Fail now, before anything is sent, if it cannot be written."""

    async def write(self, page: Page) -> None:
        self.position = page[-1][0]

    def start_over(self) -> None:
        """The job may have lost its last commits."""

    def interrupt(self) -> None:
        """The run is to end, so a reader that takes nothing is no longer waited for."""

    async def catch_up(self, store: ItemSource) -> None:
        async for page in pages(store.items, _PAGE, self.position):
            await self.write(page)

    async def finish(self, store: ItemSource) -> None:
        await self.catch_up(store)

    async def finish_if_new(self, store: ItemSource) -> None:
        """Finish, unless that would replace something."""

    def sync(self) -> None:
        """Make what was finished outlast a power cut."""

    def close(self) -> None:
        pass

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, formats.TooManyFields) as error:
            cause = getattr(error, "strerror", None) or error
            raise OutputError(self, f"cannot write {self.name}: {cause}") from None


class Stdout(Output):
    """A slow reader holds fetching back, and never blocks the event loop."""

    name = "standard output"
    slows_the_crawl = True

    def __init__(self) -> None:
        self._unwritten = bytearray()
        self._interrupted = False
        self._abandoned = False

    async def write(self, page: Page) -> None:
        await super().write(page)
        if not self._abandoned:
            self._unwritten += formats.json_lines(page, for_terminal=sys.stdout.isatty())
            await self._flush()

    def interrupt(self) -> None:
        self._interrupted = True

    async def finish(self, store: ItemSource) -> None:
        await self._flush()
        await super().finish(store)

    async def _flush(self) -> None:
        # O_NONBLOCK would also change the pipe for whoever shares it. A pipe that has room takes
        # PIPE_BUF bytes at once; they end with a line where they can.
        with self._explained():
            while self._unwritten and await self._wait_for_room():
                size = self._unwritten.rfind(b"\n", 0, select.PIPE_BUF) + 1 or select.PIPE_BUF
                sys.stdout.buffer.write(self._unwritten[:size])
                sys.stdout.buffer.flush()
                del self._unwritten[:size]

    async def _wait_for_room(self) -> bool:
        while not self._abandoned:
            is_last_wait = self._interrupted
            if _has_room(0) or await asyncio.to_thread(_has_room, _READER_GRACE):
                return True
            self._abandoned = is_last_wait
        return False


class WindowsStdout(Stdout):
    """Windows cannot tell whether a pipe has room, so a thread does the writing."""

    _writing: asyncio.Future[None] | None = None

    async def _flush(self) -> None:
        with self._explained():
            while (self._writing or self._unwritten) and not self._abandoned:
                if self._writing is None:
                    self._writing = asyncio.wrap_future(_write_in_thread(bytes(self._unwritten)))
                    self._unwritten.clear()
                is_last_wait = self._interrupted
                if (await asyncio.wait([self._writing], timeout=_READER_GRACE))[0]:
                    written, self._writing = self._writing, None
                    written.result()
                else:
                    self._abandoned = is_last_wait


def _write_in_thread(data: bytes) -> Future[None]:
    """The thread is a daemon with a file object of its own, so that it cannot block the exit."""

    def write() -> None:
        try:
            with open(descriptor, "wb", closefd=False) as file:
                file.write(data)
        except OSError as error:
            written.set_exception(error)
        else:
            written.set_result(None)

    written: Future[None] = Future()
    try:
        descriptor = sys.stdout.fileno()
    except io.UnsupportedOperation:  # it has been replaced by a stream in memory
        sys.stdout.buffer.write(data)
        written.set_result(None)
    else:
        sys.stdout.flush()
        threading.Thread(target=write, daemon=True).start()
    return written


def _has_room(timeout: float) -> bool:
    try:
        return bool(select.select([], [sys.stdout], [], timeout)[1])
    except io.UnsupportedOperation:  # it has been replaced by a stream in memory
        return True


class File(Output):
    def __init__(self, name: str, store: str) -> None:
        self._template, self._store = name, store
        self._set_name(name)

    def fill_name(self, values: Placeholders) -> None:
        self._set_name(values.fill(self._template))

    def _set_name(self, name: str) -> None:
        self.name = name
        path = self._path = Path(name).expanduser().resolve()
        if path.suffix == ".sqlite" and path.parent == Path(self._store).expanduser().resolve():
            raise UsageError(
                f"{path.name} would pass for a job in {self._store}; write it elsewhere"
            )

    def check(self) -> None:
        # It makes no folder, since the date in the name may still change.
        with self._explained():
            place = next(one for one in (self._path, *self._path.parents) if one.parent.exists())
        with self._explained(), draft_of(place) as draft:
            remove_abandoned_drafts(self._path.parent)
            if self._path.exists():
                self._check_existing()
            draft.touch()

    def _check_existing(self) -> None:
        self._path.open("ab").close()

    async def finish_if_new(self, store: ItemSource) -> None:
        if not self._path.exists():
            await self.finish(store)

    def sync(self) -> None:
        with self._explained():
            sync(self._path)


class WholeFile(File):
    streams = False

    def __init__(self, name: str, store: str, write: Writer) -> None:
        super().__init__(name, store)
        self._write = write

    async def finish(self, store: ItemSource) -> None:
        with self._explained(), draft_of(self._path) as draft:
            await self._write(store, draft)
            publish(draft, self._path)


class Database(File):
    """The table `items` of a SQLite file. A draft keeps the time under the file's lock short."""

    streams = False

    def _check_existing(self) -> None:
        # Closing a plain handle on it would drop the locks of this process's own connections.
        if not os.access(self._path, os.W_OK):
            raise PermissionError("Permission denied")
        check_database(self._path)

    async def finish(self, store: ItemSource) -> None:
        with self._explained(), draft_of(self._path) as draft:
            await formats.write_sqlite(store, draft)
            await asyncio.to_thread(replace_items, draft, self._path)

    def sync(self) -> None:
        """Its transaction has seen to that."""


class LinesFile(File):
    """JSON Lines, which grows during the run. It replaces an older file at its first item."""

    _file: BinaryIO | None = None

    async def write(self, page: Page) -> None:
        self._append(formats.json_lines(page))
        await super().write(page)

    def start_over(self) -> None:
        self.close()
        self.position = 0

    async def finish(self, store: ItemSource) -> None:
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
                self._file = self._replace(data)
            else:
                self._file.write(data)
                self._file.flush()

    def _replace(self, data: bytes) -> BinaryIO:
        with draft_of(self._path) as draft:
            draft.write_bytes(data)
            ours = publish(draft, self._path)
        file = self._path.open("ab")
        if os.path.samestat(ours, os.fstat(file.fileno())):
            return file
        # Another process has just put its own there. `finish` sees that, and starts over.
        file.close()
        return Path(os.devnull).open("ab")

    def _is_in_place(self, file: BinaryIO) -> bool:
        return self._path.exists() and os.path.samestat(self._path.stat(), os.fstat(file.fileno()))


class Folder(File):
    """One Markdown file for each page."""

    streams = False

    def check(self) -> None:
        with self._explained():
            place = next(one for one in (self._path, *self._path.parents) if one.exists())
            with draft_of(place / "page"):
                remove_abandoned_drafts(place)

    async def finish(self, store: ItemSource) -> None:
        from crawler.output.export.folder import write_folder

        with self._explained():
            await write_folder(store, self._path)

    async def drop_pages(self, removed: AsyncIterator[object], kept: AsyncIterator[object]) -> None:
        from crawler.output.export.removed_pages import drop_pages

        with self._explained():
            await drop_pages(self._path, removed, kept)


class Upload(Output):
    """A file that is built in the temporary folder, and sent to cloud storage at the end."""

    streams = False

    def __init__(self, url: str, write: Writer) -> None:
        self.name = self._template = url
        self._write = write

    def fill_name(self, values: Placeholders) -> None:
        self.name = values.fill(self._template)

    def check(self) -> None:
        from crawler.output.export.cloud import CloudObject

        with self._explained():
            self._object = CloudObject(self.name)

    async def finish(self, store: ItemSource) -> None:
        with self._explained(), tempfile.TemporaryDirectory(prefix="crawl-upload-") as folder:
            await self._write(store, draft := Path(folder, "draft"))
            try:
                await self._object.upload(draft)
            except OSError as error:
                raise OSError(
                    f"{error}; the job has lost nothing, and a resume or `crawl export` tries again"
                ) from None

    async def finish_if_new(self, store: ItemSource) -> None:
        with self._explained():
            exists = await self._object.exists()
        if not exists:
            await self.finish(store)


async def for_each_output(
    outputs: list[Output], action: Callable[[Output], Awaitable[None]]
) -> None:
    """One that fails does not keep the others from their turn. The error names all that failed."""
    errors = []
    for output in outputs:
        try:
            await action(output)
        except OutputError as error:
            errors.append(error)
    if errors:
        raise OutputError(errors[0].output, "; ".join(map(str, errors)))


def open_outputs(names: list[str], store: str, formula_guard: bool = True) -> list[Output]:
    return [_output(name, store, formula_guard) for name in dict.fromkeys(names)]


def prepare_outputs(items: list[Output], changes: list[Output], values: Placeholders) -> None:
    """Give the outputs of a run their real names, and fail if one cannot be written."""
    for output in changes:
        if isinstance(output, Folder):
            raise UsageError(f"{output.name} is a folder of pages; write the changes to a file")
    for output in (*items, *changes):
        output.fill_name(values.for_changes() if output in changes else values)
        output.check()
    taken = {output.name for output in items}
    for output in changes:
        if output.name in taken:
            raise UsageError(f"{output.name} cannot hold both the items and the changes")


def _output(name: str, store: str, formula_guard: bool) -> Output:
    if name == "-":
        return WindowsStdout() if sys.platform == "win32" else Stdout()
    if name.startswith(POSTGRES_SCHEMES):
        need_extra("a PostgreSQL output", "postgres", "psycopg")
        from crawler.output.export.postgres import Table

        return Table(name)
    if re.match(r"[a-zA-Z][a-zA-Z0-9+]+://", name):
        _check_url(name)
        need_extra(name, "cloud", "obstore")
        return Upload(name, writer_for(name, formula_guard))
    if name.endswith(("/", os.sep)):
        return Folder(name, store)
    if Path(name).suffix.lower() == ".jsonl":
        return LinesFile(name, store)
    if Path(name).suffix.lower() == ".sqlite":
        return Database(name, store)
    return WholeFile(name, store, writer_for(name, formula_guard))


def _check_url(url: str) -> None:
    """The errors do not repeat the URL, which may hold a password."""
    scheme, _, rest = url.partition("://")
    if scheme.lower() not in ("s3", "gs", "az"):
        raise UsageError(
            f"cannot write to {scheme}://; give a file, postgresql://, s3://, gs:// or az://"
        )
    bucket, *folders = rest.split("/")
    is_plain = re.fullmatch(r"[\w.{}-]+", bucket, re.ASCII) and "?" not in rest
    if not (is_plain and folders and rest.isprintable()) or {"", ".", ".."} & set(folders):
        raise UsageError(
            f"write an output as {scheme}://bucket/folder/items.jsonl; "
            "credentials and the endpoint go in the environment"
        )
