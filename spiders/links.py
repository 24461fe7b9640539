import re
from urllib.parse import urlsplit

from crawler import Request, Spider, action_links

LINKS = (
    ":is(a, area, link[rel~=stylesheet], link[rel~=icon])::attr(href)",
    ":is(iframe, img, script, video, audio, source, track, embed)::attr(src)",
    "video::attr(poster)",
    "object::attr(data)",
)
# In a srcset, a URL may hold commas. It ends at a space, and its size runs to the next comma.
IN_SRCSET = re.compile(r"[\s,]*(\S*[^\s,])(?:,+|\s[^,]*|$)")


class Links(Spider):
    """Finds a site's broken links: -a url=https://shop.example/ [-a external=no]"""

    name = "links"
    handle_httpstatus_list = [404, 410]
    referer_field = "page"  # a link is checked once, and reported for each page that has it

    def __init__(self, url, external="yes"):
        """`external` says whether links to other sites are checked. They are never followed."""
        super().__init__(url=url, external=external)

    async def start(self):
        yield Request(self.url, errback=self.failed)

    def parse(self, response):
        if response.status >= 400:
            yield broken(response.request, response.status, f"HTTP {response.status}")
        elif "html" in response.headers.get("Content-Type", "") and self.is_ours(response.url):
            yield from self.links_of(response)

    def links_of(self, response):
        hrefs = [href for css in LINKS for href in response.css(css).getall()]
        for srcset in response.css("img::attr(srcset), source::attr(srcset)").getall():
            hrefs += IN_SRCSET.findall(srcset)
        actions = action_links(self, response)  # checking "log out" or "delete" would do it
        links = response.follow_all(hrefs, errback=self.failed, meta={"page": response.url})
        for url, link in {link.url: link for link in links}.items():
            if url not in actions and (self.external.lower() != "no" or self.is_ours(url)):
                yield link

    def failed(self, failure):
        if failure.reason == "forbidden" and "challenge" in failure.explanation:
            why = f"Not checked, because a bot challenge stands before it: {failure.explanation}"
            yield broken(failure.request, failure.status, why, checked=False)
        elif failure.reason not in ("robots", "private", "too_large"):
            yield broken(failure.request, failure.status, failure.explanation)

    def is_ours(self, url):
        try:
            return url.startswith(("http://", "https://")) and site_of(url) == site_of(self.url)
        except ValueError:  # it is no URL, and `crawl skipped` is to list it
            return True


def broken(request, status, why, checked=True):
    page = request.meta.get("page")
    return {"url": request.url, "status": status, "why": why, "checked": checked, "page": page}


def site_of(url):
    return urlsplit(url).netloc.lower().removeprefix("www.")
