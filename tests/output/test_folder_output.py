"""An output that ends in a slash: one Markdown file for each page."""

import asyncio
import json
import shutil
import tracemalloc
import unicodedata
from pathlib import Path

import pytest
from project import Walker, starting_with
from ruamel.yaml import YAML
from sites import page

from crawler import CrawlError
from crawler.output.export.outputs import open_outputs

SITE = "https://a.example"
AWKWARD = [
    *["/", "/index.html", "/index", "//", "/a", "/a/", "/a.html", "/A", "/a.md", "/a.md/b"],
    *["/a.MD/b", "/A/b", "/a/B", "/a?x=1", "/a?X=1", "/a_x=1", "/a?", "/a#part", "/a%2Fb", "/a."],
    *["/caf%C3%A9", "/cafe%CC%81", "/%FF", "/%FE", "/%00", "/%C4%B1", "/i", "/%E2%80%AEx", "/%20"],
    *["/..%2F..%2Fout", "/%2e%2e%5Cout/x", "/.../x", "/.git/config", "/C:/x", "/a?../../../out"],
    *["/con", "/NUL.txt", "/aux/x", "/com1.html", '/a?q=\\"', "/deep" * 400],
    *[f"/{'é' * 300}{end}" for end in ("1", "2", "1/x")],
]


class Items:
    def __init__(self, items):
        self._rows = list(enumerate(map(json.dumps, items), 1))

    async def items(self, after, limit):
        return self._rows[after : after + limit]


def items_at(*paths, site=SITE):
    return [{"url": site + path, "markdown": path} for path in paths]


def write(folder, items):
    (output,) = open_outputs([f"{folder}/"], ".crawl")
    output.check()
    asyncio.run(output.finish(Items(items)))
    return texts(folder)


def texts(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file() and not path.is_symlink()]
    return {
        path.relative_to(folder).as_posix(): path.read_text("utf-8").split("\n---\n\n")[-1].strip()
        for path in files
    }


def test_files_mirror_the_paths_of_the_urls(tmp_path):
    expected = {"index.md": "/", "g/index.md": "/g/", "g/a b.md": "/g/a%20b.html"}
    expected |= {"list_page=2.md": "/list?page=2", "v1.2.md": "/v1.2", "con_.md": "/con"}
    assert write(tmp_path, items_at(*expected.values())) == expected


def test_every_page_gets_a_portable_file_of_its_own_in_any_order(tmp_path):
    files = write(tmp_path / "one", items_at(*AWKWARD))
    assert sorted(files.values()) == sorted(AWKWARD)
    assert len({unicodedata.normalize("NFD", name).upper() for name in files}) == len(files)
    for name in files:
        assert len(name.encode()) < 450
        for part in name.split("/"):
            assert part == part.strip(". ") and part.isprintable() and not set(part) & set('\\:?"')
            assert part.split(".")[0].lower() not in ("con", "nul", "aux", "com1")
    assert [path.name for path in tmp_path.iterdir()] == ["one"]
    assert write(tmp_path / "two", items_at(*reversed(AWKWARD))) == files
    assert write(tmp_path / "one", items_at(*reversed(AWKWARD))) == files


def test_a_page_keeps_its_file_when_rivals_come_and_go(tmp_path):
    assert write(tmp_path, items_at("/A.html")) == {"A.md": "/A.html"}
    files = write(tmp_path, items_at("/a"))
    assert files["A.md"] == "/A.html" and len(files) == 2 and "a.md" not in files
    assert write(tmp_path, items_at("/a", "/A.html")) == files
    (tmp_path / "A.md").unlink()
    del files["A.md"]
    assert write(tmp_path, items_at("/a")) == files


def test_pages_move_under_their_host_when_there_are_several_and_stay_there(tmp_path):
    write(tmp_path, items_at("/a"))
    files = write(tmp_path, items_at("/a") + items_at("/b", site="http://[::1]:81"))
    assert files == {"a.example/a.md": "/a", "[__1]_81/b.md": "/b"}
    assert write(tmp_path, items_at("/a")) == files


def test_links_are_not_followed_and_other_files_stay(tmp_path):
    folder, outside = tmp_path / "site", tmp_path / "outside"
    write(outside, items_at("/linked"))
    (folder / "folder.md").mkdir(parents=True)
    (folder / "away").symlink_to(outside)
    (folder / "linked.md").symlink_to(outside / "linked.md")
    (folder / "broken.md").symlink_to(outside / "new.md")
    for name in "README.md", "plain":
        (folder / name).write_text("mine")
    paths = ["/away/x", "/linked", "/broken", "/readme", "/README", "/plain/x", "/folder"]
    files = write(folder, items_at(*paths))
    assert sorted(files.values()) == sorted([*paths, "mine", "mine"])
    assert texts(outside) == {"linked.md": "/linked"}
    assert write(folder, items_at(*paths)) == files


@pytest.mark.parametrize(
    "title", ['a: "b" #c \\', "x\n---\nurl: y", "no", "", "\x00\x7f\x85\u2028\ufeff\uffff é 😀"]
)
def test_front_matter_is_yaml_whatever_the_title(tmp_path, title):
    fields = {"title": title, "date": "2024-01-01"}
    item = {"url": "https://me:p%40ss@a.example/", "markdown": "# Hi", "text": "Hi"}
    write(tmp_path, [item | fields])
    head, body = (tmp_path / "index.md").read_text("utf-8").split("\n---\n", 1)
    assert (YAML(typ="safe").load(head), body) == ({"url": f"{SITE}/"} | fields, "\n# Hi\n")


def test_items_that_get_no_file_are_counted(tmp_path, caplog):
    others = [{"url": SITE}, {"markdown": "x"}, {"url": "/x", "markdown": "x"}]
    items = [*items_at("/a"), {"url": f"{SITE}/a", "markdown": "longer"}, *others]
    assert write(tmp_path, items) == write(tmp_path, items[::-1]) == {"a.md": "longer"}
    assert "3 item(s) lack a `url` or `markdown`" in caplog.text
    assert "1 item(s) share their `url`" in caplog.text


def test_memory_does_not_grow_with_the_pages(tmp_path):
    (output,) = open_outputs([f"{tmp_path}/"], ".crawl")
    source = Items({"url": f"{SITE}/{n}", "markdown": "x" * 10_000} for n in range(500))
    tracemalloc.start()
    try:
        asyncio.run(output.finish(source))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2_000_000 and len(texts(tmp_path)) == 500


class Titles(Walker):
    def parse(self, response):
        yield {"url": response.url, "markdown": response.css("title::text").get()}
        yield from response.follow_all(css="a")


def test_the_next_run_rewrites_only_what_changed_and_export_writes_the_same(project, site):
    site.routes["/"] = page("/g/a.html", title="home")
    spider, options = starting_with(site.url(), base=Titles), {"job": "j", "again": True}
    project.run(spider, output="{job}/", **options)
    before = Path("j/index.md").stat()
    site.routes["/g/a.html"] = page(title="new")
    project.run(spider, output="{job}/", **options)
    assert texts("j") == {"index.md": "home", "g/a.md": "new"}
    assert Path("j/index.md").stat().st_mtime_ns == before.st_mtime_ns
    shutil.rmtree("j")
    assert project.crawl("export", "-o", "j/").code == 0
    assert texts("j") == {"index.md": "home", "g/a.md": "new"}


def test_a_run_without_markdown_says_so_and_writes_its_other_outputs(project, site):
    with pytest.raises(CrawlError, match=r"cannot write site/: no item has .* --markdown"):
        project.run(site.url(), output=["site/", "items.jsonl"])
    assert len(project.items()) == 1


def test_a_folder_that_cannot_be_written_is_refused_before_any_request(project, site):
    project.write("file", "mine")
    with pytest.raises(CrawlError, match="cannot write file/"):
        project.run(site.url(), output="file/")
    with pytest.raises(CrawlError, match="write the changes to a file"):
        project.run(site.url(), job="j", again=True, changes="site/")
    assert not site.log
