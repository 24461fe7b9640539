"""A value of each kind that a job stores. format_2/ holds them, so none of them may change."""

from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field, HttpUrl, field_validator

Colour = Enum("Colour", ["RED", "BLUE"])
Access = Flag("Access", ["READ", "WRITE"])


class Point(NamedTuple):
    x: int
    y: int


@dataclass(frozen=True, slots=True)
class Login:
    user: str
    password: str


class Book(BaseModel, extra="allow"):
    cents: int = Field(alias="price")
    url: HttpUrl
    login: Login | None = None

    @field_validator("cents")
    @classmethod
    def in_cents(cls, price):
        return price * 100


VALUES = {
    "day": date(2024, 2, 29),
    "moments": [
        datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1),
        datetime(2024, 1, 1, tzinfo=UTC),
        datetime(2024, 1, 1, 0, 0, 0, 7),
        time(9, 30, tzinfo=timezone(timedelta(hours=-5), "EST")),
        timedelta(days=-1, microseconds=1),
    ],
    "numbers": (Decimal("9.90"), float("nan"), float("-inf"), 2**80, -0.0),
    "raw": [b"\x00\xff\\", "caf\udce9 \\ é"],
    "sets": [{1}, frozenset({(1, 2)}), set(), ()],
    "keys": {1: "a", "1": "b", (2, Colour.RED): None, b"token": "hunter2"},
    "mappings": [OrderedDict(a=1), Counter("aab"), defaultdict(list, a=[1])],
    "own": [Colour.BLUE, Access.READ | Access.WRITE, Point(1, 2), UUID(int=5)],
    "book": Book(price=3, url="https://shop.test/", login=Login("ann", "hunter2"), note=(1,)),
    "lookalike": {"shapes": {"meta": ["date", None, None, [None, None]]}, "$date": "2024-02-29"},
}
