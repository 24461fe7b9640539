"""Takes out what a reader does not see."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from itertools import count, islice

from selectolax.lexbor import LexborNode

from crawler.spider.markdown.tree import HEADINGS, ancestors, holds, remove
from crawler.spider.selector.readings import can_be_opened, opened_ids

_NOT_TEXT = """script style template title svg canvas iframe object embed audio video
    select datalist textarea noembed noframes""".split()  # noqa: SIM905
# A <span> with aria-hidden is usually in plain sight, beside its twin for screen readers.
_HIDDEN = 'noscript, dialog:not([open]), [hidden], [aria-hidden="true" i]:not(span, img, td, th)'
# The names that CSS frameworks share.
_HIDING_CLASSES = """.hidden, .hide, .is-hidden, .d-none, .invisible, .sr-only, .visually-hidden,
    .visuallyhidden, .screen-reader-text"""
_FOR_SCREEN_READERS = re.compile(r"sr-only|visually-?hidden|screen-reader")
_KEEPS_ITS_ROOM = re.compile(rf"invisible|visibility|{_FOR_SCREEN_READERS.pattern}")
_SHOWN_ON_WIDE_SCREENS = re.compile(
    r"\b(?:sm|md|lg|xl)[:-](?:block|flex|grid|inline|table|contents|visible)"
)
_HIDING_STYLE = re.compile(
    r"(?<![\w-])(?:display\s*:\s*none|visibility\s*:\s*(?:hidden|collapse))", re.IGNORECASE
)
_SHOWING_STYLE = re.compile(r"display\s*:\s*+(?!none)|visibility\s*:\s*visible", re.IGNORECASE)
_CSS_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_CSS_PIECE = re.compile(r"([^{}]*+)([{}]|\Z)")
_NAME = re.compile(r"[.#][A-Za-z_][\w-]*", re.ASCII)
_MAX_RULES = 200
_CONTENT = f"main, article, {HEADINGS}"
_BESIDE_THE_PAGE = """dialog, [role="dialog"], [role="alertdialog"], [role="alert"], .modal, nav,
    a[href^="#"]"""


def remove_hidden(root: LexborNode) -> None:
    """Removes hidden elements inside `root`, which itself counts as shown."""
    styled = _hidden_by_sheets(root) if root.tag == "body" else []
    remove(root.css(", ".join(_NOT_TEXT)))
    hidden = {node.mem_id: node for node in _hidden(root, styled) if node.mem_id != root.mem_id}
    if not hidden:
        return
    opened = opened_ids(root)
    hidden = {
        key: node
        for key, node in hidden.items()
        if not (can_be_opened(node, opened) or _labels_a_cell(node))
    }
    while covers := _covers(root, hidden):
        for node in covers:
            del hidden[node.mem_id]
    for node in root.css("[hidden], noscript"):
        if node.mem_id not in hidden:
            _reveal(node)
    for node in hidden.values():
        if node.tag in ("td", "th"):
            _empty_cell(node)
        else:
            remove([node])


def _reveal(node: LexborNode) -> None:
    if node.tag == "noscript":
        node.unwrap(delete_empty=True)
    else:
        del node.attrs["hidden"]


def _empty_cell(cell: LexborNode) -> None:
    """It stays, so that the cells after it can keep their columns."""
    remove(cell.iter(include_text=True))
    if not _KEEPS_ITS_ROOM.search(f"{cell.attrs.get('class')} {cell.attrs.get('style')}"):
        cell.attrs["hidden"] = ""


def _labels_a_cell(node: LexborNode) -> bool:
    """Whether it is the text for screen readers in a cell that shows only an icon, or nothing."""
    if not _FOR_SCREEN_READERS.search(node.attrs.get("class") or ""):
        return False
    near = islice((node, *ancestors(node)), 5)
    cell = next((up for up in near if up.tag in ("td", "th")), None)
    return cell is not None and sum(map(str.isalnum, cell.text())) == sum(
        map(str.isalnum, node.text())
    )


def _hidden(root: LexborNode, styled: list[LexborNode]) -> Iterator[LexborNode]:
    yield from root.css(_HIDDEN)
    for node in root.css("[style]"):
        if _HIDING_STYLE.search(node.attrs.get("style") or ""):
            yield node
    for node in root.css(_HIDING_CLASSES) + styled:
        attributes = node.attrs
        if not (
            _SHOWN_ON_WIDE_SCREENS.search(attributes.get("class") or "")
            or _SHOWING_STYLE.search(attributes.get("style") or "")
        ):
            yield node


def _hidden_by_sheets(body: LexborNode) -> list[LexborNode]:
    """What the page's own <style> hides by a class or an id, and shows by no later rule."""
    hidden: dict[str, float] = {}  # by selector, the rank of the rule that counts
    shown: dict[str, int] = {}
    ranks = count(1)
    for sheet in (body.parent or body).css("style"):
        applies = (sheet.attrs.get("media") or "all") in ("all", "screen")
        applies = applies and sheet.parent is not None and sheet.parent.tag != "noscript"
        blocks: list[str] = []
        for text, brace in _CSS_PIECE.findall(_CSS_COMMENT.sub("", sheet.text())):
            if brace == "{":
                blocks.append(text.rpartition(";")[2])
            elif blocks:
                selectors = blocks.pop()
                if _SHOWING_STYLE.search(text):
                    shown |= dict.fromkeys(_NAME.findall(selectors), next(ranks))
                elif applies and not blocks and _HIDING_STYLE.search(text):
                    rank = math.inf if "!important" in text else next(ranks)
                    hidden |= dict.fromkeys(map(str.strip, selectors.split(",")), rank)

    def stays_hidden(node: LexborNode) -> bool:
        own = [f"#{node.id}", *(f".{name}" for name in (node.attrs.get("class") or "").split())]
        if own[0] in names:  # an id outranks every class
            return True
        return max(hidden.get(name, 0) for name in own) >= max(shown.get(name, 0) for name in own)

    names = [name for name in hidden if _NAME.fullmatch(name) and name not in shown][:_MAX_RULES]
    return list(filter(stays_hidden, body.css(", ".join(names)))) if names else []


def _covers(root: LexborNode, hidden: dict[int, LexborNode]) -> list[LexborNode]:
    """What hides the whole page, until its scripts run or while a dialog is open over it."""
    beside = {node.mem_id for node in root.css(_BESIDE_THE_PAGE)} - {root.mem_id}
    pending, outermost = [root], []
    while pending:
        node = pending.pop()
        if node.is_text_node and node.text().strip():
            return []
        if node.mem_id in hidden:
            outermost.append(node)
        elif node.mem_id not in beside:
            pending += node.iter(include_text=True)
    return [node for node in outermost if holds(node, _CONTENT) and node.mem_id not in beside]
