"""The text that a reader sees."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

from selectolax.lexbor import LexborNode

from crawler.spider.selector.readings import (
    DISPLAYED_FORMULA,
    FORMULA,
    Reading,
    can_be_opened,
    is_plainly_simple,
    opened_ids,
    readings,
)

BLOCKS = frozenset(
    """address article aside blockquote caption center dd details dialog dir div dl dt fieldset
    figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr legend li listing main menu nav
    ol option p plaintext pre search section summary table td th tr ul xmp""".split()  # noqa: SIM905
)
CONTROLS = frozenset({"button", "label"})  # side by side, as tabs are, they are no single word

_EDGE = "\0"  # of a block; the parser lets no NUL into a text
_UNSEEN = frozenset({"head", "script", "style", "template", "noscript", "iframe", "title"})
_AROUND = dict.fromkeys(BLOCKS | CONTROLS, _EDGE) | {FORMULA: "$", DISPLAYED_FORMULA: "$$"}
_SIGNS = {"sup": "^", "sub": "_"}
# These say the same on the line: 1st, a trade mark, and a note's [1] or *.
_ORDINALS = frozenset({"st", "nd", "rd", "th", "er", "re", "ème", "º", "ª"})
_LEVEL = re.compile(r"TM|SM|\[.*\]|[^\w+\N{MINUS SIGN}-]*", re.DOTALL)
_ONE_TERM = re.compile(r"[+\N{MINUS SIGN}-]?[^\W_]*")
_EDGES = re.compile("[\n\0]+")
_NEAR = 20  # pieces of text


def visible_text(root: LexborNode) -> str:
    """Words with single spaces. Inline markup does not split a word; a block's edge does."""
    text = _read(root, {} if is_plainly_simple(root) else readings(root) | _hidden(root))
    return " ".join(text.replace(_EDGE, " ").split())


def code_text(block: LexborNode) -> str:
    """With its white space, and a line for each block inside. Its readings are applied already."""
    return _EDGES.sub(lambda run: run[0].replace(_EDGE, "") or "\n", _read(block, {}).strip(_EDGE))


def _hidden(root: LexborNode) -> dict[int, Reading]:
    nodes = [node for node in root.css("[hidden]") if node.mem_id != root.mem_id]
    opened = opened_ids(root) if nodes else set()
    return {n.mem_id: Reading(n, "span", "") for n in nodes if not can_be_opened(n, opened)}


def _read(root: LexborNode, special: dict[int, Reading]) -> str:
    pieces: list[str] = []
    raised: list[tuple[str, int, int]] = []
    # For each open element: the nodes after it, its tag, and where its text begins.
    stack: list[tuple[Iterator[LexborNode], str | None, int]] = []
    nodes: Iterator[LexborNode] = iter([root])
    while True:
        for node in nodes:
            content: str | LexborNode = node
            if special and node.mem_id in special:
                _, tag, content = special[node.mem_id]
                if content is not node and isinstance(content, LexborNode):
                    del special[node.mem_id]  # it may lie inside what it stands for
            elif (tag := node.tag or "-") == "-text":
                pieces.append(node.text_content or "")
                continue
            elif tag == "br":
                pieces.append("\n")
                continue
            elif stack and (tag in _UNSEEN or tag[0] == "-"):
                continue
            stack.append((nodes, tag, len(pieces)))
            pieces.append(_AROUND.get(tag, ""))
            if isinstance(content, str):
                pieces.append(content)
                nodes = iter(())
            else:
                nodes = content.iter(include_text=True)
            break
        else:
            if not stack:
                break
            nodes, ended, start = stack.pop()
            if ended in _AROUND:
                pieces.append(_AROUND[ended])
            elif ended in _SIGNS and stack:
                raised.append((_SIGNS[ended], start, len(pieces)))
                pieces.append("")
    for sign, start, end in raised:
        _mark(pieces, sign, start, end)
    return "".join(pieces)


def _mark(pieces: list[str], sign: str, start: int, end: int) -> None:
    """Writes 10^6 and x_(i+1), so that what is raised or lowered runs into nothing beside it."""
    inside = "".join(pieces[start : min(end, start + _NEAR)]).strip()
    before = "".join(pieces[max(0, start - _NEAR) : start])[-1:]
    after = "".join(islice(filter(None, pieces[end : end + _NEAR]), 1))[:1]
    if _LEVEL.fullmatch(inside) or (sign == "^" and before.isdigit() and inside in _ORDINALS):
        return
    if sign == "_" and inside.isdigit() and before.isalpha() and not after.isdigit():
        return  # H2O
    is_clear = _ONE_TERM.fullmatch(inside) and not after.isalnum()
    pieces[start], pieces[end] = (sign, "") if is_clear else (f"{sign}(", ")")
