"""Small Scrapy spiders for the tests."""

import scrapy
from sites import Reply

LOGIN = Reply(body='<title>Log in</title><form><input type="password" name="pw"></form>')


def spider_for(site, parse, settings=None, paths=("/",)):
    urls = [site.url(path) for path in paths]
    members = {"name": "own", "start_urls": urls, "custom_settings": settings, "parse": parse}
    return type("Own", (scrapy.Spider,), members)


def walk(self, response):
    yield {"url": response.url}
    yield from response.follow_all(css="a")
