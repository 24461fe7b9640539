"""The Markdown of one paragraph: its text, with emphasis, code, links and images."""

from __future__ import annotations

import string
import unicodedata
from dataclasses import dataclass
from typing import Literal

from crawler.spider.markdown.escaping import CONTROL_CHARACTERS, code_span, escape

Kind = Literal["text", "code", "markup", "open", "close"]


@dataclass(slots=True, eq=False)
class Mark:
    """What is written around a part of the text."""

    opening: str
    closing: str
    start: _Piece | None = None  # where it was last opened

    @property
    def is_stars(self) -> bool:
        return self.opening[0] == "*"

    @property
    def is_link(self) -> bool:
        return self.opening == "["


@dataclass(slots=True)
class _Piece:
    kind: Kind
    text: str
    mark: Mark | None = None


class Paragraph:
    """Takes content in the page's order. Marks that are open at `take` go on into the next one.

    White space and marks wait for the next content, so that no mark is empty, and none has white
    space on its inner side.
    """

    def __init__(self) -> None:
        self._raw: list[str] = []
        self.add = self._raw.append  # a text; most are not followed by markup, and cost only this
        self._pieces: list[_Piece] = []
        self._marks: list[Mark] = []
        self._written = 0  # how many of those marks have their opening among the pieces
        self._gap = ""
        self._code_depth = 0
        self._code_goes_on = False

    @property
    def ends_in_break(self) -> bool:
        self._settle()
        return self._gap == "\n"

    def open(self, opening: str, closing: str) -> Mark | None:
        """None if it would say nothing, or cannot be written here."""
        is_repeat = "su" not in opening and any(one.opening == opening for one in self._marks)
        if is_repeat or (self._code_depth and opening[0] == "*"):
            return None
        self._settle()
        self._marks.append(mark := Mark(opening, closing))
        return mark

    def close(self, mark: Mark | None) -> None:
        self._settle()
        if self._marks and self._marks[-1] is mark:
            self._marks.pop()
            if self._written > len(self._marks):
                self._written -= 1
                self._pieces.append(_Piece("close", mark.closing, mark))

    def enter_code(self, step: int) -> None:
        """1 at the start of an element of code, and -1 at its end."""
        self._settle()
        self._code_depth += step
        self._code_goes_on = self._code_goes_on and self._code_depth > 0

    def add_markup(self, markup: str) -> None:
        self._settle()
        self._put("markup", markup)

    def add_break(self) -> None:
        self._settle()
        self._gap = "\n"

    def take(self) -> str:
        """The Markdown so far, with a newline for each break. Lines' starts are not escaped."""
        self._settle()
        pieces, self._gap = self._pieces, ""
        if not pieces:
            return ""
        pieces += (_Piece("close", one.closing, one) for one in self._marks[: self._written][::-1])
        # A link around many blocks is written on the first.
        self._marks = [mark for mark in self._marks if not mark.is_link]
        self._pieces, self._written, self._code_goes_on = [], 0, False
        return _spell(_without_misread_stars(pieces))

    def _settle(self) -> None:
        if not self._raw:
            return
        raw = CONTROL_CHARACTERS.sub("", "".join(self._raw))
        self._raw.clear()
        if raw[:1].isspace():
            self._gap = self._gap or " "
        if words := raw.split():
            self._put("code" if self._code_depth else "text", " ".join(words))
            self._code_goes_on = self._code_depth > 0
            self._gap = " " if raw[-1].isspace() else ""

    def _put(self, kind: Kind, text: str) -> None:
        pieces, waiting = self._pieces, self._marks[self._written :]
        if self._gap and pieces:
            is_code = self._code_goes_on and self._gap == " " and not waiting
            is_code = is_code and kind == pieces[-1].kind == "code"
            pieces.append(_Piece("code" if is_code else "text", self._gap))
        for mark in waiting:
            last = pieces[-1] if pieces else None
            is_twin = last and last.kind == "close" and last.text == mark.closing
            if last and last.mark and last.mark.start and is_twin and mark.is_stars:
                mark.start = last.mark.start  # two in a row are one
                mark.start.mark = mark
                pieces.pop()
            else:
                mark.start = _Piece("open", mark.opening, mark)
                pieces.append(mark.start)
        pieces.append(_Piece(kind, text))
        self._gap, self._written = "", len(self._marks)


def _without_misread_stars(pieces: list[_Piece]) -> list[_Piece]:
    """Stars are emphasis only between certain characters. Elsewhere the text goes without."""
    solid: list[_Piece] = []
    spans: dict[Mark, list[int]] = {}  # where each begins and ends among the solid pieces
    for piece in pieces:
        if piece.mark and piece.mark.is_stars:
            spans.setdefault(piece.mark, []).append(len(solid))
        else:
            solid.append(piece)
    if not spans:
        return pieces
    firsts = [*("`" if piece.kind == "code" else piece.text[0] for piece in solid), "\n"]
    lasts = ["\n", *("`" if piece.kind == "code" else piece.text[-1] for piece in solid)]
    misread, taken_to = set(), -1
    for mark, (start, end) in spans.items():
        is_nested = start < taken_to
        opens = _flanks(lasts[start], firsts[start], is_nested)
        if opens and start != taken_to and _flanks(firsts[end], lasts[end], is_nested):
            taken_to = max(taken_to, end)
        else:
            misread.add(mark)
    return [piece for piece in pieces if piece.mark not in misread]


def _flanks(outside: str, inside: str, is_nested: bool) -> bool:
    """Nested stars must also be unable to face the other way, or they would end the outer ones."""
    if outside == " ":
        return True
    # In a cell, a line's end is spelled <br>.
    is_punctuation = outside in f"\n{string.punctuation}" or unicodedata.category(outside)[0] == "P"
    if is_nested:
        return is_punctuation and inside.isalnum()
    return is_punctuation or inside.isalnum()


def _spell(pieces: list[_Piece]) -> str:
    parts: list[str] = []
    run: list[str] = []
    in_link = False
    for piece, after in zip(pieces, [*pieces[1:], None], strict=True):
        if piece.kind not in ("text", "code"):
            parts.append(piece.text)
            if piece.mark and piece.mark.is_link:
                in_link = piece.kind == "open"
            continue
        run.append(piece.text)
        if after and after.kind == piece.kind:
            continue
        text = "".join(run)
        run.clear()
        if piece.kind == "code":
            parts.append(code_span(text))
        elif text[-1] == "!" and after and after.kind == "open" and after.text == "[":
            parts.append(f"{escape(text[:-1])}\\!")
        else:
            parts.append(escape(text, in_link))
    return "".join(parts)
