"""What drafts and browser profiles need of their lock."""

import errno
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from crawler.model.locks import folder_lock
from crawler.output.export.drafts import draft_of, remove_abandoned_drafts


def test_a_lock_ends_with_its_process_though_a_fork_lives_on(tmp_path):
    program = """if True:
        import os, pathlib, sys
        from crawler.model.locks import folder_lock
        with folder_lock(pathlib.Path(sys.argv[1])):
            if not os.fork():
                print(flush=True)
            sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(TimeoutError):
            folder_lock(tmp_path).acquire()
        holder.kill()
        holder.wait()
        with folder_lock(tmp_path) as lock:
            assert lock.is_locked


def test_another_thread_can_release_a_lock(tmp_path):
    (first := folder_lock(tmp_path)).acquire()
    with ThreadPoolExecutor() as threads:
        threads.submit(first.release).result()
    with folder_lock(tmp_path) as second:
        assert second.is_locked


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_where_nobody_can_lock_a_draft_is_written_and_left_alone(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, "no locks here")

    monkeypatch.setattr("fcntl.flock", refuse)
    with draft_of(tmp_path / "a.csv") as draft:
        draft.touch()
        remove_abandoned_drafts(tmp_path)
        assert draft.exists()
    assert list(tmp_path.iterdir()) == []
