"""A browser's temporary folder. It is locked while in use, which tells a dead crawl's apart."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import psutil

from crawler.extensions.render import nobody
from crawler.model.locks import folder_lock

_PREFIX = "crawler-profile-"
_SOCKET = "SingletonSocket"


class Profile:
    def __init__(self, folder: Path) -> None:
        """Raises OSError if another crawl, in any process, holds the folder."""
        self.folder = folder
        self.user_data = folder / "profile"
        self.log = folder / "log"  # what the browser prints
        self._lock = folder_lock(folder)
        self._lock.acquire()

    @classmethod
    def create(cls) -> Profile:
        profile = cls(Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_temporary_folder())))
        profile.user_data.mkdir()
        return profile

    def note_socket(self) -> None:
        """Copy Chromium's link to its socket. As it ends, it deletes the link before the folder."""
        with contextlib.suppress(OSError):
            (self.folder / _SOCKET).symlink_to((self.user_data / _SOCKET).readlink())

    def processes(self) -> list[psutil.Process]:
        """The browser's processes, known by the flags that name this folder."""
        flags = (f"--user-data-dir={self.user_data}", f"--database={self.folder}")
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                # Chromium rewrites its children's command lines as one word.
                line = " ".join(process.cmdline())
                if any(flag in line for flag in flags):
                    found.append(process)
        return found

    def remove(self) -> None:
        """Kill whatever still runs in the folder, and delete it."""
        for process in (processes := self.processes()):
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=1)
        # Chromium keeps this socket in a folder of its own, which it leaves if it is killed.
        self.note_socket()
        with contextlib.suppress(OSError):
            sockets = (self.folder / _SOCKET).readlink().parent
            for name in _SOCKET, "SingletonCookie":
                (sockets / name).unlink(missing_ok=True)
            sockets.rmdir()
        self._lock.release()
        shutil.rmtree(self.folder, ignore_errors=True)


def _temporary_folder() -> Path:
    folder = Path(tempfile.gettempdir())
    return folder if os.geteuid() or nobody.can_reach(folder) else Path("/tmp")


def remove_abandoned_profiles() -> None:
    # A folder gets its `profile` only once it is locked, so one that is being made is not seen.
    for user_data in list(_temporary_folder().glob(f"{_PREFIX}*/profile")):
        with contextlib.suppress(OSError):
            if user_data.parent.lstat().st_uid == os.geteuid():
                Profile(user_data.parent).remove()
