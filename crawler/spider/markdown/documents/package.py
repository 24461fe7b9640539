"""Checks that an Office file is whole, and prepares it for its reader."""

from __future__ import annotations

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from urllib.parse import unquote
from xml.parsers import expat

from lxml import etree

from crawler.model.errors import Unreadable
from crawler.spider.markdown.documents.spelling import NEEDS_SPELLING, shifting_styles, spell_out

MAX_UNPACKED = 500 * 2**20

_SHEET_DRAWING = re.compile(r"xl/drawings/[^/]+\.xml")
_CONTENT = ("/slide", "/worksheet", "/sharedStrings", "/footnotes", "/endnotes")


def prepared(body: bytes) -> tuple[bytes, str | None, list[str]]:
    """The file to read in its place, its title, and the lines of text boxes on its sheets."""
    try:
        parts = _unpacked(body)
        for name, data in parts.items():
            if name.endswith((".xml", ".rels")) and data:
                expat.ParserCreate().Parse(data, True)
            if name.endswith(".rels") and data:
                _check_targets(name, parts)
        styles = shifting_styles(_parse(parts.get("word/styles.xml") or b"<styles/>"))
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for name, data in parts.items():
                is_due = name.endswith(".xml") and NEEDS_SPELLING.search(data)
                archive.writestr(name, _spelled_out(data, styles) if is_due else data)
        about = parts.get("docProps/core.xml")
        title = _parse(about).findtext("{*}title") if about else None
        return file.getvalue(), title, [line for line in _text_boxes(parts) if line.strip()]
    except (zipfile.BadZipFile, zlib.error, EOFError, expat.ExpatError, etree.LxmlError) as error:
        raise Unreadable(f"The file is damaged or cut off: {error}") from None


def _unpacked(body: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(body)) as archive:
        entries = archive.infolist()
        if any(entry.flag_bits & 1 for entry in entries):
            raise Unreadable("The file is encrypted")
        if sum(entry.file_size for entry in entries) > MAX_UNPACKED:
            raise Unreadable(f"The file unpacks to more than the limit of {MAX_UNPACKED >> 20} MB")
        return {entry.filename: archive.read(entry) for entry in entries}


def _parse(data: bytes) -> etree._Element:
    return etree.fromstring(data, etree.XMLParser(resolve_entities=False, huge_tree=True))


def _check_targets(name: str, parts: dict[str, bytes]) -> None:
    folder = posixpath.dirname(posixpath.dirname(name))
    for link in _parse(parts[name]).iter("{*}Relationship"):
        if link.get("Type", "").endswith(_CONTENT) and link.get("TargetMode") != "External":
            path = posixpath.join("/", folder, unquote(link.get("Target", "")))
            path = posixpath.normpath(path).lstrip("/")
            if path not in parts and path.lower() not in map(str.lower, parts):
                raise Unreadable(f"The file is damaged: it lacks its part {path}")


def _spelled_out(data: bytes, styles: dict[str, str]) -> bytes:
    spell_out(root := _parse(data), styles)
    return bytes(etree.tostring(root, encoding="utf-8"))


def _text_boxes(parts: dict[str, bytes]) -> Iterator[str]:
    for name in sorted(filter(_SHEET_DRAWING.fullmatch, parts), key=lambda one: (len(one), one)):
        for shape in _parse(parts[name]).iter("{*}sp"):
            is_spare = next(shape.iterancestors("{*}Fallback"), None) is not None
            if not is_spare and shape.find("{*}nvSpPr/{*}cNvPr[@hidden='1']") is None:
                spell_out(shape, {})
                for line in shape.iterfind("{*}txBody/{*}p"):
                    texts = line.iter("{*}t", "{*}br")
                    yield "".join(
                        " " if one.tag.endswith("br") else one.text or "" for one in texts
                    )
