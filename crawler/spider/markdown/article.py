"""Finds the article in a news or blog page.

Trafilatura says which words are the article. They are then looked up in the page's own tree, which
still has the code, tables and headings that trafilatura drops or flattens.
"""

from __future__ import annotations

import logging
import warnings
from collections import Counter
from functools import cache
from typing import Any

from selectolax.lexbor import LexborNode

from crawler.spider.markdown.tree import (
    HEADINGS,
    ancestors,
    holds,
    is_mostly_links,
    length,
    letters,
    remove,
)

# Blocks that are kept or dropped whole, and those that are looked into.
_WHOLE = {"p", "pre", "ul", "ol", "dl", "table", "blockquote", *HEADINGS.split(", ")}
_BOXES = {"div", "section", "article", "main", "aside", "header", "footer", "figure", "form"}
_BLOCKS = {*_WHOLE, *_BOXES, "figcaption", "center"}
_MAX_MARKUP = 1_000_000  # characters; trafilatura's time grows faster than the page
_MIN_ARTICLE = 200
_MIN_PHRASE = 20  # shorter texts turn up in an article by chance


def find_article(body: LexborNode) -> str:
    """The words of the article, without white space; empty if none is found."""
    markup = body.html or ""
    if len(markup) > _MAX_MARKUP:
        return ""
    found = _extractor()(f"<html>{markup}</html>", fast=True, include_comments=False)
    return "" if found is None else "".join("".join(found.body.itertext()).split())


@cache
def _extractor() -> Any:
    # Its downloader, which we do not use, warns on import that it has no SOCKS support.
    with warnings.catch_warnings(action="ignore"):
        from trafilatura import bare_extraction
    # It logs a warning for each page that has no article.
    logging.getLogger("trafilatura").setLevel(logging.CRITICAL)
    return bare_extraction


def cut_to_article(content: LexborNode, article: str) -> LexborNode | None:
    """The element that has these words, with its title and without what else it held."""
    matched: Counter[int] = Counter()
    for node in content.traverse(include_text=True):
        if node.is_text_node and len(text := letters(node)) >= _MIN_PHRASE and text in article:
            for up in ancestors(node):
                matched[up.mem_id] += len(text)
    total = matched[content.mem_id]
    if total < _MIN_ARTICLE:
        return None
    box = content
    while inner := [node for node in box.iter() if matched[node.mem_id] >= 0.85 * total]:
        if inner[0].tag in _WHOLE:
            break
        box = inner[0]
    if is_mostly_links(box):
        return None
    box = _with_all_code(box)
    title = _title(box)
    _prune(box, article, matched, total)
    # A run of links inside a sentence is a card that opens under the pointer.
    remove(
        node for node in box.css("p span:has(img)") if len(node.css("a")) > 2 and _is_teaser(node)
    )
    _remove_last_headings(box)
    if title is not None and not holds(box, "h1") and box.first_child is not None:
        box.first_child.insert_before(title)
    return box


def _with_all_code(box: LexborNode) -> LexborNode:
    """Widens the box to the code and tables of its <article> or <main>, which weigh nothing."""
    structure = "pre, table:has(th)"
    count = len(box.css(structure))
    for up in ancestors(box):
        if up.tag in ("article", "main"):
            return up if len(up.css(structure)) > count else box
    return box


def _title(box: LexborNode) -> LexborNode | None:
    """The <h1> that the page's <title> repeats, or else the one nearest to the article."""
    named = box.parser.css_first("title")
    name = letters(named) if named else ""
    near = [title for up in (box, *ancestors(box)) for title in up.css("h1")[:5] if length(title)]
    return next((title for title in near if letters(title) in name), near[0] if near else None)


def _prune(box: LexborNode, article: str, matched: Counter[int], total: int) -> None:
    for node in list(box.iter()):
        if node.tag not in _BLOCKS or node.tag in ("pre", "h1"):
            continue
        if holds(node, "pre, th"):
            if node.tag not in _WHOLE:
                _prune(node, article, matched, total)
        elif node.tag == "figcaption" or (matched[node.mem_id] < total / 5 and _is_teaser(node)):
            remove([node])
        elif node.tag in _WHOLE:
            is_stray = node.tag == "p" or is_mostly_links(node)
            if is_stray and not matched[node.mem_id] and letters(node) not in article:
                remove([node])
        elif matched[node.mem_id] or holds(node, "blockquote, table, figure"):
            _prune(node, article, matched, total)
        elif letters(node) not in article:
            remove([node])


def _is_teaser(node: LexborNode) -> bool:
    """Whether it only leads to other pages."""
    if node.tag == "blockquote" or length(node) < _MIN_PHRASE:
        return False
    links = node.css('a[href]:not([href^="#"])')
    if sum(map(length, links)) > 0.8 * length(node):
        return True
    titles = [heading for heading in node.css(HEADINGS) if holds(heading, 'a:not([href^="#"])')]
    return len(titles) > 1 and all(map(is_mostly_links, titles))


def _remove_last_headings(box: LexborNode) -> None:
    """Removes the headings of what was pruned from the end."""
    for heading in reversed(box.css("h2, h3, h4, h5, h6")[-3:]):
        if not letters(box).endswith(letters(heading)):
            return
        remove([heading])
