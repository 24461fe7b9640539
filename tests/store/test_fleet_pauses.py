"""Ctrl-Z, and a server that is away just as a run ends."""

import signal
import subprocess

import psutil
from fleet import RUN, prepare
from project import CRAWL, paths_of
from sites import numbered, wait_until

from crawler.store.protocol import Lost
from crawler.store.redis.store import RedisStore


def test_ctrl_z_stops_the_workers_until_the_command_goes_on(project, site):
    prepare(project, None, site, 30)
    # In a group of its own, as a shell starts it. The system lets no orphaned group be stopped.
    with subprocess.Popen(
        [*CRAWL, *RUN, "--workers", "2", "-o", "items.jsonl"], process_group=0
    ) as run:
        try:
            wait_until(lambda: site.hits)
            everyone = [supervisor := psutil.Process(run.pid), *supervisor.children()]
            run.send_signal(signal.SIGTSTP)
            wait_until(lambda: [one.status() for one in everyone] == ["stopped"] * 3)
            run.send_signal(signal.SIGCONT)
            assert run.wait(90) == 0
        finally:
            run.kill()
    assert paths_of(project.items()) == sorted(["/", *numbered(30)])


def test_the_outputs_wait_for_a_server_that_is_away_at_the_end(
    project, site, new_redis, monkeypatch
):
    items, failures = RedisStore.items, [Lost("it is away")]

    async def failing_once(*arguments):
        if failures:
            raise failures.pop()
        return await items(*arguments)

    monkeypatch.setattr(RedisStore, "items", failing_once)
    project.run(site.url(), {"store": new_redis().url}, output="items.json")
    assert (failures, site.url() in (project.folder / "items.json").read_text()) == ([], True)
