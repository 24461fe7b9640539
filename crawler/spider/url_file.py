"""Streams the rows of a list of URLs: plain text, or CSV as a spreadsheet saves it."""

from __future__ import annotations

import csv
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from crawler.model.errors import UsageError
from crawler.model.text_files import open_text

MAX_LINE = 131_072

BARE_HOST = re.compile(
    r"(([\w-]+\.)+([^\W\d_]{2,}|xn--[\w-]+)\.?|\d+(\.\d+){3}|localhost|\[[\da-f:]+\])"
    r"(?P<port>:\d+)?([/?#].*)?",
    re.IGNORECASE,
)

_TOP = 100  # lines, from which the layout is told, and which are checked before any is used
_URL = re.compile(r"\w+:/+\S.*")
_BLANK = re.compile(r'[\s;,"]*($|#(?![\t;,])|```)')
_COMMENT = re.compile(r"\s+(#|//\s).*")
_JSON = re.compile(r'\s*[\[{]\s*(["\'\[{]|$)')
_NO_NAME = re.compile(r"[\W\d_]*|#?n/?a|none|null|nan|tb[acd]|unknown", re.IGNORECASE)
_SECOND_URL = re.compile(r"^[^?]*[,;|]https?://|\s\W*(https?://|www\.)", re.IGNORECASE)
# In a plain list, only a file's name is trusted to have spaces.
_MORE_TEXT = re.compile(r"\t|[,;] |^[^/]*\s|\s(?!.*\.\w{2,4}$)")

log = logging.getLogger("crawler")


class UrlRow(NamedTuple):
    line: int
    url: str  # empty if its cell is
    fields: dict[str, str]  # the other columns


class _Layout(NamedTuple):
    first: int  # the index of the first line of data
    names: list[str]  # one for each column; empty if the list has no header
    column: int = 0
    separator: str | None = None  # None for one URL a line


def read_rows(path: Path, column: str | None = None) -> Iterator[UrlRow]:
    with open_text(path, "the URL list") as file:
        lines = _lines(file, path)
        top = list(itertools.islice(lines, _TOP))
        layout = _layout(top, path, column)
        if titles := sum(not _BLANK.match(x) for x in top[: layout.first - any(layout.names)]):
            log.info("%s: %d line(s) at the top are taken for a title", path, titles)
        read = _table_rows if layout.separator else _plain_rows
        rows = read(itertools.chain(top[layout.first :], lines), layout, path)
        for row in itertools.chain(list(itertools.islice(rows, _TOP)), rows):
            if not row.url:
                log.warning("%s:%d: this row has no URL", path, row.line)
            yield row


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    while line := file.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise UsageError(f"{path} has a line of over {MAX_LINE:,} characters")
        yield line


def _layout(top: list[str], path: Path, column: str | None) -> _Layout:
    """The first line that names the column of URLs, or holds one, decides."""
    wanted = [column.strip().lower()] if column else ["url", "urls", "link", "links"]
    for index, line in enumerate(top):
        if _BLANK.match(line):
            continue
        if _JSON.match(line):
            raise UsageError(f"{path} is JSON; write one URL a line, or a table as CSV")
        separator = max("\t;,", key=lambda mark: len(_cells(line, mark)))
        cells = _cells(line, separator)
        if any(map(_is_address, cells)):
            if not column:
                return _by_content(top, index, separator, path)
        elif named := [at for at, cell in enumerate(cells) if cell.lower() in wanted]:
            is_alone = named == [0] and not any(cells[1:])
            return _Layout(index + 1, cells, named[0], None if is_alone else separator)
    what = f'no column "{column}"' if column else 'no URL and no "url" column'
    raise UsageError(f"{path} has {what} in its first {_TOP} lines")


def _by_content(top: list[str], index: int, separator: str, path: Path) -> _Layout:
    """The layout of a list that does not name its column. Line `index` is the first with a URL."""
    rows = [[] if _BLANK.match(line) else _cells(line, separator) for line in top]
    width, columns = len(rows[index]), _url_columns(rows[index:])
    is_table = width > 1 and path.suffix.lower() in (".csv", ".tsv")
    # In other files, the separator may be part of a URL, unless every row has as many.
    has_columns = is_table or all(len(row) == width for row in rows[index:] if row)
    # Rows without a URL may come between the header and that line, and a title before both.
    for number, names in enumerate(rows[:index] if has_columns and len(columns) == 1 else ()):
        is_as_wide = len(names) == width > columns[0] and sum(map(bool, names)) > 1
        if is_as_wide and not _NO_NAME.fullmatch(names[columns[0]]):
            return _Layout(number + 1, names, columns[0], separator)
    if _is_address(rows[index][0]) and not (is_table and any(rows[index][1:])):
        return _Layout(index, [""] * width, 0, separator if is_table else None)
    raise UsageError(
        f"{path}:{index + 1}: this row has several columns; name the one with the URLs "
        '"url" in a header, or give its name as `column`'
    )


def _url_columns(rows: list[list[str]]) -> list[int]:
    """A name such as Booking.com looks like a host, so whole URLs count first."""
    cells = [(at, cell) for row in rows for at, cell in enumerate(row)]
    if whole := {at for at, cell in cells if _URL.match(cell)}:
        return list(whole)
    hosts = Counter(at for at, cell in cells if BARE_HOST.fullmatch(cell))
    return [at for at, count in hosts.items() if 2 * count > max(hosts.values())]


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _is_address(text: str) -> bool:
    """Whether it begins with a URL or a host."""
    return bool(_URL.match(text) or BARE_HOST.fullmatch(_COMMENT.sub("", text)))


def _plain_rows(lines: Iterable[str], layout: _Layout, path: Path) -> Iterator[UrlRow]:
    for number, line in enumerate(lines, layout.first + 1):
        if not _BLANK.match(line):
            url = _COMMENT.sub("", line).strip().rstrip(" \t;,").strip('"').strip()
            if _MORE_TEXT.search(url) and _is_address(url.split()[0].rstrip('",;')):
                raise UsageError(
                    f"{path}:{number}: this row has several columns, or more than a URL; add a "
                    'header that names one "url", begin a comment with #, or write a space as %20'
                )
            yield UrlRow(number, _one_url(url, path, number), {})


def _table_rows(lines: Iterable[str], layout: _Layout, path: Path) -> Iterator[UrlRow]:
    names, separator = layout.names, layout.separator or ","
    others = [at for at, name in enumerate(names) if name and at != layout.column]
    trimmed = (re.sub(r'(?<=") +(?=[\t;,]|\s*$)', "", line) for line in lines)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            number, cells = layout.first + reader.line_num, [cell.strip() for cell in row]
            if any(cells[len(names) :]):
                raise UsageError(
                    f"{path}:{number}: this row has more columns than the header; put quotes "
                    f"around a cell that holds {separator!r}"
                )
            if any(cells[1:]) or not _BLANK.match("".join(cells)):
                cells += [""] * (len(names) - len(cells))
                url = _one_url(_COMMENT.sub("", cells[layout.column]), path, number)
                yield UrlRow(number, url, {names[at]: cells[at] for at in others})
    except csv.Error as error:
        raise UsageError(f"{path} is not valid CSV: {error}; is a quote left open?") from None


def _one_url(text: str, path: Path, number: int) -> str:
    if _SECOND_URL.search(text) and _URL.match(text):
        raise UsageError(f"{path}:{number}: this row has several URLs; give each a row of its own")
    return text
