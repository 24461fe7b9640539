"""Finds the article in a news or blog page.

Trafilatura says which words are the article. They are then looked up in the page's own tree, which
still has the code, tables and headings that trafilatura drops or flattens.
"""

from __future__ import annotations

import logging
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

from selectolax.lexbor import LexborNode

from crawler.spider.markdown.tables import has_values
from crawler.spider.markdown.tree import (
    HEADINGS,
    ancestors,
    has_running_text,
    holds,
    is_mostly_links,
    length,
    letters,
    remove,
)

# Blocks that are kept or dropped whole, and those that are looked into.
_HEADINGS = set(HEADINGS.split(", "))
_WHOLE = {"p", "pre", "ul", "ol", "dl", "table", "blockquote", *_HEADINGS}
_BOXES = {"div", "section", "article", "main", "aside", "header", "footer", "figure", "form"}
_BLOCKS = {*_WHOLE, *_BOXES, "figcaption", "center", "tbody", "tr", "td"}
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
    """The element that has these words, with its title, and without what stands around them."""
    matched: Counter[int] = Counter()
    for node in content.traverse(include_text=True):
        if node.is_text_node and len(text := letters(node)) >= _MIN_PHRASE and text in article:
            _count(node, matched)
    if matched[content.mem_id] < _MIN_ARTICLE:
        return None
    for paragraph in list(_continuation(content, matched)):
        _count(paragraph, matched)
    total = matched[content.mem_id]
    box = content
    while not _has_sections(box) and (
        inner := [node for node in box.iter() if matched[node.mem_id] >= 0.85 * total]
    ):
        if _is_whole(inner[0]):
            break
        box = inner[0]
    if is_mostly_links(box) and not _has_sections(box):
        return None
    box = _with_all_code(box)
    title = _title(box)
    for step in (1, -1):
        _trim(box, step, article, matched, total)
    # A run of links inside a sentence is a card that opens under the pointer.
    remove(
        node for node in box.css("p span:has(img)") if len(node.css("a")) > 2 and _is_teaser(node)
    )
    if title is not None and not holds(box, "h1") and box.first_child is not None:
        box.first_child.insert_before(title)
    return box


def _count(node: LexborNode, matched: Counter[int]) -> None:
    size = length(node)
    for up in (node, *ancestors(node)):
        matched[up.mem_id] += size


def _continuation(content: LexborNode, matched: Counter[int]) -> Iterator[LexborNode]:
    """The paragraphs of a story that is split into like boxes, of which only one was found."""
    holders: dict[int, LexborNode] = {}
    for paragraph in content.css("[class] > p"):
        if matched[paragraph.mem_id] and paragraph.parent is not None:
            holders[paragraph.parent.mem_id] = paragraph.parent
    halves = [box for key, box in holders.items() if matched[key] > matched[content.mem_id] / 2]
    story = next((up for box in halves[-1:] for up in ancestors(box) if up.tag == "article"), None)
    if story is None or len(story.css("h1")) > 1:
        return
    for box in story.css(":is(div, section)[class]"):
        if box.attrs.get("class") == halves[-1].attrs.get("class") and not matched[box.mem_id]:
            yield from (one for one in box.iter() if one.tag == "p" and has_running_text(one))


def _is_whole(node: LexborNode) -> bool:
    return node.tag in _WHOLE and (node.tag != "table" or has_values(node))


def _has_sections(box: LexborNode) -> bool:
    """Whether it is a document whose headings have anchors, as generators of sites write them."""
    children = list(box.iter())
    if any(node.tag == "section" and node.id and _starts_with_heading(node) for node in children):
        return True
    return any(map(_is_anchored, children)) and any(node.tag == "p" for node in children)


def _starts_with_heading(section: LexborNode) -> bool:
    headings = [node for node in islice(section.iter(), 3) if node.tag in _HEADINGS]
    return any(_spells(section.id, heading) for heading in headings)


def _is_anchored(node: LexborNode) -> bool:
    return node.tag in _HEADINGS and _spells(node.id, node)


def _spells(anchor: str | None, heading: LexborNode) -> bool:
    name, text = (
        "".join(filter(str.isalnum, one.lower())) for one in (anchor or "", heading.text())
    )
    return bool(text) and text in name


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


def _trim(box: LexborNode, step: int, article: str, matched: Counter[int], total: int) -> bool:
    """Removes blocks from one end, up to the author's first words. True once it has met those."""
    if _has_sections(box):
        return True
    for node in list(box.iter(include_text=True))[::step]:
        if node.tag == "h1" or not length(node):
            continue
        is_known = matched[node.mem_id] > 0
        if node.tag not in _BLOCKS:
            if is_known:
                return True
        elif node.tag == "pre" or (_is_whole(node) and holds(node, "pre, th")):
            return True
        elif node.tag == "figcaption" or (
            matched[node.mem_id] < total / 5 and _is_teaser(node) and not holds(node, "pre, th")
        ):
            remove([node])
        elif node.tag in _HEADINGS:
            if step < 0:
                remove([node])  # of what was removed below it
        elif _is_whole(node):
            if is_known or (node.tag != "p" and not is_mostly_links(node)):
                return True
            if letters(node) not in article and not _goes_on(node, matched):
                remove([node])
        elif is_known or holds(node, "blockquote, table, figure, pre, td"):
            if _trim(node, step, article, matched, total):
                return True
        elif letters(node) not in article:
            remove([node])
    return False


def _goes_on(node: LexborNode, matched: Counter[int]) -> bool:
    """Whether a paragraph is a sentence, and is set as those of the article beside it are."""
    if node.tag != "p" or node.parent is None or not has_running_text(node):
        return False
    name = node.attrs.get("class")
    twins = (one for one in node.parent.iter() if one.tag == "p" and matched[one.mem_id])
    return any(one.attrs.get("class") == name for one in twins)


def _is_teaser(node: LexborNode) -> bool:
    """Whether it only leads to other pages."""
    if node.tag == "blockquote" or length(node) < _MIN_PHRASE:
        return False
    links = node.css('a[href]:not([href^="#"])')
    if sum(map(length, links)) > 0.8 * length(node):
        return True
    titles = [heading for heading in node.css(HEADINGS) if holds(heading, 'a:not([href^="#"])')]
    return len(titles) > 1 and all(map(is_mostly_links, titles))
