"""Notices that the processes of a shared job have overwritten each other's `Spider.state`.

A write raises its key's version from the one that its process knew, and adds one to a count. If
the count is ahead of the version, some write did not build on the one before it. That loses
nothing if all of them only raised a flag, so those are counted too.
"""

from __future__ import annotations

from crawler.engine.journal.journal import Journal
from crawler.model.errors import CrawlError
from crawler.model.keys import digest
from crawler.store.batch import Namespace
from crawler.store.protocol import Store

VERSIONS = "state:versions"  # a namespace, by key
_WRITES = "state:writes"  # a group of counts
_RAISED = ":true"


class StateVersions:
    def __init__(self, stored: Namespace) -> None:
        self._known = {key: int(text) for key, text in stored.items()}

    def note_write(self, journal: Journal, key: str, text: str | None, is_counted: bool) -> None:
        """One that is not counted may be overwritten, but must not overwrite one that is."""
        version = self._known[key] = self._known.get(key, 0) + is_counted
        journal.save(VERSIONS, key, str(version))
        if is_counted:
            journal.count(_name(key), group=_WRITES)
            if text == "true":
                journal.count(_name(key) + _RAISED, group=_WRITES)

    def was_written(self, key: str) -> bool:
        """By a write that is counted."""
        return bool(self._known.get(key))


async def lost_writes(store: Store) -> CrawlError | None:
    if not (writes := await store.counts(_WRITES)):  # first, as others may still be writing
        return None
    (versions,) = await store.namespaces(VERSIONS)
    keys = sorted(
        key
        for key, text in versions.items()
        if writes.get(name := _name(key), 0) > max(int(text), writes.get(name + _RAISED, 0))
    )
    if not keys:
        return None
    more = f" and {len(keys) - 1:,} more key(s)" if keys[1:] else ""
    return CrawlError(
        f"several processes wrote self.state[{keys[0]!r}]{more}, and lost each other's changes, so "
        "whatever rests on it may be wrong. Use count() for totals, write each key from one page "
        "only, or run one process; then start over with --fresh"
    )


def _name(key: str) -> str:
    return digest(key.encode())
