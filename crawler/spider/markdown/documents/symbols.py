"""Fonts that draw other characters than their codes name."""

from __future__ import annotations

UNKNOWN = "\N{REPLACEMENT CHARACTER}"

# Adobe's Symbol encoding, without the pieces of tall brackets.
_SYMBOL = dict(
    enumerate(
        " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_"  # noqa: RUF001
        "‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼",  # noqa: RUF001
        0x20,
    )
) | dict(
    enumerate(
        "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉"  # noqa: RUF001
        "∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑",  # noqa: RUF001
        0xA0,
    )
)
_SYMBOL |= {0xF1: "⟩", 0xF2: "∫"}
_WINGDINGS = {0x20: " ", 0x6F: "☐", 0xA7: "▪", 0xA8: "☐", 0xDF: "←", 0xE0: "→"}
_WINGDINGS |= dict(enumerate("✗✓☒☑", 0xFB))
FONTS = {"Symbol": _SYMBOL, "Wingdings": _WINGDINGS}

# TeX's bitmap fonts name no characters. These are the codes of its T1 encoding.
TEX_T1 = {"\x10": "“", "\x11": "”", "\x15": "\N{EN DASH}", "\x16": "—"}
TEX_T1 |= {"\x1b": "ff", "\x1c": "fi", "\x1d": "fl", "\x1e": "ffi", "\x1f": "ffl"}


def is_private(code: int) -> bool:
    """Office keeps the codes of such a font in this part of the private use area."""
    return 0xF000 <= code <= 0xF0FF


def symbol(font: str, code: int) -> str:
    if code > 0xFF and not is_private(code):
        return chr(code) if code < 0xD800 else UNKNOWN
    return FONTS.get(font, {}).get(code & 0xFF, UNKNOWN)
