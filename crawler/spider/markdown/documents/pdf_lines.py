"""From the letters of a PDF's page to its lines. They stay in the order of the file."""

from __future__ import annotations

from collections import Counter
from html import escape
from itertools import groupby
from typing import NamedTuple

HYPHEN = "\x02"  # at the end of a line, where it may or may not belong to the word

# In units of the font's size.
_SAME_LINE = 0.55
_COLUMN_GAP = 1.2
_SMALL = 0.85
_RAISED, _LOWERED = 0.2, -0.1


class Letter(NamedTuple):
    text: str
    left: float
    right: float
    base: float
    size: float  # 0 for white space, which has no place
    is_code: bool


class Span(NamedTuple):
    left: float
    right: float
    markup: str


class Line(NamedTuple):
    spans: list[Span]  # with wide gaps between them, as between the cells of a row
    base: float
    size: float
    length: int
    code: str | None  # with its spacing, if all of it is in a font for code

    @property
    def markup(self) -> str:
        return " ".join(span.markup for span in self.spans)

    @property
    def left(self) -> float:
        return self.spans[0].left

    @property
    def right(self) -> float:
        return self.spans[-1].right


def lines_of(letters: list[Letter]) -> list[Line]:
    rows: list[list[Letter]] = []
    last = largest = None
    for letter in letters:
        if letter.size:
            if last is None or largest is None or _starts_a_line(letter, last, largest, rows[-1]):
                rows.append([])
                largest = letter
            last, largest = letter, letter if letter.size > largest.size else largest
        if rows:
            rows[-1].append(letter)
    return list(map(_line, rows))


def _starts_a_line(letter: Letter, last: Letter, largest: Letter, row: list[Letter]) -> bool:
    if row[-1].size and last.text != HYPHEN and abs(letter.base - last.base) < last.size:
        return False  # within a word
    return abs(letter.base - largest.base) > _SAME_LINE * max(letter.size, largest.size)


def _line(row: list[Letter]) -> Line:
    shown = [letter for letter in row if letter.size]
    sizes = Counter(letter.size for letter in shown)
    # In 10^-12, the small letters are the most.
    enough = min(len(shown) / 4, 12, max(sizes.values()))
    size = max(one for one, count in sizes.items() if count >= enough)
    base = next(letter.base for letter in shown if letter.size == size)
    groups: list[list[Letter]] = [[]]
    right = shown[0].left
    for letter in row:
        if letter.size:
            if letter.left - right > _COLUMN_GAP * size and not groups[-1][-1].size:
                groups.append([])
            right = letter.right
        groups[-1].append(letter)
    spans = [_span(group, size, base) for group in groups]
    is_code = all(letter.is_code and not _shift(letter, size, base) for letter in shown)
    return Line(spans, base, size, len(shown), _spaced(row) if is_code else None)


def _span(letters: list[Letter], size: float, base: float) -> Span:
    parts = []
    for tag, run in groupby(letters, lambda letter: _shift(letter, size, base)):
        text = escape("".join(letter.text for letter in run))
        parts.append(f"<{tag}>{text}</{tag}>" if tag else text)
    shown = [letter for letter in letters if letter.size]
    left, right = min(one.left for one in shown), max(one.right for one in shown)
    return Span(left, right, " ".join("".join(parts).split()))


def _shift(letter: Letter, size: float, base: float) -> str:
    if not 0 < letter.size < _SMALL * size:
        return ""
    rise = (letter.base - base) / size
    return "sup" if rise > _RAISED else "sub" if rise < _LOWERED else ""


def _spaced(row: list[Letter]) -> str:
    parts, last, has_gap = [], row[0], False
    for letter in row:
        if letter.size:
            if has_gap:
                steps = (letter.left - last.left) / max(last.right - last.left, 1)
                parts.append(" " * min(max(1, round(steps) - 1), 200))
            parts.append(letter.text)
            last = letter
        has_gap = not letter.size
    return "".join(parts)
