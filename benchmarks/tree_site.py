"""A site that costs little CPU. On its further ports it answers as a forward proxy would.

The page /N/M links to up to five further pages of a site that has N.
"""

import asyncio
import sys
from pathlib import Path
from typing import cast

import uvloop

MENU = "".join(f'<li><a href="#{n}">Category {n}</a></li>' for n in range(25))
TABLE = f"<table><tr><th>Property</th><td><span>{'value ' * 20}</span></td></tr></table>"


def page(size: int, number: int) -> bytes:
    children = range(5 * number + 1, min(5 * number + 6, size))
    links = "".join(f'<a href="{child}">more</a>' for child in children)
    return f"<!doctype html><title>{number}</title><ul>{MENU}</ul>{TABLE * 70}{links}".encode()


class Site(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, request: bytes) -> None:
        *_, size, number = request.split(b" ", 2)[1].split(b"/")
        status, body = (
            ("200 OK", page(int(size), int(number))) if number.isdigit() else ("404 No", b"")
        )
        head = f"HTTP/1.1 {status}\r\nContent-Type: text/html\r\nConnection: keep-alive\r\n"
        self.transport.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)


async def serve(count: int) -> None:
    loop = asyncio.get_running_loop()
    servers = [await loop.create_server(Site, "127.0.0.1", 0, backlog=1024) for _ in range(count)]
    ports = (str(server.sockets[0].getsockname()[1]) for server in servers)
    Path("ports.txt").write_text(" ".join(ports) + "\n")
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
