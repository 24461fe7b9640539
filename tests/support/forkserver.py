"""A Python that has imported the crawler, and forks to become `python -m crawler` on request.

Starting Python and importing take most of a short command's CPU. A fork is still a process of
its own, with real pipes, signals, exit code and shutdown. This file is both the server and its
client, and it imports no other helper, because each command would find that imported.
"""

import gc
import io
import json
import os
import runpy
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

# What most commands import. Never Scrapy: the crawler asks whether that has been imported.
PRELOADED = [
    *("crawler.cli.main", "crawler.cli.run", "crawler.spider.selector.selection"),
    *("ctypes", "redis.asyncio", "rich.console", "rich.table", "ruamel.yaml", "uvloop"),
]
LONGEST_MESSAGE = 2**17


class ForkServer:
    def __init__(self):
        self._environment = _environment()
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, __file__],
                stdin=theirs,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )

    def has_current_environment(self):
        """Python and libraries read some variables only once, as they start."""
        return self._environment == _environment()

    def start(self, words, cwd, stdout, stderr):
        request = {"words": words, "cwd": str(Path(cwd).resolve())}
        with Path(os.devnull).open() as stdin:
            pid = self.ask(request, [stdin.fileno(), stdout.fileno(), stderr.fileno()])
        return Fork(self, pid, words)

    def run(self, words, cwd, timeout):
        """Its exit code, and the text of its stdout and stderr, which are pipes."""
        (out, stdout), (err, stderr) = _pipe(), _pipe()
        with out, err:
            with stdout, stderr:
                process = self.start(words, cwd, stdout, stderr)
            try:
                texts = _read_to_the_end([out, err], timeout)
                return process.wait(timeout), *texts
            finally:
                process.kill()

    def ask(self, request, files=()):
        with self._lock:
            try:
                socket.send_fds(self._socket, [json.dumps(request).encode()], files)
                return json.loads(self._socket.recv(LONGEST_MESSAGE))
            except (ConnectionError, json.JSONDecodeError):
                raise RuntimeError(f"the fork server ended:\n{self.close()}") from None

    def close(self):
        self._socket.close()
        return self._process.communicate()[0].decode()


class Fork:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, server, pid, args):
        self._server, self.pid, self.args, self.returncode = server, pid, args, None

    def poll(self):
        if self.returncode is None:
            self.returncode = self._server.ask({"poll": self.pid})
        return self.returncode

    def wait(self, timeout=None):
        began = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _pipe():
    return map(io.FileIO, os.pipe(), "rw")


def _read_to_the_end(pipes, timeout):
    deadline, read = time.monotonic() + timeout, {pipe: bytearray() for pipe in pipes}
    with selectors.DefaultSelector() as selector:
        for pipe in pipes:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            left = deadline - time.monotonic()
            assert left > 0, f"it never ended: {[*read.values()]}"
            for key, _ in selector.select(left):
                read[key.fileobj] += (data := key.fileobj.read(2**16))
                if not data:
                    selector.unregister(key.fileobj)
    return [io.TextIOWrapper(io.BytesIO(data)).read() for data in read.values()]


def _environment():
    return {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


def _preload():
    gc.disable()
    for name in PRELOADED:
        import_module(name)
    import_module("crawler.config.models").Config.model_rebuild()  # deferred until its first use
    gc.freeze()  # or each fork's collections would copy all of these pages
    gc.enable()


def _serve():
    """Returns only in a fork, with the request that it is to carry out."""
    with socket.socket(fileno=os.dup(0)) as client:
        while True:
            message, files, _, _ = socket.recv_fds(client, LONGEST_MESSAGE, 3)
            if not message:
                sys.exit()
            request = json.loads(message)
            if "poll" in request:
                ended, status = os.waitpid(request["poll"], os.WNOHANG)
                answer = os.waitstatus_to_exitcode(status) if ended else None
            elif not (answer := os.fork()):
                for number, file in enumerate(files):
                    os.dup2(file, number)
                    os.close(file)
                return request
            for file in files:
                os.close(file)
            client.send(json.dumps(answer).encode())


def _main():
    del sys.path[0]  # this folder
    _preload()
    request = _serve()
    os.chdir(request["cwd"])
    sys.path.insert(0, request["cwd"])
    sys.argv[1:] = request["words"]
    runpy.run_module("crawler", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _main()
