"""One thing to say about how a Scrapy project runs here."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Literal["mapped", "differs", "stops"]
    text: str
