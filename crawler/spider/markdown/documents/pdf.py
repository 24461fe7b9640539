"""PDF files, which PDFium reads. It passes over damage in silence, so that is looked for here."""

from __future__ import annotations

import ctypes
import math
import re
import zlib
from collections.abc import Iterator

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from crawler.model.errors import Unreadable
from crawler.spider.markdown.documents.document import Document, from_markup
from crawler.spider.markdown.documents.pdf_blocks import markup_of
from crawler.spider.markdown.documents.pdf_lines import HYPHEN, Letter, Line, lines_of
from crawler.spider.markdown.documents.symbols import TEX_T1, UNKNOWN

MAX_PAGES = 2000

_MAX_PICTURES = 0.2  # the share of pages that may have no text, as a cover or a plate has none
_MAX_UNKNOWN = 0.1  # the share of letters for which the fonts may name no character
_STAMP = 30  # letters; a scanned page may have its number as text
_OT1_LIGATURES = frozenset("\x0b\x0c\x0e\x0f")  # of TeX's older encoding
_T1_SIGN = re.compile("[\x1b-\x1f][a-z]|[a-z][\x1b-\x1f]|\x10[^\x10]+\x11")  # a ligature, or quotes
_PACKED = re.compile(
    rb"/Filter\s*\[?\s*/FlateDecode(?:(?!endobj|/Filter).){0,2000}?>>\s*stream(?:\r\n|\n|\r)",
    re.DOTALL,
)
_FIXED_WIDTH = re.compile(rb"Mono(?!type)|Courier|Consol|Menlo|NimbusMon|TT\d|Typewriter")
_CHUNK = 2**14


def read_pdf(body: bytes) -> Document:
    if b"%PDF-" not in body[:1024]:
        raise Unreadable("The file is damaged: it does not begin as a PDF does")
    ending = body.rpartition(b"%%EOF")
    if not ending[1] or re.search(rb"\d\s+obj\b|\bxref\b", ending[2]):
        raise Unreadable("The file is damaged: it is cut off before its end")
    try:
        with pdfium.PdfDocument(body) as pdf:
            if len(pdf) > MAX_PAGES:
                raise Unreadable(f"The file has {len(pdf):,} pages; the limit is {MAX_PAGES:,}")
            if raw.FPDF_GetSecurityHandlerRevision(pdf) < 0:
                _check_streams(body)
            return from_markup(markup_of(_pages(pdf)), pdf.get_metadata_value("Title"))
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("The file is encrypted") from None
        raise Unreadable(f"The file is damaged: {error}") from None


def _check_streams(body: bytes) -> None:
    """Each packed stream has a checksum."""
    for found in _PACKED.finditer(body):
        unpacker, at = zlib.decompressobj(), found.end()
        end = body.find(b"endstream", at)
        try:
            while not unpacker.eof and at < end:
                unpacker.decompress(body[at : min(at + _CHUNK, end)])
                at += _CHUNK
        except zlib.error as error:
            # An empty stream has nothing to check.
            if body[found.end() : end].strip():
                raise Unreadable(f"The file is damaged at byte {found.end():,}: {error}") from None


def _pages(pdf: pdfium.PdfDocument) -> list[list[Line] | None]:
    """None for a page that is only a picture."""
    pages: list[list[Line] | None] = []
    letters = unknown = 0
    for page in pdf:
        found = _named(list(_letters(page.get_textpage())))
        count = sum(not letter.text.isspace() for letter in found)
        letters += count
        unknown += sum(letter.text == UNKNOWN for letter in found)
        pages.append(None if count < _STAMP and _is_picture(page) else lines_of(found))
        page.close()
    pictures = pages.count(None)
    if pictures > _MAX_PICTURES * len(pages):
        raise Unreadable(f"The file is a scan: {pictures} of {len(pages)} pages are only images")
    if unknown > _MAX_UNKNOWN * letters:
        raise Unreadable("The file has no text: its fonts do not say which letters they draw")
    return pages


def _named(letters: list[Letter]) -> list[Letter]:
    """Gives characters to the codes that `_letters` has left, if the page is set in TeX's T1."""
    texts = [letter.text for letter in letters]
    if not (codes := {*TEX_T1, *_OT1_LIGATURES}.intersection(texts)):
        return letters
    is_t1 = codes.isdisjoint(_OT1_LIGATURES) and _T1_SIGN.search("".join(texts))
    names = TEX_T1 if is_t1 else {}
    return [
        one._replace(text=names.get(one.text, UNKNOWN)) if one.text in codes else one
        for one in letters
    ]


def _is_picture(page: pdfium.PdfPage) -> bool:
    boxes = (image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(area > math.prod(page.get_size()) / 4)


def _letters(text: pdfium.PdfTextPage) -> Iterator[Letter]:
    page, box, x, y = text.raw, raw.FS_RECTF(), ctypes.c_double(), ctypes.c_double()
    last, font = None, (0.0, False, 1.0, 0.0)
    for index in range(text.count_chars()):
        code = raw.FPDFText_GetUnicode(page, index)
        letter = chr(code) if code <= 0x10FFFF else UNKNOWN
        if letter in " \r\n\t\xa0":
            yield Letter(letter, 0, 0, 0, 0, False)
            continue
        if not letter.isprintable() and not 0xD800 <= code < 0xE000:
            if raw.FPDFText_IsHyphen(page, index):
                letter = HYPHEN
            elif code < 0xA0 or code > 0xFFFD:
                is_tex = letter in TEX_T1 or letter in _OT1_LIGATURES
                letter = letter if is_tex and not _font_name(text, index) else UNKNOWN
        run = bytes(raw.FPDFText_GetTextObject(page, index))
        if run != last:
            last, font = run, _font(text, index)
        size, is_code, cosine, sine = font
        raw.FPDFText_GetCharOrigin(page, index, x, y)
        raw.FPDFText_GetLooseCharBox(page, index, box)
        # Measured along its own line, since a table may be turned on its side.
        left, base = x.value * cosine + y.value * sine, y.value * cosine - x.value * sine
        width = box.right - box.left if abs(cosine) > abs(sine) else box.top - box.bottom
        yield Letter(letter, left, left + width, base, size, is_code)


def _font_name(text: pdfium.PdfTextPage, index: int) -> bytes:
    """Empty for a bitmap font."""
    name = ctypes.create_string_buffer(128)
    raw.FPDFText_GetFontInfo(text, index, name, len(name), None)
    return name.value


def _font(text: pdfium.PdfTextPage, index: int) -> tuple[float, bool, float, float]:
    """Its size on the page, whether it is for code, and the direction of its line."""
    matrix = raw.FS_MATRIX()
    raw.FPDFText_GetMatrix(text, index, matrix)
    size = abs(raw.FPDFText_GetFontSize(text, index)) * math.hypot(matrix.c, matrix.d)
    angle = math.atan2(matrix.b, matrix.a)
    is_code = _FIXED_WIDTH.search(_font_name(text, index)) is not None
    return round(size, 1) or 1.0, is_code, math.cos(angle), math.sin(angle)
