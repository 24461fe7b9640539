"""A folder output never writes outside its folder, whatever the URLs and whatever is in it."""

import asyncio
import json
import os
import random
from pathlib import Path

import pytest

from crawler import CrawlError
from crawler.model import urls
from crawler.output.export import folder as folder_output
from crawler.output.export.front_matter import url_of
from crawler.output.export.outputs import open_outputs

HOSTS = ["a.example", "..", ".", "%2e%2e", "a.example.", "[::1]:81", "u:..@away", "away", "é.test"]
PARTS = [
    *["..", ".", "...", ".. ", "%2e%2e", ".%2E", "%252e%252e", "%c0%ae%c0%ae", "\uff0e\uff0e"],
    *["..%2F", "..%2f..%2foutside", "%2e%2e%2Foutside%2Fpage", "..%5Coutside", "..\\outside"],
    *["", "a%2F", "%00", "C:", "~", "a", "outside", "page", "x" * 300],
    *["away", "AWAY", "up", "linked", "broken", "hard", "loop", "real"],
]


class Items:
    def __init__(self, addresses):
        items = ({"url": url, "markdown": "new"} for url in addresses)
        self._rows = list(enumerate(map(json.dumps, items), 1))

    async def items(self, after, limit):
        return self._rows[after : after + limit]


@pytest.fixture
def folder(tmp_path):
    """So deep that even a broken guard writes only under `tmp_path`."""
    parent = tmp_path.joinpath(*"d" * 16)
    folder, outside = parent / "site", parent / "outside"
    write(outside, ["https://a.example/page", "https://a.example/linked", "https://a.example/hard"])
    for place in (folder, folder / "real", folder / "a.example"):
        place.mkdir()
        (place / "away").symlink_to(outside)
        (place / "up").symlink_to(parent)
        (place / "loop").symlink_to("loop")
        (place / "linked.md").symlink_to(outside / "linked.md")
        (place / "broken.md").symlink_to(outside / "missing.md")
    (folder / "hard.md").hardlink_to(outside / "hard.md")
    for file in outside.iterdir():
        file.write_bytes(file.read_bytes() + b"precious")
    return folder


def write(folder, addresses):
    (output,) = open_outputs([f"{folder}/"], ".crawl")
    output.check()
    asyncio.run(output.finish(Items(addresses)))


def all_but(folder, top):
    found = {}
    for parent, folders, files in os.walk(top):
        folders[:] = [name for name in folders if Path(parent, name) != folder]
        found[parent] = {name: Path(parent, name).read_bytes() for name in files}
    return found


def urls_in(folder):
    files = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    return {url_of(file) for file in files if not file.is_symlink()}


def hostile_urls(chance, hosts, outside):
    absolute = str(outside / "page").replace("/", "%2F")
    for name in ("away/page", "up/outside/page", "linked", "broken", "hard", absolute):
        yield f"https://a.example/{name}"
    for _ in range(60):
        path = "/".join(chance.choices([*PARTS, absolute], k=chance.randint(1, 4)))
        query = chance.choice(["", "", "?/../../outside/page", "?..%2F..%5Cx"])
        yield f"https://{chance.choice(hosts)}/{path}{query}"


@pytest.mark.parametrize("seed", range(10))
def test_every_page_is_written_inside_and_nothing_outside_changes(tmp_path, folder, seed):
    chance, before = random.Random(seed), all_but(folder, tmp_path)
    for hosts in (HOSTS[:1], HOSTS):  # with a second host, pages move and their old files go
        addresses = list(hostile_urls(chance, hosts, folder.with_name("outside")))
        write(folder, addresses)
        assert all_but(folder, tmp_path) == before
        pages = {url.href for url in map(urls.parse, addresses) if url and not url.username}
        assert pages <= urls_in(folder)


def test_a_link_that_appears_during_the_export_is_not_followed(tmp_path, folder, monkeypatch):
    read_files = folder_output._Folder.read_files

    async def and_then_link(self):
        await read_files(self)
        (folder / "late").symlink_to(folder.with_name("outside"))

    monkeypatch.setattr(folder_output._Folder, "read_files", and_then_link)
    before = all_but(folder, tmp_path)
    with pytest.raises(CrawlError, match="leads out of the folder"):
        write(folder, ["https://a.example/late/new"])
    assert all_but(folder, tmp_path) == before


def test_a_folder_that_the_user_names_by_a_link_is_written(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    write(tmp_path / "link", ["https://a.example/page"])
    assert [file.name for file in (tmp_path / "real").iterdir()] == ["page.md"]
