"""A site on loopback that answers by a rule, and logs each request that reaches it."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Hit:
    at: float
    path: str


@dataclass
class Answer:
    body: str = ""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    delay: float = 0


Rule = Callable[["Site", Hit], Answer | None]  # None closes the connection without an answer


class Site(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, rule: Rule, host: str) -> None:
        super().__init__((host, 0), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.hits: list[Hit] = []  # robots.txt aside
        self._rule, self._lock = rule, threading.Lock()

    def answer(self, path: str) -> Answer | None:
        if path == "/robots.txt":
            return Answer(status=404)
        with self._lock:
            self.hits.append(hit := Hit(time.time(), path))
            return self._rule(self, hit)

    def between(self, start: float, end: float) -> int:
        return sum(start <= hit.at < end for hit in self.hits)

    def busiest_second(self) -> int:
        return max(self.between(hit.at, hit.at + 1) for hit in self.hits)


@contextlib.contextmanager
def scripted_site(rule: Rule, host: str = "127.0.0.1") -> Iterator[Site]:
    with Site(rule, host) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: Site
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # crawlers time out, and are killed
            super().handle()

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if (answer := self.server.answer(self.path)) is None:
            self.close_connection = True
            return
        time.sleep(answer.delay)
        body = answer.body.encode()
        self.send_response(answer.status)
        usual = {"Content-Type": "text/html; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (usual | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_: object) -> None:
        pass
