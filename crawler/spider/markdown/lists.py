"""Lists, whose items keep the numbers or letters that the page gives them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from selectolax.lexbor import LexborNode

from crawler.spider.markdown.escaping import escape_start

Item = tuple[str, list[str]]  # a label such as "3" or "c", or none for a bullet, and its blocks

_INTEGER = re.compile(r"\s*([-+]?\d{1,18})", re.ASCII)
_STYLE = re.compile(r"\b(lower|upper)-?(alpha|latin|roman)\b")
_NUMERALS = "m cm d cd c xc l xl x ix v iv i".split()  # noqa: SIM905
_VALUES = (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1)
_NUMBERED = re.compile(r"\d+([.)]) ")
_MAX_DIGITS = 9  # of a Markdown list's numbers


def labels(parent: LexborNode, items: list[LexborNode]) -> Iterator[str]:
    if parent.tag != "ol":
        yield from ("" for _ in items)
        return
    step = -1 if "reversed" in parent.attrs else 1
    number = _integer(parent.attrs.get("start"), len(items) if step < 0 else 1)
    kind = _kind(parent)
    for item in items:
        number = _integer(item.attrs.get("value"), number)
        yield _label(number, _kind(item) or kind)
        number += step


def write_list(items: list[Item], previous: str) -> str:
    """`previous` is the block before it, which a parser must not take it to continue."""
    ends = _NUMBERED.match(previous) and re.findall(r"^\d+([.)]) ", previous, re.MULTILINE)
    delimiter, expected = (")" if ends and ends[-1] == "." else "."), None
    written = []
    for label, blocks in items:
        if label.isdigit() and len(label) <= _MAX_DIGITS:
            # A parser counts on from the first number, and starts again only at a new delimiter.
            if expected not in (None, int(label)):
                delimiter = ")" if delimiter == "." else "."
            marker, expected = f"{label}{delimiter} ", int(label) + 1
        else:
            marker = "- "
            if label:
                blocks = _labelled(escape_start(f"{label}."), blocks)
        text = blocks[0]
        for before, block in pairwise(blocks):
            is_tight = block.startswith(("- ", "1. ")) and _is_paragraph(before)
            text += f"\n{block}" if is_tight else f"\n\n{block}"
        written.append(marker + indented(text, " " * len(marker))[len(marker) :])
    return ("\n\n" if any("\n\n" in item for item in written) else "\n").join(written)


def indented(text: str, prefix: str) -> str:
    return "\n".join(prefix + line if line else prefix.rstrip() for line in text.split("\n"))


def _labelled(label: str, blocks: list[str]) -> list[str]:
    return [f"{label} {blocks[0]}", *blocks[1:]] if _is_paragraph(blocks[0]) else [label, *blocks]


def _is_paragraph(block: str) -> bool:
    return not (block.startswith(("- ", "#", ">", "|", "```", "---")) or _NUMBERED.match(block))


def _integer(text: str | None, default: int) -> int:
    found = _INTEGER.match(text or "")
    return int(found[1]) if found else default


def _kind(node: LexborNode) -> str:
    """As the attribute `type` spells it."""
    attributes = node.attributes
    if found := _STYLE.search(f"{attributes.get('style')} {attributes.get('class')}"):
        letter = "i" if found[2] == "roman" else "a"
        return letter.upper() if found[1] == "upper" else letter
    return attributes.get("type") or ""


def _label(number: int, kind: str) -> str:
    label = ""
    if kind in ("a", "A") and number > 0:
        while number:
            number, letter = divmod(number - 1, 26)
            label = chr(ord("a") + letter) + label
    elif kind in ("i", "I") and 0 < number < 4000:
        for numeral, value in zip(_NUMERALS, _VALUES, strict=True):
            times, number = divmod(number, value)
            label += numeral * times
    return (label.upper() if kind.isupper() else label) or str(number)
