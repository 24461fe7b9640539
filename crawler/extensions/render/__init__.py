"""Renders pages in a browser that has no network. A plain crawl imports only `rendering`."""
