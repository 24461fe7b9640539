"""Keeps a process's lease while a blocking callback holds up its event loop."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

LONGEST_STALL = 300.0  # a process that is stuck for longer loses its work to the others
INTERVAL = 2.0
# A lease lasts 10 s. Sending stops long before, so that two holders can never overlap.
SURE_FOR = 3.0
SILENT_TOO_LONG = "this process was silent for too long, and others took its work"


class Heartbeat:
    """Calls `renew` from a thread, for as long as the event loop is late with its own renewal."""

    def __init__(self, renew: Callable[[], None]) -> None:
        self._renew = renew
        self._loop_seen_at = time.monotonic()
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="crawler-heartbeat", daemon=True).start()

    def loop_is_alive(self) -> None:
        self._loop_seen_at = time.monotonic()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.wait(INTERVAL):
            if INTERVAL < time.monotonic() - self._loop_seen_at < LONGEST_STALL:
                self._renew()
