from urllib.parse import urlsplit

from crawler import Request, Spider, action_links

PAGES = "a::attr(href), area::attr(href), iframe::attr(src)"
FILES = "img::attr(src), script::attr(src), link[rel=stylesheet]::attr(href)"


class Links(Spider):
    """Finds a site's broken links: -a url=https://shop.example/ [-a external=no]"""

    name = "links"
    handle_httpstatus_list = [404, 410]

    def __init__(self, url, external="yes"):
        """`external` says whether links to other sites are checked. They are never followed."""
        super().__init__(url=url, external=external)

    async def start(self):
        yield Request(self.url, errback=self.failed)

    def parse(self, response):
        if response.status >= 400:
            yield self.broken(response.request, response.status, f"HTTP {response.status}")
        elif "html" in response.headers.get("Content-Type", "") and self.is_ours(response.url):
            actions = action_links(self, response)  # checking "log out" or "delete" would do it
            for css in PAGES, FILES:
                meta = {"page": response.url}
                for link in response.follow_all(css=css, errback=self.failed, meta=meta):
                    if link.url in actions:
                        continue
                    if self.external.lower() != "no" or self.is_ours(link.url):
                        yield link

    def failed(self, failure):
        if failure.reason not in ("robots", "private", "too_large"):
            yield self.broken(failure.request, failure.status, failure.explanation)

    def broken(self, request, status, why):
        return {"url": request.url, "status": status, "why": why, "page": request.meta.get("page")}

    def is_ours(self, url):
        return url.startswith(("http://", "https://")) and site_of(url) == site_of(self.url)


def site_of(url):
    return urlsplit(url).netloc.lower().removeprefix("www.")
