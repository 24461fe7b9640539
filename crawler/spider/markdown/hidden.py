"""Takes out what a reader does not see."""

from __future__ import annotations

import re
from collections.abc import Iterator

from selectolax.lexbor import LexborNode

from crawler.spider.markdown.tree import HEADINGS, holds, remove

_NOT_TEXT = """script style template title svg canvas iframe object embed audio video
    select datalist textarea noembed noframes""".split()  # noqa: SIM905
# A <span> with aria-hidden is usually in plain sight, beside its twin for screen readers.
_HIDDEN = """noscript, dialog:not([open]), [hidden]:not([hidden="until-found" i]),
    [aria-hidden="true" i]:not(span, img)"""
# The names that CSS frameworks share.
_HIDING_CLASSES = """.hidden, .hide, .is-hidden, .d-none, .invisible, .sr-only, .visually-hidden,
    .visuallyhidden, .screen-reader-text"""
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


def remove_hidden(root: LexborNode) -> None:
    """Removes hidden elements inside `root`, which itself counts as shown."""
    styled = _hidden_by_sheets(root.parent or root) if root.tag == "body" else ""
    remove(root.css(", ".join(_NOT_TEXT)))
    hidden = {
        node.mem_id: node
        for node in _hidden(root, styled)
        # A tab that is not in front is one click away.
        if node.mem_id != root.mem_id and node.attrs.get("role") != "tabpanel"
    }
    if not _shows_text(root, hidden):
        # The whole page waits for a script to reveal it.
        content = f"main, article, {HEADINGS}"
        hidden = {key: node for key, node in hidden.items() if not holds(node, content)}
    remove(hidden.values())


def _hidden(root: LexborNode, styled: str) -> Iterator[LexborNode]:
    yield from root.css(_HIDDEN)
    for node in root.css("[style]"):
        if _HIDING_STYLE.search(node.attrs.get("style") or ""):
            yield node
    for node in root.css(_HIDING_CLASSES + styled):
        attributes = node.attrs
        if not (
            _SHOWN_ON_WIDE_SCREENS.search(attributes.get("class") or "")
            or _SHOWING_STYLE.search(attributes.get("style") or "")
        ):
            yield node


def _hidden_by_sheets(root: LexborNode) -> str:
    """The classes and ids that the page's own <style> hides and never shows, each after a comma."""
    hidden: dict[str, None] = {}
    shown: set[str] = set()
    for sheet in root.css("style"):
        applies = (sheet.attrs.get("media") or "all") in ("all", "screen")
        applies = applies and sheet.parent is not None and sheet.parent.tag != "noscript"
        blocks: list[str] = []
        for text, brace in _CSS_PIECE.findall(_CSS_COMMENT.sub("", sheet.text())):
            if brace == "{":
                blocks.append(text.rpartition(";")[2])
            elif blocks:
                selectors = blocks.pop()
                if _SHOWING_STYLE.search(text):
                    shown.update(_NAME.findall(selectors))
                elif applies and not blocks and _HIDING_STYLE.search(text):
                    hidden |= dict.fromkeys(map(str.strip, selectors.split(",")))
    names = [name for name in hidden if _NAME.fullmatch(name) and name not in shown]
    return "".join(f", {name}" for name in names[:_MAX_RULES])


def _shows_text(root: LexborNode, hidden: dict[int, LexborNode]) -> bool:
    pending = [root]
    while pending:
        node = pending.pop()
        if node.is_text_node and node.text().strip():
            return True
        if node.mem_id not in hidden:
            pending += node.iter(include_text=True)
    return False
