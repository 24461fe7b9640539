"""Spells out, in the XML of an Office file, what its reader would pass over or misplace."""

from __future__ import annotations

import re

from lxml import etree
from lxml.etree import _Element as Element

from crawler.model.errors import Unreadable
from crawler.spider.markdown.documents.symbols import FONTS, UNKNOWN, is_private, symbol

# No text may hold these, which Unicode keeps for a program's own use.
MARKS = {"sup": ("\ufdd0", "\ufdd1"), "sub": ("\ufdd2", "\ufdd3")}
NEEDS_SPELLING = re.compile(
    rb"""vertAlign|rStyle|baseline=["']-?[1-9]|</f>(?!<v>[^<])|Symbol|Wingdings|formatCode"""
    rb"|[<:](?:body|ptCount)\b"
)

_SHIFTS = {"superscript": "sup", "subscript": "sub"}
_RAISED = 4  # half points
_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
_COLOUR = re.compile(r"\[(?:red|blue|green|magenta|cyan|yellow|color ?\d+)\]", re.IGNORECASE)
_PADDING = re.compile(r"_.|\\? ")
_MAX_POINTS = 100_000


def shifting_styles(styles: Element) -> dict[str, str]:
    return {
        _value(one, "styleId"): _value(one.find("{*}rPr/{*}vertAlign"))
        for one in styles.iter("{*}style")
    }


def spell_out(root: Element, styles: dict[str, str]) -> None:
    if "wordprocessingml" in root.tag:
        _unwrap(root)
        _spell_signs(root)
    for look in root.iter("{*}rPr"):
        _spell_look(look, styles)
    _show_formulas(root)
    _sign_negatives(root)
    _fill_series(root)


def _value(element: Element | None, name: str = "val") -> str:
    attributes = () if element is None else element.attrib.items()
    return next((value for key, value in attributes if key.rpartition("}")[2] == name), "")


def _number(text: str) -> int:
    return int(text) if re.fullmatch(r"-?[0-9]{1,9}", text) else 0


def _unwrap(root: Element) -> None:
    """Leaves the runs that Word shows, and takes rows out of their content controls."""
    if root.find(".//{*}altChunk") is not None:
        raise Unreadable("The file has a part in another format, which only Word would merge in")
    for mark in root.findall(".//{*}r/{*}rPr/{*}vanish"):
        if _value(mark) not in ("0", "false", "off"):
            etree.strip_elements(mark.getparent().getparent(), "{*}t", "{*}sym", "{*}noBreakHyphen")
    for ruby in root.findall(".//{*}r/{*}ruby"):
        for part in ruby.findall("{*}rubyBase//{*}t"):
            ruby.addprevious(part)
    for table in root.findall(".//{*}tbl"):
        while wrappers := table.findall("{*}sdt") + table.findall("{*}customXml"):
            for wrapper in wrappers:
                for inner in list(next(wrapper.iterfind("{*}sdtContent"), wrapper)):
                    wrapper.addprevious(inner)
                table.remove(wrapper)
    bodies = root.findall("{*}body")
    for further in bodies[1:]:
        bodies[0].extend(list(further))


def _spell_signs(root: Element) -> None:
    """Word has elements for these, and a hyphen that does not break is often a minus."""
    for sign in list(root.iter("{*}noBreakHyphen", "{*}sym")):
        space, _, name = sign.tag.partition("}")
        if "wordprocessingml" in space:
            code = _value(sign, "char")
            is_code = re.fullmatch(r"[0-9A-Fa-f]{1,4}", code)
            text = symbol(_value(sign, "font"), int(code, 16)) if is_code else UNKNOWN
            sign.clear()
            sign.tag, sign.text = f"{space}}}t", text if name == "sym" else "-"
            sign.set(_SPACE, "preserve")
            sign.set("spelled", "")


def _spell_look(look: Element, styles: dict[str, str]) -> None:
    font = _value(look.find("{*}rFonts"), "ascii") or _value(look.find("{*}latin"), "typeface")
    for_signs = font if font in FONTS else _value(look.find("{*}sym"), "typeface")
    tag = _shift(look, styles)
    for text in look.itersiblings("{*}t"):
        if for_signs in FONTS and text.get("spelled") is None:
            text.text = "".join(
                symbol(for_signs, code) if font in FONTS or is_private(code) else chr(code)
                for code in map(ord, text.text or "")
            )
        if tag:
            text.text = f"{MARKS[tag][0]}{text.text or ''}{MARKS[tag][1]}"


def _shift(look: Element, styles: dict[str, str]) -> str | None:
    if (baseline := look.get("baseline", "")).strip("0%"):
        return "sub" if baseline.startswith("-") else "sup"
    own = _value(look.find("{*}vertAlign"))
    if tag := _SHIFTS.get(own or styles.get(_value(look.find("{*}rStyle")), "")):
        return tag
    # A run that is moved by hand is raised only if the one before it is not.
    rise = _number(_value(look.find("{*}position")))
    before = next(look.getparent().itersiblings("{*}r", preceding=True), None)
    if abs(rise) < _RAISED or before is None:
        return None
    text = "".join(one.text or "" for one in before.iterfind("{*}t"))
    if _number(_value(before.find("{*}rPr/{*}position"))) == rise:
        return next((tag for tag, (_, end) in MARKS.items() if text.endswith(end)), None)
    return ("sup" if rise > 0 else "sub") if text else None


def _show_formulas(root: Element) -> None:
    """A formula that has never been calculated has no value to show."""
    for formula in list(root.iterfind("{*}sheetData/{*}row/{*}c/{*}f")):
        cell = formula.getparent()
        if formula.text and not cell.findtext("{*}v") and cell.get("t") != "str":
            space = cell.tag.removesuffix("c")
            cell[:] = []
            cell.set("t", "inlineStr")
            etree.SubElement(
                etree.SubElement(cell, f"{space}is"), f"{space}t"
            ).text = f"={formula.text}"


def _sign_negatives(root: Element) -> None:
    """A format such as `0;[Red]0` tells a loss from a gain only by its colour."""
    for one in root.iterfind("{*}numFmts/{*}numFmt"):
        parts = one.get("formatCode", "").split(";")
        if len(parts) > 1 and _COLOUR.search(parts[1]):
            gain, loss = (_COLOUR.sub("", part) for part in parts[:2])
            has_condition = re.search(r"\[[<>=]", gain + loss)
            if _PADDING.sub("", gain) == _PADDING.sub("", loss) and not has_condition:
                one.set("formatCode", ";".join([parts[0], f"-{loss}", *parts[2:]]))


def _fill_series(root: Element) -> None:
    """A chart leaves out its empty points, and the reader would move the later ones up."""
    for series in list(root.iter("{*}numCache", "{*}strCache", "{*}numLit", "{*}strLit")):
        points = {_number(one.get("idx", "")): one for one in series.findall("{*}pt")}
        if (last := max(points, default=0)) > _MAX_POINTS + len(points):
            raise Unreadable(f"The file has a chart with more than {_MAX_POINTS:,} empty points")
        space = series.tag.partition("}")[0]
        for index in range(last + 1) if points else ():
            if index in points:
                series.append(points[index])
            else:
                point = etree.SubElement(series, f"{space}}}pt", idx=str(index))
                etree.SubElement(point, f"{space}}}v").text = ""
