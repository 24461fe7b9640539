"""A job's archive, which its processes append to in turn, and which a kill cannot spoil."""

from __future__ import annotations

import asyncio
import contextlib
import gzip
import os
import re
import struct
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from filelock import lock_descriptor, unlock_descriptor

from crawler.extensions.archive.records import PIECE, Record, new_id
from crawler.fetch.download import writing
from crawler.model.errors import CrawlError, UsageError
from crawler.version import __version__

_GZIP = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
# The gzip header of an exchange's first record has an extra field, with the size of the exchange.
# So the end of the last whole one is found without inflating anything.
_MARK = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x0c\0CR\x08\0"
_SIZE = struct.Struct("<Q")
_HEADER_SIZE = len(_MARK) + _SIZE.size
_UNFINISHED = 2**64 - 1
_AT_ONCE = 2**24  # bytes that are written in one call, which a kill hardly ever interrupts
_OWNER = re.compile(rb"\r\nisPartOf: (.*)\r\ncrawler-job-id: (\w+)\r\n")


def owner_of(path: Path) -> tuple[str, str] | None:
    """The name and the id of the job that wrote a file. None if it holds nothing to lose."""
    with writing(path), contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        if _is_torn(file.read(_HEADER_SIZE), os.fstat(file.fileno()).st_size):
            return None
        file.seek(0)
        with contextlib.suppress(gzip.BadGzipFile, EOFError, zlib.error):
            if found := _OWNER.search(gzip.GzipFile(fileobj=file).read1(4096)):
                return found[1].decode(errors="replace"), found[2].decode()
        return "", ""
    return None


def taken(path: Path) -> UsageError:
    return UsageError(
        f"{path} is there already, and is not this job's archive; name another file, or remove it"
    )


class ArchiveFile:
    def __init__(self, path: Path, job: str, job_id: str, whole_until: int) -> None:
        """Makes the file, or cuts off what a kill has left of its last exchange.

        `whole_until` is where an exchange of ours began, if the file is still the same.
        """
        self.path = path
        self.last_began = self._end = 0
        self._turn = threading.Lock()  # the file's lock does not tell our own threads apart
        self._thread = ThreadPoolExecutor(1)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = open(path, "r+b", buffering=0, opener=_creating)  # noqa: SIM115
        try:
            with self._locked(wait=True):
                if (owner := owner_of(path)) and owner[1] != job_id:
                    raise taken(path)
                self._end = whole_until if self._header_at(whole_until).startswith(_MARK) else 0
                self._find_end()
                if not self._end:
                    self._append(_whole([[_warcinfo(path, job, job_id)]]))
        except BaseException:
            self._file.close()
            raise

    async def add(self, exchange: Sequence[Record], size: int = 0) -> None:
        """Its records are all in the file, or none is. `size` is that of its bodies."""
        whole = _whole([exchange]) if size <= PIECE else None

        def add() -> None:
            self._add(whole or (exchange if size > _AT_ONCE else _whole([exchange])))

        if not (whole and self._add(whole, wait=False)):
            await asyncio.wrap_future(self._thread.submit(add))

    def add_at_once(self, exchanges: Iterable[Sequence[Record]]) -> None:
        """For a caller that cannot wait. It holds up the loop."""
        self._add(_whole(exchanges))

    async def close(self) -> None:
        def close() -> None:
            self._thread.shutdown()
            with self._file, self._locked(wait=True):
                self._find_end()
                os.fsync(self._file.fileno())

        await asyncio.to_thread(close)

    def _add(self, exchange: bytes | Sequence[Record], wait: bool = True) -> bool:
        with self._locked(wait) as is_ours:
            if is_ours:
                self._find_end()
                self._append(exchange)
            return is_ours

    @contextlib.contextmanager
    def _locked(self, wait: bool) -> Iterator[bool]:
        if not self._turn.acquire(wait):
            yield False
            return
        try:
            with writing(self.path):
                is_ours = lock_descriptor(self._file.fileno(), blocking=wait, poll_interval=0.001)
                try:
                    yield is_ours
                finally:
                    if is_ours:
                        unlock_descriptor(self._file.fileno())
        finally:
            self._turn.release()

    def _find_end(self) -> None:
        """Pass over what other processes have added, and drop what one was killed in."""
        size = self._file.seek(0, os.SEEK_END)
        while self._end != size:
            header = self._header_at(self._end)
            if self._end < size and _is_torn(header, size - self._end):
                size = self._file.truncate(self._end)
            elif step := header.startswith(_MARK) and _SIZE.unpack_from(header, len(_MARK))[0]:
                self._end += step
            else:
                raise CrawlError(
                    f"{self.path} is damaged at byte {min(self._end, size):,}, so nothing can be "
                    "added to it; name another file with --archive"
                )

    def _header_at(self, offset: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(_HEADER_SIZE)

    def _append(self, exchange: bytes | Sequence[Record]) -> None:
        start = self._file.seek(self._end)
        try:
            if isinstance(exchange, bytes):
                size = self._write(exchange)
            else:
                size = sum(map(self._write, _pieces(exchange)))
                self._file.seek(start + len(_MARK))
                self._write(_SIZE.pack(size))
        except BaseException:
            self._file.truncate(start)
            raise
        self.last_began, self._end = start, start + size

    def _write(self, data: bytes) -> int:
        written = self._file.write(data)
        while written < len(data):  # the disk is full, as the next write says
            written += self._file.write(data[written:])
        return written


def _pieces(exchange: Sequence[Record]) -> Iterator[bytes]:
    yield _MARK + _SIZE.pack(_UNFINISHED)
    yield from exchange[0].member()
    for record in exchange[1:]:
        yield _GZIP
        yield from record.member()


def _whole(exchanges: Iterable[Sequence[Record]]) -> bytes:
    whole: list[bytes] = []
    for exchange in exchanges:
        pieces = list(_pieces(exchange))
        pieces[0] = _MARK + _SIZE.pack(sum(map(len, pieces)))
        whole += pieces
    return b"".join(whole)


def _is_torn(header: bytes, left: int) -> bool:
    """Whether the rest of a file, which begins so, is only the beginning of an exchange."""
    if len(header) < _HEADER_SIZE:
        return _MARK.startswith(header[: len(_MARK)])
    return header.startswith(_MARK) and _SIZE.unpack_from(header, len(_MARK))[0] > left


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)


def _warcinfo(path: Path, job: str, job_id: str) -> Record:
    name = "".join(filter(str.isprintable, path.name))
    return Record(
        f"WARC-Type: warcinfo\r\nWARC-Record-ID: {new_id()}\r\n"
        f"WARC-Date: {datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}\r\nWARC-Filename: {name}\r\n"
        "Content-Type: application/warc-fields\r\n",
        f"software: crawler/{__version__}\r\nformat: WARC File Format 1.1\r\n"
        f"isPartOf: {job}\r\ncrawler-job-id: {job_id}\r\n".encode(),
    )
