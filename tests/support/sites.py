"""Scripted sites on loopback, which log what reaches them and can answer with any bytes."""

import asyncio
import contextlib
import inspect
import threading
import time
from dataclasses import dataclass, field

from multidict import CIMultiDict

DROP = object()  # close the connection without an answer
HANG = object()


@dataclass
class Hit:
    at: float
    method: str
    host: str
    path: str
    headers: CIMultiDict
    body: bytes
    source: str
    visit: int  # 1 for the first request to this host and path
    status: int | None = None


@dataclass
class Reply:
    status: int = 200
    body: str | bytes = ""
    headers: dict | list = field(default_factory=dict)
    delay: float = 0

    def encode(self):
        body = self.body.encode() if isinstance(self.body, str) else self.body
        headers = CIMultiDict(self.headers)
        headers.setdefault("Content-Type", "text/html")
        headers.setdefault("Content-Length", str(len(body)))
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"HTTP/1.1 {self.status} X\r\n{head}\r\n".encode(errors="surrogateescape") + body


def page(*links, title="page", **reply):
    anchors = "".join(f'<a href="{link}">link</a>' for link in links)
    return Reply(body=f"<!doctype html><title>{title}</title>{anchors}", **reply)


def redirect(location, status=302, **headers):
    return Reply(status, headers={"Location": location, **headers})


def numbered(count):
    return [f"/{number}" for number in range(count)]


class Site:
    """`routes` maps a path, or "*", to an answer or to a function of the hit."""

    def __init__(self, hosts=("127.0.0.1",), tls=None):
        self.routes = {"/robots.txt": Reply(404), "*": page()}
        self.log = []
        self.port = 0
        self.most_at_once = 0
        self._hosts, self._tls, self._at_once = hosts, tls, 0
        self._servers, self._connections, self._visits = [], set(), {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.listen()

    def url(self, path="/", host=None):
        return f"http{'s' if self._tls else ''}://{host or self._hosts[0]}:{self.port}{path}"

    @property
    def hits(self):
        return [hit for hit in self.log if hit.path != "/robots.txt"]

    @property
    def paths(self):
        return [hit.path for hit in self.hits]

    def listen(self):
        async def start():
            for host in self._hosts:
                server = await asyncio.start_server(self._serve, host, self.port, ssl=self._tls)
                self.port = server.sockets[0].getsockname()[1]
                self._servers.append(server)

        asyncio.run_coroutine_threadsafe(start(), self._loop).result()

    def refuse(self):
        async def stop():
            while self._servers:
                self._servers.pop().close()
            for connection in self._connections:
                connection.cancel()
            await asyncio.gather(*self._connections, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop(), self._loop).result()

    def close(self):
        self.refuse()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _serve(self, reader, writer):
        self._connections.add(asyncio.current_task())
        with contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            while await self._answer(await self._read(reader, writer), reader, writer):
                pass
        writer.close()
        self._connections.discard(asyncio.current_task())

    async def _read(self, reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode(errors="surrogateescape")
        first, *lines = head.strip().split("\r\n")
        now, (method, path, _) = time.monotonic(), first.split(" ")
        headers = CIMultiDict(line.partition(": ")[::2] for line in lines)
        body = await reader.readexactly(int(headers.get("Content-Length", 0)))
        host, source = headers["Host"].rpartition(":")[0], writer.get_extra_info("peername")[0]
        visit = self._visits[host, path] = self._visits.get((host, path), 0) + 1
        self.log.append(hit := Hit(now, method, host, path, headers, body, source, visit))
        return hit

    async def _answer(self, hit, reader, writer):
        self._at_once += 1
        self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            answer = self.routes.get(hit.path, self.routes["*"])
            answer = answer(hit) if callable(answer) else answer
            answer = await answer if inspect.isawaitable(answer) else answer
            if answer is HANG:
                await reader.read()
            elif isinstance(answer, Reply):
                await asyncio.sleep(answer.delay)
                hit.status = answer.status
                writer.write(answer.encode())
                return True
            elif answer is not DROP:
                writer.write(answer)
                await writer.drain()
            return False
        finally:
            self._at_once -= 1


def most_in_any(hits, seconds):
    times = [hit.at for hit in hits]
    return max(sum(first <= at < first + seconds for at in times) for first in times)


def wait_until(condition, limit=60):
    deadline = time.monotonic() + limit
    while not (result := condition()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.01)
    return result
