"""What a rendered page costs, beside scrapy-playwright and Crawlee, and over a long crawl."""

import contextlib
import ctypes
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import rig

from crawler.config.models import BrowserSettings
from crawler.render.chromium import QUIET_FLAGS
from crawler.render.finding import find_browser

PAGES, RATE = 40, 5
PEERS = ("scrapy==2.19.0", "scrapy-playwright==0.0.48", "crawlee[playwright]==1.11.0")
SPIDERS = rig.HERE / "rendering_spiders"
OURS = [*rig.CRAWL, "run", SPIDERS / "ours.py", "-q", "-o", "items.jsonl"]
PR_SET_CHILD_SUBREAPER = 36

SHELL = '<!doctype html><title>Shop</title><div id="app"></div><script src="/app.js"></script>'
SCRIPT = """
fetch("/api" + location.pathname).then(answer => answer.json()).then(product => {
  const rows = product.offers.map(offer => `<li><a href="#${offer}">Offer ${offer}</a></li>`);
  app.innerHTML = `<h1>${product.name}</h1><ul>${rows.join("")}</ul>`;
});
"""


class Shop(BaseHTTPRequestHandler):
    """Each product is an empty shell, a script that may be cached, and a JSON call."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.log.append((time.monotonic(), self.path))
        status, kind, caching = 200, "text/html", "no-store"
        match self.path.split("/")[1:]:
            case ["product", _]:
                body = SHELL
            case ["app.js"]:
                body, kind, caching = SCRIPT, "text/javascript", "max-age=3600"
            case ["api", "product", number]:
                product = {"name": f"Product {number}", "offers": list(range(50))}
                body, kind = json.dumps(product), "application/json"
            case _:
                status, body = 404, ""
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Cache-Control", caching)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def planned_crawl(pages, rate):
    """Serves the shop, and gives its log. Afterwards every product must have been scraped."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Shop) as server:
        server.log = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = BrowserSettings()
        launch = {
            "executable_path": find_browser(settings),
            "args": [*QUIET_FLAGS, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
            "chromium_sandbox": os.geteuid() != 0,
        }
        urls = [f"http://127.0.0.1:{server.server_port}/product/{n}" for n in range(pages)]
        plan = {"urls": urls, "rate": rate, "tabs": settings.pages, "launch": launch}
        Path("plan.json").write_text(json.dumps(plan))
        yield server.log
        server.shutdown()
    items = Path("items.jsonl")
    names = [str(json.loads(line)["name"]) for line in items.read_text().splitlines()]
    items.unlink()
    if sorted(names) != sorted(f"Product {n}" for n in range(pages)):
        sys.exit(f"the crawl did not scrape each of the {pages} products once")


def peers_python():
    """The peers have a venv of their own, so that they cannot change what we run on."""
    venv = Path(os.environ.get("PEERS_VENV", "peers")).absolute()
    if not venv.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "--quiet", *PEERS], check=True)
    return venv / "bin/python"


def cpu_of_all_processes(words):
    # Orphans become our children, so the CPU of a process that outlives its parent counts too.
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    cpu = rig.cost(list(map(str, words))).cpu
    with contextlib.suppress(ChildProcessError):
        while True:
            usage = os.wait3(0)[2]
            cpu += usage.ru_utime + usage.ru_stime
    prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    return cpu


def megabytes_of_all_processes(process):
    total = 0
    for one in process, *process.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += one.memory_full_info().pss
    return total / 2**20


def rendering():
    python, cpu = peers_python(), {}
    crawlers = {
        "scrapy-playwright": [python, SPIDERS / "with_scrapy.py"],
        "Crawlee": [python, SPIDERS / "with_crawlee.py"],
        "crawler": OURS,
    }
    for name, words in crawlers.items():
        with planned_crawl(PAGES, RATE) as log:
            cpu[name] = cpu_of_all_processes(words) / PAGES
        peak = max(sum(first <= at < first + 1 for at, _ in log) for first, _ in log)
        yield (
            f"{name}: {cpu[name] * 1000:.0f} ms of CPU a page; {len(log)} requests, "
            f"at most {peak} in a second when set to {RATE}"
        )
    yield f"we take {cpu.pop('crawler') / min(cpu.values()):.2f}x the better peer's CPU a page"


def rendering_memory():
    samples = []
    with planned_crawl(1000, rate=None) as log, rig.running(OURS) as crawl:
        while crawl.poll() is None:
            megabytes = megabytes_of_all_processes(psutil.Process(crawl.pid))
            samples.append((sum(path.startswith("/api/") for _, path in log), megabytes))
            time.sleep(1)
    few, many = (max(mb for pages, mb in samples if pages <= limit) for limit in (100, 1000))
    yield f"a peak of {few:.0f} MB by page 100, and {many:.0f} MB by page 1,000; {many / few:.2f}x"
