"""The CPU that Markdown takes for a page of two real manuals, beside trafilatura alone."""

import sys
import time
import warnings
from pathlib import Path

from crawler import Response
from crawler.markdown.metadata import page_metadata

MANUALS = {
    "python3.11-doc": Path("/usr/share/doc/python3.11/html"),
    "postgresql-doc-15": Path("/usr/share/doc/postgresql-doc-15/html"),
}
EVERY = 10  # one page in so many is converted
TARGET = 0.5


def ours(body):
    """What `--markdown` asks of a page, from its bytes."""
    response = Response.from_html(body)
    return response.markdown(), page_metadata(response)


def theirs(body):
    with warnings.catch_warnings(action="ignore"):  # its downloader misses SOCKS support
        import trafilatura

    return trafilatura.extract(body, fast=True, output_format="markdown", include_links=True)


def milliseconds(files):
    """The mean for ours and theirs. They take turns, so that other load weighs on both."""
    spent = {ours: 0.0, theirs: 0.0}
    for convert in spent:
        convert(files[0].read_bytes())  # imports are not counted
    for file in files:
        body = file.read_bytes()
        for convert in spent:
            start = time.process_time()
            convert(body)
            spent[convert] += time.process_time() - start
    return [seconds / len(files) * 1000 for seconds in spent.values()]


def markdown():
    """CPU a page for Markdown, beside trafilatura alone."""
    for package, folder in MANUALS.items():
        files = sorted(folder.rglob("*.html"))[::EVERY]
        if not files:
            sys.exit(f"{folder} has no pages: apt-get install {package}")
        mine, other = milliseconds(files)
        yield (
            f"{package}, {len(files)} pages: {mine:.1f} ms a page, trafilatura {other:.1f} ms: "
            f"{mine / other:.2f}x (at most {TARGET}x)"
        )
