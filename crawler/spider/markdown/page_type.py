"""Tells an article from a manual, a listing or a product, which are kept whole."""

from __future__ import annotations

import re
from collections import Counter
from itertools import islice

from selectolax.lexbor import LexborNode

from crawler.spider.markdown.tree import ancestors, holds, length

_ARTICLE = re.compile(r'"@type"\s*:[\s\[]*"\w*(?:Article|BlogPosting)"')
_OTHER_TYPE = re.compile(r'"@type"\s*:[\s\[]*"(?:Product|CollectionPage|QAPage|Recipe)"')
_PRICE = '[class*="price" i], [itemprop="price"]'
_LINKED_HEADING = ':is(h2, h3, h4):is(a[href] *, :has(a[href]:not([href^="#"])))'
_PARAGRAPH = 100  # characters; a shorter <p> is a label or a caption
_MIN_PROSE = 800


def is_article(page: LexborNode, content: LexborNode) -> bool:
    """`page` still has its scripts, and `content` is its visible main element or body."""
    data = " ".join(node.text() for node in page.css('script[type*="ld+json" i]'))
    if _ARTICLE.search(data):
        return True
    kind = page.css_first('meta[property="og:type"]')
    name = (kind.attrs.get("content") or "").lower() if kind else ""
    if "product" in name or _OTHER_TYPE.search(data) or _has_price_at_title(content):
        return False
    # Some publishing systems call every page an article, so listings are still looked for.
    is_declared = name == "article" or holds(page, '[itemtype$="Article"], [itemtype$="Posting"]')
    return (is_declared or _reads_as_article(page, content)) and not _is_listing(content)


def _has_price_at_title(content: LexborNode) -> bool:
    title = content.css_first("h1")
    return title is not None and any(holds(up, _PRICE) for up in islice(ancestors(title), 2))


def _reads_as_article(page: LexborNode, content: LexborNode) -> bool:
    """Whether it is mostly running text, with no sign of a manual or a shop."""
    if holds(page, 'link:is([rel="next"], [rel="prev"], [rel="up"]), [itemtype$="/Product"]'):
        return False
    if holds(content, f"pre, code, {_PRICE}"):
        return False
    return _prose(content) > max(_MIN_PROSE, length(content) / 3)


def _is_listing(content: LexborNode) -> bool:
    """Whether most of its running text is in a row of entries whose headings are links."""
    entries = {
        up.mem_id: up
        for heading in content.css(_LINKED_HEADING)
        for up in (heading, *islice(ancestors(heading), 4))
    }
    rows = Counter(entry.parent.mem_id for entry in entries.values() if entry.parent)
    listed = [e for e in entries.values() if e.parent and rows[e.parent.mem_id] >= 3]
    sizes = [_prose(entry) for entry in listed]
    # One entry that outweighs the others is an article among teasers.
    return sum(sizes) > _prose(content) / 2 and max(sizes) < sum(sizes) / 2


def _prose(node: LexborNode) -> int:
    boxes = {up.mem_id: up for line_break in node.css("br") if (up := line_break.parent)}
    # Some pages part their paragraphs with line breaks.
    broken = [box for box in boxes.values() if box.tag != "p" and not holds(box, "p")]
    texts = [text for box in broken for text in box.iter(include_text=True) if text.is_text_node]
    return sum(size for size in map(length, node.css("p") + texts) if size > _PARAGRAPH)
