"""A job of several hosts in Redis, which loses one of its processes."""

from fleet import RUN, SPIDER, sender, senders
from sites import numbered, page, wait_until

HOSTS = [f"127.0.1.{number}" for number in range(1, 7)]


def test_the_hosts_are_spread_and_the_others_finish_those_of_a_killed_process(
    project, new_site, new_redis
):
    site, is_open = new_site(*HOSTS), False

    def answer(hit):
        """Each host is a chain of pages, which goes on for as long as the test needs."""
        return page(*numbered(12)) if is_open else page(f"/chain/{len(site.hits)}")

    site.routes["*"] = answer
    project.configure(store=new_redis().url, defaults={"rate": 10})
    project.spider(SPIDER, [site.url("/", host) for host in HOSTS])
    processes = {process.pid: process for process in (project.start(*RUN) for _ in range(3))}
    wait_until(lambda: len(senders(site)) == 3)
    processes.pop(sender(site)).kill()
    is_open = True
    assert [process.wait(90) for process in processes.values()] == [0, 0]

    scraped = [item["url"] for item in project.crawl("export", "--job", "j", "-o", "-").lines]
    assert len(scraped) == len(set(scraped))
    assert set(scraped) >= {site.url(path, host) for host in HOSTS for path in numbered(12)}
    for host in HOSTS:
        times = [hit.at for hit in site.log if hit.host == host][-12:]
        assert times[-1] - times[0] > 0.8
