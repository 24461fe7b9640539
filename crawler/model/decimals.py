"""How an item's JSON keeps a `Decimal`: as text with every digit, after a tab.

To any reader of JSON that tab is white space. We write no other, and a string cannot hold one, so
an output that has types can tell a decimal from text that looks like it.
"""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

import msgspec

_MARKED = re.compile(r'\t"([^"E]*)(E[^"]*)?"')


def marked(number: Decimal) -> msgspec.Raw | str:
    return msgspec.Raw(f'\t"{number}"'.upper()) if number.is_finite() else str(number)


def unmarked(json: str) -> str:
    return json.replace("\t", "")


def decode_typed(item: str) -> Any:
    if "\t" not in item:
        return msgspec.json.decode(item)
    return _decode(_MARKED.sub(lambda found: found[1] + (found[2] or "E0"), item))


def encode_typed(value: object) -> str:
    """JSON in which a decimal is a number."""
    return _encode(value).decode()


# We write a float's exponent in lower case.
_decode = msgspec.json.Decoder(
    float_hook=lambda text: Decimal(text) if "E" in text else float(text)
).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode
