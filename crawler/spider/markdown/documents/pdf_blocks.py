"""From the lines of a PDF to HTML: headings, paragraphs, lists, code and tables."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from html import escape
from itertools import groupby, pairwise

from crawler.spider.markdown.documents.pdf_lines import HYPHEN, Line

_LARGE = 1.15  # times the size of most text
_PARAGRAPH_GAP = 1.2  # times the usual step from line to line
_MAX_HEADING = 200  # letters
_FULL_LINE = 0.85  # of the width of its paragraph
_MIN_WRAPPED = 25  # letters of a line that goes on in the next
_BULLET = re.compile("[•◦▪●‣\uf0b7] *")
_LABEL = re.compile(rf"{_BULLET.pattern}|\(?\w{{1,3}}[.)]$")
_WORD = re.compile(r"\w+")
_BROKEN_WORD = re.compile(rf"\b(\w*+){HYPHEN}(?: |<br>)?(\w*)")


def markup_of(pages: list[list[Line] | None]) -> str:
    sizes: Counter[float] = Counter()
    steps: Counter[float] = Counter()
    for lines in filter(None, pages):
        for line in lines:
            sizes[line.size] += line.length
        steps.update(round((a.base - b.base) / b.size, 1) for a, b in pairwise(lines))
    usual = max(sizes, key=sizes.__getitem__, default=0)
    large = sorted((size for size in sizes if size > _LARGE * usual), reverse=True)
    step = max((one for one in steps if 0.9 < one < 2.5), key=steps.__getitem__, default=1.2)
    parts = []
    for number, page in enumerate(pages, 1):
        if page is None:
            parts.append(f"<p>[Page {number} is an image, without text.]</p>")
        else:
            parts += _blocks(page, large, step)
    markup = "".join(parts).replace("</ul><ul>", "")
    # PDFium gives a letter outside the basic plane in two halves.
    markup = markup.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return _without_hyphens(markup)


def _blocks(lines: list[Line], large: list[float], step: float) -> Iterator[str]:
    def kind(line: Line) -> str:
        if line.size in large:
            return "text"
        if line.code is not None:
            return "code"
        has_cells = len(line.spans) > 1 + bool(_LABEL.match(line.spans[0].markup))
        return "row" if has_cells else "text"

    for name, group in groupby(lines, kind):
        run = list(group)
        if name == "code":
            yield _code(run, step)
        elif name == "row" and (table := _table(run)):
            yield table
        else:
            yield from (_paragraph(one, large) for one in _paragraphs(run, step))


def _paragraphs(lines: list[Line], step: float) -> Iterator[list[Line]]:
    run = lines[:1]
    for above, line in pairwise(lines):
        goes_on = 0 < above.base - line.base <= _PARAGRAPH_GAP * step * line.size
        if not goes_on or abs(line.size - above.size) > 1 or _BULLET.match(line.markup):
            yield run
            run = []
        run.append(line)
    yield run


def _paragraph(lines: list[Line], large: list[float]) -> str:
    if lines[0].size in large and sum(line.length for line in lines) <= _MAX_HEADING:
        level = min(large.index(lines[0].size) + 1, 6)
        return f"<h{level}>{' '.join(line.markup for line in lines)}</h{level}>"
    left, right = min(line.left for line in lines), max(line.right for line in lines)
    text = lines[0].markup
    for above, line in pairwise(lines):
        is_full = above.right - left > _FULL_LINE * (right - left) and above.length > _MIN_WRAPPED
        is_wrapped = is_full and len(line.spans) == 1 and not above.markup[-1].isdigit()
        text += f"{' ' if is_wrapped else '<br>'}{line.markup}"
    bullet = _BULLET.match(text)
    return f"<ul><li>{text[bullet.end() :]}</ul>" if bullet else f"<p>{text}</p>"


def _code(lines: list[Line], step: float) -> str:
    margin, rows = min(line.left for line in lines), []
    for above, line in zip([lines[0], *lines], lines, strict=False):
        if above.base - line.base > 1.5 * step * line.size:
            rows.append("")
        code = line.code or ""
        width = max((line.right - line.left) / len(code), 1)
        rows.append(" " * min(round((line.left - margin) / width), 200) + code)
    text = escape("\n".join(rows)).replace(HYPHEN, "-")
    return f"<pre>{text}</pre>"


def _table(rows: list[Line]) -> str | None:
    """Columns are parted by the gaps that all rows have. None if two cells would share one."""
    starts: list[float] = []
    reach = float("-inf")
    for span in sorted(span for row in rows for span in row.spans):
        if span.left > reach:
            starts.append(span.left)
        reach = max(reach, span.right)
    lines = []
    for row in rows:
        cells = {bisect_right(starts, span.left) - 1: span.markup for span in row.spans}
        if len(cells) < len(row.spans) or len(rows) < 2:
            return None
        lines.append("".join(f"<td>{cells.get(column, '')}" for column in range(len(starts))))
    return f"<table><tr>{'<tr>'.join(lines)}</table>"


def _without_hyphens(markup: str) -> str:
    """Joins a word that a line's end has broken, if the file has that word elsewhere."""
    known = set(_WORD.findall(markup.lower()))

    def mended(found: re.Match[str]) -> str:
        word = found[1] + found[2]
        is_one = found[1] and found[2] and word.isalpha() and word.lower() in known
        return word if is_one else f"{found[1]}-{found[2]}"

    return _BROKEN_WORD.sub(mended, markup).replace(HYPHEN, "-") if HYPHEN in markup else markup
