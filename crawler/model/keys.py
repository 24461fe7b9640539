"""When two requests are the same."""

import hashlib
import json

from crawler.model import urls


def request_key(url: str, method: str, body: bytes, session: str | None) -> str:
    """Equal for requests that are duplicates. Part of the job format."""
    key = urls.duplicate_key(url) if "?" in url or "%" in url else url
    if method == "GET" and not body and not session and len(key) < 500:
        return key
    return digest(json.dumps([method, key, session or None]).encode() + body)


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()
