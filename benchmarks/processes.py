"""Runs a process, and says what it cost."""

import contextlib
import os
import pty
import resource
import signal
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, NamedTuple, Self, TypeVar

_GRACE = 3  # seconds between SIGINT and SIGKILL

Figures = TypeVar("Figures", bound=tuple[float, ...])


class Failed(Exception):
    """A run went wrong, so its figures would mean nothing."""


class Cost(NamedTuple):
    seconds: float
    cpu: float
    peak_mb: float


class Process:
    """It writes to log.txt. On leaving the `with`, it is killed with all that it started."""

    cost: Cost  # once it has ended

    def __init__(
        self,
        words: Sequence[object],
        terminal: bool = False,
        open_files: int = 0,
        environment: dict[str, str] | None = None,
    ) -> None:
        self._words = [str(word) for word in words]
        self._began = time.monotonic()
        with _terminal() if terminal else Path("log.txt").open("ab") as log:
            self._child = subprocess.Popen(
                self._words,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=_environment() | (environment or {}),
                start_new_session=True,
            )
        self.pid = self._child.pid
        if open_files:
            resource.prlimit(self.pid, resource.RLIMIT_NOFILE, (open_files, open_files))
        self._ended = threading.Event()
        threading.Thread(target=self._reap, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._signal(signal.SIGKILL)
        self._ended.wait()

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    def cpu_so_far(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def wait_until(self, condition: Callable[[], object], every: float = 0.01) -> None:
        while not condition():
            if self._ended.wait(every) and not condition():
                raise self.failure("ended too soon")

    def finish(self, within: float | None = None) -> bool:
        """Wait for its end. If that takes too long, stop it as Ctrl-C would, and return False."""
        if self._ended.wait(within):
            if self._child.returncode:
                raise self.failure(f"exited with {self._child.returncode}")
            return True
        for number in signal.SIGINT, signal.SIGKILL:
            self._signal(number)
            self._ended.wait(_GRACE)
        return False

    def failure(self, problem: str) -> Failed:
        log = Path("log.txt")
        last_words = log.read_text(errors="replace")[-2000:] if log.exists() else ""
        return Failed(f"`{' '.join(self._words)}` {problem}\n\n{last_words}")

    def _reap(self) -> None:
        _, status, usage = os.wait4(self.pid, 0)
        self._child.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.monotonic() - self._began
        self.cost = Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
        self._ended.set()

    def _signal(self, number: int) -> None:
        if not self.has_ended:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)


def cost(words: Sequence[object], terminal: bool = False, open_files: int = 0) -> Cost:
    with Process(words, terminal, open_files) as process:
        process.finish()
    return process.cost


def medians(rounds: int, *trials: Callable[[], Figures]) -> list[Figures]:
    """The median of each figure of each trial. They take turns, so that noise hits them alike."""
    results = [[trial() for trial in trials] for _ in range(rounds)]
    return [
        type(runs[0])(*map(statistics.median, zip(*runs, strict=True)))
        for runs in zip(*results, strict=True)
    ]


def _environment() -> dict[str, str]:
    """Nothing may leave the machine: no proxy is used, and tldextract downloads no list."""
    kept = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    return kept | {"TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": ""}


def _terminal() -> IO[bytes]:
    screen, device = pty.openpty()

    def drain() -> None:
        with os.fdopen(screen, "rb", buffering=0) as shown, contextlib.suppress(OSError):
            while shown.read(65536):
                pass

    threading.Thread(target=drain, daemon=True).start()
    return os.fdopen(device, "wb")
