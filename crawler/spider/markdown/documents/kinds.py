"""Tells documents from other answers, by their type, and by their content if that says nothing."""

from __future__ import annotations

import codecs
import re
from collections.abc import Mapping
from typing import Literal

from crawler.spider.response import media_type

Kind = Literal["pdf", "office", "text"]

MAX_SIZE = 50 * 2**20
OLE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"  # holds an encrypted Office file, or an old one

_OPEN_XML = "application/vnd.openxmlformats-officedocument"
_TYPES: dict[str, Kind] = {
    "application/pdf": "pdf",
    "application/x-pdf": "pdf",
    f"{_OPEN_XML}.wordprocessingml.document": "office",
    f"{_OPEN_XML}.spreadsheetml.sheet": "office",
    f"{_OPEN_XML}.presentationml.presentation": "office",
    f"{_OPEN_XML}.presentationml.slideshow": "office",
    "text/plain": "text",
    "text/markdown": "text",
    "text/x-markdown": "text",
}
# Servers give these to any file, or to any whose name looks like Office's.
_VAGUE_TYPE = re.compile(
    r"|\*/\*|\w+/(?:octet-stream|unknown|binary|(?:x-|force-)?download|(?:x-)?zip(?:-compressed)?"
    r"|msword|vnd\.ms-(?:word|excel|powerpoint).*)"
)
_NAMED = re.compile(r"filename\*?=[^;]*\.(\w+)\W*(?:;|$)", re.IGNORECASE)
_ENDINGS = re.compile(r"pdf|(?:doc|xls|pp[ts])[xm]?|txt|md|markdown", re.IGNORECASE)
_OFFICE_PARTS = re.compile(
    rb"PK(?:\x03\x04.{26}|\x01\x02.{42})(?:word/document|xl/workbook|ppt/presentation)\d*\.xml",
    re.DOTALL,
)
_OFFICE_STREAMS = ("EncryptedPackage", "WordDocument", "Workbook", "PowerPoint Document")
_BINARY = re.compile(rb"[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")
_HEAD = 1024
_ZIP_ENDS = 2**20  # bytes at each end, where an archive names its parts


def may_be_document(headers: Mapping[str, str]) -> bool:
    """Whether its body is worth fetching."""
    kind, size = media_type(headers), headers.get("Content-Length", "")
    if kind in _TYPES:
        return True
    named = _NAMED.search(headers.get("Content-Disposition", ""))
    if not _VAGUE_TYPE.fullmatch(kind) or (named and not _ENDINGS.fullmatch(named[1])):
        return False
    return bool(named) or not (size.isdecimal() and int(size[:18]) > MAX_SIZE)


def kind_of(headers: Mapping[str, str], body: bytes) -> Kind | None:
    name = media_type(headers)
    declared = _TYPES.get(name)
    if not declared and not _VAGUE_TYPE.fullmatch(name):
        return None
    head = body[:_HEAD]
    if head.lstrip().startswith(b"%PDF-"):
        return "pdf"
    if head.startswith(b"PK\x03\x04") and _OFFICE_PARTS.search(
        body[:_ZIP_ENDS] + body[-_ZIP_ENDS:]
    ):
        return "office"
    if head.startswith(OLE) and any(one.encode("utf-16-le") in body for one in _OFFICE_STREAMS):
        return "office"
    is_text = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or (
        not _BINARY.search(head) or "utf-16" in headers.get("Content-Type", "").lower()
    )
    if declared:
        return declared if declared != "text" or is_text else None
    is_markup = head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<")
    return "text" if is_text and head and not is_markup else None
