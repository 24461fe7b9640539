"""Measures and small edits of a lexbor tree."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from selectolax.lexbor import LexborNode

HEADINGS = "h1, h2, h3, h4, h5, h6"

_SENTENCE_END = re.compile(r"[^\W\d]\W{0,2}[.!?](?: |$)|\d\W{0,2}\.$|[。।؟]")
_MIN_SENTENCE = 20  # characters
_LONG_TEXT = 100
_MAX_DEPTH = 64
_KEPT_LEVELS = 8  # at the bottom of a branch that is too deep


def letters(node: LexborNode) -> str:
    """Its text without any white space, which markup adds and drops freely."""
    return "".join(node.text().split())


def length(node: LexborNode) -> int:
    return len(letters(node))


def is_mostly_links(node: LexborNode, share: float = 0.6) -> bool:
    return sum(map(length, node.css("a[href]"))) > share * length(node)


def own_text(node: LexborNode) -> str:
    """What it says outside its links and buttons."""
    if node.is_text_node:
        return node.text_content or ""
    if node.tag in ("a", "button", "label"):
        return ""
    return " ".join(filter(None, map(own_text, node.iter(include_text=True))))


def has_running_text(node: LexborNode) -> bool:
    """Whether it has a sentence of its own, and not only labels and links."""
    text = " ".join(own_text(node).split())
    size = sum(map(str.isalpha, text))
    # Other scripts need fewer letters.
    is_long = size >= (_MIN_SENTENCE if text.isascii() else _MIN_SENTENCE / 2)
    return size > _LONG_TEXT or (is_long and _SENTENCE_END.search(text) is not None)


def holds(node: LexborNode, query: str) -> bool:
    """Whether the element, or one inside it, matches."""
    return node.css_first(query) is not None


def ancestors(node: LexborNode) -> Iterator[LexborNode]:
    parent = node.parent
    while parent is not None and parent.is_element_node:
        yield parent
        parent = parent.parent


def siblings(node: LexborNode, side: Literal["prev", "next"]) -> Iterator[LexborNode]:
    """Texts too, from the nearest on."""
    found: LexborNode | None = getattr(node, side)
    while found is not None:
        yield found
        found = getattr(found, side)


def remove(nodes: Iterable[LexborNode]) -> None:
    for node in list(nodes):
        node.decompose(recursive=False)


def limit_depth(body: LexborNode) -> None:
    """Unwraps the middle of branches so deep that walking them would overflow a stack."""
    if not holds(body, " > ".join("*" * (_MAX_DEPTH + _KEPT_LEVELS))):
        return
    parents = [(node, node.parent.mem_id) for node in body.traverse() if node.parent]
    heights: Counter[int] = Counter()
    for node, parent in reversed(parents):
        heights[parent] = max(heights[parent], heights[node.mem_id] + 1)
    depths: Counter[int] = Counter()
    for node, parent in parents:
        depths[node.mem_id] = depths[parent] + 1
        if depths[node.mem_id] > _MAX_DEPTH and heights[node.mem_id] > _KEPT_LEVELS:
            node.insert_before(" ")
            node.unwrap()
