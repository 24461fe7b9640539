import csv
import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from project import Walker, starting_with
from pydantic import BaseModel, ConfigDict, Field, field_serializer, model_validator
from sites import Reply, numbered, page

from crawler import CrawlError

FILES = ["out.jsonl", "out.json", "out.csv", "out.sqlite"]


class Book(BaseModel):
    title: str
    price: Decimal


@dataclass
class Note:
    day: date


def yielding(site, *items, **attributes):
    return starting_with(
        site.url(), base=type("Own", (Walker,), {"parse": lambda *_: items} | attributes)
    )


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_every_format_holds_dates_decimals_nesting_and_late_columns(project, site):
    items = Book(title="Café", price="9.90"), Note(date(2026, 1, 2)), {"tags": {"a": [1]}, "n": -5}
    project.run(yielding(site, *items), output=FILES)
    expected = [{"title": "Café", "price": "9.90"}, {"day": "2026-01-02"}, items[2]]
    assert (
        project.items("out.jsonl")
        == json.loads((project.folder / "out.json").read_text())
        == expected
    )
    assert (project.folder / "out.csv").read_bytes().decode() == (
        '\ufefftitle,price,day,tags,n\r\nCafé,9.90,,,\r\n,,2026-01-02,,\r\n,,,"{""a"":[1]}",-5\r\n'
    )
    with closing(sqlite3.connect("out.sqlite")) as db:
        assert db.execute("SELECT tags ->> '$.a[0]', n FROM items WHERE n").fetchall() == [(1, -5)]
    assert project.crawl("export", "-o", "-").lines == expected


def test_a_decimal_is_a_number_in_sqlite_and_text_is_text(project, site):
    class Labelled(Book):
        @field_serializer("price", when_used="json")
        def label(self, price):
            return f"£{price}"

    items = [
        Book(title="1.10", price="1162.99"),
        {"title": '\t"2.5"', "price": Decimal("-5E+1"), "more": [Book(title="", price="0.10")]},
        {"title": "long", "price": Decimal(2**60 + 1)},
        {"title": "keyed", "more": {Decimal("1.5"): 1}},
        Labelled(title="labelled", price=1),
    ]
    project.run(yielding(site, *items), job="j", output="out.jsonl")
    project.crawl("export", "--job", "j", "-o", "out.sqlite")
    with closing(sqlite3.connect("out.sqlite")) as db:
        assert db.execute("SELECT * FROM items").fetchall() == [
            ("1.10", 1162.99, None),
            ('\t"2.5"', -50.0, '[{"title":"","price":0.10}]'),
            ("long", 2**60 + 1, None),
            ("keyed", None, '{"1.5":1}'),
            ("labelled", "£1", None),
        ]
    lines = (project.folder / "out.jsonl").read_text().splitlines()
    assert lines[0] == '{"title":"1.10","price":"1162.99"}'


def test_a_field_that_the_model_drops_is_named_once(project, site, caplog):
    class Shelf(BaseModel):
        name: str = Field(alias="Name")
        books: list[Book]

    item = {"Name": "a", "floor": 1, "books": [{"title": "b", "price": 1, "isbn": "c"}]}
    project.run(yielding(site, item, item, item_model=Shelf))
    assert [text.split('"')[1] for text in caplog.messages] == ["floor", "isbn"]


def test_a_model_that_deals_with_other_fields_gets_no_warning(project, site, caplog):
    class Choosy(Book):
        model_config = ConfigDict(extra="ignore")

    class Renaming(Book):
        @model_validator(mode="before")
        @classmethod
        def rename(cls, data):
            return {"title": data["name"], "price": data["price"]}

    for model in Choosy, Renaming:
        project.run(yielding(site, {"title": "a", "name": "b", "price": 1}, item_model=model))
    assert caplog.messages == []


def test_scraped_text_never_runs_as_a_formula_and_numbers_stay(project, site):
    texts, numbers = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =1", "\t1"], ["-5", "+1.5", "-1e3"]
    project.run(yielding(site, *({"=key": cell} for cell in texts + numbers)), output="out.csv")
    cells = [row["'=key"] for row in rows_of(project.folder / "out.csv")]
    assert cells == [f"'{text}" for text in texts] + numbers


def test_outputs_are_valid_with_no_items(project, site):
    project.run(yielding(site), output=FILES)
    assert project.items("out.jsonl") == json.loads((project.folder / "out.json").read_text()) == []
    assert rows_of(project.folder / "out.csv") == []
    with closing(sqlite3.connect("out.sqlite")) as db:
        assert db.execute("SELECT * FROM items").fetchall() == []


def test_a_failed_run_leaves_older_files_alone(project, site):
    site.routes["/"] = Reply(404)
    older = [project.write(name, "precious") for name in FILES if name != "out.sqlite"]
    with closing(sqlite3.connect("out.sqlite")) as db:
        db.executescript("""CREATE TABLE items ("a"); INSERT INTO items VALUES ('precious')""")
    with pytest.raises(CrawlError, match="every request failed"):
        project.run(site.url(), output=FILES)
    assert [path.read_text() for path in older] == ["precious"] * 3
    with closing(sqlite3.connect("out.sqlite")) as db:
        assert db.execute("SELECT * FROM items").fetchall() == [("precious",)]


def test_an_invalid_item_is_a_letter_of_its_own_and_replays_alone(project, site):
    def spider(price):
        prices = {"a": 1, "b": price, "c": 3}
        return yielding(
            site, *({"title": k, "price": v} for k, v in prices.items()), item_model=Book
        )

    assert [item["title"] for item in project.run(spider("free"), job="j").items] == ["a", "c"]
    (letter,) = project.letters()
    assert (letter["reason"], "price" in letter["explanation"]) == ("invalid_item", True)
    project.crawl("dlq", "replay", "--all")
    assert [item["title"] for item in project.run(spider(2), job="j").items] == ["a", "c", "b"]


def test_a_model_that_raises_in_a_callback_keeps_what_came_before(project, site):
    def spider(price):
        def parse(self, response):
            for title, value in ("a", 1), ("b", price), ("c", 3):
                yield Book(title=title, price=value)

        return yielding(site, parse=parse)

    assert project.run(spider("free"), job="j").dead_letters == {"invalid_item": 1}
    project.crawl("dlq", "replay", "--all")
    assert [item["title"] for item in project.run(spider(2), job="j").items] == ["a", "b", "c"]


def test_an_item_that_is_not_data_names_its_field(project, site):
    project.run(yielding(site, {"fine": 1, "odd": object()}))
    assert "odd: " in project.letters()[0]["explanation"]


def test_pipelines_change_and_drop_items(project, site):
    async def double(item):
        return {"n": item["n"] * 2}

    async def drop_small(item):
        return item if item["n"] > 2 else None

    result = project.run(yielding(site, {"n": 1}, {"n": 2}, pipelines=[double, drop_small]))
    assert (result.items, project.status()["dropped_items"]) == ([{"n": 4}], 1)


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        ({"min_items": 3}, "there are 2 items"),
        ({"fields": {"title": 0.9}}, '"title" is wanted in 90% of the items, and is in 1 of 2'),
        ({"max_dead_ratio": 0.1}, "1 of 3 requests"),
        ({"min_items": 2, "fields": {"title": 0.5}, "max_dead_ratio": 0.5}, None),
    ],
)
def test_a_missed_expectation_exits_3_and_says_why(project, site, expect, message):
    site.routes |= {"/": page("/bare", "/gone"), "/bare": page(title=""), "/gone": Reply(404)}
    project.configure(expect=expect)
    ran = project.crawl("run", site.url())
    assert ran.code == (3 if message else 0)
    assert (message or "finished") in ran.err


def test_a_sink_gets_every_item_at_least_once_under_a_stable_id(project, site):
    class Flaky:
        def __init__(self):
            self.got = []

        async def write(self, items):
            was_empty = not self.got
            self.got += items
            if was_empty:
                raise ConnectionError("the database went away")

    site.routes["/"] = page(*numbered(20))
    spider = starting_with(site.url(), base=type("Own", (Walker,), {"sinks": [sink := Flaky()]}))
    with pytest.raises(CrawlError, match="the database went away"):
        project.run(spider, {"keep_items": False}, job="j")
    project.run(spider, {"keep_items": False}, job="j")
    assert (
        len(sink.got)
        > len({(id, item["url"]) for id, item in sink.got})
        == len(dict(sink.got))
        == 21
    )
    assert "went to its sinks" in project.crawl("export", "-o", "-").err
