"""Real PostgreSQL servers and PgBouncer, each in a temporary folder."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
from programs import Server, free_port, need
from sites import wait_until

PASSWORD = "hunter2"
NOBODY = 65534
# Neither program runs as root.
AS_USER = (
    [] if os.geteuid() else f"setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups".split()
)


def ask(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def program(name):
    # Debian keeps them off the PATH.
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default="")
    return need(found, "postgresql")


def own_folder():
    """Not under pytest's folder, which another user cannot enter."""
    folder = Path(tempfile.mkdtemp(prefix="postgres-"))
    if AS_USER:
        os.chown(folder, NOBODY, NOBODY)
    return folder


class Postgres:
    """`prefix` goes before the server's command. With a `primary`, it is a replica of that."""

    def __init__(self, host="127.0.0.1", prefix=(), primary=None):
        self.host, self.port, self._prefix = host, free_port(), prefix
        self._folder = own_folder()
        self.admin = f"host={self._folder} port={self.port} user=admin dbname=postgres"
        self.url = f"postgresql://ann:{PASSWORD}@{host}:{self.port}/crawls"
        if primary:
            self._run("pg_basebackup", "-d", primary.admin, "-c", "fast", "-N", "-D", self._folder)
            follow = f"primary_conninfo = 'host={primary.host} port={primary.port} user=admin'"
            (self._folder / "postgresql.auto.conf").write_text(follow)
            (self._folder / "standby.signal").touch()
        else:
            self._run("initdb", "-U", "admin", "-E", "UTF8", "--no-locale", "-N", self._folder)
            rules = "local all all trust", "host all all all scram-sha-256"
            replicas = "local replication all trust", "host replication all all trust"
            (self._folder / "pg_hba.conf").write_text("\n".join(rules + replicas))
        self.start()
        if not primary:
            ask(self.admin, f"CREATE ROLE ann LOGIN PASSWORD '{PASSWORD}'")
            ask(self.admin, "CREATE DATABASE crawls OWNER ann")

    def start(self):
        place = "-D", self._folder, "-k", self._folder, "-h", self.host, "-p", str(self.port)
        # No test cuts the power, so what has been written is enough.
        command = *self._prefix, *AS_USER, program("postgres"), *place, "-c", "fsync=off"
        with (self._folder / "log.txt").open("a") as log:
            self._process = subprocess.Popen(command, stderr=log, cwd="/")
        self._wait_for(psycopg.pq.Ping.OK)

    def begin_shutdown(self):
        """It turns new clients away, and stops once the present ones have left."""
        self._process.terminate()
        self._wait_for(psycopg.pq.Ping.REJECT)

    def crash(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def stop(self):
        self.crash()
        shutil.rmtree(self._folder)

    def empty_database(self):
        """Far quicker than a new database."""
        others = "FROM pg_stat_activity WHERE usename = 'ann'"
        ask(self.admin, f"SELECT pg_terminate_backend(pid) {others}")
        ask(
            f"{self.admin} dbname=crawls",
            "DROP OWNED BY ann CASCADE; GRANT ALL ON DATABASE crawls TO ann",
        )
        return self.url

    def _wait_for(self, answer):
        wait_until(lambda: psycopg.pq.PGconn.ping(self.admin.encode()) == answer, 60)

    def _run(self, name, *words):
        subprocess.run([*AS_USER, program(name), *words], cwd="/", check=True, capture_output=True)


class Bouncer(Server):
    """PgBouncer, which gives each transaction the next of two connections."""

    def __init__(self, server):
        found = need(
            shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin"), "pgbouncer"
        )
        port, self._folder = free_port(), own_folder()
        (self._folder / "users.txt").write_text(f'"ann" "{PASSWORD}"\n')
        (config := self._folder / "pgbouncer.ini").write_text(
            f"[databases]\ncrawls = host={server.host} port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {self._folder}/users.txt\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
            "server_login_retry = 0.2\n"
        )
        super().__init__(port, *AS_USER, found, config)
        self.url = f"postgresql://ann:{PASSWORD}@127.0.0.1:{port}/crawls"

    def stop(self):
        super().stop()
        shutil.rmtree(self._folder)
