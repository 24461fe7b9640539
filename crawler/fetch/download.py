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

from crawler.fetch.transport.protocol import Fault, RawRequest, RawResponse
from crawler.model.errors import CrawlError
from crawler.model.file_names import name_in_disposition, name_in_url, visible
from crawler.model.keys import digest, request_key
from crawler.model.spec import Spec
from crawler.scheduler.outcomes import Kind

_HEAD = 2**18  # bytes that are kept in memory too, to tell a wall from the file
_PROGRESS = 2**16  # a cut-off attempt that gained this much is not held against the request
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
    headers: list[tuple[str, str]]  # of the answer that began it


class Part:
    def __init__(self, path: Path, name_for: Callable[[Mapping[str, str]], str]) -> None:
        self.path, self._name_for = path, name_for
        self._notes = path.with_name(f"{path.name}.json")
        self._version: _Version | None = None
        self._file: BinaryIO | None = None
        self._head = bytearray()
        self._had = self.size = 0
        self._whole_size: int | None = None
        self._may_resume = self._is_packed = False

    @property
    def has_progressed(self) -> bool:
        return self._version is not None and self.size >= self._had + _PROGRESS

    def prepare(self, request: RawRequest) -> None:
        """Ask only for the rest, if an earlier attempt has left a beginning."""
        self._may_resume = request.method == "GET" and "Range" not in request.headers
        if self._name_for({}).lower().endswith(_GZIP_NAMES):
            request.headers["Accept-Encoding"] = "identity"
        with contextlib.suppress(OSError, ValueError):
            if self._may_resume and (had := self.path.stat().st_size):
                self._version = msgspec.json.decode(self._notes.read_bytes(), type=_Version)
                self._had = had
                request.headers["Range"] = f"bytes={had}-"
                request.headers["If-Range"] = self._version.validator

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
                self._notes.unlink(missing_ok=True)
                self._file, self._version = self.path.open("wb"), None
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
                self._version = _Version(validator, coding, kept)
                self._notes.write_bytes(msgspec.json.encode(self._version))
        if self._is_packed:
            plain = CIMultiDict(response.headers)
            del plain["Content-Encoding"]
            response.headers = CIMultiDictProxy(plain)

    def write(self, piece: bytes) -> None:
        assert self._file
        if self.size == len(self._head) < _HEAD:
            self._head += piece[: _HEAD - self.size]
        with writing(self.path):
            self._file.write(piece)
        self.size += len(piece)

    async def finish(self, response: RawResponse, limit: int) -> None:
        assert self._file
        if self._whole_size not in (None, self.size):
            raise Fault(Kind.TRANSIENT, "body: the server sent only some of the rest")
        with writing(self.path):
            self._file.flush()
            await asyncio.to_thread(os.fsync, self._file.fileno())
            self._file.close()
            self._notes.unlink(missing_ok=True)  # if this answer is refused, nothing of it is kept
            if self._is_packed:
                await asyncio.to_thread(_unpack_if_packed_twice, self.path, limit)
        self._file = None
        response.path, response.head = self.path, bytes(self._head)

    def close(self) -> None:
        """A part that was cut off stays only if another attempt can go on from it."""
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
            if not self._version:
                self.remove()

    def remove(self) -> None:
        for path in self.path, self._notes:
            with contextlib.suppress(OSError):
                path.unlink()

    def _go_on(self, response: RawResponse, version: _Version, coding: str) -> None:
        found = _RANGE.fullmatch(response.headers.get("Content-Range", "").strip())
        # Some servers ignore If-Range.
        is_same = (
            _validator(response.headers) in (None, version.validator) and coding == version.coding
        )
        if not (found and is_same and int(found[1]) <= self._had):
            raise self._start_over()
        self.size, self._whole_size = int(found[1]), int(found[3])
        self._file = self.path.open("r+b")
        self._head += self._file.read(min(self.size, _HEAD))
        self._file.truncate(self._file.seek(self.size))
        headers = CIMultiDict(version.headers)
        headers.extend(("Set-Cookie", one) for one in response.headers.getall("Set-Cookie", ()))
        response.status, response.headers = 200, CIMultiDictProxy(headers)

    def _start_over(self) -> Fault:
        self.remove()
        self._version = None
        return Fault(Kind.TRANSIENT, "body: the rest of the file does not fit its beginning")


def _validator(headers: Mapping[str, str]) -> str | None:
    """If-Range takes a strong ETag, or a date if there is no ETag (RFC 9110, 13.1.5)."""
    validator = headers.get("ETag") or headers.get("Last-Modified")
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
