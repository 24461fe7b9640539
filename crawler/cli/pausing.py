"""Has Ctrl-Z stop the workers too. They have sessions of their own, which no terminal reaches."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Collection, Iterator


@contextlib.contextmanager
def pausing_together(workers: Collection[subprocess.Popen[bytes]]) -> Iterator[None]:
    if sys.platform == "win32" or signal.getsignal(signal.SIGTSTP) != signal.SIG_DFL:
        yield
        return

    def tell_workers(number: int) -> None:
        for worker in workers:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, number)

    def pause(*_: object) -> None:
        tell_workers(signal.SIGSTOP)  # a group with no terminal is deaf to SIGTSTP
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)  # returns at `fg` or `bg`
        signal.signal(signal.SIGTSTP, pause)
        tell_workers(signal.SIGCONT)

    signal.signal(signal.SIGTSTP, pause)
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
