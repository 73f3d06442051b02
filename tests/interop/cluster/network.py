"""Network namespaces without names, which vanish with their last process and socket."""

import ctypes
import itertools
import os
from contextlib import contextmanager

from processes import output_of

CLONE_NEWNET = 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)
CURRENT = "/proc/thread-self/ns/net"

# Below the ephemeral range, so a port stays free while its server is down.
ports = itertools.count(7300)


def check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), "cannot change the network namespace, which needs root")


@contextmanager
def returning():
    with open(CURRENT) as home:
        try:
            yield
        finally:
            check(LIBC.setns(home.fileno(), CLONE_NEWNET))


@contextmanager
def new_namespace():
    """Holds the sockets and programs that the block starts."""
    with returning():
        check(LIBC.unshare(CLONE_NEWNET))
        run("ip link set dev lo up")
        yield


def run(command):
    output_of(*command.split())


class Cable:
    """A veth pair between this namespace, the near end, and an island."""

    def __init__(self, island, name, subnet):
        self.island, self.name = island, name
        self.near, self.far = f"{subnet}.1", f"{subnet}.2"
        run(f"ip link add name {name} type veth peer name {name} netns {island.path}")
        for own, _ in self.at_each_end():
            run(f"ip address add {own}/24 dev {name}")
            run(f"ip link set dev {name} up")

    def at_each_end(self):
        yield self.near, self.far
        with self.island.entered():
            yield self.far, self.near

    @contextmanager
    def cut(self):
        """Packets go to a hardware address that nobody has, so neither kernel sees an error."""
        for _, other in self.at_each_end():
            run(f"ip neighbour replace {other} lladdr 02:00:00:00:00:01 dev {self.name}")
        yield
        for _, other in self.at_each_end():
            run(f"ip neighbour delete {other} dev {self.name}")

    def throttle(self, rate):
        for _ in self.at_each_end():
            run(f"tc qdisc replace dev {self.name} root tbf rate {rate} burst 128k latency 50ms")


class Namespace:
    def __init__(self, stack):
        with new_namespace():
            self.descriptor = os.open(CURRENT, os.O_RDONLY)
        stack.callback(os.close, self.descriptor)
        self.path = f"/proc/{os.getpid()}/fd/{self.descriptor}"

    @contextmanager
    def entered(self):
        with returning():
            check(LIBC.setns(self.descriptor, CLONE_NEWNET))
            yield


class Island(Namespace):
    """A second namespace. Clients have a cable of their own, and so watch what befalls NATS's."""

    def __init__(self, stack):
        super().__init__(stack)
        self.nats_cable = Cable(self, "nats", "192.0.2")
        self.client_cable = Cable(self, "clients", "198.51.100")
