"""Documents become items or dead letters, and the crawl goes on while they are converted."""

import threading
from pathlib import Path

import pytest
from document_files import SCAN, docx, pdf, text_at, word_paragraph
from project import paths_of, starting_with
from sites import Reply, page

from crawler import Download, Spider
from crawler.extensions.site.spider import SiteSpider
from crawler.spider.markdown.documents.converters import Converter


def file(body, kind="application/octet-stream"):
    return Reply(body=body, headers={"Content-Type": kind})


def report(words):
    return file(pdf(text_at(50, 750, "Report", size=20) + text_at(50, 700, words)))


@pytest.fixture
def library(site):
    files = {
        "/report.pdf": report("We sold 5 tins."),
        "/get?id=7": file(docx(word_paragraph("Minutes")), "application/msword"),
        "/notes.txt": file("Boil first.", "text/plain"),
        "/scan.pdf": file(pdf(SCAN), "application/pdf"),
        "/logo": file(b"\x89PNG\r\n\x1a\n\0"),
    }
    site.routes |= files | {"/": page(*files)}
    return site


@pytest.fixture
def threads(monkeypatch):
    """Those that have waited for a conversion."""
    seen, convert = [], Converter.convert

    def noting(self, response):
        seen.append(threading.current_thread())
        return convert(self, response)

    monkeypatch.setattr(Converter, "convert", noting)
    return seen


def test_documents_are_items_and_files_and_are_compared_the_next_night(project, library):
    words = ("run", library.url(), "-s", "defaults.rate=unlimited", "--job", "j", "--again")
    words += ("-o", "items.jsonl", "-o", "site/", "--changes", "changes.jsonl")
    assert project.crawl(*words).code == 0
    items = {item["url"].removeprefix(library.url("")): item for item in project.items()}
    assert items.keys() == {"/", "/report.pdf", "/get?id=7", "/notes.txt"}
    assert items["/report.pdf"] == {
        "url": library.url("/report.pdf"),
        "status": 200,
        "title": "Report",
        "text": "Report We sold 5 tins.",
        "markdown": "# Report\n\nWe sold 5 tins.",
    }
    (letter,) = project.letters("--reason", "unreadable")
    assert letter["url"] == library.url("/scan.pdf")
    assert "is a scan" in letter["explanation"]

    library.routes["/report.pdf"] = report("We sold 6 tins.")
    library.routes["/get?id=7"] = file(docx(word_paragraph("Minutes"))[:-60])
    project.crawl(*words)
    (change,) = project.items("changes.jsonl")  # the damaged file is not called removed
    assert "6 tins" in str(change)
    assert Path("site/report.pdf.md").read_text().endswith("We sold 6 tins.\n")


def test_without_markdown_no_file_is_converted(project, library, threads):
    assert paths_of(project.run(SiteSpider(library.url())).items) == ["/"]
    project.run(library.url())
    assert not threads


def test_the_site_spider_converts_off_the_loop(project, library, threads):
    assert len(list(project.run(SiteSpider(library.url(), markdown=True)).items)) == 4
    assert len(threads) == 3
    assert threading.current_thread() not in threads


class Reader(Spider):
    def parse(self, response):
        try:
            yield {"markdown": response.markdown()}
        except ValueError as error:
            yield {"markdown": str(error)}


def test_a_plain_callback_finds_its_file_converted(project, library, threads):
    library.routes["/long"] = Reply(body=f"<p>Long</p><!--{' ' * 2**20}-->")
    saved = Download(library.url("/get?id=7"), callback="parse")
    urls = map(library.url, ["/report.pdf", "/scan.pdf", "/long"])
    items = project.run(starting_with(*urls, saved, base=Reader)).items
    assert sorted(item["markdown"] for item in items) == [
        "# Report\n\nWe sold 5 tins.",
        "Long",
        "Minutes",
        "The file is a scan: 1 of 1 pages are only images",
    ]
    assert len(threads) == 4
    assert threading.current_thread() not in threads
