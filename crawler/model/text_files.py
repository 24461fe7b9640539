"""Opens a text file that a person saved, in whatever encoding their program chose."""

from __future__ import annotations

import contextlib
import io
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from crawler.model.charsets import html_encoding
from crawler.model.errors import UsageError

_SAMPLE = 2**20
_SKIPS_BOM = {"utf-8": "utf-8-sig", "utf-16-le": "utf-16", "utf-16-be": "utf-16"}
_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet's workbook or a ZIP file; save the sheet as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel workbook or a Word document; save it as CSV or as plain text",
    b"\x1f\x8b": "compressed with gzip; unpack it",
    b"{\\rtf": "rich text; save it as plain text",
}

log = logging.getLogger("crawler")


@contextlib.contextmanager
def open_text(path: Path, what: str) -> Iterator[TextIO]:
    """Line ends are left as they are. `what` names the kind of file in errors."""
    try:
        with io.BufferedReader(io.FileIO(path), _SAMPLE) as raw:
            sample = raw.peek()
            for start, kind in _NOT_TEXT.items():
                if sample.startswith(start):
                    raise UsageError(f"{path} is {kind}")
            # It is not HTML, so no tag in it may name the encoding.
            sample = sample.replace(b"<", b" ") + b"\n" * (len(sample) < _SAMPLE)
            encoding = html_encoding(sample)
            if encoding not in _SKIPS_BOM:
                log.info("%s is not UTF-8, so it is read as %s, which is a guess", path, encoding)
            with io.TextIOWrapper(raw, _SKIPS_BOM.get(encoding, encoding), newline="") as file:
                if b"\x00" in sample[:4] and not encoding.startswith("utf-16"):
                    raise UsageError(f"{path} is not text that can be read; save it as UTF-8")
                yield file
    except OSError as error:
        raise UsageError(f"cannot read {what} {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not all in one encoding; save it as UTF-8") from None
