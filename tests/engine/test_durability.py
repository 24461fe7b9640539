import csv
import json
import resource
import signal
import sqlite3
from contextlib import closing

import pytest
from project import paths_of
from sites import HANG, numbered, page, wait_until

RUN = ("--job", "j", "-o", "items.jsonl")


def test_kills_lose_no_item_and_repeat_none(project, site):
    site.routes |= {"/": page(*numbered(400)), "*": page("/", delay=0.01)}
    for hits in 50, 150, 280:
        process = project.start("run", site.url(), *RUN)
        wait_until(lambda: len(site.hits) > hits)  # noqa: B023
        process.kill()
        process.wait()
    assert project.crawl("run", site.url(), *RUN, "-o", "a.json", "-o", "a.csv").code == 0
    expected = sorted(["/", *numbered(400)])
    assert paths_of(project.items()) == expected
    assert paths_of(json.loads((project.folder / "a.json").read_text())) == expected
    with (project.folder / "a.csv").open(encoding="utf-8-sig") as file:
        assert paths_of(csv.DictReader(file)) == expected


def test_a_post_in_flight_at_a_kill_is_not_sent_again(project, site):
    site.routes["/order"] = HANG
    project.spider(f"""
        async def start(self):
            yield Request("{site.url("/order")}", form={{"quantity": 1}})
    """)
    process = project.start("run", "spider.py", *RUN)
    wait_until(lambda: site.hits)
    process.kill()
    process.wait()
    project.crawl("run", "spider.py", *RUN)
    assert site.paths == ["/order"]
    assert [letter["reason"] for letter in project.letters()] == ["unsafe"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_requests_finish_and_says_how_to_resume(project, site, number):
    project.stop_forking()
    site.routes |= {"/": page(*numbered(24)), "*": page(delay=0.3)}
    process = project.start("run", site.url(), "--fresh", *RUN)
    wait_until(lambda: len(site.hits) > 3)
    process.send_signal(number)
    assert process.wait(30) == 130
    assert len(project.items()) == len(site.hits) < 25
    command = process.log().partition("Resume with: crawl ")[2].splitlines()[0].split()
    assert project.crawl(*command).code == 0
    assert len(project.items()) == len(site.hits) == 25


def test_a_second_signal_stops_at_once(project, site):
    site.routes["/"] = HANG
    process = project.start("run", site.url(), *RUN)
    wait_until(lambda: site.hits)
    process.terminate()
    wait_until(lambda: "again to stop at once" in process.log())
    process.terminate()
    assert process.wait(20) == 130
    assert "Resume with: crawl run" in process.log()


def test_a_second_process_on_one_job_is_refused(project, site):
    site.routes["/"] = HANG
    project.start("run", site.url(), *RUN)
    wait_until(lambda: site.hits)
    for extra in [], ["--fresh"]:
        ran = project.crawl("run", site.url(), *RUN, *extra)
        assert (ran.code, "already running" in ran.err) == (2, True)
    assert len(site.hits) == 1


def test_a_full_disk_stops_the_run_and_leaves_the_job_whole(project, site):
    def shrink_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    site.routes |= {"/": page(*numbered(200)), "*": page(title="long " * 2000)}
    ran = project.crawl("run", site.url(), "--job", "j", preexec_fn=shrink_the_disk)
    assert (ran.code, 'cannot write job "j"' in ran.err, "Traceback" in ran.err) == (1, True, False)
    assert project.crawl("run", site.url(), *RUN).code == 0
    assert paths_of(project.items()) == sorted(["/", *numbered(200)])


def test_a_page_that_crashes_the_process_is_found_and_no_other_is_blamed(project, site):
    site.routes |= {"/": page(*numbered(3), "/poison", "/a", "/b"), "*": page(delay=0.3)}
    site.routes["/poison"] = page(delay=0.15)
    body = """
        def parse(self, response):
            if response.url.endswith("poison"):
                os._exit(9)
            yield {"url": response.url}
            yield from response.follow_all(css="a")
    """
    project.spider(body, [site.url()])
    codes = [project.crawl("run", "spider.py", *RUN).code for _ in range(5)]
    assert codes == [9, 9, 9, 9, 0]
    assert [(one["reason"], one["url"]) for one in project.letters()] == [
        ("poison", site.url("/poison"))
    ]
    assert len(project.items()) == 6


def test_start_is_picked_up_after_a_crash_without_repeating_a_request(project, site):
    project.spider(f"""
        async def on_start(self):
            self.state["runs"] = self.state.get("runs", 0) + 1

        async def start(self):
            yield {{"url": "{site.url("/from-start")}"}}
            for number in range(6):
                yield Request(f"{site.url()}{{number}}", dont_filter=True)
                if number == 2 and self.state["runs"] == 1:
                    await asyncio.sleep(1)
                    os._exit(9)

        def parse(self, response):
            yield {{"url": response.url}}

        async def on_finish(self):
            print(self.state["runs"])
    """)
    assert project.crawl("run", "spider.py", *RUN).code == 9
    assert project.crawl("run", "spider.py", *RUN).out == "2\n"
    assert paths_of(project.items()) == [*numbered(6), "/from-start"]


def test_a_finished_job_fetches_nothing_until_it_is_started_over(project, site):
    project.crawl("run", site.url(), *RUN)
    assert "nothing was replayed" in project.crawl("run", site.url(), *RUN).err
    assert len(project.items()) == len(site.hits) == 1
    project.crawl("run", site.url(), *RUN, "--fresh")
    assert (len(project.items()), len(site.hits)) == (1, 2)


def test_a_corrupt_job_and_a_newer_one_are_refused_clearly(project, site):
    project.crawl("run", site.url(), *RUN)
    path = project.folder / ".crawl/j.sqlite"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    ran = project.crawl("run", site.url(), *RUN)
    assert (ran.code, "format 99" in ran.err) == (1, True)
    path.write_bytes(b"rubbish" * 1000)
    ran = project.crawl("run", site.url(), *RUN)
    assert (ran.code, "is corrupt" in ran.err) == (1, True)
    assert project.crawl("run", site.url(), *RUN, "--fresh").code == 0
