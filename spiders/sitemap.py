from crawler import CrawlError, SitemapSpider


class Sitemap(SitemapSpider):
    """Every page in a site's sitemaps: -a url=https://shop.example/ [-a since=2026-01-31]"""

    name = "sitemap"
    url = None

    @property
    def sitemap_urls(self):
        if not self.url:
            raise CrawlError("name the site or its sitemap: -a url=https://shop.example/")
        return [self.url]

    def parse(self, response):
        yield {
            "url": response.url,
            "title": response.css("title::text").get(),
            "description": response.css("meta[name=description]::attr(content)").get(),
            "data": response.json_ld(),
        }
