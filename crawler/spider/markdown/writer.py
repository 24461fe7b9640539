"""Writes a tree as Markdown, which a CommonMark parser turns back into the same text."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import islice

from selectolax.lexbor import LexborNode

from crawler.spider.markdown.addresses import Join, image_url, link_url
from crawler.spider.markdown.escaping import (
    CONTROL_CHARACTERS,
    code_block,
    code_span,
    destination,
    escape,
    escape_start,
)
from crawler.spider.markdown.inline import Paragraph
from crawler.spider.markdown.lists import Item, indented, labels, write_list
from crawler.spider.markdown.tables import Cell, grid_of, write_table
from crawler.spider.markdown.tree import HEADINGS, ancestors, holds
from crawler.spider.selector.readings import DISPLAYED_FORMULA, FORMULA
from crawler.spider.selector.visible import BLOCKS, CONTROLS, code_text

_MARKS = {
    **dict.fromkeys(("b", "strong"), ("**", "**")),
    **dict.fromkeys(("i", "em"), ("*", "*")),
    # CommonMark has only HTML for these, and without it a number or a price would change.
    **dict.fromkeys(("del", "s", "strike"), ("<del>", "</del>")),
    "sup": ("<sup>", "</sup>"),
    "sub": ("<sub>", "</sub>"),
}
_LANGUAGE = re.compile(r"\b(?:language|lang|highlight(?:-source)?)-(?!default|none)([\w+#]+)")
_LINE_END = re.compile("\r\n?")
_BLANK_LINES = re.compile(r"\A(?:[ \t]*\n)+")
_CLOSING_HASHES = re.compile(r"(?:^|(?<= ))(?=#+$)")


def write(content: LexborNode, urljoin: Join) -> str:
    """The Markdown of what is inside an element."""
    return "\n\n".join(_Writer(urljoin).blocks_of(content))


class _Writer:
    def __init__(self, urljoin: Join) -> None:
        self._urljoin = urljoin
        self._paragraph = Paragraph()
        self._blocks: list[str] = []
        self._lines: list[str] | None = None  # in a cell or a heading, which holds no blocks
        self._card: str | None = None  # the URL of a link around a heading and more

    def blocks_of(self, node: LexborNode, visit: Visit | None = None) -> list[str]:
        self._end_paragraph()
        outer, self._blocks = self._blocks, []
        (visit or _Writer._children)(self, node)
        self._end_paragraph()
        inner, self._blocks = self._blocks, outer
        return inner

    def _lines_of(self, node: LexborNode) -> tuple[list[str], list[str]]:
        """Its text as lines, and the blocks that cannot be written so."""
        self._end_paragraph()
        lines: list[str] = []
        outer, self._lines = self._lines, lines
        blocks = self.blocks_of(node)
        self._lines = outer
        return lines, blocks

    def _end_paragraph(self) -> None:
        if text := self._paragraph.take():
            if self._lines is not None:
                self._lines += text.split("\n")
            else:
                self._blocks.append("  \n".join(map(escape_start, text.split("\n"))))

    def _children(self, parent: LexborNode) -> None:
        add = self._paragraph.add
        for node in parent.iter(include_text=True):
            tag = node.tag
            if tag == "-text":
                add(node.text_content or "")
            else:
                _VISITS.get(tag, _Writer._children)(self, node)

    def _block(self, node: LexborNode) -> None:
        self._end_paragraph()
        self._children(node)
        self._end_paragraph()

    def _control(self, node: LexborNode) -> None:
        self._paragraph.add(" ")
        self._children(node)
        self._paragraph.add(" ")

    def _marked(self, node: LexborNode) -> None:
        mark = self._paragraph.open(*_MARKS[node.tag or ""])
        self._children(node)
        self._paragraph.close(mark)

    def _link(self, node: LexborNode) -> None:
        url = link_url(node, self._urljoin)
        first = node.first_child
        is_one_text = first is None or (first.next is None and first.is_text_node)
        if url is None:
            self._children(node)
        elif not is_one_text and holds(node, HEADINGS):
            self._card = url
            self._children(node)
            self._card = None
        else:
            mark = self._paragraph.open("[", f"]({destination(url)})")
            self._children(node)
            self._paragraph.close(mark)

    def _image(self, node: LexborNode) -> None:
        words = CONTROL_CHARACTERS.sub("", node.attrs.get("alt") or "").split()
        if url := image_url(node, self._urljoin):
            alt = escape(" ".join(words), in_link=True)
            self._paragraph.add_markup(f"![{alt}]({destination(url)})")

    def _code(self, node: LexborNode) -> None:
        self._paragraph.enter_code(1)
        self._children(node)
        self._paragraph.enter_code(-1)

    def _formula(self, node: LexborNode) -> None:
        lines = CONTROL_CHARACTERS.sub("", node.text()).splitlines()
        tex = " ".join(" ".join(lines).split())
        if tex and node.tag == DISPLAYED_FORMULA and self._lines is None:
            self._end_paragraph()
            self._blocks.append(code_block("\n".join(lines).strip(), "math"))
        elif tex and escape(f"${tex}$", in_link=True) == f"${tex}$":
            self._paragraph.add(f"${tex}$")
        elif tex:
            # GitHub's spelling for TeX that has Markdown's own signs.
            self._paragraph.add_markup(f"${code_span(tex)}$")

    def _checkbox(self, node: LexborNode) -> None:
        # One that cannot be changed shows a state, as in a list of tasks.
        if node.attrs.get("type") == "checkbox" and "disabled" in node.attrs:
            self._paragraph.add("[x] " if "checked" in node.attrs else "[ ] ")

    def _break(self, node: LexborNode) -> None:
        if self._paragraph.ends_in_break:
            self._end_paragraph()
        else:
            self._paragraph.add_break()

    def _rule(self, node: LexborNode) -> None:
        self._end_paragraph()
        if self._blocks and self._lines is None:
            self._blocks.append("---")

    def _heading(self, node: LexborNode) -> None:
        self._end_paragraph()
        url, self._card = self._card, None
        mark = self._paragraph.open("[", f"]({destination(url)})") if url else None
        lines, blocks = self._lines_of(node)
        self._paragraph.close(mark)
        if self._lines is not None:
            self._lines += lines
        elif lines:
            text = _CLOSING_HASHES.sub(r"\\", " ".join(lines))
            self._blocks.append(f"{'#' * int((node.tag or '')[1])} {text}")
        self._blocks += blocks

    def _quote(self, node: LexborNode) -> None:
        if self._lines is not None:
            self._block(node)
        elif blocks := self.blocks_of(node):
            self._blocks.append(indented("\n\n".join(blocks), "> "))

    def _pre(self, node: LexborNode) -> None:
        self._end_paragraph()
        code = CONTROL_CHARACTERS.sub("", _LINE_END.sub("\n", code_text(node)))
        if code := _BLANK_LINES.sub("", code).rstrip():
            around = [node.css_first("code"), node, *islice(ancestors(node), 2)]
            language = _LANGUAGE.search(" ".join(n.attrs.get("class") or "" for n in around if n))
            self._blocks.append(code_block(code, language[1] if language else ""))

    def _list(self, node: LexborNode) -> None:
        self._end_paragraph()
        children = list(node.iter(include_text=True))
        names = labels(node, [child for child in children if child.tag == "li"])
        items: list[Item] = []
        for child in children:
            if child.tag != "li":
                self._stray(child, items)
            elif self._lines is not None:
                label = next(names)
                self._end_paragraph()
                first = len(self._lines)
                self._block(child)
                if len(self._lines) > first:
                    self._lines[first] = f"{f'{label}.' if label else '-'} {self._lines[first]}"
            else:
                items.append((next(names), self.blocks_of(child)))
        self._end_paragraph()
        if items := [item for item in items if item[1]]:
            self._blocks.append(write_list(items, self._blocks[-1] if self._blocks else ""))

    def _stray(self, node: LexborNode, items: list[Item]) -> None:
        """What a list holds outside its items is shown under the item before it."""
        if node.is_text_node and not (node.text_content or "").strip():
            return
        blocks = self.blocks_of(node, _Writer._any)
        (items[-1][1] if items else self._blocks).extend(blocks)

    def _any(self, node: LexborNode) -> None:
        if node.is_text_node:
            self._paragraph.add(node.text_content or "")
        else:
            _VISITS.get(node.tag, _Writer._children)(self, node)

    def _table(self, node: LexborNode) -> None:
        if (grid := grid_of(node)) is None:
            self._block(node)
            return
        for caption in node.iter():
            if caption.tag == "caption":
                self._block(caption)
        self._end_paragraph()
        self._blocks += list(write_table(grid, self._cell))

    def _cell(self, node: LexborNode) -> Cell:
        lines, blocks = self._lines_of(node)
        return Cell("<br>".join(lines).replace("|", "\\|"), blocks)


Visit = Callable[[_Writer, LexborNode], None]

_VISITS: dict[str | None, Visit] = {
    **dict.fromkeys(BLOCKS, _Writer._block),
    **dict.fromkeys(CONTROLS, _Writer._control),
    **dict.fromkeys(_MARKS, _Writer._marked),
    **dict.fromkeys(HEADINGS.split(", "), _Writer._heading),
    **dict.fromkeys(("code", "kbd", "samp", "tt"), _Writer._code),
    **dict.fromkeys(("pre", "listing", "xmp", "plaintext"), _Writer._pre),
    **dict.fromkeys(("ul", "ol", "menu", "dir"), _Writer._list),
    **dict.fromkeys((FORMULA, DISPLAYED_FORMULA), _Writer._formula),
    "a": _Writer._link,
    "blockquote": _Writer._quote,
    "br": _Writer._break,
    "hr": _Writer._rule,
    "img": _Writer._image,
    "input": _Writer._checkbox,
    "table": _Writer._table,
}
