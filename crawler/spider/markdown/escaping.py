"""Spells text so that CommonMark, and GitHub's additions to it, read it as that text.

Only what would be taken for markup is escaped, because most Markdown is read as it is.
"""

from __future__ import annotations

import re

# White space is left to whoever collapses it.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f]")

# Markup may stand on either side of the text, so its ends count as the worst neighbours.
_INLINE = re.compile(
    r"""(?=[\\`*_~<&\]])(?:
        \\(?![^\n!-/:-@\[-`{-~])
      | `
      | (?<![ ])\* | \*(?![ ])
      | (?<![^\W_])_++(?![ ]) | (?<![ ])(?<![^\W_])_++ | (?<=[^\W_])_++(?![^\W_])
      | (?<![ ])~ | ~(?![^~\n])
      | <(?!=?[ ])
      | &(?=\#?\w+;)
      | \](?=[(:])
    )""",
    re.VERBOSE,
)
_BRACKETS = re.compile(r"(\\.)|[\[\]]|^\^")  # [^ begins a footnote
_STARTS_A_BLOCK = re.compile(r"\#{1,6}(?: |$)|>|[-+](?: |$)|[|: ]*+-[-|: ]*+$|=+ *$")
_NUMBER = re.compile(r"\d{1,9}(?=[.)](?: |$))")
_BACKTICKS = re.compile("`+")
_UNSAFE_IN_URL = re.compile(r"[\x00-\x20\x7f-\x9f<>\\`]")
_ENTITY = re.compile(r"&(?=#?\w+;)")
_PARENTHESES = re.compile(r"[^()]*+(?:\([^()]*+\)[^()]*+)*+")


def escape(text: str, in_link: bool = False) -> str:
    """For text within a line, whose white space is single spaces."""
    text = _INLINE.sub(lambda found: "\\" + "\\".join(found[0]), text)
    return _BRACKETS.sub(lambda found: found[1] or f"\\{found[0]}", text) if in_link else text


def escape_start(line: str) -> str:
    """For a line of Markdown that is to be part of a paragraph."""
    if number := _NUMBER.match(line):
        return f"{number[0]}\\{line[number.end() :]}"
    return f"\\{line}" if _STARTS_A_BLOCK.match(line) else line


def code_span(code: str) -> str:
    if "]:" in code and code.count("[", 0, code.index("]:")) <= code.count(
        "]", 0, code.index("]:")
    ):
        # After a bracket at the start of a paragraph, this would define a link and vanish.
        return f"<code>{escape(code, in_link=True)}</code>"
    if "`" not in code:
        return f"`{code}`"
    ticks = _longer_than_in(code, 1)
    return f"{ticks} {code} {ticks}"


def code_block(code: str, language: str = "") -> str:
    fence = _longer_than_in(code, 3)
    return f"{fence}{language}\n{code}\n{fence}"


def destination(url: str) -> str:
    url = _UNSAFE_IN_URL.sub(lambda found: "".join(f"%{b:02X}" for b in found[0].encode()), url)
    if not _PARENTHESES.fullmatch(url):
        url = url.replace("(", "\\(").replace(")", "\\)")
    return _ENTITY.sub(r"\\&", url)


def _longer_than_in(code: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in _BACKTICKS.findall(code))])
