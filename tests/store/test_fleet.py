import os
import signal
import subprocess
import sys
from collections import Counter

import programs
import pytest
import redis as redis_py
from fleet import PRINTING_SINK, RUN, SPIDER, prepare, sender, senders
from project import paths_of
from sites import HANG, Reply, most_in_any, numbered, page, redirect, wait_until

from crawler import CrawlError
from crawler.store.redis.store import ACL_RULES


@pytest.fixture
def redis(new_redis):
    return new_redis("--appendfsync", "always")


def exported(project):
    return project.crawl("export", "--job", "j", "-o", "-").lines


def test_one_site_is_shared_within_one_limit_and_one_pause(project, redis, site):
    prepare(project, redis, site, 140)
    site.routes["/90"] = lambda hit: Reply(
        429 if hit.visit == 1 else 200, headers={"Retry-After": 3}
    )
    processes = [project.start(*RUN) for _ in range(3)]
    wait_until(lambda: site.hits and len(project.status()["processes"]) == 3)
    assert [process.wait(90) for process in processes] == [0, 0, 0]
    assert paths_of(exported(project)) == sorted(["/", *numbered(140)])
    assert len(senders(site)) > 1
    assert most_in_any(site.log, 2) <= 44
    assert len(site.log) == 143
    paused = next(hit.at for hit in site.hits if hit.status == 429)
    assert not [hit for hit in site.hits if paused + 0.5 < hit.at < paused + 2.9]


def test_an_outage_is_discovered_once(project, redis, site):
    prepare(project, redis, site, 60, breaker={"cooldown": 2})
    site.routes["*"] = lambda hit: Reply(500 if 1 < hit.at - site.hits[0].at < 4 else 200)
    processes = [project.start(*RUN) for _ in range(3)]
    assert [process.wait(90) for process in processes] == [0, 0, 0]
    assert sum(hit.status == 500 for hit in site.hits) <= 12
    assert len(exported(project)) == 61


def test_a_killed_process_is_taken_over_and_its_post_is_not_resent(project, redis, site):
    prepare(project, redis, site, 40)
    site.routes["/order"] = HANG
    order = f"""
    async def start(self):
        yield Request("{site.url()}")
        yield Request("{site.url("/order")}", method="POST")
    """
    project.spider(SPIDER + order)
    first = project.start(*RUN)
    wait_until(lambda: "/order" in site.paths and len(site.hits) > 10)
    first.kill()
    assert project.crawl(*RUN).code == 0
    assert paths_of(exported(project)) == sorted(["/", *numbered(40)])
    assert site.paths.count("/order") == 1
    assert [letter["reason"] for letter in project.letters()] == ["unsafe"]


def test_a_frozen_process_wakes_up_harmless(project, redis, site):
    prepare(project, redis, site, 80, concurrency=2)
    site.routes["*"] = page(delay=0.05)
    frozen = project.start(*RUN)
    wait_until(lambda: len(site.hits) > 10)
    frozen.send_signal(signal.SIGSTOP)
    other = project.start(*RUN)
    wait_until(lambda: sender(site) == other.pid and len(site.hits) > 30)
    before = Counter(site.paths)
    frozen.send_signal(signal.SIGCONT)
    assert [frozen.wait(90), other.wait(90)] == [0, 0]
    assert "silent for too long" in frozen.log()
    assert paths_of(exported(project)) == sorted(["/", *numbered(80)])
    repeats = len(site.hits) - len(set(site.paths))
    assert repeats - (before.total() - len(before)) <= 2


def test_processes_wait_out_a_restart_of_redis(project, redis, site):
    prepare(project, redis, site, 80)
    processes = [project.start(*RUN, "-o", f"{n}.jsonl") for n in range(2)]
    wait_until(lambda: len(senders(site)) == 2)
    redis.stop()
    wait_until(lambda: all("sending nothing" in process.log() for process in processes))
    sent = len(site.log)
    assert project.crawl("status").code == 1
    assert len(site.log) == sent
    redis.start()
    assert [process.wait(90) for process in processes] == [0, 0]
    for items in exported(project), project.items("0.jsonl"), project.items("1.jsonl"):
        assert paths_of(items) == sorted(["/", *numbered(80)])


def test_a_wrong_clock_does_not_cut_a_pause_short(project, redis, site):
    prepare(project, redis, site, 3, concurrency=1)
    site.routes["/0"] = lambda hit: Reply(
        429 if hit.visit == 1 else 200, headers={"Retry-After": 4}
    )
    first = project.start(*RUN)
    wait_until(lambda: "paused" in first.log())
    first.terminate()
    first.wait(30)
    ahead = (
        "import time; real = time.time; time.time = lambda: real() + 3600; import crawler.__main__"
    )
    assert subprocess.call([sys.executable, "-c", ahead, *RUN]) == 0
    assert site.hits[2].at - site.hits[1].at > 3.9


def test_workers_are_supervised_and_write_one_output(project, redis, new_site):
    hosts = [f"127.0.0.{n}" for n in range(1, 5)]
    site = new_site(*hosts)
    prepare(project, redis, site, 60)
    project.spider(SPIDER, [site.url("/", host) for host in hosts])
    supervisor = project.start(*RUN, "--workers", 2, "-o", "items.jsonl")
    wait_until(lambda: len(senders(site)) == 2)
    os.kill(sender(site), signal.SIGKILL)
    assert supervisor.wait(90) == 0
    assert "starting another" in supervisor.log()
    assert len({item["url"] for item in project.items()}) == len(project.items()) == 4 * 61


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_workers_stop_together_and_share_max_pages(project, site, request, store):
    prepare(project, request.getfixturevalue(store) if store == "redis" else None, site, 100)
    assert project.crawl(*RUN, "--workers", 2, "--max-pages", 5).code == 0
    assert len(site.hits) == 5
    supervisor = project.start(*RUN, "--workers", 2)
    wait_until(lambda: len(site.hits) > 10)
    supervisor.send_signal(signal.SIGINT)
    assert supervisor.wait(60) == 130
    status = project.status()
    assert (status["state"], status["pages"]) == ("stopped", len(site.hits))


def test_the_commands_work_on_redis_and_a_sink_drains_it(project, redis, site):
    prepare(project, redis, site, 5)
    site.routes["/0"] = lambda hit: Reply(404 if hit.visit == 1 else 200)
    project.spider(SPIDER + PRINTING_SINK, [site.url()])
    ids = project.crawl(*RUN, "-s", "keep_items=false").lines
    assert project.crawl("dlq", "replay", "--all").code == project.crawl("report").code == 0
    ids += project.crawl(*RUN, "-s", "keep_items=false").lines
    assert len(ids) == len(set(ids)) == 6
    client = redis_py.Redis.from_url(redis.url)
    assert not client.exists("crawl:{j}:items")
    assert [(job["job"], job["pages"]) for job in project.crawl("jobs", "--json").lines] == [
        ("j", 6)
    ]
    project.crawl("jobs", "--remove", "j", "--yes")
    assert set(client.keys()) == set(client.keys("crawl:{:hosts}:*"))  # part of no job


def test_a_bad_server_gets_a_clear_message_without_the_password(project, new_redis, site):
    locked = new_redis("--requirepass", "right").url.replace("//", "//:hunter2@")
    evicting = new_redis("--maxmemory-policy", "allkeys-lru").url
    cases = {
        locked: "rejects the user name or password",
        evicting: "noeviction",
    }
    for url, message in (
        cases | {"redis://:hunter2@127.0.0.1:x/0": "not a valid Redis URL"}
    ).items():
        ran = project.crawl("run", site.url(), "-s", f"store={url}")
        assert (ran.code > 0, message in ran.err, "hunter2" in ran.err) == (True, True, False)
    assert site.log == []


def test_an_address_where_nothing_listens_is_given_up(project, site, monkeypatch, caplog):
    monkeypatch.setattr("crawler.store.catalog._LONGEST_SILENCE", 0.1)
    absent = f"redis://:hunter2@127.0.0.1:{programs.free_port()}/0"
    with pytest.raises(CrawlError, match="cannot reach") as caught:
        project.run(site.url(), {"store": absent})
    assert "hunter2" not in caplog.text + str(caught.value) and site.log == []


def test_a_command_and_its_workers_wait_for_a_server_that_restarts_as_they_start(
    project, redis, site
):
    source = f"""
        def __init__(self):
            super().__init__()
            while "--supervised" in __import__("sys").argv and not os.path.exists("go"):
                open("worker", "w").close()
                time.sleep(0.01)

        start_urls = [{site.url()!r}]

        def parse(self, response):
            yield {{"url": response.url}}
    """
    site.routes["/"] = page()
    project.spider(source)
    project.configure(store=redis.url)
    redis.stop()
    command = project.start("run", "spider.py", "--workers", "1", "-o", "a.jsonl")
    wait_until(lambda: "in case it is restarting" in command.log(), 30)
    redis.start()
    wait_until((project.folder / "worker").exists, 30)
    redis.stop()
    project.write("go", "")
    wait_until(lambda: "waiting until it is back" in command.log(), 30)
    redis.start()
    assert (command.wait(30), project.items("a.jsonl")) == (0, [{"url": site.url()}])


@pytest.mark.parametrize("denied", ["", "-evalsha", "-zpopmin", "-hsetnx", "resetkeys ~other:*"])
def test_an_acl_denial_is_named_with_the_rules_that_suffice(project, redis, site, denied):
    with redis_py.Redis.from_url(redis.url) as client:
        client.execute_command(f"ACL SETUSER ann on >hunter2 {ACL_RULES} {denied}")
    project.configure(store=redis.url.replace("//", "//ann:hunter2@"))
    ran = project.crawl("run", site.url(), "--job", "j", "--fresh", "-o", "-")
    if denied:
        assert (ran.code, "ACL denies" in ran.err, ACL_RULES in ran.err) == (2, True, True)
    else:
        assert (ran.code, len(ran.lines), project.crawl("jobs").code) == (0, 1, 0)
    assert "hunter2" not in ran.err


def test_hundreds_of_requests_at_once_are_no_outage_of_redis(project, redis, new_site):
    hosts = [f"127.0.1.{n}" for n in range(1, 151)]
    site = new_site(*hosts)
    project.configure(store=redis.url, concurrency=400)
    project.spider(SPIDER, [site.url("/", host) for host in hosts])
    ran = project.crawl(*RUN, "-o", "-")
    assert (len(ran.lines), len(site.hits), "cannot reach" in ran.err) == (150, 150, False)


def test_redis_over_tls(project, new_redis, site, authority):
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("redis.pem")
    port, pem = programs.free_port(), project.folder / "redis.pem"
    files = ["--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"]
    new_redis("--tls-port", port, *files, "--requirepass", "hunter2")
    project.configure(store=f"rediss://:hunter2@127.0.0.1:{port}/0?ssl_ca_certs=ca.pem")
    ran = project.crawl("run", site.url(), "-o", "-")
    assert (ran.code, len(ran.lines), "hunter2" in ran.err) == (0, 1, False)


def test_a_slow_robots_txt_on_another_host_outlasts_a_turn(project, redis, new_site):
    site = new_site("127.0.0.1", "127.0.0.2")
    prepare(project, redis, site, 3)
    site.routes["/robots.txt"] = redirect(site.url("/rules", "127.0.0.2"))
    site.routes["/rules"] = Reply(delay=2)
    processes = [project.start(*RUN) for _ in range(2)]
    assert [process.wait(60) for process in processes] == [0, 0]
    assert (len(exported(project)), site.paths.count("/rules")) == (4, 1)
