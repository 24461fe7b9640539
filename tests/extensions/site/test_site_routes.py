"""The site spider on an application that names its pages in the fragment."""

from programs import need_browser
from project import paths_of
from sites import Reply, page

APPLICATION = """<link rel="canonical" href="/"><title>Shop</title><main></main><script>
const texts = {"": "Welcome", "#/tea": "Tea", "#/tea/history": "Once", "#/logout": "Bye"};
if (location.hash == "#/logout") fetch("/api/leave");
document.querySelector("main").innerHTML = `<p>${texts[location.hash]} is what this page is
  about. <a href="#/">Home</a> <a href="#/tea#top">Tea</a> <a href="#/tea/history">Its past</a>
  <a href="/#/logout">Log out</a></p>`;
</script>"""


def why(project, url):
    (answer,) = project.crawl("why", url, "--json").lines
    return answer


def test_routes_are_judged_explained_and_linked_as_pages_are(project, site):
    need_browser()
    site.routes["/"] = Reply(body=APPLICATION)
    project.configure(defaults={"cookies": {"user": "editor"}})
    ran = project.crawl("run", site.url(), "--render", "-o", "site/", "-o", "-")
    assert (paths_of(ran.lines), set(site.paths)) == (["/", "/#/tea", "/#/tea/history"], {"/"})
    states = [why(project, site.url(f"/#/{name}"))["state"] for name in ("tea", "logout", "x")]
    assert states == ["handled", "skipped", "unknown"]
    text = (project.folder / "site/tea/history.md").read_text()
    for target in "../index.md#/", "../tea.md#top", site.url("/#/logout"):
        assert f"]({target})" in text


def test_why_says_that_a_route_needs_rendering(project, site):
    site.routes["/"] = page("/#/tea")
    project.crawl("run", site.url())
    assert "--render" in why(project, site.url("/#/tea"))["explanation"]
