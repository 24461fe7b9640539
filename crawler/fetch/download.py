"""A download on its way: a hidden part, which an attempt that was cut off leaves for the next."""

from __future__ import annotations

import asyncio
import contextlib
import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct
from multidict import CIMultiDict, CIMultiDictProxy

from crawler.fetch.cookies.rfc6265 import parse_cookie_date
from crawler.fetch.transport.protocol import Fault, RawRequest, RawResponse
from crawler.model.errors import CrawlError
from crawler.model.file_names import name_in_disposition, name_in_url, visible
from crawler.model.keys import digest, request_key
from crawler.model.spec import Spec
from crawler.scheduler.outcomes import Kind

_HEAD = 2**18  # bytes that are kept in memory too, to tell a wall from the file
_PROGRESS = 2**16  # a cut-off attempt that gained this much is not held against the request
_MOST_STARTS = 3  # after more, a gain does not count, or starting again could go on for ever
_OVERLAP = 2**12  # bytes that are fetched again, to see that the rest is of the same file
_RANGE = re.compile(r"bytes (\d{1,18})-(\d{1,18})/(\d{1,18})")
_GZIP_NAMES = (".gz", ".tgz", ".svgz")
_GZIP_MAGIC = b"\x1f\x8b"


def destination(folder: str, spec: Spec, headers: Mapping[str, str]) -> Path:
    """Where a download goes. A ValueError says that a link in the folder would lead it out."""
    root = Path(folder).expanduser()
    if spec.content_disposition:
        # The request's digest comes first, so that no server can choose to replace another file.
        name = name_in_disposition(headers.get("Content-Disposition", "")) or name_in_url(spec.url)
        return root / f"{source_of(spec)[:12]}-{name}"
    path = root / visible(spec.save_as or "")  # an older job may have stored direction characters
    if not path.parent.resolve().is_relative_to(root.resolve()):
        raise ValueError(f"the download's path {spec.save_as} leads out of {folder}")
    return path


def source_of(spec: Spec) -> str:
    """Equal for requests that ask for the same file."""
    return digest(request_key(spec.url, spec.method, spec.body, spec.session).encode())


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CrawlError(f"cannot write {path}: {error.strerror}") from None


class _Version(Struct):
    """Which version of the file a part is the beginning of."""

    validator: str
    coding: str
    name: str  # in its URL, since a redirect may lead to another file by now
    headers: list[tuple[str, str]]  # of the answer that began it


class _Notes(Struct):
    version: _Version | None  # None if no attempt can go on from the part
    starts: int  # how often the file was begun


class Part:
    def __init__(self, path: Path, name_for: Callable[[Mapping[str, str]], str]) -> None:
        self.path, self._name_for = path, name_for
        self._notes = path.with_name(f"{path.name}.json")
        self._version: _Version | None = None
        self._file: BinaryIO | None = None
        self._head = bytearray()
        self._had = self._starts = self.size = 0
        self._whole_size: int | None = None
        self._name_in_url = ""
        self._may_resume = self._is_packed = False

    @property
    def has_progressed(self) -> bool:
        has_gained = self._version is not None and self.size >= self._had + _PROGRESS
        return has_gained and self._starts <= _MOST_STARTS

    def prepare(self, request: RawRequest, is_retry: bool) -> None:
        """Ask only for the rest, if an earlier attempt has left a beginning."""
        self._may_resume = request.method == "GET" and "Range" not in request.headers
        self._name_in_url = name_in_url(request.url)
        with contextlib.suppress(OSError, ValueError):
            notes = msgspec.json.decode(self._notes.read_bytes(), type=_Notes)
            self._starts = notes.starts
            if self._may_resume and notes.version and (had := self.path.stat().st_size):
                self._version, self._had = notes.version, had
                request.headers["Range"] = f"bytes={max(had - _OVERLAP, 0)}-"
                request.headers["If-Range"] = notes.version.validator
        # What is compressed for the transfer cannot be resumed.
        if is_retry or self._version or self._name_for({}).lower().endswith(_GZIP_NAMES):
            request.headers["Accept-Encoding"] = "identity"

    def takes(self, response: RawResponse) -> bool:
        if response.status == 416 and self._version:
            raise self._start_over()
        return 200 <= response.status < 300

    def begin(self, response: RawResponse) -> None:
        """Makes the response that of the whole file, as it is saved."""
        headers, coding = response.headers, response.headers.get("Content-Encoding", "").lower()
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if response.status == 206 and self._version:
                self._go_on(response, self._version, coding)
            else:
                self._file = self.path.open("wb")
                self._starts += 1
                self._note(None)
            # Such a file is labelled with its own compression, and is wanted as it is.
            is_page = "html" in headers.get("Content-Type", "")
            is_gzip = coding in ("gzip", "x-gzip") and not is_page
            self._is_packed = is_gzip and self._name_for(response.headers).lower().endswith(
                _GZIP_NAMES
            )
            is_as_sent = self._is_packed or coding in ("", "identity")
            if (
                response.status == 200
                and self._may_resume
                and is_as_sent
                and not self._version
                and (validator := _validator(headers))
            ):
                kept = [
                    (str(name), value)
                    for name, value in headers.items()
                    if name.lower() != "set-cookie" and value.isprintable()
                ]
                self._note(_Version(validator, coding, self._name_in_url, kept))
        if self._is_packed:
            plain = CIMultiDict(response.headers)
            del plain["Content-Encoding"]
            response.headers = CIMultiDictProxy(plain)

    def write(self, piece: bytes) -> None:
        assert self._file
        if self.size == len(self._head) < _HEAD:
            self._head += piece[: _HEAD - self.size]
        overlap = self._had - self.size if self._whole_size else 0
        with writing(self.path):
            known = self._file.read(min(len(piece), overlap)) if overlap > 0 else b""
            if not piece.startswith(known):
                raise self._start_over()
            self._file.write(piece[len(known) :])
        self.size += len(piece)

    async def finish(self, response: RawResponse, limit: int) -> None:
        assert self._file
        if self._whole_size not in (None, self.size):
            raise Fault(Kind.TRANSIENT, "body: the server sent only some of the rest")
        with writing(self.path):
            self._file.flush()
            await asyncio.to_thread(os.fsync, self._file.fileno())
            self._file.close()
            self._note(None)  # if this answer is refused, nothing of it is kept
            if self._is_packed:
                await asyncio.to_thread(_unpack_if_packed_twice, self.path, limit)
        self._file = None
        response.path, response.head = self.path, bytes(self._head)

    def close(self) -> None:
        """A part that was cut off stays only if another attempt can go on from it."""
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
            with contextlib.suppress(OSError):
                if not self._version:
                    self.path.unlink()

    def remove(self) -> None:
        for path in self.path, self._notes:
            with contextlib.suppress(OSError):
                path.unlink()

    def _note(self, version: _Version | None) -> None:
        self._version = version
        self._notes.write_bytes(msgspec.json.encode(_Notes(version, self._starts)))

    def _go_on(self, response: RawResponse, version: _Version, coding: str) -> None:
        headers = CIMultiDict(version.headers)
        found = _RANGE.fullmatch(response.headers.get("Content-Range", "").strip())
        # Some servers ignore If-Range, and some give two versions one validator.
        if not (
            found
            and version.validator in map(response.headers.get, ("ETag", "Last-Modified"))
            and (coding, self._name_in_url) == (version.coding, version.name)
            and headers.get("Content-Length", found[3]) == found[3]
            and int(found[1]) <= self._had <= int(found[3])
        ):
            raise self._start_over()
        self.size, self._whole_size = int(found[1]), int(found[3])
        self._file = self.path.open("r+b")
        self._head += self._file.read(min(self.size, _HEAD))
        self._file.seek(self.size)
        headers.extend(("Set-Cookie", one) for one in response.headers.getall("Set-Cookie", ()))
        response.status, response.headers = 200, CIMultiDictProxy(headers)

    def _start_over(self) -> Fault:
        with writing(self.path):
            self._note(None)
            self.path.unlink(missing_ok=True)
        return Fault(Kind.TRANSIENT, "body: the rest of the file does not fit its beginning")


def _validator(headers: Mapping[str, str]) -> str | None:
    """If-Range takes a strong ETag, or a date if there is no ETag (RFC 9110, 13.1.5)."""
    if not (validator := headers.get("ETag")):
        validator = headers.get("Last-Modified", "")
        changed, now = parse_cookie_date(validator), parse_cookie_date(headers.get("Date", ""))
        if changed and now and changed >= now:
            return None  # the file may change again within that second
    return (
        validator if validator and validator.isascii() and not validator.startswith("W/") else None
    )


def _unpack_if_packed_twice(path: Path, limit: int) -> None:
    """Then the outer compression was the transfer's after all."""
    inner = path.with_name(f"{path.name}.inner")
    try:
        with gzip.open(path) as packed:
            if packed.peek(2)[:2] != _GZIP_MAGIC:
                return
            with inner.open("wb") as file:
                while piece := packed.read(2**20):
                    if file.write(piece) and file.tell() > limit:
                        raise Fault(
                            Kind.TOO_LARGE, "too_large: The file is larger than max_download"
                        )
                file.flush()
                os.fsync(file.fileno())
        inner.replace(path)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise Fault(Kind.TRANSIENT, "body: it is not the gzip that it is said to be") from None
    finally:
        inner.unlink(missing_ok=True)
