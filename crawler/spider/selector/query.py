"""Splits a CSS query into the part that lexbor matches and Scrapy's `::text` and `::attr()`."""

from __future__ import annotations

import re
from functools import lru_cache

from msgspec import Struct

SCOPE = "data-crawler-scope"

_QUOTED = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.S)
_INNERMOST = re.compile(r"\([^()\[\]]*\)|\[[^()\[\]]*\]")
_PSEUDO = re.compile(r"""::(?:(text)|attr\(\s*["']?([^\s"'()]+)["']?\s*\))$""", re.I)
_COMBINATOR = re.compile(r"[\s>+~]")


class Part(Struct, frozen=True):
    """One selector of a comma-separated list."""

    elements: str
    scoped: str  # the same, held inside the element that carries the SCOPE attribute
    text: bool = False
    attribute: str | None = None
    deep: bool = False  # `a ::text`: the descendants' too


class Query(Struct, frozen=True):
    parts: tuple[Part, ...]
    simple: Part | None  # the whole list as one part, if lexbor alone can answer it
    sideways: bool  # it can reach the siblings of the element that it starts from


@lru_cache(maxsize=1024)
def parse_query(query: str) -> Query:
    outline = _outline(query)
    cuts = [-1, *(found.start() for found in re.finditer(",", outline)), len(query)]
    parts = tuple(_part(query[cuts[n] + 1 : cuts[n + 1]].strip()) for n in range(len(cuts) - 1))
    first = parts[0]
    alike = len({(part.text, part.attribute, part.deep) for part in parts}) == 1
    beyond_lexbor = re.search(r":(contains\(|scope\b)", _QUOTED.sub("", query), re.I)
    simple = Part(
        ", ".join(part.elements for part in parts),
        ", ".join(part.scoped for part in parts),
        first.text,
        first.attribute,
        first.deep,
    )
    return Query(
        parts, simple if alike and not beyond_lexbor else None, "+" in outline or "~" in outline
    )


def _part(selector: str) -> Part:
    text, attribute, deep = False, None, False
    if pseudo := _PSEUDO.search(selector):
        text, attribute = bool(pseudo[1]), pseudo[2]
        selector = selector[: pseudo.start()]
        stem = selector.removesuffix("*")
        if stem.rstrip().endswith((">", "+", "~")):
            selector = stem + "*"
        elif not stem or stem[-1].isspace():
            selector, deep = stem.strip() or "*", True
    scoped = selector
    if combinator := _COMBINATOR.search(_outline(selector)):
        # Lexbor would let the first compound match an ancestor of the scope; parsel would not.
        at = combinator.start()
        scoped = f"[{SCOPE}] {selector}, {selector[:at]}[{SCOPE}]{selector[at:]}"
    return Part(selector, scoped, text, attribute, deep)


def _outline(selector: str) -> str:
    """The selector with its strings and brackets blanked, so that only its structure shows."""
    outline = _QUOTED.sub(_blank, selector)
    while (blanked := _INNERMOST.sub(_blank, outline)) != outline:
        outline = blanked
    return outline


def _blank(found: re.Match[str]) -> str:
    return "_" * len(found[0])
