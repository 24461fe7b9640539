"""Other people's server software, started on loopback and seeded by the scripts in software/."""

import contextlib
import http.cookiejar
import os
import re
import signal
import socket
import subprocess
import urllib.request
from collections import Counter
from pathlib import Path

import pytest
from programs import free_port, need
from sites import wait_until

from crawler import Response

SCRIPTS = Path(__file__).parent / "software"


class Product:
    def __init__(self, name, folder):
        need(Path("/usr/share", name).is_dir(), name)
        self.folder, self._port = folder, free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        command = ["bash", SCRIPTS / f"{name}.sh", folder, str(self._port)]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)
        self._jar = http.cookiejar.MozillaCookieJar()
        self._browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor(self._jar))

    def wait(self):
        wait_until(self._listens, 300)

    def stop(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def submit(self, path, values, **options):
        """Fill in a page's form, as a person does in a browser."""
        with self._browser.open(self.url + path) as answer:
            form = Response.from_html(answer.read(), answer.url).form(values, **options)
        self._browser.open(urllib.request.Request(form.url, form.body, form.headers)).close()

    def export_cookies(self):
        self._jar.save(path := str(self.folder / "cookies.txt"), ignore_discard=True)
        return path

    def crawl(self, project, *flags):
        """The items, and the requests that the server has logged."""
        log = self.folder / "access.log"
        log.write_text("")
        words = "--markdown", "--max-pages", 500, "-o", "items.jsonl"
        ran = project.crawl("run", f"{self.url}/", *words, *flags)
        assert (ran.code, project.status()["state"]) == (0, "finished"), ran.err
        return project.items(), log.read_text().splitlines()

    @staticmethod
    def articles(items):
        """How often each has arrived whole, and not as part of a listing."""
        found = Counter()
        for item in (item for item in items if "/page/" not in item["url"]):
            text = item.get("markdown", "")
            marks = set(re.findall(r"MARK(\d+X)", text))
            parts = (part + mark for part in ("STEP", "CELL", "CODE", "END") for mark in marks)
            if len(marks) == 1 and all(part in text for part in parts):
                found.update(marks)
        return found

    def _listens(self):
        assert self._process.poll() is None, f"the server's script failed; see {self.folder}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0


@pytest.fixture(scope="module")
def product(request, tmp_path_factory):
    """The one that the test's file is named after."""
    name = request.path.stem.removeprefix("test_")
    started = Product(name, tmp_path_factory.mktemp(name))
    try:
        started.wait()
        yield started
    finally:
        started.stop()
