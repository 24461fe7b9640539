from crawler import SitemapSpider


class Sitemap(SitemapSpider):
    """Every page in a site's sitemaps: -a url=https://shop.example/ [-a since=2026-01-31]"""

    name = "sitemap"

    def __init__(self, url, since=None):
        super().__init__(sitemap_urls=[url], since=since)

    def parse(self, response):
        yield {
            "url": response.url,
            "title": response.css("title::text").get(),
            "description": response.css("meta[name=description]::attr(content)").get(),
            "data": response.json_ld(),
        }
