"""Process-wide settings that make a crawl cheaper. Only the command may touch these."""

from __future__ import annotations

import contextlib
import gc
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_OPEN_FILES = 2**16


def collect_less() -> None:
    # Imports make many objects and few cycles.
    gc.set_threshold(500_000, 10, 10)


def import_transport() -> None:
    from crawler.fetch.transport.http1.certificates import import_aiohttp

    import_aiohttp()


def settle_in() -> None:
    """Comes before the spider is loaded: frozen files would not be flushed at exit."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    _allow_more_files()
    if sys.platform == "linux":
        import ctypes

        # Each page's tree is allocated and freed. By default glibc hands that memory back to the
        # kernel every time, and faulting it in again costs a fifth of the crawl's CPU.
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)
            mallopt(_M_MMAP_THRESHOLD, 16 * 2**20)
            mallopt(_M_ARENA_MAX, 1)  # so that other threads reuse that memory too


def _allow_more_files() -> None:
    """The usual soft limit of 1,024 leaves a broad crawl no room to keep its connections."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if 0 < soft < wanted:
            with contextlib.suppress(ValueError, OSError):  # macOS has a limit of its own
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
