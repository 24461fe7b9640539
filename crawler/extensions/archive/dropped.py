"""The URL patterns that the site spider gave up, whose other pages are not missing from an archive.

A replay meets a pattern's pages in another order, and so cannot come to that by itself in time.
"""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime

from crawler.extensions.archive.records import Record, new_id
from crawler.model.keys import digest

FIELD = "Crawler-Dropped-Patterns"  # of a metadata record, whose block has a digest of each


def record_of(patterns: Iterable[str]) -> Record:
    lines = [f"dropped: {digest_of(pattern)}\r\n" for pattern in patterns]
    return Record(
        f"WARC-Type: metadata\r\nWARC-Record-ID: {new_id()}\r\n"
        f"WARC-Date: {datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}\r\n{FIELD}: {len(lines)}\r\n"
        "Content-Type: application/warc-fields\r\n",
        "".join(lines).encode(),
    )


def digests_in(block: bytes) -> list[str]:
    return block.decode(errors="replace").split()[1::2]


def digest_of(pattern: str) -> str:
    """A pattern may hold a secret of its URLs."""
    return digest(pattern.encode(errors="replace"))
