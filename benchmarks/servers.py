"""Starts the servers that run as processes, all on loopback."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import needs
from processes import Process

_ECHO_MODULE = Path("/usr/lib/nginx/modules/ngx_http_echo_module.so")

_NGINX = """
{modules}
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{ worker_connections {connections}; }}
http {{
  access_log off; sendfile on; keepalive_requests 1000000; charset utf-8;
  types {{ text/html html; }}
  log_format requests '$request_time $connection $request_uri';
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
  uwsgi_temp_path .; scgi_temp_path .;
  server {{ listen 127.0.0.1:{port} backlog=4096 {tls}; root site; {locations} }}
}}
"""
_TLS = "ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem; gzip on; gzip_comp_level 1"
_HTTP2 = f"http2 {_TLS}; access_log versions.log combined"
# Anything but an HTML page is a 404, so that every entrant parses the same pages.
_AT_ONCE = r"location / { return 404; } location ~ \.html$ { }"
# Apache, too, closes an idle connection after 5 s.
_DELAYED = """
  access_log requests.log requests; keepalive_timeout 5s; ssl_protocols TLSv1.2 TLSv1.3;
  location / {{ echo_sleep {latency}; echo_exec @file; }} location @file {{ }}
"""


class Nginx(NamedTuple):
    process: Process
    port: int
    environment: dict[str, str]  # for its clients


@contextlib.contextmanager
def nginx(
    tls: bool = False, latency: float = 0, connections: int = 4096, http2: bool = False
) -> Iterator[Nginx]:
    """Serves ./site. With a latency, it logs to requests.log, and with HTTP/2 to versions.log."""
    program, port = needs.program("nginx", "nginx-light"), _free_port()
    if latency and not _ECHO_MODULE.exists():
        raise needs.Missing.package("nginx's echo module", "libnginx-mod-http-echo")
    config = _NGINX.format(
        modules=f"load_module {_ECHO_MODULE};" if latency else "",
        connections=connections,
        port=port,
        tls=_HTTP2 if http2 else _TLS if tls else "",
        locations=_DELAYED.format(latency=latency) if latency else _AT_ONCE,
    )
    Path("nginx.conf").write_text(config)
    words = [program, "-p", Path.cwd(), "-c", "nginx.conf", "-e", "stderr"]
    environment = _certify() if tls else {}
    with Process(words, environment=environment) as process:
        process.wait_until(lambda: _listens(port))
        yield Nginx(process, port, environment)


@contextlib.contextmanager
def tree_site(ports: int = 1) -> Iterator[list[int]]:
    listed = Path("ports.txt")
    listed.write_text("")
    with Process([sys.executable, Path(__file__).with_name("tree_site.py"), ports]) as server:
        server.wait_until(lambda: listed.read_text().endswith("\n"))
        yield [int(port) for port in listed.read_text().split()]


@contextlib.contextmanager
def redis(*options: str) -> Iterator[str]:
    program, port = needs.program("redis-server", "redis-server"), _free_port()
    words = [program, "--port", port, "--bind", "127.0.0.1", "--appendonly", "yes", "--save", ""]
    with (
        tempfile.TemporaryDirectory() as folder,
        Process([*words, "--dir", folder, *options]) as server,
    ):
        server.wait_until(lambda: _listens(port))
        yield f"redis://127.0.0.1:{port}/0"


@contextlib.contextmanager
def postgres() -> Iterator[tuple[str, Process]]:
    """With Debian's settings. It does not run as root."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    if not found:
        raise needs.Missing.package("PostgreSQL", "postgresql")
    programs, port = Path(found).resolve().parent, _free_port()
    as_user = (
        [] if os.geteuid() else ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    )
    url = f"postgresql://bench@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as folder:
        if as_user:
            os.chown(folder, 65534, 65534)
        making = [programs / "initdb", "-U", "bench", "-A", "trust", "-E", "UTF8", "-N", folder]
        subprocess.run([*as_user, *making], cwd="/", check=True, capture_output=True)
        place = "-D", folder, "-k", folder, "-h", "127.0.0.1", "-p", port
        with Process([*as_user, programs / "postgres", *place]) as server:
            ready = [programs / "pg_isready", "-q", "-d", url]
            server.wait_until(lambda: not subprocess.call(ready), every=0.2)
            try:
                yield url, server
            finally:
                os.kill(server.pid, signal.SIGQUIT)  # its children have sessions of their own
                server.finish()


def _certify() -> dict[str, str]:
    """Makes a certificate, and gives the environment in which it is trusted."""
    options = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench "
        "-addext subjectAltName=IP:127.0.0.1,DNS:*.bench.test -keyout key.pem -out cert.pem"
    )
    openssl = needs.program("openssl", "openssl")
    subprocess.run([openssl, *options.split()], check=True, capture_output=True)
    # Both ends use OpenSSL's own defaults, so that machines agree. Where a system's settings
    # prefer P-384 to X25519, a handshake costs several times as much.
    return {"SSL_CERT_FILE": str(Path("cert.pem").absolute()), "OPENSSL_CONF": os.devnull}


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
