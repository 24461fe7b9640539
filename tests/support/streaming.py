"""An aiohttp server in a thread, for WebSockets and answers that stay open."""

import asyncio
import contextlib
import threading

from aiohttp import web


@contextlib.contextmanager
def serving(handle):
    """Gives its origin on 127.0.0.1. It also listens on that port of 127.0.0.2."""
    loop = asyncio.new_event_loop()

    async def start():
        runner = web.ServerRunner(web.Server(handle, handler_cancellation=True))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        await web.TCPSite(runner, "127.0.0.2", runner.addresses[0][1]).start()
        return runner

    runner = loop.run_until_complete(start())
    (thread := threading.Thread(target=loop.run_forever)).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
