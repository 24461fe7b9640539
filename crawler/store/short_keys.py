"""Duplicate keys as a server keeps them, which is in far less room than their URLs take."""

from __future__ import annotations

import base64
import hashlib

from msgspec.structs import replace

from crawler.store.batch import Batch, Entry, Keys


def short_key(key: str) -> str:
    """128 bits stand for a key: among 10**12 URLs, the chance of any collision is 10**-15."""
    return base64.b64encode(hashlib.blake2b(key.encode(), digest_size=16).digest())[:22].decode()


def with_short_keys(batch: Batch) -> Batch:
    return replace(batch, entries=[*map(_shortened, batch.entries)])


def _shortened(entry: Entry) -> Entry:
    rows = [(_short_keys(keys), row) for keys, row in entry.rows]
    return replace(
        entry, keys=_short_keys(entry.keys), rows=rows, then=[*map(_shortened, entry.then)]
    )


def _short_keys(keys: Keys) -> Keys:
    return tuple(map(short_key, keys))
