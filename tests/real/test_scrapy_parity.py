"""One project runs under Scrapy and under us, and both send the same and scrape the same.

Starting Scrapy is slow, so all of its spiders run in one process for each engine, once.
SCRAPY_FOLDERS names folders with other versions of Scrapy, which .ci/scrapy-versions installs.
"""

import gzip
import io
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import programs
import pytest
from PIL import Image
from project import QUICK, ROOT, Project, merged
from sites import DROP, HANG, Reply, Site, page, redirect

SOURCES = ROOT / "tests/extensions/scrapy/scrapy_project"
TEMPLATES = "basic", "crawl", "csvfeed", "xmlfeed"
SPIDERS = "components", "requests", "media", "sitemap", "closing", "idioms", "own_parts", *TEMPLATES
PASSWORD = "hunter2-secret"
COMPARED = "Cookie", "Referer", "Content-Type", "Accept", "Accept-Language", "Authorization"
GENERATE = """
import contextlib, os, sys
from scrapy.cmdline import execute

def scrapy(*words):
    with contextlib.suppress(SystemExit):
        execute(["scrapy", *words])

scrapy("startproject", "shop", ".")
for name in sys.argv[2:]:
    scrapy("genspider", "-t", name, name, f"{sys.argv[1]}/{name}")
"""
SETTINGS = """
DOWNLOAD_DELAY = 0
CONCURRENT_REQUESTS_PER_DOMAIN = 8
TELNETCONSOLE_ENABLED = REMOTE_CONTROL_ENABLED = False
LOG_LEVEL = "WARNING"
ITEM_PIPELINES = {"shop.pipelines.ShopPipeline": 300}
DOWNLOADER_MIDDLEWARES = {"shop.middlewares.ShopDownloaderMiddleware": 543}
"""


def serve(site):
    image = io.BytesIO()
    Image.new("RGB", (4, 4)).save(image, "png")
    places = "".join(f"<url><loc>{site.url(path)}</loc></url>" for path in ("/stores/1", "/blog"))
    form = '<form action="/sent" method="post"><input name="token" value="7"><input name="user">'
    routes = {
        "/robots.txt": Reply(body="User-agent: *\nDisallow: /private"),
        "/moved": redirect("/moved-again"),
        "/moved-again": redirect("/arrived", 301),
        "/abroad": redirect(site.url("/far", "127.0.0.2")),
        "/order": redirect("/thanks", 303),
        "/refresh": Reply(body='<meta http-equiv="refresh" content="0; url=/refreshed">'),
        "/missing": Reply(404),
        "/broken": Reply(500),
        "/flaky": lambda hit: page() if hit.visit > 1 else Reply(502),
        "/dropped": DROP,
        "/hangs": HANG,
        "/cut": b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nshort",
        "/latin": Reply(200, b"<title>\xe9", {"Content-Type": "text/html; charset=latin-1"}),
        "/zipped": Reply(200, gzip.compress(b"<title>zipped"), {"Content-Encoding": "gzip"}),
        "/form": Reply(body=form),
        "/login": lambda hit: page(headers={"Set-Cookie": f"who={hit.path[-1]}"}),
        "/a.txt": Reply(200, "text", {"Content-Type": "text/plain"}),
        "/a.png": Reply(200, image.getvalue(), {"Content-Type": "image/png"}),
        "/sitemap.xml.gz": Reply(
            200,
            gzip.compress(f"<urlset>{places}</urlset>".encode()),
            {"Content-Type": "application/gzip"},
        ),
        "/token": lambda hit: page() if "X-Token" in hit.headers else Reply(401),
        "/session": lambda hit: page() if "X-Token" in hit.headers else redirect("/sign-in"),
        "/shaky": lambda hit: page() if hit.visit > 1 else Reply(503, "<title>later"),
        "/told": Reply(500, "<title>under a wrong status"),
        "/crawl": page("/Items/1", "/about"),
        "/Items/1": page("/Items/1", "/Items/2"),
        "/csvfeed": Reply(200, "id,name\n1,a\n2,b\n", {"Content-Type": "text/csv"}),
        "/xmlfeed": Reply(200, "<r><item>1</item><item>2</item></r>", {"Content-Type": "text/xml"}),
    }

    def answer(hit):
        found = routes.get(hit.path.partition("?")[0], page())
        return found(hit) if callable(found) else found

    site.routes = {"*": answer}


def read(folder, name):
    return [json.loads(line) for line in (folder / name).read_text().splitlines()]


@pytest.fixture(
    scope="module",
    params=["", *os.environ.get("SCRAPY_FOLDERS", "").split()],
    ids=lambda folder: Path(folder).name or "installed",
)
def runs(request, tmp_path_factory):
    root, site = tmp_path_factory.mktemp("parity"), Site(("127.0.0.1", "127.0.0.2"))
    proxy = programs.proxy_server("http", root, "127.0.2.1", PASSWORD)
    environment = {name: text for name, text in os.environ.items() if "proxy" not in name.lower()}
    environment |= {
        "TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "",
        "PYTHONPATH": os.pathsep.join(filter(None, [request.param, os.environ.get("PYTHONPATH")])),
        "SITE": site.url(""),
        "PROXY": proxy.url,
        "CLOSED": f"http://127.0.0.1:{programs.free_port()}/",
    }

    def python(folder, *words):
        command = [sys.executable, *words]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    def run(engine):
        folder = shutil.copytree(made, root / engine)
        site.log.clear()
        site._visits.clear()
        log = python(folder, "run_all.py", engine, *SPIDERS)
        return SimpleNamespace(folder=folder, hits=site.hits, log=log)

    try:
        serve(site)
        made = shutil.copytree(SOURCES, root / "made")
        python(made, "-c", GENERATE, site.url(""), *TEMPLATES)
        (made / "features.py").rename(made / "shop/spiders/features.py")
        with (made / "shop/settings.py").open("a") as settings:
            settings.write(SETTINGS)
        # So many pages fail on purpose that the breaker would take them for an outage.
        lenient = {"breaker": {"consecutive": 99, "min_requests": 999}}
        Project(made).configure(defaults=merged(QUICK, lenient))
        yield run("scrapy"), run("crawler")
    finally:
        proxy.stop()
        site.close()


def differences(theirs, ours):
    theirs, ours = (Counter(json.dumps(one, sort_keys=True) for one in x) for x in (theirs, ours))
    return [f"Scrapy: {one}" for one in theirs - ours] + [f"we: {one}" for one in ours - theirs]


def test_a_project_sends_and_scrapes_what_it_does_under_scrapy(runs):
    def sent(run):
        # We repeat a page that worked as a probe, and Twisted a GET whose connection was dropped.
        counts, first = Counter(hit.path for hit in run.hits), {}
        for hit in run.hits:
            spider = hit.headers.get("X-Stamp"), hit.headers.get("Accept")
            first.setdefault((hit.method, hit.path, spider), hit)
        return {
            (
                *(hit.method, hit.host, hit.path, hit.body.decode(), hit.source),
                *map(hit.headers.get, (*COMPARED, "X-Stamp", "Proxy-Authorization")),
                counts[hit.path] if hit.method == "POST" or hit.status == 500 else None,
            )
            for hit in first.values()
        }

    def scraped(run):
        feeds = sorted(run.folder.glob("feeds/*"))
        lines = [[path.stem[:5], line] for path in feeds for line in path.read_text().splitlines()]
        items = [[name, item] for name in SPIDERS for item in read(run.folder, f"{name}.jsonl")]
        return [*items, *lines, [path.name for path in feeds]]

    def closings(run):
        return [
            [path.name, *pair]
            for path in run.folder.glob("*.closed")
            for pair in json.loads(path.read_text()).items()
        ]

    def files(run):
        paths = run.folder.glob("media/**/*.*")
        return [[str(path.relative_to(run.folder)), path.read_bytes().hex()] for path in paths]

    theirs, ours = runs
    found = []
    for view, at_least in (sent, 60), (scraped, 55), (closings, 20), (files, 3):
        assert len(view(theirs)) >= at_least, theirs.log
        found += differences(view(theirs), view(ours))
    assert not found, "\n".join(found)

    outcomes = {name: read(ours.folder, f"{name}.outcome")[0] for name in SPIDERS}
    assert not any(outcome["held"] for outcome in outcomes.values())
    assert outcomes["components"]["letters"] == {
        "callback_error": 1,
        "invalid_item": 1,
    }
    assert outcomes["idioms"]["letters"] == {"callback_error": 1, "exhausted": 1}
    assert outcomes["own_parts"]["letters"] == {}
    assert PASSWORD.encode() not in Project(ours.folder).stored_bytes() + ours.log.encode()
