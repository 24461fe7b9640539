"""The CPU that Markdown takes for a page of two real manuals, beside trafilatura alone."""

import argparse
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
TARGET = 0.5

with warnings.catch_warnings(action="ignore"):  # its downloader misses SOCKS support
    import trafilatura


def ours(body):
    """What `--markdown` asks of a page, from its bytes."""
    response = Response.from_html(body)
    return response.markdown(), page_metadata(response)


def theirs(body):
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=5, help="take every Nth page (default: 5)")
    every = max(1, parser.parse_args().every)
    ratios = []
    print("| Manual | Pages | Ours, ms | trafilatura, ms | Ratio |\n|---|---|---|---|---|")
    for package, folder in MANUALS.items():
        files = sorted(folder.rglob("*.html"))[::every]
        if not files:
            sys.exit(f"{folder} has no pages: apt-get install {package}")
        mine, other = milliseconds(files)
        ratios.append(mine / other)
        print(f"| {package} | {len(files)} | {mine:.1f} | {other:.1f} | {ratios[-1]:.2f} |")
    if max(ratios) > TARGET:
        sys.exit(f"The target is a ratio of at most {TARGET}.")


if __name__ == "__main__":
    main()
