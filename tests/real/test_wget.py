"""The Python manual, beside wget."""

import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from programs import need
from project import paths_of
from sites import Reply

PYTHON_MANUAL = Path("/usr/share/doc/python3.11/html")


def test_the_site_spider_finds_the_pages_that_wget_does(project, site):
    def serve(hit):
        path = PYTHON_MANUAL / urlsplit(hit.path).path.lstrip("/")
        kind = "text/html" if path.suffix == ".html" else "application/octet-stream"
        return (
            Reply(200, path.read_bytes(), {"Content-Type": kind}) if path.is_file() else Reply(404)
        )

    need(PYTHON_MANUAL.is_dir(), "python3.11-doc")
    site.routes["*"] = serve
    wget = [need(shutil.which("wget"), "wget"), "--no-proxy", "-q", "--recursive", "--level=inf"]
    subprocess.run([*wget, "--delete-after", site.url("/index.html")], check=False)
    theirs = {hit.path for hit in site.hits if hit.status == 200 and hit.path.endswith(".html")}
    assert paths_of(project.crawl("run", site.url("/index.html"), "-o", "-").lines) == sorted(
        theirs
    )
    assert len(theirs) > 500
