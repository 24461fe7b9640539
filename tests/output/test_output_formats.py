"""Outputs' names, and what each format makes of awkward items."""

import csv
import datetime as dt
import gzip
import json
import sys
import time
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pyarrow.parquet
import pytest
from project import Walker, starting_with

from crawler.model.errors import UsageError
from crawler.output.export import names, parquet
from crawler.output.export.outputs import open_outputs
from crawler.spider.items import encode_item


class Items:
    def __init__(self, items):
        self._rows = list(enumerate(map(encode_item, items), 1))

    async def items(self, after, limit):
        return self._rows[after : after + limit]


async def written(path, items):
    (output,) = open_outputs([str(path)], ".crawl")
    await output.finish(Items(items))
    return path


def set_day(monkeypatch, day):
    noon = time.mktime((2031, 5, day, 12, 0, 0, 0, 0, -1))
    clock = SimpleNamespace(time=lambda: noon, localtime=time.localtime, strftime=time.strftime)
    monkeypatch.setattr(names, "time", clock)
    monkeypatch.setattr("crawler.engine.crawl.time", clock)


def files():
    return sorted(str(path.relative_to("out")) for path in Path("out").rglob("*"))


def test_the_summary_and_an_export_name_the_real_file(project, site):
    project.spider("name = 'own'\ndef parse(self, response): yield {'n': 1}", [site.url()])
    ran = project.crawl("run", "spider.py", "-o", "{spider}/{job}{other}{}.jsonl")
    job = project.status()["job"]
    assert f"The items are in own/{job}{{other}}{{}}.jsonl" in ran.err
    assert project.items(f"own/{job}{{other}}{{}}.jsonl") == [{"n": 1}]
    assert f"to {job}.jsonl" in project.crawl("export", "-o", "{job}.jsonl").err
    assert project.items(f"{job}.jsonl") == [{"n": 1}]


@pytest.mark.parametrize(
    ("name", "folder"), [("../../up", "up"), ("..", "spider"), ("/a\\b", "a-b"), ("{job}", "job")]
)
def test_a_spiders_name_cannot_lead_out_of_the_folder(project, site, name, folder):
    spider = starting_with(site.url(), base=type("Own", (Walker,), {"name": name}))
    project.run(spider, output="out/{spider}/a.json")
    assert files() == [folder, f"{folder}/a.json"]


def test_a_resume_on_a_later_day_writes_the_same_file(project, site, monkeypatch):
    for day in 1, 2:
        set_day(monkeypatch, day)
        project.run(site.url(), job="j", output="out/{date}/a.jsonl")
    assert files() == ["2031-05-01", "2031-05-01/a.jsonl"]


def test_each_run_of_a_repeating_job_keeps_its_own_date(project, site, monkeypatch):
    for day in 1, 2, 3:
        set_day(monkeypatch, day)
        project.run(site.url(), job="j", again=True, changes="out/{date}.jsonl")
    set_day(monkeypatch, 4)
    project.run(site.url(), job="j", output="out/all-{date}.json")
    project.crawl("changes", "--job", "j", "--run", 2, "-o", "out/{job}-{date}.xml")
    days = [f"2031-05-0{day}.jsonl" for day in (1, 2, 3)]
    assert files() == [*days, "all-2031-05-03.json", "j-2031-05-02.xml"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"output": ".crawl/{job}.sqlite"}, "would pass for a job"),
        ({"output": "{job}.csv", "changes": "j.csv", "again": True}, "cannot hold both"),
        ({"output": "a.parquet.gz"}, "cannot tell the format"),
        ({"output": "a.gz"}, "cannot tell the format"),
    ],
)
def test_a_bad_name_is_refused(project, site, options, words):
    with pytest.raises(UsageError, match=words):
        project.run(site.url(), job="j", **options)


@pytest.mark.parametrize(
    ("name", "package"), [("a.parquet", "pyarrow"), ("s3://b/a.csv", "obstore")]
)
def test_a_missing_extra_is_named_before_the_job_begins(project, site, monkeypatch, name, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UsageError, match=f"pip install {package}"):
        project.run(site.url(), output=name)
    assert not Path(".crawl").exists()


@pytest.mark.parametrize("ending", ["jsonl", "json", "csv", "xml"])
@pytest.mark.parametrize("items", [[], [{"a": "é"}, {"b": [1]}]])
async def test_a_gz_file_holds_the_same_text(tmp_path, ending, items):
    plain = await written(tmp_path / f"a.{ending}", items)
    packed = await written(tmp_path / f"a.{ending}.GZ", items)
    assert gzip.decompress(packed.read_bytes()) == plain.read_bytes()


def test_the_formula_guard_can_be_turned_off(project, site):
    class Phones(Walker):
        def parse(self, response):
            yield {"=phone": "+44 20 7946 0000"}

    def rows(name):
        return list(csv.reader(Path(name).read_text("utf-8-sig").splitlines()))

    spider = starting_with(site.url(), base=Phones)
    project.run(spider, {"csv_formula_guard": False}, output="run.csv")
    project.run(spider, job="j", output="guarded.csv")
    project.crawl("export", "--job", "j", "-s", "csv_formula_guard=false", "-o", "export.csv")
    assert rows("guarded.csv") == [["'=phone"], ["'+44 20 7946 0000"]]
    assert rows("run.csv") == rows("export.csv") == [["=phone"], ["+44 20 7946 0000"]]


async def test_xml_is_well_formed_and_keeps_odd_names_and_text(tmp_path):
    odd = ["", "1st", "a b", "a:b", "xmlns", 'é"<&\n\t', "a\n"]
    items = [
        dict.fromkeys(odd, "]]> <&\r\n😀"),
        {"tags": [1, True, {"a": None}], "\x00": "\x00\x1b\uffff"},
    ]
    first, second = ElementTree.parse(await written(tmp_path / "a.xml", items)).getroot()
    assert {field.get("name"): field.text for field in first} == items[0]
    assert [value.text for value in second.findall("tags/value")] == ["1", "true", None]
    assert second.find("tags/value/a").attrib == {"null": "true"}
    assert second.find("field").text == "\ufffd" * 3


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([1, None, 2**62], "int64", None),
        ([1, 2.5], "double", None),
        ([True, False], "bool", None),
        ([Decimal("1162.99"), 5, Decimal("1E+3"), Decimal("0.125")], "decimal128(38, 3)", None),
        ([[Decimal("9.90")]], "list<element: decimal128(38, 2)>", None),
        ([Decimal("1.5"), 1e22], "double", None),
        ([Decimal("1E+30"), Decimal("1E-30")], "double", [1e30, 1e-30]),
        ([Decimal("9.90"), "free"], "string", ["9.90", "free"]),
        (["9.90"], "string", None),
        ([[], [1, None]], "list<element: int64>", None),
        ([None], "string", None),
        (["2024-02-29"], "date32[day]", [dt.date(2024, 2, 29)]),
        (["2024-02-29", "2023-02-29"], "string", None),
        (["10:30:00.5"], "time64[us]", [dt.time(10, 30, 0, 500000)]),
        (["2024-01-01T10:00:00"], "timestamp[us]", [dt.datetime(2024, 1, 1, 10)]),
        (
            ["2024-01-01T10:00:00+02:00", "2024-01-01T08:00:00Z"],
            "timestamp[us, tz=UTC]",
            [dt.datetime(2024, 1, 1, 8, tzinfo=dt.UTC)] * 2,
        ),
        (["2024-01-01T10:00:00", "2024-01-01T10:00:00Z"], "string", None),
        (
            [{"a": 1}, {"b": ["x"]}],
            "struct<a: int64, b: list<element: string>>",
            [{"a": 1, "b": None}, {"a": None, "b": ["x"]}],
        ),
        ([{"a": 1}, "n/a", [2], True], "string", ['{"a":1}', "n/a", "[2]", "true"]),
        ([1, True], "string", ["1", "true"]),
        ([0.5, 2**53 + 1], "string", ["0.5", str(2**53 + 1)]),
        ([2**70], "string", [str(2**70)]),
        ([{}], "string", ["{}"]),
        ([{str(n): 1} for n in range(300)], "string", [f'{{"{n}":1}}' for n in range(300)]),
    ],
)
async def test_a_parquet_column_has_the_type_that_holds_all_its_values(
    tmp_path, values, kind, expected
):
    path = await written(tmp_path / "a.parquet", [{"x": value} for value in values])
    column = pyarrow.parquet.read_table(path)["x"]
    assert (str(column.type), column.to_pylist()) == (kind, expected or values)


async def test_parquet_is_written_in_groups_and_keeps_a_late_field(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_ROW_GROUP_BYTES", 1)
    deep = json.loads("[" * 200 + "]" * 200)
    items = [{"n": n} for n in range(2500)] + [{"n": 0.5, "late": True, "": deep}]
    file = pyarrow.parquet.ParquetFile(await written(tmp_path / "a.parquet", items))
    rows = file.read().to_pylist()
    assert (file.num_row_groups, [row["n"] for row in rows]) == (3, [*range(2500), 0.5])
    assert (rows[0]["late"], rows[-1]["late"], str(rows[-1][""]).count("[")) == (None, True, 200)


@pytest.mark.parametrize("items", [[], [{}, {}]])
async def test_parquet_without_fields_can_still_be_read(tmp_path, items):
    path = await written(tmp_path / "a.parquet", items)
    assert pyarrow.parquet.read_table(path).num_rows == len(items)
