"""Fits tables to Markdown's, whose cells are single lines."""

from __future__ import annotations

from selectolax.lexbor import LexborNode

from crawler.spider.markdown.tree import HEADINGS, holds, letters, remove

_MAX_SPAN = 50
_MAX_CELLS = 1_000_000  # once short rows are padded to the longest


def fit_tables(content: LexborNode) -> None:
    for name in ("colspan", "rowspan"):
        for cell in content.css(f"[{name}]"):
            span = (cell.attrs.get(name) or "").strip()[:9]
            cell.attrs[name] = str(min(int(span), _MAX_SPAN)) if span.isdecimal() else "1"
    for table in reversed(content.css("table")):
        groups = [part for part in table.iter() if part.tag in ("thead", "tbody", "tfoot")]
        rows = [row for group in groups for row in group.iter() if row.tag == "tr"]
        if _is_layout(table, rows):
            _dissolve(table, groups, rows)
        else:
            _move_code_out(table, rows)


def _is_layout(table: LexborNode, rows: list[LexborNode]) -> bool:
    width = max((sum(int(c.attrs.get("colspan") or 1) for c in r.iter()) for r in rows), default=0)
    if width * len(rows) > _MAX_CELLS or table.attrs.get("role") in ("presentation", "none"):
        return True
    if any(part.tag == "thead" for part in table.iter()):
        return False
    if any(holds(row, f"table, {HEADINGS}") for row in rows):
        return True
    return not holds(table, "th") and (len(rows) < 2 or width < 2 or holds(table, "pre, p + p, ul"))


def _dissolve(table: LexborNode, groups: list[LexborNode], rows: list[LexborNode]) -> None:
    """Leaves the content of its cells, as blocks."""
    cells = [cell for row in rows for cell in row.iter()]
    # The line numbers beside a block of code.
    if len(cells) == 2 and holds(cells[1], "pre") and letters(cells[0]).isdecimal():
        remove([cells.pop(0)])
    captions = [part for part in table.iter() if part.tag == "caption"]
    for cell in captions + cells:
        cell.insert_after(table.parser.create_node("p"))
    for node in (*captions, *cells, *rows, *groups, table):
        node.unwrap(delete_empty=True)


def _move_code_out(table: LexborNode, rows: list[LexborNode]) -> None:
    """Ends the table after each row with a block of code, and starts it again below the code."""
    if not holds(table, "pre"):
        return
    head = next((part.html or "" for part in table.iter() if part.tag == "thead"), "")
    pieces = [part.html or "" for part in table.iter() if part.tag == "caption"]
    pieces.insert(0, "<table>")
    for row in rows:
        blocks = row.css("pre")
        code = "".join(block.html or "" for block in blocks)
        remove(blocks)
        pieces.append(row.html or "")
        if code:
            pieces.append(f"</table>{code}" + ("" if row is rows[-1] else f"<table>{head}"))
    holder = table.parser.create_node("div")
    holder.inner_html = "".join(pieces)
    table.replace_with(holder)
