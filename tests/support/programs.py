"""Real servers that the tests start: Redis, nginx and proxies."""

import atexit
import os
import shutil
import socket
import subprocess

import pytest
from sites import wait_until

from crawler.config.models import BrowserSettings
from crawler.extensions.render.finding import find_browser
from crawler.model.errors import UsageError


def need(found, what):
    """Skip for a user who lacks something, but never in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found


def need_browser():
    try:
        return find_browser(BrowserSettings())
    except UsageError:
        return need(None, "chromium, or the extra `browser`,")


def free_port():
    """A port that refuses connections until a server is told to listen on it.

    It stays bound, or the kernel could give it to a server of a test that runs alongside.
    """
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


class Server:
    def __init__(self, port, *command):
        need(shutil.which(command[0]), command[0])
        self.port, self._command = port, list(map(str, command))
        self.start()

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(self._command, **quiet)
        wait_until(self._listens, 20)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def redis_server(folder, *options):
    port = free_port()
    folder.mkdir(exist_ok=True)
    place = ["--port", port, "--bind", "127.0.0.1", "--dir", folder]
    server = Server(port, "redis-server", *place, "--appendonly", "yes", "--save", "", *options)
    server.url = f"redis://127.0.0.1:{port}/0"
    return server


_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {{}}
http {{
  log_format short '$status'; access_log access.log short;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
  scgi_temp_path .;
  {zones}
  server {{ listen 127.0.0.1:{port} {listen}; {rules} location / {{ proxy_pass {upstream}; }} }}
}}
"""


def nginx_server(folder, upstream, zones, rules, listen=""):
    """nginx in front of a site. It logs each request's status in access.log."""
    port = free_port()
    folder.mkdir(exist_ok=True)
    config = _NGINX.format(port=port, upstream=upstream, zones=zones, rules=rules, listen=listen)
    (folder / "nginx.conf").write_text(config)
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin") or "nginx"
    server = Server(port, program, "-p", folder, "-c", "nginx.conf", "-e", "stderr")
    server.url = f"http{'s' * ('ssl' in listen)}://127.0.0.1:{port}/"
    return server


def proxy_server(kind, folder, source, password):
    """A proxy that sites see as coming from the address `source`."""
    port = free_port()
    if kind == "http":
        config = folder / f"tinyproxy-{port}.conf"
        config.write_text(
            f"Port {port}\nListen 127.0.0.1\nBind {source}\nBasicAuth user {password}\n"
        )
        server = Server(port, "tinyproxy", "-d", "-c", config)
    else:
        login = ["-u", "user", "-P", password]
        server = Server(port, "microsocks", "-i", "127.0.0.1", "-p", port, *login, "-b", source)
    server.url = f"{kind}://user:{password}@127.0.0.1:{port}"
    return server
