"""An output is built as a draft beside its place, so that a reader never sees half of it.

Each draft has a hidden folder, with a lock that its process holds. That tells the draft of a
killed process from one that is being written, and no open file is ever moved, as Windows demands.
"""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from crawler.model.locks import folder_lock

_PREFIX = ".crawl-draft-"
_TIME_TO_LOCK = 60.0  # seconds; a younger folder with no draft in it may be about to be locked


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    folder = path.with_name(_PREFIX + secrets.token_hex(6))
    folder.mkdir(parents=True)
    lock = folder_lock(folder)
    try:
        with suppress(OSError):  # where nobody can lock, nobody removes it
            lock.acquire()
        yield folder / "draft"
    finally:
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)


def publish(draft: Path, path: Path) -> os.stat_result:
    """Put a draft in its place, and say which file now holds it."""
    if path.exists():
        draft.chmod(path.stat().st_mode)
    ours = draft.stat()
    try:
        draft.replace(path)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        # It is a mount point, as a file that is mounted into a container is, so it has to stay.
        shutil.copyfile(draft, path)
        return path.stat()
    return ours


def sync(path: Path) -> None:
    """A file, and the folders that lead to it, any of which may be new."""
    with path.open("ab") as file:
        os.fsync(file.fileno())
    for folder in path.parents:
        with suppress(OSError):  # not every system lets a folder be opened and synced
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def remove_abandoned_drafts(parent: Path) -> None:
    for folder in parent.glob(_PREFIX + "[0-9a-f]" * 12):
        with suppress(OSError):  # it is in use, gone, or another user's
            if (folder / "draft").exists() or time.time() - folder.stat().st_mtime > _TIME_TO_LOCK:
                with folder_lock(folder):
                    pass  # Windows deletes no open file
                shutil.rmtree(folder)
