"""Streams the rows of a list of URLs: plain text, or CSV as a spreadsheet saves it."""

from __future__ import annotations

import csv
import itertools
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TextIO

from crawler.model.errors import UsageError

MAX_LINE = 131_072

_TOP = 100  # lines, within which the header or the first URL must come
_SEPARATORS = "\t;,"
_COLUMN_NAMES = ("url", "urls", "link", "links")
_ADDRESS = re.compile(
    r"\w+:/+\S.*|[\w-]+(\.[\w-]+)*\.([a-z]{2,}|\d+\.\d+\.\d+)([/:]\S*)?", re.IGNORECASE
)
_NEEDS_HEADER = 'this row has several columns; add a header that names one of them "url"'

log = logging.getLogger("crawler")


class UrlRow(NamedTuple):
    line: int
    url: str  # empty if its cell is
    fields: dict[str, str]  # the other columns


@dataclass
class _Layout:
    first: int  # the index of the first line of data
    separator: str | None = None  # None for one URL a line
    column: int = 0
    names: list[str] | None = None


def read_rows(path: Path, column: str | None = None) -> Iterator[UrlRow]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = _lines(file, path)
            top = list(itertools.islice(lines, _TOP))
            layout = _find_layout(top, path, column)
            if above := sum(
                not _is_blank(line) for line in top[: layout.first - bool(layout.names)]
            ):
                log.info("%s: %d line(s) at the top are taken for a title", path, above)
            for row in _rows(itertools.chain(top[layout.first :], lines), layout, path):
                if not row.url:
                    log.warning("%s:%d: this row has no URL", path, row.line)
                yield row
    except OSError as error:
        raise UsageError(f"cannot read the URL list {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except csv.Error as error:
        raise UsageError(f"{path} is not valid CSV: {error}; is a quote left open?") from None


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    while line := file.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise UsageError(f"{path} has a line of over {MAX_LINE:,} characters")
        yield line


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _find_layout(top: list[str], path: Path, column: str | None) -> _Layout:
    wanted = (column.strip().lower(),) if column else _COLUMN_NAMES
    is_table = path.suffix.lower() in (".csv", ".tsv")
    above = ""
    for index, line in enumerate(top):
        if _is_blank(line):
            continue
        separator = max(_SEPARATORS, key=lambda mark: len(_cells(line, mark)))
        cells = _cells(line, separator)
        found = [at for at, cell in enumerate(cells) if _ADDRESS.fullmatch(cell)]
        named = [at for at, cell in enumerate(cells) if cell.lower() in wanted]
        if named and not found:
            is_alone = len(list(filter(None, cells))) == 1 and named[0] == 0
            return _Layout(index + 1, None if is_alone else separator, named[0], cells)
        if found and not column:
            if found[0] == 0 and not (is_table and cells[1:]):
                return _Layout(index)
            if found[0] == 0 and not any(cells[1:]):
                return _Layout(index, separator, 0, [""] * len(cells))
            if len(found) == 1 and len(names := _cells(above, separator)) == len(cells):
                return _Layout(index, separator, found[0], names)
            raise UsageError(f"{path}:{index + 1}: {_NEEDS_HEADER}")
        above = line
    what = f'no column "{column}"' if column else 'no URL and no "url" column'
    raise UsageError(f"{path} has {what} in its first {_TOP} lines")


def _is_blank(line: str) -> bool:
    text = line.strip().strip(' \t;,"')
    is_comment = text.startswith("#") and text[1:2] not in tuple(_SEPARATORS)
    return not text or is_comment or text.startswith("```")


def _rows(lines: Iterator[str], layout: _Layout, path: Path) -> Iterator[UrlRow]:
    if layout.separator is None:
        for number, line in enumerate(lines, layout.first + 1):
            if not _is_blank(line):
                url = line.strip().rstrip(" \t;,").strip('"').strip()
                if "\t" in url:
                    raise UsageError(f"{path}:{number}: {_NEEDS_HEADER}")
                yield UrlRow(number, url, {})
        return
    names = layout.names or []
    trimmed = (re.sub(r'(?<=") +(?=[\t;,]|\s*$)', "", line) for line in lines)
    reader = csv.reader(trimmed, delimiter=layout.separator, skipinitialspace=True, strict=True)
    for row in reader:
        number, cells = layout.first + reader.line_num, [cell.strip() for cell in row]
        if any(cells[len(names) :]):
            raise UsageError(
                f"{path}:{number}: this row has more columns than the header; put quotes around "
                f"a cell that holds {layout.separator!r}"
            )
        if any(cells[1:]) or not _is_blank("".join(cells)):
            cells += [""] * (len(names) - len(cells))
            others = (at for at, name in enumerate(names) if name and at != layout.column)
            yield UrlRow(number, cells[layout.column], {names[at]: cells[at] for at in others})
