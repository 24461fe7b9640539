"""One thing to say about how a Scrapy project runs here."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

_KINDS = "stops", "differs", "mapped"


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Literal["mapped", "differs", "stops"]
    text: str


def gravest_first(found: Iterable[Finding]) -> list[Finding]:
    return sorted(found, key=lambda finding: _KINDS.index(finding.kind))
