"""A .sqlite output replaces the table `items`, and nothing else in the database."""

import asyncio
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from crawler import CrawlError
from crawler.output.export import database
from crawler.output.export.outputs import open_outputs

# As releases that replaced the whole file wrote it.
OLD = """CREATE TABLE items ("url", "price"); INSERT INTO items VALUES ('old', 1);"""
NEW = [{"url": "a", "price": 2}, {"url": "b", "price": 2}]
OLD_ROWS, NEW_ROWS = [("old", 1)], [("a", 2), ("b", 2)]


class Items:
    def __init__(self, items):
        self._rows = list(enumerate(map(json.dumps, items), 1))

    async def items(self, after, limit):
        return self._rows[after : after + limit]


@pytest.fixture
def shop(tmp_path):
    return tmp_path / "shop.sqlite"


def checked(path):
    (output,) = open_outputs([str(path)], ".crawl")
    output.check()
    return output


def export(path, items=NEW):
    asyncio.run(checked(path).finish(Items(items)))


def prepare(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def rows(path, query="SELECT * FROM items"):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(query).fetchall()


@pytest.mark.parametrize("setting", ["user_version = 7", "encoding = 'UTF-16'"])
def test_the_rest_of_the_database_stays(shop, setting):
    prepare(
        shop,
        f"""PRAGMA {setting}; {OLD}
        CREATE UNIQUE INDEX by_url ON items (url);
        CREATE TABLE notes (url REFERENCES items (url) ON DELETE CASCADE);
        INSERT INTO notes VALUES ('old');
        CREATE VIEW dear AS SELECT url FROM items WHERE price > 1;
        CREATE TRIGGER noted AFTER INSERT ON Items BEGIN INSERT INTO notes VALUES (new.url); END;
        """,
    )
    schema = "SELECT sql FROM sqlite_master WHERE name != 'items' ORDER BY name"
    queries = schema, f"PRAGMA {setting.split()[0]}"
    before = [rows(shop, query) for query in queries]
    export(shop)
    assert [rows(shop, query) for query in queries] == before
    assert (rows(shop), rows(shop, "SELECT * FROM notes")) == (NEW_ROWS, [("old",)])
    assert rows(shop, "SELECT * FROM dear") == [("a",), ("b",)]


def test_a_command_adds_its_table_beside_the_users(project, site):
    prepare("shop.sqlite", "CREATE TABLE customers (name); INSERT INTO customers VALUES ('Ada')")
    project.run(site.url(), output="shop.sqlite")
    first = rows("shop.sqlite")
    assert project.crawl("export", "-o", "shop.sqlite").code == 0
    assert rows("shop.sqlite") == first != []
    assert rows("shop.sqlite", "SELECT * FROM customers") == [("Ada",)]


@pytest.mark.parametrize("first", [[], [{'a", "b': 1, "": 2, "x\ny)": 3, "É": 4, "URL": 5}]])
def test_whatever_an_export_wrote_is_replaced(shop, first):
    shop.touch()
    export(shop, first)
    export(shop)
    assert rows(shop) == NEW_ROWS


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("", [("a",)]),
        ("CREATE TABLE other (price); CREATE INDEX i ON other (price)", [("a",)]),
        ("CREATE INDEX i ON items (abs(PRICE))", [("a", None)]),
        ("CREATE VIEW v AS SELECT price FROM items", [("a", None)]),
        (
            "CREATE VIEW u AS SELECT price FROM v; CREATE VIEW v AS SELECT * FROM w;"
            "CREATE VIEW w AS SELECT * FROM items",
            [("a", None)],
        ),
        ("CREATE VIEW v AS SELECT url FROM items; CREATE VIEW w AS SELECT 1 price", [("a",)]),
    ],
)
def test_a_column_outlives_its_field_only_if_something_names_it(shop, script, expected):
    prepare(shop, OLD + script)
    export(shop, [{"url": "a"}])
    assert rows(shop) == expected


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT)",
        'CREATE TABLE items ("name" TEXT)',
        "CREATE TABLE Items (name)",
        "CREATE VIEW items AS SELECT 1",
        OLD + "ALTER TABLE items ADD COLUMN note",
    ],
)
def test_the_users_own_items_are_refused_before_any_request(project, site, script):
    prepare(path := Path("shop.sqlite"), script)
    before = path.read_bytes()
    with pytest.raises(CrawlError, match=r"shop\.sqlite: its \w+ `items` was not written by"):
        project.run(site.url(), output="shop.sqlite")
    assert (path.read_bytes(), list(site.hits)) == (before, [])


def test_a_column_that_looks_like_ours_is_refused_until_it_is_dropped(shop):
    export(shop)
    prepare(shop, 'ALTER TABLE items ADD COLUMN "note"')
    with pytest.raises(CrawlError, match="has been altered since"):
        checked(shop)
    prepare(shop, 'ALTER TABLE items DROP COLUMN "note"; VACUUM')
    export(shop, [{"url": "a"}])
    assert rows(shop) == [("a",)]


def test_a_column_added_to_an_earlier_releases_table_keeps_its_values(shop):
    prepare(shop, OLD + """ALTER TABLE items ADD COLUMN "note"; UPDATE items SET note = 'mine'""")
    with pytest.raises(CrawlError, match='has values in "note"'):
        export(shop)
    assert rows(shop) == [("old", 1, "mine")]
    prepare(shop, "UPDATE items SET note = NULL")
    export(shop)
    assert rows(shop) == NEW_ROWS


def test_a_table_that_the_user_makes_during_the_run_is_refused_too(shop):
    output = checked(shop)
    prepare(shop, "CREATE TABLE items (name TEXT); INSERT INTO items VALUES ('mine')")
    with pytest.raises(CrawlError, match="not written by a crawl"):
        asyncio.run(output.finish(Items(NEW)))
    assert rows(shop) == [("mine",)]


@pytest.mark.parametrize("text", ["x", "precious", "precious" * 1000], ids=len)
def test_a_file_that_is_no_database_is_refused_and_untouched(shop, text):
    shop.write_text(text)
    with pytest.raises(CrawlError, match="not a database"):
        checked(shop)
    assert (shop.read_text(), list(shop.parent.glob("*shop*"))) == (text, [shop])


def test_a_reader_in_wal_mode_keeps_its_snapshot_and_then_sees_the_new_rows(shop):
    with closing(sqlite3.connect(shop)) as reader:
        reader.executescript(f"PRAGMA journal_mode = WAL; {OLD} BEGIN; SELECT * FROM items;")
        export(shop)
        assert reader.execute("SELECT * FROM items").fetchall() == OLD_ROWS
        reader.rollback()
        assert reader.execute("SELECT * FROM items").fetchall() == NEW_ROWS
    assert rows(shop, "PRAGMA journal_mode") == [("wal",)]


@pytest.mark.parametrize("lock", ["BEGIN EXCLUSIVE", "BEGIN; SELECT * FROM items"])
def test_a_lock_lets_the_run_start_and_fails_the_export_only_while_held(shop, monkeypatch, lock):
    monkeypatch.setattr(database, "_CHECK_WAIT", 0)
    monkeypatch.setattr(database, "_WRITE_WAIT", 0)
    with closing(sqlite3.connect(shop)) as other:
        other.executescript(OLD + lock)
        output = checked(shop)
        with pytest.raises(CrawlError, match="locked"):
            asyncio.run(output.finish(Items(NEW)))
    assert rows(shop) == OLD_ROWS
    asyncio.run(output.finish(Items(NEW)))
    assert rows(shop) == NEW_ROWS


def test_a_failed_export_leaves_the_old_table(shop):
    prepare(shop, OLD + "CREATE UNIQUE INDEX by_price ON items (price)")
    with pytest.raises(CrawlError, match=r"UNIQUE constraint failed: items\.price"):
        export(shop)
    assert rows(shop, "SELECT * FROM items INDEXED BY by_price") == OLD_ROWS


def test_an_export_killed_before_its_commit_leaves_the_old_table(shop):
    program = """if True:
        import os, pathlib, sys
        from crawler.output.export import database

        def connect(*arguments, real=database._connect):
            db = real(*arguments)
            db.execute("PRAGMA cache_size = 1")  # so that the new rows reach the file
            db.set_trace_callback(lambda statement: statement == "COMMIT" and os._exit(9))
            return db

        database._connect = connect
        database.replace_items(*map(pathlib.Path, sys.argv[1:]))
    """
    prepare(shop, OLD)
    export(draft := shop.with_name("draft.sqlite"), NEW * 5000)
    assert subprocess.run([sys.executable, "-c", program, draft, shop]).returncode == 9
    checked(shop)
    assert (rows(shop), rows(shop, "PRAGMA integrity_check")) == (OLD_ROWS, [("ok",)])
