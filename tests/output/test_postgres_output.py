"""`-o postgresql://...#table`."""

import asyncio
from decimal import Decimal
from urllib.parse import quote

import msgspec
import pytest
from postgres import PASSWORD, ask

from crawler import CrawlError
from crawler.model.decimals import marked
from crawler.output.export.outputs import open_outputs

TYPES = """SELECT attname, format_type(atttypid, NULL) FROM pg_attribute
           WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""


class Items:
    def __init__(self, *items):
        self._rows = list(enumerate((msgspec.json.encode(one).decode() for one in items), 1))

    async def items(self, after, limit):
        return self._rows[after : after + limit]


@pytest.fixture
def write(postgres):
    async def write(*items, table="t", source=None):
        (output,) = open_outputs([f"{postgres}#{table}"], ".crawl")
        output.check()
        await output.finish(source or Items(*items))

    return write


async def test_each_column_has_the_narrowest_type_that_loses_nothing(postgres, write):
    price = Decimal("12345678901234567890.10")
    columns = {
        "flag": ("boolean", [True, None], None),
        "count": ("bigint", [1, -(2**63)], None),
        "ratio": ("double precision", [1, 0.1], None),
        "price": ("numeric", [marked(price), 2], [price, 2]),
        "huge": ("numeric", [2**53 + 1, 0.5], None),
        "code": ("text", ["007", "2024-01-01"], None),
        "tags": ("jsonb", [["a\0", "\\u0000"], {"b": 1}], [["a\ufffd", "\\u0000"], {"b": 1}]),
        "mixed": ("text", [True, "\\N\t\n\0"], ["true", "\\N\t\n\ufffd"]),
        "empty": ("text", [None, None], None),
    }
    await write(*({name: one[1][row] for name, one in columns.items()} for row in range(2)))
    assert ask(postgres, TYPES) == [(name, one[0]) for name, one in columns.items()]
    expected = [stored or given for _, given, stored in columns.values()]
    assert ask(postgres, "SELECT * FROM t") == list(zip(*expected, strict=True))


async def test_names_stay_text(postgres, write):
    table, long = 'a.b"; DROP TABLE x; %s {}', "é" * 40
    fields = ['"); --', "%s", "{0}", "Price", "price", "xmin", "xmin_", "", "a\0", long, f"{long}!"]
    await write({name: place for place, name in enumerate(fields)}, table=quote(table))
    ask(postgres, 'ALTER TABLE "{}" RENAME TO t'.format(table.replace('"', '""')))
    changed = ["xmin_2", "xmin_", "_", "a_", f"{long[:31]}_", f"{long[:30]}_2"]
    assert [name for name, _ in ask(postgres, TYPES)] == [*fields[:5], *changed]
    assert ask(postgres, "SELECT * FROM t") == [tuple(range(len(fields)))]


async def test_the_users_views_and_indexes_outlast_a_run(postgres, write):
    await write({"price": 0.5, "indexed": 1, "gone": 1, "changed": 1})
    ask(postgres, "CREATE VIEW v AS SELECT price FROM t; CREATE INDEX i ON t (indexed)")
    await write({"price": 2, "changed": "x", "new": True})
    assert ask(postgres, "SELECT * FROM t") == [(2.0, None, "x", True)]
    assert ask(postgres, "SELECT price, to_regclass('i')::text FROM v") == [(2.0, "i")]
    await write()
    assert (ask(postgres, "SELECT * FROM t"), len(ask(postgres, TYPES))) == ([], 4)


async def test_a_column_that_was_narrowed_rounds_nothing(postgres, write):
    await write({"price": 0.5})
    ask(postgres, "ALTER TABLE t ALTER price TYPE numeric(10, 2)")
    await write({"price": 1.23456})
    assert ask(postgres, "SELECT * FROM t") == [(1.23456,)]


@pytest.mark.parametrize(
    ("made", "message"),
    [
        ("DROP TABLE t; CREATE TABLE t AS SELECT 1 AS id", "not written by a crawl"),
        ("ALTER TABLE t ADD note text", "column has been added"),
        ("ALTER TABLE t ADD UNIQUE (id); CREATE TABLE u (id bigint REFERENCES t (id))", "foreign"),
        ("ALTER TABLE t ADD CHECK (id < 3)", "check constraint"),
    ],
)
async def test_a_table_that_cannot_be_replaced_stays_as_it_was(postgres, write, made, message):
    await write({"id": 1})
    ask(postgres, made)
    with pytest.raises(CrawlError, match=message) as caught:
        await write({"id": 2}, {"id": 3})
    assert (ask(postgres, "SELECT id FROM t"), PASSWORD in str(caught.value)) == ([(1,)], False)


async def test_two_that_write_one_table_at_once_leave_the_rows_of_one(postgres):
    outputs = [open_outputs([f"{postgres}#t"], ".crawl")[0] for _ in range(2)]
    await asyncio.gather(*(output.finish(Items({"id": 1}, {"id": 2})) for output in outputs))
    assert ask(postgres, "SELECT id FROM t") == [(1,), (2,)]


async def test_a_connection_that_breaks_in_the_middle_is_made_again(postgres, write):
    class Breaking(Items):
        has_broken = False

        async def items(self, after, limit):
            copying = "FROM pg_stat_activity WHERE query LIKE 'COPY %'"
            self.has_broken |= not self.has_broken and bool(
                ask(postgres, f"SELECT pg_terminate_backend(pid) {copying}")
            )
            return await super().items(after, limit)

    await write(source=(source := Breaking({"id": 1})))
    assert (source.has_broken, ask(postgres, "SELECT id FROM t")) == (True, [(1,)])


def test_a_run_writes_its_table_and_neither_shows_nor_keeps_the_password(project, site, postgres):
    ran = project.crawl("run", site.url(), "--job", "j", "-o", f"{postgres}#{{job}}_pages")
    assert (ran.code, ask(postgres, "SELECT url FROM j_pages")) == (0, [(site.url(),)])
    assert PASSWORD.encode() not in ran.err.encode() + project.stored_bytes()
    assert "***@" in project.status()["command"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("#t", "", "#table"),
        ("#t", "#" + "t" * 64, "63 bytes"),
        ("#t", "#pg_class", "not written by a crawl"),
        ("crawls", "postgres", "permission denied"),
        (PASSWORD, f"1#{PASSWORD}", "percent-encoded"),
        (f"ann:{PASSWORD}", "***", "hidden value"),
    ],
)
def test_a_bad_table_is_refused_before_anything_is_sent(project, site, postgres, old, new, message):
    ran = project.crawl("run", site.url(), "-o", f"{postgres}#t".replace(old, new))
    assert (ran.code > 0, message in ran.err, PASSWORD in ran.err) == (True, True, False), ran.err
    assert site.log == []
