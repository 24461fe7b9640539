"""The fast path: CSS on lexbor's own tree."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode, SelectolaxError

from crawler.spider.selector.query import SCOPE, Part, parse_query
from crawler.spider.selector.watchdog import parse_within_limits

_ABSENT = "\x00"  # the parser lets no NUL into a value


def parse_html(text: str | bytes, max_body: int = 0) -> LexborNode:
    markup = text.encode(errors="ignore") if isinstance(text, str) else text
    return parse_within_limits(_parse, markup, max_body)


def _parse(markup: bytes) -> LexborNode:
    # Mutation events cost time, and only copy an <option> to where the source does not have it.
    return cast(LexborNode, LexborHTMLParser(markup, options=LexborDocumentOptions.WO_EVENTS).root)


def select(scope: LexborNode, part: Part, whole_page: bool) -> list[LexborNode] | list[str]:
    """Elements, texts or attribute values, each once and in document order."""
    nodes = _elements(scope, part, whole_page)
    if part.deep:
        nodes = [
            inner
            for outer in _outermost(nodes)
            for inner in outer.traverse(include_text=part.text)
            if part.text or inner.is_element_node
        ]
    elif part.text:
        nodes = list(_own_texts(nodes))
    if part.text:
        return [text for node in nodes if (text := node.text_content)]
    if name := part.attribute:
        return attribute_values(nodes, name)
    return nodes


def first_value(root: LexborNode, part: Part | None) -> str | None:
    """The first text or attribute value that `select` would give, if the first match tells."""
    if part is None or part.deep or not (part.text or part.attribute) or "," in part.elements:
        return None
    try:
        node = root.css_first(part.elements)
    except SelectolaxError:
        return None
    if node is None:
        return None
    if part.attribute:
        return node.attrs.get(part.attribute)
    child = node.first_child
    return (child.text_content or None) if child is not None and child.is_text_node else None


def outward_hrefs(root: LexborNode, css: str) -> list[str] | None:
    """The hrefs of some elements, but for those within the page; None if lexbor cannot tell."""
    part = parse_query(css).simple
    if part is None or part.text or part.attribute or "," in part.elements or not part.elements:
        return None
    try:
        # Half of a long page's links can lead within it, and lexbor passes over those for free.
        nodes = root.css(f'{part.elements.removesuffix("[href]")}[href]:not([href^="#"])')
    except SelectolaxError:
        return None
    return [node.attrs.get("href") or "" for node in nodes]


def attribute_values(nodes: list[LexborNode], name: str) -> list[str]:
    # An attribute with no value reads as None, so absence needs a mark of its own.
    found = [node.attrs.get(name, _ABSENT) for node in nodes]
    return [value or "" for value in found if value is not _ABSENT]


def _elements(scope: LexborNode, part: Part, whole_page: bool) -> list[LexborNode]:
    if whole_page or part.scoped == part.elements:
        query = part.elements
        nodes = scope.css(query)
    else:
        query = part.scoped
        scope.attrs[SCOPE] = ""
        try:
            nodes = scope.css(query)
        finally:
            del scope.attrs[SCOPE]
    # Lexbor gives an element once for each selector of a list that it matches.
    return list({node.mem_id: node for node in nodes}.values()) if "," in query else nodes


def _outermost(nodes: list[LexborNode]) -> Iterator[LexborNode]:
    last = None
    for node in nodes:
        ancestor = node.parent if last else None
        while ancestor is not None and ancestor.mem_id != last:
            ancestor = ancestor.parent
        if ancestor is None:
            last = node.mem_id
            yield node


def _own_texts(nodes: list[LexborNode]) -> Iterator[LexborNode]:
    outermost = list(_outermost(nodes))
    if len(outermost) == len(nodes):
        for node in nodes:
            yield from node.iter(include_text=True)
        return
    # Matches lie inside one another, so their texts interleave.
    matched = {node.mem_id for node in nodes}
    for outer in outermost:
        for inner in outer.traverse(include_text=True):
            if inner.is_text_node and (parent := inner.parent) and parent.mem_id in matched:
                yield inner
