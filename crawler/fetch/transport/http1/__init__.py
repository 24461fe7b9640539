"""The HTTP/1.1 transport, and the only code of a crawl that knows aiohttp."""
