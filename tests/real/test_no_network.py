"""A machine with no network at all, as in `docker run --network none`."""

import os

from programs import need, need_browser
from sites import Reply


def test_a_rendered_page_replays(project, site):
    need_browser()
    need(os.geteuid() == 0, "a way to make network namespaces")
    site.routes["/"] = Reply(body="<body><script>document.write(navigator.onLine)</script>")
    command = "run", site.url(), "--render", "-o", "-"
    live = project.crawl(*command, "--archive", "a.warc.gz")
    replayed = project.crawl(*command, "--replay", "a.warc.gz", prefix=["unshare", "--net"])
    assert [item["text"] for item in live.lines + replayed.lines] == ["true", "true"]
