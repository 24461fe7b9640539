"""Tests that a browser has no way out, whatever its version, wrapper or policies."""

from __future__ import annotations

import asyncio
import json
import select
import socket

from multidict import CIMultiDict, CIMultiDictProxy

from crawler.extensions.render import messages
from crawler.extensions.render.devtools import BrowserError, Connection, Message
from crawler.extensions.render.tab import TabKind
from crawler.fetch.transport.protocol import RawResponse
from crawler.model.errors import CrawlError

# It ends when each attempt has failed. One that gets through is never answered.
_ATTEMPTS = """(async (tcp, udp) => {
  const ways = [
    () => fetch(`http://${tcp}/`, {mode: "no-cors"}),
    () => new Promise(end => new WebSocket(`ws://${tcp}/`).onclose = end),
    () => new WebTransport(`https://${udp}/`).ready,
    async () => {
      const turn = {urls: `turn:${tcp}?transport=tcp`, username: "a", credential: "b"};
      const peer = new RTCPeerConnection({iceServers: [{urls: `stun:${udp}`}, turn]});
      peer.createDataChannel("");
      await peer.setLocalDescription();
      const isOver = () => peer.iceGatheringState == "complete" || peer.connectionState == "failed";
      // On a machine that has only loopback, it would wait for an interface for ever.
      for (let n = 0; n < 300 && !isOver(); n++) await new Promise(wake => setTimeout(wake, 10));
      peer.close();
    },
  ];
  await Promise.allSettled(ways.map(async way => way()));
})(...%s)"""


async def cheapest_safe_tab(connection: Connection) -> TabKind:
    """Raises CrawlError if pages could reach the network from every kind of tab."""
    for kind in TabKind.HIDDEN, TabKind.DRAWN:
        try:
            if not await _gets_out(connection, kind):
                return kind
        except BrowserError:  # older browsers have no hidden tabs
            if kind is TabKind.DRAWN:
                raise
    raise CrawlError(
        "the browser can reach the network past the crawler's limits and proxies; a policy or a "
        "wrapper script may be overriding its flags, so name another in browser.path"
    )


async def _gets_out(connection: Connection, kind: TabKind) -> bool:
    """A page tries to reach two ports of our own. It has none of the scripts of a real tab."""
    root = connection.root
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        ports = [f"127.0.0.1:{each.getsockname()[1]}" for each in (tcp, udp)]
        target = await root.send("Target.createTarget", url="about:blank", **kind.place)
        trying = asyncio.create_task(_try(connection, target["targetId"], ports))
        try:
            while True:
                is_over = trying.done()
                if select.select([tcp, udp], [], [], 0)[0]:
                    return True
                if is_over:
                    trying.result()
                    return False
                await asyncio.wait([trying], timeout=0.05)
        finally:
            trying.cancel()
            await asyncio.gather(trying, return_exceptions=True)
            await root.send("Target.closeTarget", **target)


async def _try(connection: Connection, target: str, ports: list[str]) -> None:
    session = await connection.attach(target)
    paused: asyncio.Future[Message] = asyncio.get_running_loop().create_future()

    def on_paused(request: Message) -> None:
        if not paused.done():  # it is cancelled if the browser has got out already
            paused.set_result(request)

    session.handlers["Fetch.requestPaused"] = on_paused
    await session.send("Fetch.enable", patterns=[{"resourceType": "Document"}])

    async def answer() -> None:
        document = messages.document_answer(RawResponse(200, CIMultiDictProxy(CIMultiDict())))
        await session.send(
            "Fetch.fulfillRequest", requestId=(await paused)["requestId"], **document
        )

    await asyncio.gather(answer(), session.send("Page.navigate", url=f"http://{ports[0]}/"))
    attempts = _ATTEMPTS % json.dumps(ports)
    if "exceptionDetails" in await session.send(
        "Runtime.evaluate", expression=attempts, awaitPromise=True
    ):
        raise BrowserError("it could not run the test of its network")
