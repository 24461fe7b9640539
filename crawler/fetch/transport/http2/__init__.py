"""The HTTP/2 transport. Only a crawl with the key `http2` imports it."""
