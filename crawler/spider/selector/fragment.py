"""Parses a piece of HTML whose tags a browser would drop outside a table or a frameset."""

from __future__ import annotations

import re

from selectolax.lexbor import LexborNode

from crawler.spider.selector.lexbor import parse_html

_PART = r"(?:t[rdh]|tbody|thead|tfoot|caption|col|colgroup)(?=[\s/>])"
_BLANK = r"(?:\s|<!--.*?-->)*+"
_FLAGS = re.IGNORECASE | re.DOTALL
_TAGS = re.compile(
    r"<!--.*?(?:-->|\Z)|<(?P<raw>script|style|textarea|template)\b.*?(?:</(?P=raw)|\Z)"
    rf"|<(?P<end>/?)(?:(?P<table>table(?=[\s/>]))|(?P<part>{_PART})|[a-z])"
    r"""(?:="[^"]*+"|='[^']*+'|[^<>])*+>""",
    _FLAGS,
)
_ANY_PART = re.compile(f"<{_PART}", _FLAGS)
_NEXT_PART = re.compile(f"{_BLANK}</?{_PART}", _FLAGS)
_FRAME = re.compile(rf"{_BLANK}<frame[\s/>]", _FLAGS)
_ADDED = "data-crawler-context"

STARTS_AS_FRAGMENT = re.compile(rf"(?:\xef\xbb\xbf)?{_BLANK}<(?:{_PART}|frame\s)".encode(), _FLAGS)


def parse_fragment(text: str) -> LexborNode:
    """A page that holds the elements as they are written, with no table added around them."""
    if _FRAME.match(text):
        return parse_html(f"<frameset>{text}")
    if not _ANY_PART.search(text):
        return parse_html(text)
    marked, written = _in_tables(text)
    root = parse_html(marked)
    for table in root.css(f"table[{_ADDED}]"):
        _unwrap(table, {"tbody", "tr", "colgroup"} - written)
    return root


def _in_tables(text: str) -> tuple[str, set[str]]:
    """The text with a table around each run of loose table parts, and those parts' names."""
    pieces: list[str] = []
    written: set[str] = set()
    copied, depth, is_open = 0, 0, False
    for tag in _TAGS.finditer(text):
        if tag["table"]:
            depth = max(0, depth + (-1 if tag["end"] else 1))
        elif tag["part"] and not depth:
            if not tag["end"]:
                written.add(tag["part"].lower())
                if not is_open:
                    pieces += text[copied : tag.start()], f"<table {_ADDED}>"
                    copied, is_open = tag.start(), True
            elif is_open and not _NEXT_PART.match(text, tag.end()) and _ends_run(tag, written):
                pieces += text[copied : tag.end()], "</table>"
                copied, is_open = tag.end(), False
    return "".join(pieces) + text[copied:], written


def _ends_run(tag: re.Match[str], written: set[str]) -> bool:
    """A row goes on after a cell, whatever lies between its cells."""
    return tag["part"].lower() not in ("td", "th") or "tr" not in written


def _unwrap(node: LexborNode, implied: set[str]) -> None:
    for child in list(node.iter()):
        if child.tag in implied:
            _unwrap(child, implied)
    node.unwrap(delete_empty=True)
