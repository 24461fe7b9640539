import contextlib
import fcntl
import json
import os
import pty
import struct
import subprocess
import termios
import urllib.request
from collections import Counter
from html.parser import HTMLParser

import pytest
from programs import free_port
from project import CRAWL, environment
from prometheus_client.parser import text_string_to_metric_families
from sites import HANG, Reply, numbered, page, wait_until

from crawler.output.observe import metrics
from crawler.store.batch import Batch, Entry, Row
from crawler.store.catalog import open_catalog

NASTY = "\x1b]0;owned\x07[bold red]<script>alert(1)</script>"
NAMES = {200: "ok", 404: "client_error", 403: "blocked", 429: "throttled", 500: "server_error"}


@pytest.fixture
def troubled(site):
    site.routes["/robots.txt"] = Reply(body="User-agent: *\nDisallow: /no")
    site.routes["/"] = page(
        "/a", "/flaky", "/busy", "/404", "/403", "/no", "http://x.example/", "tel:1"
    )
    site.routes["/flaky"] = lambda hit: Reply(500 if hit.visit < 3 else 200)
    site.routes["/busy"] = lambda hit: Reply(
        429 if hit.visit < 2 else 200, headers={"Retry-After": 0.2}
    )
    site.routes |= {"/404": Reply(404), "/403": Reply(403)}
    return site


def received(site):
    return Counter(NAMES[hit.status] for hit in site.log if hit.status)


def test_the_summary_and_status_agree_with_the_site(project, troubled):
    summary = " ".join(project.crawl("run", troubled.url(), "--job", "j").err.split())
    status = project.status()
    assert status["requests"] == received(troubled)
    assert (status["state"], status["pages"], status["items"]) == ("finished", 4, 4)
    assert (status["retries"], status["retry_after_waits"]) == ({"500": 2}, 1)
    assert status["skipped"] == {"robots": 1, "offsite": 1, "invalid": 1}
    assert status["dead_letters"] == {"terminal": 1, "forbidden": 1}
    for words in f"requests {len(troubled.log)} (", "retries 2 (500: 2)", "Retry-After 1 wait":
        assert words in summary
    assert "robots.txt: 1" in summary
    assert "crawl dlq list --job j" in summary


def test_the_metrics_of_a_running_crawl_agree_with_the_site(project, troubled):
    troubled.routes |= {"/a": page("/hang"), "/hang": HANG}
    project.start("run", troubled.url(), "--metrics-port", port := free_port())
    # One of them is the probe that follows the 403.
    wait_until(lambda: len(troubled.log) == 12 and project.status()["queued"] == 1)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    text = direct.open(f"http://127.0.0.1:{port}/metrics").read().decode()
    samples = [one for family in text_string_to_metric_families(text) for one in family.samples]
    values = {(one.name, *one.labels.values()): one.value for one in samples}
    sent = {key[1]: value for key, value in values.items() if key[0] == "crawler_requests_total"}
    assert sent == received(troubled)
    assert (values["crawler_queue_depth",], values["crawler_latency_seconds_count",]) == (1, 11)
    assert values["crawler_breaker_state", "127.0.0.1", "closed"] == 1
    assert project.status()["state"] == "running"


async def test_metric_labels_stay_few_on_many_domains(tmp_path):
    async with open_catalog(str(tmp_path)) as catalog:
        store = await catalog.open("j", {})
        rows = [((), Row(f"{n}.example", 0, 0, "")) for n in range(100_000)]
        await store.commit(Batch([Entry(rows=rows)]))
        assert (await metrics.render(store)).count(b"\n") < 250
        await store.close()


def test_a_saved_config_applies_and_a_bad_one_does_not(project, site):
    site.routes["/"] = page(*numbered(2000))
    project.configure(defaults={"rate": 50})
    process = project.start("run", site.url())
    wait_until(lambda: len(site.hits) > 20)
    project.configure(domains={"127.0.0.1": {"rate": 5}})
    wait_until(lambda: "new settings apply" in process.log())
    first = len(site.hits) + 4
    project.write("config.yaml", "defaults:\n  rte: 500\n")
    wait_until(lambda: "config.yaml:2" in process.log() and len(site.hits) > first + 10)
    assert "the old settings stay" in process.log()
    assert site.hits[first + 10].at - site.hits[first].at > 1.8


def test_a_saved_proxy_list_applies(project, site, new_proxy):
    old, new = new_proxy(), new_proxy("socks5")
    site.routes["/"] = page(*numbered(2000))
    project.write("list.txt", old.url)
    project.configure(defaults={"rate": 20}, proxies={"file": "list.txt"})
    project.start("run", site.url())
    wait_until(lambda: site.hits)
    project.write("list.txt", new.url)
    assert wait_until(lambda: [hit.source for hit in site.hits[-5:]] == [new.source] * 5)


def test_the_summary_says_why_nothing_was_scraped(project, site):
    project.spider("def parse(self, response): pass", [site.url()])
    assert "yielded no item from 1 page" in project.crawl("run", "spider.py").err
    site.routes["/robots.txt"] = Reply(body="User-agent: *\nDisallow: /")
    assert "Nothing was scraped: robots.txt" in project.crawl("run", site.url()).err


def test_the_summary_says_when_the_default_rate_held_it_back(project, site):
    site.routes["/"] = page(*numbered(7))
    (project.folder / "config.yaml").unlink()
    assert "held back by the default rate of 2/s" in project.crawl("run", site.url()).err


def test_logs_can_be_json_quiet_or_verbose(project, troubled):
    log = project.crawl("run", troubled.url(), "--log-format", "json").err
    lines = [json.loads(line) for line in log.splitlines()]
    assert {"pause", "dead_letter", "summary"} <= {line.get("event") for line in lines}
    assert lines[-1]["status"]["pages"] == 4
    assert project.crawl("run", troubled.url(), "-q").err == ""
    assert (
        f"GET {troubled.url('/a')}: HTTP 200 OK" in project.crawl("run", troubled.url(), "-v").err
    )


def on_a_terminal(*words, **variables):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    variables = environment(TERM="xterm", COLUMNS="80", **variables)
    with subprocess.Popen([*CRAWL, *words], stdout=terminal, stderr=terminal, env=variables):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while piece := os.read(screen, 65536):
                shown += piece
    os.close(screen)
    return shown.decode()


@pytest.fixture
def nasty(project, site):
    site.routes |= {"/": page("/busy", "/bad"), "/bad": Reply(body=NASTY)}
    site.routes["/busy"] = lambda hit: Reply(
        429 if hit.visit < 2 else 200, headers={"Retry-After": 3}
    )
    body = """
        def parse(self, response):
            if "bad" in response.url:
                raise ValueError(response.text)
            yield from response.follow_all(css="a")
    """
    project.spider(body, [site.url()])


def test_the_live_view_says_what_it_waits_for_and_site_text_stays_text(nasty):
    shown = on_a_terminal("run", "spider.py", NO_COLOR="1")
    assert "waiting for" in shown
    assert any(
        "127.0.0.1" in line and "Retry-After " in line and " ms" in line
        for line in shown.split("\n")
    )
    assert "\x1b[3" not in shown  # no colour
    for text in shown, on_a_terminal("dlq", "list"), on_a_terminal("dlq", "show", "1"):
        assert ("\x1b]" in text, "[bold red]" in text) == (False, True)


def test_the_report_is_self_contained_and_site_text_stays_text(project, nasty):
    class Tags(HTMLParser):
        seen = []

        def handle_starttag(self, tag, attributes):
            self.seen += [tag, *(name for name, _ in attributes), dict(attributes).get("class")]

    project.crawl("run", "spider.py")
    project.crawl("report", "-o", "report.html")
    Tags().feed(html := (project.folder / "report.html").read_text())
    assert {"svg", "pause", "throttled", "ok"} <= set(Tags.seen)
    assert not {"script", "src", "href"} & set(Tags.seen)
    assert "&lt;script&gt;" in html
    assert "99th percentile" in html
