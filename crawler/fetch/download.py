"""A file that appears whole or not at all."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import hashlib
import os
import secrets
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from crawler.fetch.transport.protocol import Fault
from crawler.model.errors import CrawlError
from crawler.model.file_names import name_in_disposition, name_in_url, visible
from crawler.model.keys import request_key
from crawler.model.spec import Spec
from crawler.scheduler.outcomes import Kind

_REMEMBERED = 20_000


class PartFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._part = path.with_name(f".{secrets.token_hex(6)}.part")
        with self._explained():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._part.open("xb")

    def __enter__(self) -> PartFile:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        self._part.unlink(missing_ok=True)

    def write(self, piece: bytes) -> None:
        with self._explained():
            self._file.write(piece)

    async def keep(self) -> Path:
        with self._explained():
            self._file.flush()
            await asyncio.to_thread(os.fsync, self._file.fileno())
            self._file.close()
            return self._part.replace(self._path)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (IsADirectoryError, NotADirectoryError, FileExistsError):
            # This request's fault alone; any other error would hit every download.
            raise Fault(
                Kind.TERMINAL, f"invalid: {self._path} clashes with another download"
            ) from None
        except OSError as error:
            raise CrawlError(f"cannot write {self._path}: {error.strerror}") from None


class Downloads:
    def __init__(self) -> None:
        self._sources: OrderedDict[Path, str] = OrderedDict()

    def destination(self, folder: str, spec: Spec) -> Callable[[Mapping[str, str]], Path]:
        """A function from the response's headers to the file's path."""
        if spec.content_disposition:
            return functools.partial(_named_by_server, Path(folder).expanduser(), spec)
        # An older job may have stored a name with direction characters.
        path = self._place(folder, visible(spec.save_as or ""), spec.url)
        return lambda _: path

    def _place(self, folder: str, name: str, url: str) -> Path:
        """Where a download goes. Its name has no `..`, but a link in the folder could lead out."""
        root = Path(folder).expanduser()
        path = root / name
        if not path.parent.resolve().is_relative_to(root.resolve()):
            raise ValueError(f"the download's path {name} leads out of {folder}")
        if (source := self._sources.setdefault(path, url)) != url and path.exists():
            raise ValueError(f"{path} already holds {source}")
        if len(self._sources) > _REMEMBERED:
            self._sources.popitem(last=False)
        return path


def _named_by_server(root: Path, spec: Spec, headers: Mapping[str, str]) -> Path:
    """The request's digest comes first, so that no server can choose to replace another file."""
    name = name_in_disposition(headers.get("Content-Disposition", "")) or name_in_url(spec.url)
    key = request_key(spec.url, spec.method, spec.body, spec.session)
    return root / f"{hashlib.blake2b(key.encode(), digest_size=16).hexdigest()[:12]}-{name}"
