"""A lock that tells a live process's temporary folder from a dead one's."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filelock import BaseFileLock


def folder_lock(folder: Path) -> BaseFileLock:
    """It ends with its process. Taking it raises OSError if anyone holds it, or nobody can."""
    from filelock import FileLock  # only now, because most commands take none

    # One thread may release what another took. A soft lock would outlive a killed process.
    return FileLock(folder / "lock", timeout=0, thread_local=False, fallback_to_soft=False)
