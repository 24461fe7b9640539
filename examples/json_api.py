"""Page through a JSON API, and renew its token whenever that expires.

With `crawl demo --serve` running: crawl run examples/json_api.py -o -
"""

import asyncio

from crawler import Request, Retry, Spider

API = "http://127.0.0.1:8765/api"


class JsonApi(Spider):
    start_urls = [f"{API}/books"]

    async def on_start(self):
        self.token = None
        self.renewing = asyncio.Lock()

    async def on_request(self, request):
        # Added at each send, so the job never stores a token.
        async with self.renewing:
            if self.token is None:
                answer = await self.fetch(Request(f"{API}/token", method="POST"))
                self.token = answer.json()["token"]
        request.headers["Authorization"] = f"Bearer {self.token}"

    async def on_response(self, response):
        if response.status == 401:
            self.token = None
            raise Retry("the token has expired", after=0)

    def parse(self, response):
        page = response.json()
        yield from page["books"]
        if page["next"]:
            yield response.follow(page["next"])
