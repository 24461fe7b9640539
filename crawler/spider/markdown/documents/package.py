"""Checks that an Office file is whole, and spells out in it what its reader would pass over."""

from __future__ import annotations

import io
import posixpath
import re
import zipfile
import zlib
from urllib.parse import unquote
from xml.parsers import expat

from lxml import etree

from crawler.model.errors import Unreadable

MAX_UNPACKED = 500 * 2**20
# No text may hold these, which Unicode keeps for a program's own use.
MARKS = {"sup": ("\ufdd0", "\ufdd1"), "sub": ("\ufdd2", "\ufdd3")}

_SHIFTS = {"superscript": "sup", "subscript": "sub"}
_NEEDS_SPELLING = re.compile(rb"""vertAlign|rStyle|baseline=["']-?[1-9]|</f>(?!<v>[^<])""")
_CONTENT = ("/slide", "/worksheet", "/sharedStrings", "/footnotes", "/endnotes")


def prepared(body: bytes) -> tuple[bytes, str | None]:
    """The file to read in its place, and its title."""
    try:
        parts = _unpacked(body)
        for name, data in parts.items():
            if name.endswith((".xml", ".rels")) and data:
                expat.ParserCreate().Parse(data, True)
            if name.endswith(".rels") and data:
                _check_targets(name, parts)
        styles = _shifting_styles(parts.get("word/styles.xml"))
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for name, data in parts.items():
                is_due = name.endswith(".xml") and _NEEDS_SPELLING.search(data)
                archive.writestr(name, _spelled_out(data, styles) if is_due else data)
        about = parts.get("docProps/core.xml")
        return file.getvalue(), _parse(about).findtext("{*}title") if about else None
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


def _value(element: etree._Element | None, name: str = "val") -> str:
    attributes = () if element is None else element.attrib.items()
    return next((value for key, value in attributes if key.rpartition("}")[2] == name), "")


def _shifting_styles(data: bytes | None) -> dict[str, str]:
    styles = _parse(data).iter("{*}style") if data else ()
    return {_value(one, "styleId"): _value(one.find("{*}rPr/{*}vertAlign")) for one in styles}


def _spelled_out(data: bytes, styles: dict[str, str]) -> bytes:
    root = _parse(data)
    for look in root.iter("{*}rPr"):
        if tag := _shift(look, styles):
            for text in look.itersiblings("{*}t"):
                text.text = f"{MARKS[tag][0]}{text.text or ''}{MARKS[tag][1]}"
    # A formula that has never been calculated has no value to show.
    for formula in list(root.iterfind("{*}sheetData/{*}row/{*}c/{*}f")):
        cell = formula.getparent()
        if formula.text and not cell.findtext("{*}v") and cell.get("t") != "str":
            space = cell.tag.removesuffix("c")
            cell[:] = []
            cell.set("t", "inlineStr")
            etree.SubElement(
                etree.SubElement(cell, f"{space}is"), f"{space}t"
            ).text = f"={formula.text}"
    return bytes(etree.tostring(root, encoding="utf-8"))


def _shift(look: etree._Element, styles: dict[str, str]) -> str | None:
    if (baseline := look.get("baseline", "")).strip("0%"):
        return "sub" if baseline.startswith("-") else "sup"
    own = _value(look.find("{*}vertAlign"))
    return _SHIFTS.get(own or styles.get(_value(look.find("{*}rStyle")), ""))
