"""The text in which a job keeps its records."""

import msgspec

_encode = msgspec.json.Encoder().encode


def encode(value: object) -> str:
    return _encode(value).decode()
