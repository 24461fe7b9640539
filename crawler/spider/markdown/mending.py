"""Changes a copy of the page so that its markup says what a reader sees."""

from __future__ import annotations

import re
from itertools import islice

from selectolax.lexbor import LexborNode

from crawler.spider.markdown.tree import HEADINGS, ancestors, holds, letters, remove, siblings
from crawler.spider.selector.readings import Reading, readings

# The last range is for the signs of icon fonts.
_PERMALINK = re.compile("[¶§#🔗⚓\N{ZERO WIDTH SPACE}\ufe0e\ufe0f\ue000-\uf8ff]+")
_PERMALINK_CLASS = re.compile("link|anchor")
_TITLES = frozenset({*HEADINGS.split(", "), "dt", "caption", "figcaption", "summary"})
_TAB_LISTS = '[role="tablist"], .tabbed-labels'
_PANELS = '[role="tabpanel"], .tabbed-block'
_KEPT_ATTRIBUTES = ("class", "id", "style", "hidden", "role", "aria-controls")
_NEAR = 10  # siblings


def apply_readings(root: LexborNode) -> None:
    found = readings(root).values()
    # Late content moves first, because its box is then emptied.
    for reading in sorted(found, key=lambda one: one.node.tag != "template"):
        _apply(reading)


def _apply(reading: Reading) -> None:
    node, tag, content = reading
    if node.parent is None:
        return
    if isinstance(content, str) and tag in ("td", "th"):
        if not (content and holds(node, "a[href], img[alt]:not([src^='data:'])")):
            remove(node.iter(include_text=True))
            node.insert_child(content)
        return
    if isinstance(content, str):
        parts: list[LexborNode] = []
    elif any(up.mem_id == content.mem_id for up in ancestors(node)):
        return
    else:
        parts = list(content.iter(include_text=True))
    if node.tag == "template":
        for part in parts:
            node.insert_before(part, move=True)
    elif content:
        new = node.parser.create_node(tag)
        for name in _KEPT_ATTRIBUTES if node.is_element_node else ():
            if name in node.attrs:
                new.attrs[name] = node.attrs.get(name) or ""
        node.insert_before(new, move=True)
        for child in parts if isinstance(content, LexborNode) else [content]:
            new.insert_child(child, move=True)
    remove([node])


def spell_diagrams(root: LexborNode) -> None:
    """Keeps the labels of a diagram, such as Mermaid draws in the place of its source."""
    for diagram in root.css('svg[role~="graphics-document"]'):
        parts = (node for node in diagram.traverse() if node.tag in ("text", "foreignobject"))
        if labels := [*filter(None, (" ".join(one.text(separator=" ").split()) for one in parts))]:
            caption = diagram.parser.create_node("p")
            caption.insert_child("; ".join(labels))
            diagram.insert_before(caption)


def remove_permalinks(root: LexborNode) -> None:
    for link in root.css('a[href*="#"]'):
        text = link.text(strip=True)
        if len(text) > 3 or not _PERMALINK.fullmatch(text) or holds(link, "img, code"):
            continue
        # Elsewhere these two are signs that the text speaks of.
        if (
            text not in ("#", "§")
            or _PERMALINK_CLASS.search(link.attrs.get("class") or "")
            or any(up.tag in _TITLES for up in islice(ancestors(link), 2))
        ):
            remove([link])


def label_tabs(root: LexborNode) -> None:
    """Puts the label of each tab above its own panel."""
    for bar in root.css(_TAB_LISTS):
        tabs = bar.css('[role="tab"]') or bar.css("label")
        panels = _panels_after(bar, len(tabs))
        by_id = {panel.id: panel for panel in panels if panel.id}
        for number, tab in enumerate(tabs):
            panel = by_id.get(tab.attrs.get("aria-controls") or "")
            if panel is None and len(panels) == len(tabs):
                panel = panels[number]
            label = tab.parser.create_node("p")
            if panel is None or not letters(tab) or holds(tab, f"{HEADINGS}, {_PANELS}"):
                tab.insert_after(label)
                continue
            label.insert_child(tab.text())
            if panel.first_child is not None:
                panel.first_child.insert_before(label)
                remove([tab])


def _panels_after(bar: LexborNode, count: int) -> list[LexborNode]:
    """The nearest panels, without those of tabs inside them."""
    panels: dict[int, LexborNode] = {}
    for box in (bar, *islice(ancestors(bar), 2)):
        for node in islice(siblings(box, "next"), 2 * count + _NEAR):
            if node.is_element_node and len(panels) < count:
                inner = {panel.mem_id: panel for panel in node.css(_PANELS)}
                outer = (p for p in inner.values() if inner.keys().isdisjoint(_ids_above(p)))
                panels |= {panel.mem_id: panel for panel in outer}
        if panels:
            break
    return list(panels.values())


def _ids_above(node: LexborNode) -> list[int]:
    return [up.mem_id for up in ancestors(node)]
