"""Takes out menus, banners and footers, by what the markup says of them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

from selectolax.lexbor import LexborNode

from crawler.spider.markdown.tree import HEADINGS, ancestors, holds, is_mostly_links, length, remove

MAIN = 'main, [role="main"]'

_LANDMARKS = """nav, search, dialog, [role="navigation"], [role="search"], [role="banner"],
    [role="contentinfo"], [role="dialog"], [role="alertdialog"], [role="menu"], [role="menubar"]"""
_SECTIONS = frozenset({"article", "main", "section", "blockquote", "figure", "li"})
_BOXES = "div, section, ul, ol, table, td, p, form, header, footer, aside"
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
# These are never content, and these are not when they hold little but links.
_NOTICES = re.compile(
    r"\b(?:cookies? (?:banner|notice|bar|law|popup|message)|consent|gdpr|newsletter|advert\w*"
    r"|ads?|popup|modal|footer|masthead|breadcrumbs?|share|sharing)\b"
)
_MENUS = re.compile(
    r"\b(?:nav|navbar|navigation|menu|sidebar|toolbar|header|banner|social|related|pagination"
    r"|pager|skip|cookies?)\b"
)
_PAGER_LINKS = 'a[accesskey], a[rel~="next"], a[rel~="prev"], a[rel~="up"]'
_MAX_PAGER = 400  # characters


def main_element(body: LexborNode) -> LexborNode:
    """The element that the page calls its main one, or else the body."""
    found = {node.mem_id: node for node in body.css(MAIN)}
    outer = [n for n in found.values() if not any(a.mem_id in found for a in ancestors(n))]
    filled = [node for node in outer if node.text().strip()]
    return filled[0] if len(filled) == 1 else body


def remove_boilerplate(content: LexborNode) -> None:
    half = length(content) / 2
    for find in (_landmarks, _named, _pagers):
        remove(
            node
            for node in find(content, half)
            if node.mem_id != content.mem_id and not holds(node, MAIN)
        )
    if not holds(content, MAIN):
        remove(_menus_around_the_title(content))


def _landmarks(content: LexborNode, half: float) -> Iterator[LexborNode]:
    yield from content.css(_LANDMARKS)
    only_title = len(content.css("h1")) == 1
    for node in content.css('header, footer, aside, [role="complementary"]'):
        if not any(up.tag in _SECTIONS or up.attrs.get("role") == "main" for up in ancestors(node)):
            title = node.css_first("h1") if only_title else None
            if title is not None and node.tag == "header" and not is_mostly_links(title):
                node.insert_before(title)
            if length(node) <= half or node.tag == "footer" or is_mostly_links(node):
                yield node
        elif node.tag == "aside" and is_mostly_links(node) and not holds(node, '[role^="doc-"]'):
            yield node


def _named(content: LexborNode, half: float) -> Iterator[LexborNode]:
    """Boxes whose class or id has one of the web's usual words for boilerplate."""
    for node in content.css(f":is({_BOXES}):is([class], [id])"):
        names = node.attrs.get("class") or ""
        # The id of a section is made from its heading, so it names a topic.
        if (name := node.attrs.get("id")) and not holds(node, HEADINGS):
            names = f"{names} {name}"
        words = " ".join(_WORD.findall(names)).lower()
        is_notice = _NOTICES.search(words) is not None
        if not (is_notice or _MENUS.search(words)) or holds(node, "h1, pre, blockquote"):
            continue
        is_small = length(node) <= half
        if is_small and (is_notice or is_mostly_links(node, 0.5)) and not _is_in_card(node):
            yield node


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


def _neighbour(node: LexborNode, side: str) -> LexborNode | None:
    found: LexborNode | None = getattr(node, side)
    while found is not None and not found.is_element_node:
        found = getattr(found, side)
    return found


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
            elif (is_before or is_bulk) and is_mostly_links(sibling):
                yield sibling
