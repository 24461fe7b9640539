"""A Scrapy project is archived and replayed with its own components."""

import gzip

import pytest
import scrapy
from scrapy_project.components import Handler
from scrapy_spiders import spider_for
from sites import Reply, page, redirect

NAME = "site.warc.gz"


class Renewing:
    def process_response(self, request, response):
        if response.headers.get("Location") == b"/expired":
            return request.replace(url=f"{request.url}?token=1")
        return response


def parse(self, response):
    if response.css("a"):
        yield from response.follow_all(css="a")
        yield scrapy.FormRequest(response.urljoin("/search"), formdata={"q": "tea"})
        yield {"file_urls": [response.urljoin("/list.pdf")]}
    yield {"url": response.url, "text": response.text, "via": response.meta.get("redirect_urls")}


@pytest.mark.parametrize("handlers", [{}, {"http": Handler}], ids=["ours", "handler"])
def test_a_replay_gives_the_same_items_and_files_and_sends_nothing(project, site, handlers):
    site.routes |= {"/": page("/old", "/member", "/zipped", "/shaky"), "/old": redirect("/new")}
    site.routes["/member"] = redirect("/expired")
    site.routes["/zipped"] = Reply(200, gzip.compress(b"<p>tea"), {"Content-Encoding": "gzip"})
    site.routes["/shaky"] = lambda hit: page() if hit.visit > 1 else Reply(503)
    settings = {
        "DOWNLOAD_HANDLERS": handlers,
        "DOWNLOADER_MIDDLEWARES": {Renewing: 650},
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
    }
    live = project.run(spider_for(site, parse, settings | {"FILES_STORE": "a"}), archive=NAME)
    site.log.clear()
    again = project.run(spider_for(site, parse, settings | {"FILES_STORE": "b"}), replay=NAME)
    assert sorted(again.items, key=str) == sorted(live.items, key=str)
    assert (len(live.items), again.dead_letters, site.log) == (7, {}, [])
    assert len(list(project.folder.glob("b/full/*"))) == 1


def test_a_handler_is_not_asked_for_what_the_archive_lacks(project, site):
    settings = {"DOWNLOAD_HANDLERS": {"http": Handler}}
    project.run(spider_for(site, parse, settings), archive=NAME)
    site.log.clear()
    result = project.run(spider_for(site, parse, settings, ("/", "/other")), replay=NAME)
    assert (result.dead_letters, site.log) == ({"not_archived": 1}, [])


def test_middlewares_see_a_redirect_that_comes_from_the_cache(project, site):
    site.routes["/member"] = redirect("/expired")
    spider = spider_for(site, parse, {"DOWNLOADER_MIDDLEWARES": {Renewing: 650}}, ("/member",))
    for _ in range(2):
        (item,) = project.run(spider, cache="replay").items
        assert item["url"] == site.url("/member?token=1")
    assert site.paths == ["/member", "/member?token=1"]
