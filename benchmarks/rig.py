"""Starts servers and crawls, and says what a crawl cost."""

import contextlib
import json
import os
import pty
import resource
import socket
import statistics
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
CRAWL = [sys.executable, "-m", "crawler"]


@dataclass
class Cost:
    seconds: float
    cpu: float
    peak_mb: float


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def site(ports=1):
    with running([sys.executable, HERE / "server.py", ports], stdout=subprocess.PIPE) as server:
        yield list(map(int, server.stdout.readline().split()))


@contextlib.contextmanager
def redis_server():
    import redis

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--port", port, "--bind", "127.0.0.1", "--appendonly", "yes"]
    with running([*command, "--save", ""], stdout=subprocess.DEVNULL):
        time.sleep(0.5)
        yield f"redis://127.0.0.1:{port}/0", redis.Redis(port=port, host="127.0.0.1")


def command(config=None, flags=("--fresh",), **arguments):
    limits = {"defaults": {"rate": "unlimited", "concurrency": 32}}
    Path("config.yaml").write_text(json.dumps(limits | (config or {})))
    pairs = [word for name, value in arguments.items() for word in ("-a", f"{name}={value}")]
    return [*CRAWL, "run", str(HERE / "spider.py"), "--job", "bench", *flags, *pairs]


def cost(words, terminal=False, open_files=None):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))

    errors = subprocess.DEVNULL
    if terminal:
        screen, errors = pty.openpty()
        threading.Thread(target=_drain, args=[screen], daemon=True).start()
    began = time.monotonic()
    streams = {"stdout": subprocess.DEVNULL, "stderr": errors}
    process = subprocess.Popen(words, preexec_fn=open_files and limit_files, **streams)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        sys.exit(f"this failed: {' '.join(words)}")
    return Cost(time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def _drain(screen):
    while os.read(screen, 65536):
        pass


def medians(rounds, *trials):
    """Each trial's median cost. They take turns, so that a noisy moment hits them alike."""
    results = [[trial() for trial in trials] for _ in range(rounds)]
    fields = [[vars(one).values() for one in costs] for costs in zip(*results, strict=True)]
    return [Cost(*map(statistics.median, zip(*rows, strict=True))) for rows in fields]


def status():
    words = [*CRAWL, "status", "--job", "bench", "--json"]
    return json.loads(subprocess.run(words, capture_output=True, check=True).stdout)


def seconds_to_first_request(words, listener):
    began = time.monotonic()
    with running(words, stderr=subprocess.DEVNULL), listener.accept()[0] as connection:
        connection.recv(1)
        return time.monotonic() - began


def cpu_so_far(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
