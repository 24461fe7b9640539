"""GNU Wget2, as a floor: a crawler in C that follows links, and neither extracts nor keeps."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

from entrants import Plan
from processes import Cost, Process

PROGRAM = shutil.which("wget2")

_FLAGS = (
    "--no-config --recursive --level=0 --delete-after --accept=*.html,*.html#* "
    "--filter-urls --progress=none --no-proxy --no-ocsp --no-ocsp-stapling --no-hsts "
    "--no-hpkp --no-tls-resume"
)


def crawl(plan: Plan, certificate: str | None) -> tuple[int, Cost]:
    """How many pages it got, and at what cost. It stays on the hosts that it starts from."""
    words = [PROGRAM, *_FLAGS.split(), f"--max-threads={plan.per_host}", *plan.urls]
    words += [f"--ca-certificate={certificate}"] if certificate else []
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder, contextlib.chdir(folder):
        with Process(words) as run:
            run.wait_until(lambda: run.has_ended, every=1)  # a dead link makes it exit with 8
        if not (pages := re.findall(r"HTTP response 200 .*\[(.+)\]", Path("log.txt").read_text())):
            raise run.failure("fetched nothing")
    return len(set(pages)), run.cost
