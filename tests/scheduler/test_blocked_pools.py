"""Pools of proxies that are blocked while several requests are in flight."""

from collections import Counter

import pytest
from programs import free_port
from project import paths_of
from sites import Reply, numbered, page


@pytest.mark.parametrize("kind", ["http", "socks5"])
def test_a_pool_with_a_dead_proxy_gets_past_two_bans_at_once(project, site, new_proxy, kind):
    proxies = [new_proxy(kind) for _ in range(4)]
    banned = [proxy.source for proxy in proxies[:2]]

    def answer(hit):
        return Reply(403) if hit.source in banned and len(site.hits) > 20 else page()

    site.routes |= {"/": page(*numbered(100)), "*": answer}
    urls = [f"{kind}://127.0.0.1:{free_port()}", *(proxy.url for proxy in proxies)]
    result = project.run(site.url(), {"proxies": {"urls": urls}, "defaults": {"concurrency": 4}})
    assert (paths_of(result.items), result.dead_letters) == (sorted(["/", *numbered(100)]), {})
    assert {hit.source for hit in site.log} == {proxy.source for proxy in proxies}
    refusals = Counter(hit.source for hit in site.hits if hit.status == 403)
    # Those that were in flight, and one test on a page that had worked.
    assert [1 <= refusals[source] <= 4 + 1 for source in banned] == [True, True]


def test_forbidden_pages_in_a_row_are_not_taken_for_a_ban(project, site, new_proxy):
    good, closed = numbered(30), ["/staff/a", "/staff/b", "/staff/c"]
    site.routes |= {"/": page(*good[:10], *closed, *good[10:])} | dict.fromkeys(closed, Reply(403))
    config = {"proxies": {"urls": [new_proxy().url for _ in range(3)]}}
    result = project.run(site.url(), config, max_time=60)
    assert (result.item_count, result.dead_letters) == (31, {"forbidden": 3})
    refusals = [(hit.path, hit.source) for hit in site.hits if hit.status == 403]
    assert len(refusals) == len(set(refusals))


def test_the_crawl_outwaits_a_site_that_blocks_every_proxy_for_a_while(project, site, new_proxy):
    def answer(_):
        return Reply(403) if 10 < len(site.hits) <= 20 else page(*numbered(20))

    site.routes["*"] = answer
    config = {"proxies": {"urls": [new_proxy().url for _ in range(3)]}}
    config["defaults"] = {"concurrency": 1, "breaker": {"cooldown": 0.1, "max_cooldown": 0.2}}
    config["defaults"]["retry"] = {"max_attempts": 11, "max_delay": 0.05}  # outlasts the refusals
    result = project.run(site.url(), config, max_time=60)
    # The page that met the block first may have been refused to every proxy.
    assert (result.item_count, result.dead_letters) in [(21, {}), (20, {"forbidden": 1})]


def test_a_forbidden_page_ends_though_the_last_request_is_never_sent(project, site):
    site.routes |= {"/": page("/403", "/no"), "/403": Reply(403)}
    site.routes["/robots.txt"] = Reply(body="User-agent: *\nDisallow: /no")
    result = project.run(site.url(), {"defaults": {"concurrency": 1}}, max_time=10)
    assert (result.finished, result.dead_letters) == (True, {"forbidden": 1})
