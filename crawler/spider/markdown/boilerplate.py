"""Takes out menus, banners and footers, by what the markup says of them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Literal

from selectolax.lexbor import LexborNode

from crawler.spider.markdown.tables import has_values
from crawler.spider.markdown.tree import (
    HEADINGS,
    ancestors,
    has_running_text,
    holds,
    is_mostly_links,
    length,
    own_text,
    remove,
    siblings,
)

MAIN = 'main, [role="main"]'

_LANDMARKS = """nav, search, dialog, [role="navigation"], [role="search"], [role="banner"],
    [role="contentinfo"], [role="dialog"], [role="alertdialog"], [role="menu"], [role="menubar"]"""
_NOTES = '[role^="doc-"], [role="note"], .footnote'
_SECTIONS = frozenset({"article", "main", "section", "blockquote", "figure", "li"})
_CONTENT = frozenset({"article", "main"})
_BOXES = "div, section, ul, ol, table, td, p, form, header, footer, aside"
# A generated name such as `css-1ad9x2` has no words.
_NAME = re.compile(r"(?<![^\W_])[A-Za-z]+\d?(?![^\W_])")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
# Parts of a site's frame; boxes that may as well be named for their topic; and menus.
_FRAME = re.compile(
    r"\b(?:cookies? (?:banner|notice|bar|law|popup|message|consent)|consent (?:banner|bar)"
    r"|popup|modal|footer|masthead|breadcrumbs?)\b"
)
_ADVERTS = re.compile(r"\b(?:ads?|advert|adverts|advertisement|advertising)\b")
_OFFERS = re.compile(r"\b(?:consent|gdpr|newsletter|share|sharing|sharedaddy)\b")
_MENUS = re.compile(
    r"\b(?:nav|navbar|navigation|menu|sidebar|toolbar|header|banner|social|related|pagination"
    r"|pager|skip|cookies?)\b"
)
_FIELDS = 'input:is([type="email"], [type="text"], :not([type]))'
# What wikis, blogs and manuals put into their content, for those who want to change or copy it.
_TOOLS = """.mw-editsection, .mw-jump-link, .printfooter, .secedit, .comment-respond, #respond,
    form#commentform, .md-content__button, .copybutton, .copybtn, .copy-button, .copy-code"""
_MAX_NOTICE = 600  # characters
_PAGER_LINKS = 'a[accesskey], a[rel~="next"], a[rel~="prev"], a[rel~="up"]'
_NEAR = 20  # siblings
_MAX_PAGER = 400  # characters


def main_element(body: LexborNode) -> LexborNode:
    """The element that the page calls its main one, or else the body."""
    found = {node.mem_id: node for node in body.css(MAIN)}
    outer = [n for n in found.values() if not any(a.mem_id in found for a in ancestors(n))]
    filled = [node for node in outer if node.text().strip()]
    return filled[0] if len(filled) == 1 else body


def remove_boilerplate(content: LexborNode) -> None:
    half = length(content) / 2
    for find in (_tools, _landmarks, _named, _pagers):
        remove(
            node
            for node in find(content, half)
            if node.mem_id != content.mem_id and not holds(node, MAIN)
        )
    if not holds(content, MAIN):
        remove(_menus_around_the_title(content))


def _tools(content: LexborNode, half: float) -> Iterator[LexborNode]:
    for node in content.css(_TOOLS):
        is_named_for_topic = node.id == "respond" and not holds(node, "form, .must-log-in")
        if length(node) <= _MAX_NOTICE and not is_named_for_topic:
            yield node


def _landmarks(content: LexborNode, half: float) -> Iterator[LexborNode]:
    yield from content.css(_LANDMARKS)
    only_title = len(content.css("h1")) == 1
    for node in content.css('header, footer, aside, [role="complementary"]'):
        if not _is_inside(node, _SECTIONS):
            if node.tag == "aside" and has_running_text(node) and _is_between_paragraphs(node):
                continue
            title = node.css_first("h1") if only_title else None
            if title is not None and node.tag == "header" and not is_mostly_links(title):
                node.insert_before(title)
            if length(node) <= half or node.tag == "footer" or is_mostly_links(node):
                yield node
        elif node.tag == "aside" and is_mostly_links(node) and not holds(node, _NOTES):
            yield node


def _named(content: LexborNode, half: float) -> Iterator[LexborNode]:
    """Boxes whose class or id has a usual word for boilerplate, and whose content bears it out."""
    for node in content.css(f":is({_BOXES}):is([class], [id])"):
        words = _words(node.attrs.get("class") or "")
        # The id of a section is made from its heading, so it names a topic.
        if (name := node.id) and _is_telling(_words(name)) and not holds(node, HEADINGS):
            words = f"{words} {_words(name)}"
        if not _is_telling(words) or holds(node, "h1, pre, blockquote") or length(node) > half:
            continue
        if _is_as_named(node, words) and not _is_in_card(node):
            yield node


@lru_cache(maxsize=1024)
def _words(names: str) -> str:
    words = []
    for name in _NAME.findall(names[:_MAX_NOTICE]):
        parts = _WORD.findall(name)
        # Random letters, as in `kAdXqz`, fall into very short parts.
        if len(parts) == 1 or all(len(part) > 2 or part.lower() == "ad" for part in parts):
            words += parts
    return " ".join(words).lower()


@lru_cache(maxsize=1024)
def _is_telling(words: str) -> bool:
    return any(kind.search(words) for kind in (_FRAME, _ADVERTS, _OFFERS, _MENUS))


def _is_as_named(node: LexborNode, words: str) -> bool:
    is_frame, is_advert = bool(_FRAME.search(words)), bool(_ADVERTS.search(words))
    is_notice = is_frame or is_advert or bool(_OFFERS.search(words))
    is_within = _is_inside(node, _CONTENT) or _is_between_paragraphs(node)
    if is_frame and not is_within:
        return True
    if is_within and "header" in words.split() and holds(node, "[datetime]"):
        return False  # it says who wrote a post, and when
    if any(map(has_values, node.css("table"))) or node.tag == "td":
        return node.tag == "td" and is_mostly_links(node) and len(node.css("a")) > 2
    if has_running_text(node):
        controls = _FIELDS if is_within else f"{_FIELDS}, button"
        asks = is_notice and length(node) <= _MAX_NOTICE and holds(node, controls)
        return asks or (not is_within and is_mostly_links(node, 0.5))
    headings = node.css(HEADINGS)
    if len(headings) == 1 and length(headings[0]) == length(node) and not is_notice:
        return False
    if is_advert or is_mostly_links(node, 0.5):
        return True
    has_figures = is_within and any(map(str.isdigit, own_text(node)))
    return is_notice and holds(node, "a, button, input") and not has_figures


def _is_inside(node: LexborNode, tags: frozenset[str]) -> bool:
    return any(up.tag in tags or up.attrs.get("role") == "main" for up in ancestors(node))


def _is_between_paragraphs(node: LexborNode) -> bool:
    """Whether the author's text stands on both sides of it, or of the box that wraps it."""
    return any(
        any(map(_is_authors, islice(siblings(one, "prev"), _NEAR)))
        and any(map(_is_authors, islice(siblings(one, "next"), _NEAR)))
        for one in (node, *islice(ancestors(node), 2))
    )


def _is_authors(node: LexborNode) -> bool:
    return node.tag in ("h1", "h2", "h3") or (node.tag in ("p", "-text") and has_running_text(node))


def _is_in_card(node: LexborNode) -> bool:
    """Whether it is the header or footer of one entry in a row of like entries."""
    name = node.attrs.get("class") or ""
    if not re.search("header|footer", name, re.IGNORECASE):
        return False
    for card in islice(ancestors(node), 3):
        for twin in (_neighbour(card, "prev"), _neighbour(card, "next")):
            if twin is not None and twin.tag == card.tag:
                parts = islice(twin.traverse(), 1, 50)
                if any(p.is_element_node and p.attrs.get("class") == name for p in parts):
                    return True
    return False


def _neighbour(node: LexborNode, side: Literal["prev", "next"]) -> LexborNode | None:
    return next((one for one in siblings(node, side) if one.is_element_node), None)


def _pagers(content: LexborNode, half: float) -> Iterator[LexborNode]:
    """The small boxes around links to the previous and the next page."""
    for link in content.css(_PAGER_LINKS)[:20]:
        box = None
        for up in ancestors(link):
            if up.mem_id == content.mem_id or holds(up, f"{HEADINGS}, pre, dl"):
                break
            if length(up) > _MAX_PAGER or not all(map(is_mostly_links, up.css("p, li"))):
                break
            box = up
        if box is not None and (length(box) < _MAX_PAGER / 4 or len(box.css("a[href]")) > 1):
            yield box


def _menus_around_the_title(content: LexborNode) -> Iterator[LexborNode]:
    """Unlabelled boxes of links before the title, or after the box that has most of the text."""
    title = content.css_first("h1")
    if title is None:
        return
    total = length(content)
    for node in (title, *ancestors(title)):
        if node.mem_id == content.mem_id or node.parent is None:
            return
        is_bulk, is_before = length(node) > 0.6 * total, True
        for sibling in node.parent.iter():
            if sibling.mem_id == node.mem_id:
                is_before = False
            elif (is_before or (is_bulk and node is not title)) and is_mostly_links(sibling):
                yield sibling
