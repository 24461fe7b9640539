"""A wall gives a Scrapy spider no item and no file, though its middlewares may deal with one."""

import pytest
from scrapy.http import HtmlResponse
from scrapy_spiders import LOGIN, spider_for, walk
from sites import Reply, page, redirect

CHALLENGE = '<title>Wait</title><script id="anubis_challenge" type="application/json">{}</script>'
FILES = {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}, "FILES_STORE": "files"}


@pytest.mark.parametrize("follows", [True, False])
def test_a_media_pipeline_saves_files_but_no_walls(project, site, caplog, follows):
    def parse(self, response):
        names = "walled", "challenge", "moved", "real"
        yield {"file_urls": [site.url(f"/{name}.pdf") for name in names]}

    site.routes |= {"/walled.pdf": redirect("/enter"), "/enter": LOGIN}
    site.routes |= {"/challenge.pdf": Reply(body=CHALLENGE), "/moved.pdf": redirect("/real.pdf")}
    site.routes["/real.pdf"] = Reply(200, "%PDF", {"Content-Type": "application/pdf"})
    (item,) = project.run(spider_for(site, parse, FILES | {"MEDIA_ALLOW_REDIRECTS": follows})).items
    saved = ["/moved.pdf", "/real.pdf"] if follows else ["/real.pdf"]
    assert [file["url"] for file in item["files"]] == list(map(site.url, saved))
    assert [path.read_text() for path in project.folder.glob("files/*/*")] == ["%PDF"] * len(saved)
    assert "/walled.pdf" in caplog.text and "/challenge.pdf" in caplog.text


def test_a_media_pipeline_has_scrapys_size_limit(project, site):
    def parse(self, response):
        yield {"file_urls": [site.url("/large.pdf")]}

    site.routes["/large.pdf"] = Reply(200, bytes(33 * 2**20), {"Content-Type": "application/pdf"})
    project.run(spider_for(site, parse, FILES))
    assert [path.stat().st_size for path in project.folder.glob("files/*/*")] == [33 * 2**20]


@pytest.mark.parametrize("place", [540, 560])
@pytest.mark.parametrize("status", [200, 403])
def test_a_middleware_sees_a_challenge_and_a_callback_never_does(project, site, place, status):
    class Dealing:
        def process_response(self, request, response):
            if b"anubis" not in response.body:
                return response
            if request.url.endswith("/renewed"):
                return request.replace(headers={"X-Token": "1"}, dont_filter=True)
            if request.url.endswith("/mirrored"):
                return HtmlResponse(request.url, body=b"<title>from a mirror")
            return response.replace(status=200) if request.url.endswith("/dressed") else response

    paths = "/renewed", "/mirrored", "/dressed", "/left"
    site.routes["*"] = lambda hit: page() if "X-Token" in hit.headers else Reply(status, CHALLENGE)
    site.routes["/"] = page(*paths)
    settings = {"DOWNLOADER_MIDDLEWARES": {Dealing: place}, "HTTPERROR_ALLOW_ALL": True}
    result = project.run(spider_for(site, walk, settings))
    urls = sorted(item["url"] for item in result.items)
    assert urls == [site.url(path) for path in ("/", "/mirrored", "/renewed")]
    assert sum(result.dead_letters.values()) == 2
