"""Applications that we did not write, and the ways in which their frameworks work."""

import mimetypes
from pathlib import Path
from urllib.parse import urlsplit

import pytest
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


# As React does, this posts itself slices of work. An event's time stamp is on the real clock.
SLICES = """<h1>Loading</h1><script>
const realTime = () => new Event("").timeStamp;
const show = text => document.querySelector("h1").textContent = text;
const slices = %s;
const {port1, port2} = new MessageChannel();
port1.onmessage = () => {
  for (const end = realTime() + slices.shift(); realTime() < end; );
  slices.length ? port2.postMessage(0) : show("Done");
};
setTimeout(() => port2.postMessage(0), 1000);
</script>"""


class Heading(Spider):
    def parse(self, response):
        yield {"path": urlsplit(response.url).path, "heading": response.css("h1::text").get()}


@pytest.mark.parametrize("slices", [[5] * 60, [10, 10, 2500, *[5] * 60]], ids=["short", "long"])
def test_work_that_a_page_does_in_slices_is_waited_for(project, site, slices):
    need_browser()
    site.routes["/"] = Reply(body=SLICES % slices)
    found = project.run(starting_with(Request(site.url(), render=True), base=Heading)).items
    assert found == [{"path": "/", "heading": "Done"}]
