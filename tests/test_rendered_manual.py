"""A real application that we did not write: the search page of Python's manual."""

import mimetypes
from pathlib import Path
from urllib.parse import urlsplit

from programs import need, need_browser
from project import starting_with
from sites import Reply

from crawler import Request, Spider

MANUAL = Path("/usr/share/doc/python3.11/html")


def serve(hit):
    # Debian links jQuery in from outside the folder, which static file servers refuse to follow.
    path = MANUAL / urlsplit(hit.path).path.lstrip("/")
    if not path.is_file():
        return Reply(404)
    return Reply(200, path.read_bytes(), {"Content-Type": mimetypes.guess_type(path)[0] or ""})


class Results(Spider):
    def parse(self, response):
        yield {
            "summary": response.css(".search-summary::text").get(),
            "links": response.css("ul.search > li > a::attr(href)").getall(),
            "excerpts": len(response.css("ul.search p.context")),
            "calls": [urlsplit(call.url).path for call in response.calls],
        }


def test_the_search_page_of_pythons_manual_shows_all_its_results(project, site):
    need_browser()
    need(MANUAL.is_dir(), "python3.11-doc")
    site.routes["*"] = serve
    request = Request(site.url("/search.html?q=topological"), render=True)
    (found,) = project.run(starting_with(request, base=Results)).items
    assert f"found {len(found['links'])} page(s)" in found["summary"]
    assert "library/graphlib.html#graphlib.TopologicalSorter" in found["links"]
    # Each excerpt is cut from a page that the search fetches for itself.
    assert found["excerpts"] > 0
    assert "/library/graphlib.html" in found["calls"]
