"""Tables, whose values stay under their own headings. A Markdown cell is one line, with no span."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from crawler.spider.markdown.tree import HEADINGS, holds, length
from crawler.spider.selector.readings import element_before

Row = list[LexborNode]
Grid = list[list[LexborNode | None]]  # a cell stands in each place that it spans

_GROUPS = {"thead": 0, "tbody": 1, "tfoot": 2}
_SPAN = re.compile(r"\s*\+?(\d{1,9})", re.ASCII)
_PLACES_A_CELL = 50  # a table with more empty room than this is no grid of values
_MAX_REPEATED = 200  # characters of a cell that is written in each place that it spans
_MAX_REPEATED_HEAD = 1000


class Cell(NamedTuple):
    line: str
    blocks: list[str]  # what no line can hold: code, and other tables


def has_values(table: LexborNode) -> bool:
    """False if it only places parts of the page side by side."""
    if table.attrs.get("role") in ("presentation", "none"):
        return False
    if any(part.tag == "thead" for part in table.iter()):
        return True
    rows = [_cells(row) for group in _groups(table) for row in group]
    cells, widths = [cell for row in rows for cell in row], set(map(len, rows))
    if any(cell.tag == "th" for cell in cells):
        return len(rows) > 1 or not any(holds(cell, f"table, {HEADINGS}") for cell in cells)
    if len(rows) < 2 or max(widths) < 2 or any(holds(cell, "table, h1") for cell in cells):
        return False
    is_regular = len(rows) > 2 and len(widths) == 1
    return is_regular or not holds(table, f"pre, p + p, ul, {HEADINGS}")


def grid_of(table: LexborNode) -> Grid | None:
    """None if it is no table of values."""
    if not has_values(table):
        return None
    groups = [[_cells(row) for row in group] for group in _groups(table)]
    shown = [[[c for c in row if "hidden" not in c.attrs] for row in group] for group in groups]
    grid = _laid_out(shown)
    # A cell that is not displayed takes no room, unless the columns match only if it does.
    if grid and _is_ragged(grid) and (whole := _laid_out(groups)) and not _is_ragged(whole):
        return whole
    return grid


def write_table(grid: Grid, read: Callable[[LexborNode], Cell]) -> Iterator[str]:
    """Its blocks. It ends after a row that holds code, and starts again below the code."""
    width = max(map(len, grid))
    if len(grid) > 2 and width > 1 and _is_one_cell(grid[0], width) and _is_head(grid[1]):
        assert grid[0][0]
        title = read(grid[0][0])
        yield from filter(None, [title.line and f"| {title.line} |\n| --- |", *title.blocks])
        grid = grid[1:]
    count = next((n for n, row in enumerate(grid) if not _is_head(row)), 1)
    if count > 1 and _is_one_cell(grid[count - 1], width):
        count -= 1  # the title of the first group of rows
    rows = list(_written(grid, width, read))
    columns = zip(*(lines for lines, _ in rows[:count]), strict=True)
    names = ["<br>".join(filter(None, dict.fromkeys(column))) for column in columns]
    rule, nameless = _line(["---"] * width), _line([""] * width)
    head = _line(names) if names else nameless
    lines, blocks = [head, rule], [block for _, held in rows[:count] for block in held]
    has_news = any(names)
    for cells, held in rows[count:]:
        if any(cells):
            lines.append(_line(cells))
            has_news = True
        if blocks := blocks + held:
            yield from ["\n".join(lines)] * has_news + blocks
            lines = [head if len(head) <= _MAX_REPEATED_HEAD else nameless, rule]
            blocks, has_news = [], False
    yield from ["\n".join(lines)] * has_news + blocks


def _written(
    grid: Grid, width: int, read: Callable[[LexborNode], Cell]
) -> Iterator[tuple[list[str], list[str]]]:
    known: dict[int, str] = {}
    for row in grid:
        lines, blocks = [""] * width, []
        for column, node in enumerate(row[:1] if _is_one_cell(row, width) else row):
            if node is None:
                continue
            if node.mem_id in known:
                lines[column] = known[node.mem_id]
                continue
            lines[column], held = read(node)
            blocks += held
            known[node.mem_id] = lines[column] if len(lines[column]) <= _MAX_REPEATED else ""
        yield lines, blocks


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _groups(table: LexborNode) -> list[list[LexborNode]]:
    groups = sorted(
        (part for part in table.iter() if part.tag in _GROUPS), key=lambda g: _GROUPS[g.tag or ""]
    )
    return [[row for row in group.iter() if row.tag == "tr"] for group in groups]


def _cells(row: LexborNode) -> Row:
    return [cell for cell in row.iter() if cell.tag in ("td", "th")]


def _laid_out(groups: list[list[Row]]) -> Grid | None:
    room = _PLACES_A_CELL * sum(len(row) + 1 for group in groups for row in group)
    grid: Grid = []
    height = sum(map(len, groups))
    # A colspan such as 100 is a common way to say all columns.
    widest = max([_PLACES_A_CELL, *(len(row) for group in groups for row in group)])
    for group in groups:
        places: Grid = [[] for _ in group]
        for top, row in enumerate(group):
            left = 0
            for cell in row:
                while left < len(places[top]) and places[top][left] is not None:
                    left += 1
                right = left + min(_span(cell, "colspan") or 1, widest)
                if right * height > room:
                    return None
                # A rowspan of 0 reaches to the end of its group, and none reaches further.
                for line in places[top : top + (_span(cell, "rowspan") or len(group))]:
                    line += [None] * (right - len(line))
                    line[left:right] = [cell] * (right - left)
                left = right
        grid += filter(None, places)
    return _trimmed(grid) or None


def _trimmed(grid: Grid) -> Grid:
    """Without the columns at the right in which no cell begins."""
    width = max(
        (n + 1 for row in grid for n, cell in enumerate(row) if not n or cell is not row[n - 1]),
        default=0,
    )
    return [row[:width] for row in grid]


def _span(cell: LexborNode, name: str) -> int:
    found = _SPAN.match(cell.attrs.get(name) or "")
    return int(found[1]) if found else 1


def _is_ragged(grid: Grid) -> bool:
    return len(set(map(len, grid))) > 1


def _is_one_cell(row: list[LexborNode | None], width: int) -> bool:
    return len(row) == width > 1 and all(cell is row[0] for cell in row)


def _is_head(row: list[LexborNode | None]) -> bool:
    cells = [cell for cell in row if cell is not None]
    group = cells[-1].parent and cells[-1].parent.parent
    if group is not None and group.tag == "thead":
        return True
    values = [cell for cell in cells if cell.tag == "td" and (length(cell) or holds(cell, "img"))]
    if values and any(cell.tag == "th" for cell in cells):
        return len(values) == 1 < len(cells) - 1 and values[0] is cells[0]
    if not values:
        return all(cell.tag == "th" for cell in cells[1:] or cells)
    # Without <th>, headings are written in bold.
    is_first = cells[0].parent is not None and element_before(cells[0].parent) is None
    return is_first and all(sum(map(length, c.css("b, strong"))) >= length(c) > 0 for c in values)
