"""Which pages are too slow to parse, unless the spider needs their tree."""

from collections.abc import Mapping

from crawler.spider.content_type import HTML_TYPES, media_type

# Parsing time grows with the square of the nesting; this many tags cost 0.5 s at worst.
_MANY_TAGS = 13_000
_UNCOUNTED_TAGS = 11_000


def is_large_page(body: bytes, headers: Mapping[str, str]) -> bool:
    if len(body) <= 3 * _MANY_TAGS or media_type(headers) not in HTML_TYPES:
        return False
    # A tag takes three bytes or more, so the page's end need not always be counted.
    end = len(body) - 3 * _UNCOUNTED_TAGS
    tags = body.count(b"<", 0, end)
    return tags > _MANY_TAGS - _UNCOUNTED_TAGS and tags + body.count(b"<", end) > _MANY_TAGS
