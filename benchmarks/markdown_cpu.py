"""The CPU that Markdown takes for a page of two real manuals, beside trafilatura alone."""

import time
import warnings
from importlib.metadata import version
from pathlib import Path

import needs
from options import Options
from tables import Table


def markdown(options: Options) -> Table:
    every, rows = max(1, round(10 / options.scale)), []
    for package, folder in needs.manuals().items():
        files = sorted(folder.rglob("*.html"))[::every]
        ours, theirs = _milliseconds(files)
        figures = f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}x"
        rows.append([package, str(len(files)), *figures])
    method = (
        f"One page in {every} goes from bytes to Markdown, in one process. We also read its "
        f"metadata. Trafilatura {version('trafilatura')} runs with `fast=True` and links."
    )
    return Table(method, ["Manual", "Pages", "Our CPU ms a page", "Trafilatura's", "Ratio"], rows)


def _ours(body: bytes) -> object:
    """What `--markdown` asks of a page."""
    from crawler import Response
    from crawler.spider.markdown.metadata import page_metadata

    response = Response.from_html(body)
    return response.markdown(), page_metadata(response)


def _theirs(body: bytes) -> object:
    with warnings.catch_warnings(action="ignore"):  # its downloader misses SOCKS support
        import trafilatura

    return trafilatura.extract(body, fast=True, output_format="markdown", include_links=True)


def _milliseconds(files: list[Path]) -> list[float]:
    """The mean for ours and theirs. They take turns, so that other load weighs on both."""
    spent = {_ours: 0.0, _theirs: 0.0}
    for convert in spent:
        convert(files[0].read_bytes())  # imports are not counted
    for file in files:
        body = file.read_bytes()
        for convert in spent:
            start = time.process_time()
            convert(body)
            spent[convert] += time.process_time() - start
    return [seconds / len(files) * 1000 for seconds in spent.values()]
