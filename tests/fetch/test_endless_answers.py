"""Answers that would never end, or would fill the memory, cost only their own request."""

import contextlib
import socketserver
import threading
import time
import tracemalloc
import zlib

import pytest
from project import paths_of, starting_with
from sites import Reply, redirect

from crawler import Request

MB = 2**20


@pytest.fixture
def stream():
    """Starts a server that sends a body piece by piece. `finished` says whether it got through."""
    with contextlib.ExitStack() as cleanup:

        def start(piece, count, pause=0):
            class Handler(socketserver.StreamRequestHandler):
                def handle(self):
                    with contextlib.suppress(OSError):
                        while self.rfile.readline().strip():
                            pass
                        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n")
                        for _ in range(count):
                            self.wfile.write(piece)
                            time.sleep(pause)
                        server.finished = True

            server = cleanup.enter_context(socketserver.TCPServer(("127.0.0.1", 0), Handler))
            server.url, server.finished = f"http://127.0.0.1:{server.server_address[1]}/", False
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            cleanup.callback(server.shutdown)
            return server

        yield start


def test_a_body_with_no_length_is_dropped_once_it_passes_max_body(project, site, stream):
    server = stream(b"x" * MB, 500)
    config = {"robots": False, "defaults": {"max_body": "1MB"}}
    result = project.run(starting_with(server.url, site.url("/sound")), config)
    assert (paths_of(result.items), result.dead_letters) == (["/sound"], {"too_large": 1})
    assert not server.finished


def test_a_body_that_trickles_in_does_not_put_off_the_timeout(project, site, stream):
    server = stream(b"x", 3000, pause=0.01)
    slow = Request(server.url, timeout=0.5, retry={"max_attempts": 1})
    result = project.run(starting_with(site.url("/sound"), slow), {"robots": False})
    assert (paths_of(result.items), server.finished) == (["/sound"], False)
    (letter,) = project.letters()
    assert letter["attempts"][-1]["error"].startswith("timeout")


def test_a_compressed_body_is_not_unpacked_far_past_max_body(project, site):
    packer = zlib.compressobj(wbits=31)
    first, again = (packer.compress(b"x" * MB) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    site.routes["/packed"] = Reply(body=first + again * 500, headers={"Content-Encoding": "gzip"})
    project.run(site.url())  # so that no import is measured
    tracemalloc.start()
    try:
        spider = starting_with(site.url(), site.url("/packed"))
        result = project.run(spider, {"defaults": {"max_body": "1MB"}})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (result.item_count, result.dead_letters) == (1, {"too_large": 1})
    assert peak < 30 * MB


def test_redirects_to_ever_new_urls_end(project, site):
    site.routes["*"] = lambda hit: redirect(hit.path + "x")
    site.routes["/sound"] = Reply()
    result = project.run(starting_with(site.url("/x"), site.url("/sound")))
    assert (result.item_count, result.dead_letters) == (1, {"redirect_loop": 1})
    assert len(site.hits) == 1 + 21
