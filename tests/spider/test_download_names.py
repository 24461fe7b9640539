"""What a downloaded file is called."""

from pathlib import Path

import pytest
from project import starting_with
from sites import Reply

from crawler import Download
from crawler.fetch.download import destination
from crawler.model.file_names import name_in_disposition
from crawler.model.spec import Spec


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("attachment; filename=a.pdf", "a.pdf"),
        ('INLINE; FILENAME = "a; \\"b\\".pdf"; size=3', "a; _b_.pdf"),
        ("attachment; filename=my report.pdf ;", "my report.pdf"),
        ("attachment; filename=report(1).pdf", "report(1).pdf"),
        ("attachment; filename*", None),
        ("filename=a.pdf", "a.pdf"),
        ("attachment; filename=e.txt; filename*=UTF-8''%e2%82%ac.txt", "€.txt"),
        ("attachment; filename*=iso-8859-1'en'%A3.txt; filename=e.txt", "£.txt"),
        ("attachment; filename*=UTF-8''%ff; filename=e.txt", "e.txt"),
        ("attachment; filename*=rot13''x; filename=e.txt", "e.txt"),
        ('attachment; filename="é.txt"', "é.txt"),
        ('attachment; filename="\udce9.txt"', "é.txt"),
        ('attachment; note="; filename=b"; filename=a', "a"),
        ('attachment; filename="../../.profile"', "profile"),
        ('attachment; filename="C:\\files\\a.txt"', "a.txt"),
        ("attachment; filename*=utf-8''a%E2%80%AEfdp%00%0A%C2%9B.exe", "a_fdp___.exe"),
        (f"attachment; filename={'é' * 300}.pdf", "é" * 98 + ".pdf"),
        ('attachment; filename=".."', None),
        ("attachment", None),
    ],
)
def test_the_name_in_a_content_disposition_header(header, name):
    assert name_in_disposition(header) == name


def test_files_that_the_server_names_alike_stay_apart_in_every_run(project, site):
    headers = {"Content-Disposition": 'attachment; filename="report.pdf"'}
    site.routes["*"] = lambda hit: Reply(body=hit.path.encode() + hit.body, headers=headers)
    site.routes["/plain.zip"] = Reply(body="zip")
    first = Download(site.url("/a"), content_disposition=True)
    spider = starting_with(
        first,
        first.replace(url=site.url("/b")),
        first.replace(body="1"),
        first.replace(body="2"),
        first.replace(url=site.url("/plain.zip")),
        Download(site.url("/usual")),
    )
    for _ in range(2):
        paths = {Path(item["path"]) for item in project.run(spider).items}
        assert paths == set(Path("downloads").iterdir())
        assert {path.read_text(): path.name[13:] for path in paths} == {
            "zip": "plain.zip",
            "/usual": "usual",
        } | dict.fromkeys(["/a", "/b", "/a1", "/a2"], "report.pdf")


def test_a_download_cannot_have_a_path_and_the_servers_name():
    with pytest.raises(ValueError, match="only one of path and content_disposition"):
        Download("https://a.example/", path="a", content_disposition=True)


def test_no_download_has_direction_characters_in_its_name(project, site):
    given = Download(site.url("/x"), path="\u2067d/a\u200f.txt")
    project.run(starting_with(Download(site.url("/a%E2%80%AEfdp.exe")), given))
    assert Path("downloads/_d/a_.txt").exists()
    assert len(list(Path("downloads").glob("*-a_fdp.exe"))) == 1
    stored_earlier = Spec(site.url(), save_as="a\u202e.txt")
    assert destination("downloads", stored_earlier, {}).name == "a_.txt"
