"""Notices that scripts have taken text away, as a table does that shows ten rows at a time."""

from __future__ import annotations

from collections import Counter

from crawler.spider.large_pages import is_large_page
from crawler.spider.response import Response

_MIN_LENGTH = 300  # characters; less is a placeholder or a plea for JavaScript
_MIN_SHARE = 1 / 3


def share_lost(document: Response, settled: Response) -> float:
    """How much of the document's text is gone, or 0 if that is little."""
    if any(is_large_page(page.body, page.headers) for page in (document, settled)):
        return 0  # those may be parsed only in a thread
    text = document.visible_text()
    if len(text) < _MIN_LENGTH:
        return 0
    gone = Counter(text.split()) - Counter(settled.visible_text().split())
    length = sum((len(word) + 1) * count for word, count in gone.items())
    share = min(length / len(text), 1)
    return share if length >= _MIN_LENGTH and share >= _MIN_SHARE else 0
