"""Elements that a reader sees otherwise than their markup spells. Text and Markdown share these."""

from __future__ import annotations

import re
from collections.abc import Iterator
from html import unescape
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from crawler.spider.selector.formulas import katex_tex, mathml_tex

FORMULA, DISPLAYED_FORMULA = "x-formula", "x-displayed-formula"

# Each selector is tried on every element of every page, so they are few.
_SUSPECTS = """math, pre, script[type], template[id], table, span[style], [data-cfemail],
    [role="tab"]:is(a, span)"""
_TELLING_ATTRIBUTES = frozenset({"data-cfemail", "hidden", "role", "style"})
_GLANCE = 8  # elements
_MATH_BOXES = frozenset({"katex", "mwe-math-element", "MathJax"})
_MATHJAX_DRAWING = re.compile(r"\bMathJax(?:_\w+)?\b|\bMJXc-display\b")
_CODE_PARTS = """[style*="user-select"], button, .line, .token-line, .code-line, .linenos, .lineno,
    .ln, .lnt, .line-number, .linenumber, .gutter"""
_LINES = frozenset({"line", "token-line", "code-line"})
_LINE_NUMBERS = re.compile(r"[\s.:|]*+\d[\d\s.:|]*")
_BLOCK_STYLE = re.compile(r"display\s*:\s*(?:block|flex|grid|list-item)", re.IGNORECASE)
_RAISED_STYLE = re.compile(r"vertical-align\s*:\s*(sup|sub)", re.IGNORECASE)
_SLOT = re.compile(r"(.*)[BP](:\w+)")
_MAX_ICON = 50  # nodes
_LABELLED = "[aria-label], [alt], [title], svg title"


class Reading(NamedTuple):
    """The node reads as an element with this tag, which holds `content`."""

    node: LexborNode
    tag: str
    content: str | LexborNode  # a text, or the element whose children are read


def readings(root: LexborNode) -> dict[int, Reading]:
    """By the `mem_id` of their nodes. The tree is not changed."""
    found: dict[int, Reading] = {}
    slots = []
    covered: set[int] = set()
    for node in root.css(_SUSPECTS):
        if node.mem_id in covered:
            continue
        if node.tag == "template":
            slots.append(node)
        elif node.tag in ("math", "pre"):
            covered.update(inner.mem_id for inner in node.css(node.tag))
        for reading in _READERS.get(node.tag or "", _inline)(node):
            # Text in place of an element outweighs a new tag for it.
            if isinstance(reading.content, str) or reading.node.mem_id not in found:
                found[reading.node.mem_id] = reading
    if slots:
        found |= {reading.node.mem_id: reading for reading in _streamed(root, slots)}
    return found


def is_plainly_simple(root: LexborNode) -> bool:
    """Whether a glance, which costs less than a search, shows that it reads as it is spelled."""
    for count, node in enumerate(root.traverse()):
        if count >= _GLANCE or node.tag in _READERS or node.tag == "template":
            return False
        if node.is_element_node and not _TELLING_ATTRIBUTES.isdisjoint(node.attributes):
            return False
    return True


def unscrambled(code: str) -> str | None:
    """A mail address that Cloudflare has hidden. Its first byte is a key, new in each answer."""
    try:
        key, *rest = bytes.fromhex(code)
        return unescape(bytes(byte ^ key for byte in rest).decode()) or None
    except ValueError:
        return None


def opened_ids(root: LexborNode) -> set[str]:
    """The ids of what a reader can open with a click, such as the answers of an accordion."""
    found: set[str] = set()
    for control in root.css("[aria-controls], [data-bs-target], [data-target], a[aria-expanded]"):
        attributes = control.attributes
        if attributes.get("aria-haspopup") in (None, "false"):
            for name in ("aria-controls", "data-bs-target", "data-target", "href"):
                found.update((attributes.get(name) or "").replace("#", "").split())
    return found


def can_be_opened(node: LexborNode, opened: set[str]) -> bool:
    role = node.attrs.get("role")
    if role in ("dialog", "alertdialog", "menu", "listbox", "tooltip") or node.tag == "dialog":
        return False
    if role == "tabpanel" or node.attrs.get("hidden") == "until-found":
        return True
    if node.id in opened:
        return "modal" not in (node.attrs.get("class") or "")
    before = element_before(node)
    if before is not None and before.tag in ("h2", "h3", "h4", "h5", "dt", "div"):
        before = next(before.iter(), before) if "aria-expanded" not in before.attrs else before
    if before is None or not before.is_element_node:
        return False
    # A control that names no target opens what follows it.
    names = before.attributes.keys()
    return "aria-expanded" in names and not names & {"aria-controls", "aria-haspopup"}


def element_before(node: LexborNode) -> LexborNode | None:
    before = node.prev
    while before is not None and not before.is_element_node:
        before = before.prev
    return before


def _nothing(node: LexborNode) -> Reading:
    return Reading(node, "span", "")


def _classes(node: LexborNode) -> list[str]:
    return (node.attrs.get("class") or "").split()


def _inline(node: LexborNode) -> Iterator[Reading]:
    attributes = node.attributes
    style = attributes.get("style") or ""
    if address := unscrambled(attributes.get("data-cfemail") or ""):
        yield Reading(node, "span", address)
    elif raised := _RAISED_STYLE.search(style):
        yield Reading(node, raised[1].lower(), node)
    elif _BLOCK_STYLE.search(style) or attributes.get("role") == "tab":
        yield Reading(node, "div", node)
    elif attributes.get("class") == "strut" and (box := node.parent and node.parent.parent):
        # KaTeX begins each of its runs so, also where it writes no MathML.
        is_first = node.prev is None and node.parent is not None and node.parent.prev is None
        if is_first and box.prev is None and "katex-html" in _classes(box) and box.parent:
            yield Reading(box.parent, FORMULA, katex_tex(box))


def _math(math: LexborNode) -> Iterator[Reading]:
    """The box around it also has a drawing of the formula, which is not read."""
    box, up = math, math.parent
    for _ in range(3):
        if up is None or not up.is_element_node:
            break
        if _MATH_BOXES.intersection(_classes(up)):
            box = up
            break
        up = up.parent
    is_displayed = math.attrs.get("display") == "block"
    yield Reading(box, DISPLAYED_FORMULA if is_displayed else FORMULA, mathml_tex(math))


def _script(script: LexborNode) -> Iterator[Reading]:
    kind = script.attrs.get("type") or ""
    if kind.startswith(("math/tex", "math/asciimath")):
        tex = script.text().strip().removeprefix("% <![CDATA[").removesuffix("%]]>").strip()
        yield Reading(script, DISPLAYED_FORMULA if "display" in kind else FORMULA, tex)
        drawing = script.prev
        while drawing is not None and drawing.is_element_node:
            if not _MATHJAX_DRAWING.search(drawing.attrs.get("class") or ""):
                break
            yield _nothing(drawing)
            drawing = drawing.prev


def _code(block: LexborNode) -> Iterator[Reading]:
    for part in block.css(_CODE_PARTS):
        if _LINES.intersection(_classes(part)):
            yield Reading(part, "div", part)
        elif part.tag == "button" or _LINE_NUMBERS.fullmatch(part.text()):
            yield _nothing(part)


def _table(table: LexborNode) -> Iterator[Reading]:
    """The line numbers beside a block of code, and the labels of icons that fill a cell."""
    rows = [row for group in table.iter() for row in group.iter()]
    cells = [cell for row in rows for cell in row.iter() if cell.is_element_node]
    if len(cells) == 2 and _LINE_NUMBERS.fullmatch(cells[0].text()) and cells[1].css_first("pre"):
        yield Reading(cells[0], "td", "")
    for cell in cells:
        if _is_wordless(cell) and (label := _label(cell)):
            yield label


def _is_wordless(cell: LexborNode) -> bool:
    for count, node in enumerate(cell.traverse(include_text=True)):
        if count > _MAX_ICON:
            return False
        has_text = (node.text_content or "").strip()
        if has_text and node.parent is not None and node.parent.tag not in ("title", "desc"):
            return False
    return True


def _label(cell: LexborNode) -> Reading | None:
    for icon in cell.css(_LABELLED) if cell.first_child or "aria-label" in cell.attrs else ():
        names = (icon.attrs.get(name) for name in ("aria-label", "alt", "title"))
        if label := next(filter(None, names), icon.text()).strip():
            return Reading(cell, cell.tag or "td", label)
    return None


def _streamed(root: LexborNode, slots: list[LexborNode]) -> Iterator[Reading]:
    """React sends late content in hidden boxes, and a script moves each to its slot."""
    boxes = {box.id: box for box in root.css('[id*="S:"]')}
    for slot in slots:
        name = _SLOT.fullmatch(slot.id or "")
        if name and (box := boxes.pop(f"{name[1]}S{name[2]}", None)):
            yield Reading(slot, "span", box)
            yield _nothing(box)
            yield from map(_nothing, _placeholder(slot))


def _placeholder(slot: LexborNode) -> list[LexborNode]:
    """What is shown until then. It lies between comments, whose pairs can be nested."""
    if slot.prev is None or slot.prev.comment_content != "$?":
        return []
    nodes, depth, node = [], 1, slot.next
    while node is not None:
        mark = node.comment_content or ""
        depth += mark.startswith("$") - (mark == "/$")
        if not depth or mark == "$?":
            break
        nodes.append(node)
        node = node.next
    return nodes


_READERS = {"math": _math, "script": _script, "pre": _code, "table": _table}
