"""A spider that tells the site which process sent each request."""

from sites import numbered, page

RUN = ("run", "spider.py", "--job", "j")
SPIDER = """
    def parse(self, response):
        yield {"url": response.url, "pid": os.getpid()}
        yield from response.follow_all(css="a")

    async def on_request(self, request):
        request.headers["X-Pid"] = str(os.getpid())
"""
PRINTING_SINK = """
    class Printer:
        async def write(self, items):
            print(*(f'"{id}"' for id, _ in items), sep="\\n")

    sinks = [Printer()]
"""


def prepare(project, redis, site, pages, **limits):
    """Without `redis`, the job is in SQLite."""
    site.routes["/"] = page(*numbered(pages))
    project.configure(store=redis.url if redis else ".crawl", defaults={"rate": 20} | limits)
    project.spider(SPIDER, [site.url()])


def sender(site):
    return int(site.hits[-1].headers["X-Pid"])


def senders(site):
    return {hit.headers["X-Pid"] for hit in site.hits}
