"""A rendered crawl, as the site sees it."""

import json

from programs import need_browser
from project import starting_with
from sites import Reply, numbered, page

SHELL = Reply(body='<title>empty</title><img src="/logo.png"><script src="/main.js"></script>')
SCRIPT = """(async () => {
    const {name, links} = await (await fetch(`/data?of=${location.pathname}`)).json();
    document.title = name;
    for (const href of links) document.body.innerHTML += `<a href="${href}">more</a>`;
})()"""


def test_a_pages_own_requests_keep_the_rate_the_pauses_and_the_proxy(project, site, new_proxy):
    need_browser()
    troubles = {"/1": Reply(429, headers={"Retry-After": 1}), "/3": Reply(500)}

    def answer(hit):
        if not (name := hit.path.partition("/data?of=")[2]):
            return SHELL
        if name in troubles and hit.visit == 1:
            return troubles[name]
        data = json.dumps({"name": name, "links": numbered(5)})
        return Reply(body=data, headers={"Content-Type": "application/json"})

    headers = {"Content-Type": "text/javascript", "Cache-Control": "max-age=3600"}
    site.routes |= {"*": answer, "/main.js": Reply(body=SCRIPT, headers=headers)}
    proxy, limits = new_proxy(), {"render": True, "rate": 4, "concurrency": 1}
    result = project.run(site.url(), {"defaults": limits, "proxies": {"urls": [proxy.url]}})

    pages = sorted((item["url"], item["title"]) for item in result.items)
    assert pages == [(site.url(path), path) for path in ["/", *numbered(5)]]
    assert (site.paths.count("/main.js"), site.paths.count("/logo.png")) == (1, 0)
    assert {hit.source for hit in site.log} == {proxy.source}
    rest = site.hits[site.paths.index("/data?of=/") + 1 :]  # the browser has started by then
    assert rest[-1].at - rest[0].at > (len(rest) - 2) / 4
    paused, following = site.hits[site.paths.index("/data?of=/1") :][:2]
    assert following.at - paused.at > 0.95


def test_a_script_that_never_returns_makes_a_letter_and_spares_the_other_pages(project, new_site):
    need_browser()
    site = new_site("127.0.0.1", "127.0.0.2")
    site.routes["/stuck"] = Reply(body="<script>for (;;);</script>")
    site.routes["/"] = page("/next")
    site.routes["/next"] = Reply(body="Text<script>document.title = 'made by a script'</script>")
    hasty = {"127.0.0.2": {"timeout": 2, "retry": {"max_attempts": 1}}}
    spider = starting_with(site.url("/stuck", "127.0.0.2"), site.url())
    result = project.run(spider, {"defaults": {"render": True}, "domains": hasty})
    assert [item["title"] for item in result.items] == ["page", "made by a script"]
    assert result.dead_letters == {"render": 1}
