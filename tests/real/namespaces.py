"""Hosts that are network namespaces, joined by a switch that leads nowhere else."""

import contextlib
import ctypes
import os
import shutil
import subprocess
from pathlib import Path

from programs import need

_NO_CARD = "02:00:00:00:00:99"


class Network:
    def __init__(self):
        need(shutil.which("ip"), "iproute2")
        self._made, self._addresses = [], {}
        may = not subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode
        need(may, "the right to make network namespaces, which root has,")
        self._make("switch")
        self._ip("switch", "link add name switch up type bridge")

    def add(self, host):
        """Gives its address."""
        self._make(host)
        address = self._addresses[host] = f"10.77.0.{len(self._made)}"
        self._ip("switch", f"link add name {host} type veth peer name eth0 netns {self._id(host)}")
        self._ip("switch", f"link set dev {host} master switch up")
        self._ip(host, f"address add {address}/24 dev eth0")
        self._ip(host, "link set dev eth0 up")
        return address

    def prefix(self, host):
        """What runs a command there."""
        return ["ip", "netns", "exec", self._id(host)]

    @contextlib.contextmanager
    def inside(self, host):
        """Threads that are started meanwhile stay there."""
        with Path("/proc/thread-self/ns/net").open() as home:
            with Path("/run/netns", self._id(host)).open() as there:
                assert not ctypes.CDLL(None).setns(there.fileno(), 0)
            try:
                yield
            finally:
                assert not ctypes.CDLL(None).setns(home.fileno(), 0)

    @contextlib.contextmanager
    def partition(self, one, other):
        """Packets between the two vanish, and no error tells either."""
        ways = (one, self._addresses[other]), (other, self._addresses[one])
        for host, far in ways:
            self._ip(host, f"neigh replace {far} lladdr {_NO_CARD} dev eth0 nud permanent")
        yield
        for host, far in ways:
            self._ip(host, f"neigh del {far} dev eth0")

    def unplug(self, host):
        self._ip("switch", f"link set dev {host} nomaster")

    def close(self):
        for host in self._made:
            subprocess.run(["ip", "netns", "del", self._id(host)], check=True)

    def _make(self, host):
        subprocess.run(["ip", "netns", "add", self._id(host)], check=True)
        self._made.append(host)
        self._ip(host, "link set dev lo up")

    def _ip(self, host, command):
        subprocess.run(["ip", "-n", self._id(host), *command.split()], check=True)

    def _id(self, host):
        return f"crawler-test-{os.getpid()}-{host}"
