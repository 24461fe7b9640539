"""From a parsed page, or some of its elements, to Markdown. Neither is changed."""

from __future__ import annotations

import re
from itertools import groupby

from selectolax.lexbor import LexborHTMLParser, LexborNode

from crawler.spider.markdown import require
from crawler.spider.markdown.addresses import Join
from crawler.spider.markdown.article import cut_to_article, find_article
from crawler.spider.markdown.boilerplate import main_element, remove_boilerplate
from crawler.spider.markdown.hidden import remove_hidden
from crawler.spider.markdown.mending import (
    apply_readings,
    label_tabs,
    remove_permalinks,
    spell_diagrams,
)
from crawler.spider.markdown.page_type import is_article
from crawler.spider.markdown.tree import limit_depth
from crawler.spider.markdown.writer import write

_FIRST_TAG = re.compile(r"<([\w-]+)")
# What must stand around these elements for them to be parsed and converted as what they are.
_CONTEXTS: dict[str, tuple[str, ...]] = {
    "li": ("ul",),
    "tr": ("table", "tbody"),
    "thead": ("table",),
    "tbody": ("table",),
    "tfoot": ("table",),
}


def page_markdown(root: LexborNode, urljoin: Join, *, main: bool) -> str:
    require()
    body = root.parser.clone().body
    if body is None:
        return ""
    _show(body, "body")
    if not main:
        return write(body, urljoin)
    content = _own_content(body, root)
    if content.text().strip():
        return write(content, urljoin)
    # All of it looked like boilerplate, as a page that is one menu does.
    return page_markdown(root, urljoin, main=False)


def fragment_markdown(elements: list[str], urljoin: Join) -> str:
    """Converts the markup of some elements, which count as shown even if the page hides them."""
    require()
    blocks = []
    for context, run in groupby(elements, _context):
        markup = "".join(element if context else f"<div>{element}</div>" for element in run)
        opening = "".join(f"<{tag}>" for tag in context)
        body = LexborHTMLParser(f"<body>{opening}{markup}").body
        assert body is not None
        is_page = markup.startswith(("<div><html", "<div><body"))
        outermost = "body" if is_page else " > ".join(["body", *(context or ["div"]), "*"])
        _show(body, outermost)
        blocks.append(write(body, urljoin))
    return "\n\n".join(filter(None, blocks))


def _show(body: LexborNode, shown: str) -> None:
    """Leaves what a reader sees of the elements that `shown` selects, or can open."""
    limit_depth(body)
    apply_readings(body)
    limit_depth(body)  # late content has moved deeper
    spell_diagrams(body)
    for node in body.css(shown):
        remove_hidden(node)
    remove_permalinks(body)
    label_tabs(body)


def _context(element: str) -> tuple[str, ...]:
    tag = _FIRST_TAG.match(element)
    return _CONTEXTS.get(tag[1], ()) if tag else ()


def _own_content(body: LexborNode, page: LexborNode) -> LexborNode:
    content = main_element(body)
    words = find_article(body) if is_article(page, content) else ""
    remove_boilerplate(content)
    return (cut_to_article(content, words) if words else None) or content
