"""Spiders that were written for scrapy-playwright."""

import scrapy
from programs import need_browser
from sites import Reply


class PageMethod:
    """Has the attributes of the plugin's class, which need not be installed."""

    def __init__(self, method, *args, **kwargs):
        self.method, self.args, self.kwargs, self.result = method, args, kwargs, None


class RenderAll:
    def process_request(self, request):
        request.meta["playwright"] = True


async def heading(page):
    return await page.inner_text("h1")


def test_pages_are_rendered_and_their_methods_give_results(project, site):
    need_browser()
    body = """<title>T</title><h1></h1><button onclick="h.innerText = 'clicked'">go</button>
        <script>h = document.querySelector('h1'); h.innerText = 'drawn'</script>"""
    site.routes["*"] = Reply(body=body)
    steps = {
        "/plain": [],
        "/read": [PageMethod("title")],
        "/stored": [PageMethod("click", "button", timeout=1), PageMethod("evaluate", "6 * 7")],
        "/function": [PageMethod(heading)],
    }

    class Own(scrapy.Spider):
        name = "own"

        @classmethod
        def update_settings(cls, settings):
            handler = "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"
            settings.set("DOWNLOAD_HANDLERS", {"http": handler}, "spider")
            settings.set("DOWNLOADER_MIDDLEWARES", {RenderAll: 500}, "spider")

        async def start(self):
            for path, methods in steps.items():
                meta = {"playwright": path != "/plain", "playwright_include_page": True}
                yield scrapy.Request(
                    site.url(path), meta=meta | {"playwright_page_methods": methods}
                )

        async def parse(self, response):
            page = response.meta["playwright_page"]
            results = [one.result for one in response.meta["playwright_page_methods"]]
            yield {"seen": [response.css("h1::text").get(), await page.title(), *results]}
            await page.close()

    expected = [
        ["clicked", "T", None, 42],
        ["drawn", "T"],
        ["drawn", "T", "T"],
        ["drawn", "T", "drawn"],
    ]
    for _ in "fetched", "replayed":
        assert sorted(item["seen"] for item in project.run(Own, cache="replay").items) == expected
    # Only a page that is just read is safe to replay.
    assert (site.paths.count("/read"), site.paths.count("/stored")) == (1, 2)
    assert [one.result for one in steps["/stored"]] == [None, 42]


def test_a_callback_can_use_its_live_page_and_a_page_that_failed_early_is_retried(project, site):
    need_browser()
    body = "<h1>drawn</h1><button onclick=\"this.innerText = 'clicked'\">go</button>"
    site.routes["*"] = lambda hit: Reply(body=body) if hit.visit > 1 else Reply(503)

    class Own(scrapy.Spider):
        name = "own"

        async def start(self):
            meta = {"playwright": True, "playwright_include_page": True}
            yield scrapy.Request(site.url("/page"), meta=meta)

        async def parse(self, response):
            page = response.meta["playwright_page"]
            await page.click("button")
            yield {"seen": [response.css("button::text").get(), await page.inner_text("button")]}
            await page.close()
            await page.context.close()

    result = project.run(Own)
    assert (result.items, result.dead_letters) == ([{"seen": ["go", "clicked"]}], {})
