"""`crawl init` and `crawl list`."""

from __future__ import annotations

import shutil
from argparse import Namespace
from pathlib import Path

from crawler.cli.loading.targets import every_spider
from crawler.cli.terminal import print_table, report_error, say
from crawler.model.errors import CrawlError, UsageError
from crawler.spider.base import spider_name

_PACKAGE = Path(__file__).parent.parent
# A wheel carries a copy of the repository's own project; a checkout is that project.
TEMPLATE = _PACKAGE / "project" if (_PACKAGE / "project").is_dir() else _PACKAGE.parent
_AS_THEY_ARE = (
    "config.yaml",
    *(f"spiders/{name}.py" for name in ("links", "shop", "sitemap", "urls")),
    "proxies/example.txt",
    "proxies/local.sh",
)
FILES = {name: name for name in _AS_THEY_ARE} | {
    f"tests/{name}": f"examples/{name}" for name in ("test_shop.py", "shop.warc.gz")
}


def init(options: Namespace) -> None:
    folder = Path(options.directory or "", options.folder)
    if taken := [name for name in FILES if (folder / name).exists()]:
        raise UsageError(f"{folder / taken[0]} is there already, so nothing was written")
    try:
        for name, source in FILES.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(TEMPLATE / source, folder / name)
        (folder / "tests/__init__.py").touch()  # so that pytest can import the spiders
        if not (ignore := folder / ".gitignore").exists():
            ignore.write_text(".crawl/\n__pycache__/\ndownloads/\n")
    except OSError as error:
        raise CrawlError(f"cannot write {error.filename}: {error.strerror}") from None
    say(
        f"Wrote a project in {folder}. To try it, leave `crawl demo --serve` running, and there "
        "type:\n  crawl run shop -o books.csv"
    )


def list_spiders(options: Namespace) -> int:
    found, code = every_spider(options), 0
    rows = [
        (spider_name(kind), path, (kind.__doc__ or "").strip().split("\n")[0])
        for path, kind in found.spiders
    ]
    for error in found.errors():
        report_error(error)
        code = error.exit_code
    if rows:
        print_table(("spider", "file", "what it does"), rows)
    elif not code:
        say("There is no spider in ./spiders; `crawl init DIR` writes a project")
    return code
