"""Word, Excel and PowerPoint files, which anydoc reads."""

from __future__ import annotations

from html import escape

import anydoc

from crawler.model.errors import Unreadable
from crawler.spider.markdown.documents.document import Document, from_markup
from crawler.spider.markdown.documents.kinds import OLE
from crawler.spider.markdown.documents.package import prepared
from crawler.spider.markdown.documents.spelling import MARKS
from crawler.spider.selector.readings import DISPLAYED_FORMULA, FORMULA

_LIST_TYPES = {"lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}
_STYLES = {"code": "code", "strike": "del", "italic": "i", "bold": "b"}


def read_office(body: bytes) -> Document:
    if body.startswith(OLE):
        if "EncryptedPackage".encode("utf-16-le") in body:
            raise Unreadable("The file is encrypted")
        raise Unreadable("The file has Office's old format; only DOCX, XLSX and PPTX are read")
    body, title, boxes = prepared(body)
    try:
        # Unlike the library's calls that give Markdown, this one has no way to upload the file.
        document = anydoc.to_document(body)
    except anydoc.ResourceLimitError as error:
        raise Unreadable(f"The file is past a limit of its reader: {error}") from None
    except anydoc.ConvertError as error:
        raise Unreadable(f"The file is damaged: {error}") from None
    markup = _Markup(document).whole()
    if boxes:
        markup += "<hr><p>[Text boxes]" + "".join(f"<p>{escape(line)}" for line in boxes)
    for tag, (start, end) in MARKS.items():
        markup = markup.replace(end + start, "")
        markup = markup.replace(start, f"<{tag}>").replace(end, f"</{tag}>")
    return from_markup(markup, title)


class _Markup:
    def __init__(self, document: anydoc.Document) -> None:
        self._document = document
        self._notes = {note.id: number for number, note in enumerate(document.notes, 1)}

    def whole(self) -> str:
        notes = "".join(f"<li>{self._blocks(note.blocks)}</li>" for note in self._document.notes)
        return self._blocks(self._document.blocks) + (notes and f"<hr><ol>{notes}</ol>")

    def _blocks(self, blocks: list[anydoc.Block] | None) -> str:
        return "".join(map(self._block, blocks or ()))

    def _block(self, block: anydoc.Block) -> str:
        if items := block.list:
            return self._list(items)
        if table := block.table:
            return self._table(table)
        match block.kind:
            case "block_quote":
                return f"<blockquote>{self._blocks(block.blocks)}</blockquote>"
            case "code_block":
                return f"<pre>{escape(block.text or '')}</pre>"
            case "math":
                return f"<{DISPLAYED_FORMULA}>{escape(block.text or '')}</{DISPLAYED_FORMULA}>"
            case "rule":
                return "<hr>"
        tag = f"h{block.level}" if block.kind == "heading" else "p"
        return f"<{tag}>{self._inlines(block.content)}</{tag}>"

    def _list(self, given: anydoc.List) -> str:
        items = [(item.marker_label, self._blocks(item.blocks)) for item in given.items]
        if given.marker == "bullet" or any(label for label, _ in items):
            # A label such as "1.2(a)" is part of the text, which refers to it.
            labelled = (
                text.replace(">", f">{escape(label)} ", 1) if label else text
                for label, text in items
            )
            return f"<ul><li>{'<li>'.join(labelled)}</ul>"
        kind = _LIST_TYPES.get(given.marker, "1")
        return f"<ol start={given.start} type={kind}><li>{'<li>'.join(t for _, t in items)}</ol>"

    def _table(self, table: anydoc.Table) -> str:
        rows, heads = [], table.header_rows
        for number, row in enumerate(table.grid):
            tag = "th" if number < heads else "td"
            rows.append("<tr>")
            for cell in filter(None, (slot.cell for slot in row)):
                spans = f"colspan={cell.col_span} rowspan={cell.row_span}"
                rows.append(f"<{tag} {spans}>{self._blocks(cell.blocks)}")
        # A table with a head is never taken for layout.
        start = "<table><thead></thead>" if table.kind == "data" else "<table role=none>"
        return f"{start}{''.join(rows)}</table>"

    def _inlines(self, parts: list[anydoc.Inline] | None) -> str:
        return "".join(map(self._inline, parts or ()))

    def _inline(self, part: anydoc.Inline) -> str:
        text = escape(part.text or "")
        match part.kind:
            case "link":
                text, target = self._inlines(part.content), part.target
                is_web = target and target.kind == "external"
                return f'<a href="{escape(target.value)}">{text}</a>' if target and is_web else text
            case "note_ref":
                return f"<sup>{self._notes.get(part.note_id or '', '')}</sup>"
            case "line_break":
                return "<br>"
            case "math":
                return f"<{FORMULA}>{text}</{FORMULA}>"
            case "checkbox":
                return "[x] " if part.checked else "[ ] "
        for name, tag in _STYLES.items():
            if getattr(part.style, name, False):
                text = f"<{tag}>{text}</{tag}>"
        return text
