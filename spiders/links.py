from urllib.parse import urlsplit

from crawler import CrawlError, Request, Spider

PAGES = "a::attr(href), area::attr(href), iframe::attr(src)"
FILES = "img::attr(src), script::attr(src), link[rel=stylesheet]::attr(href)"


class Links(Spider):
    """Finds a site's broken links: -a url=https://shop.example/ [-a external=no]"""

    name = "links"
    url = None
    external = "yes"  # whether links to other sites are checked too; they are never followed
    handle_httpstatus_list = [404, 410]

    async def start(self):
        if not self.url:
            raise CrawlError("name the site: -a url=https://shop.example/")
        yield Request(self.url, errback=self.failed)

    def parse(self, response):
        if response.status >= 400:
            yield self.broken(response.request, response.status, f"HTTP {response.status}")
        elif "html" in response.headers.get("Content-Type", "") and self.is_ours(response.url):
            for css in PAGES, FILES:
                meta = {"page": response.url}
                for link in response.follow_all(css=css, errback=self.failed, meta=meta):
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
