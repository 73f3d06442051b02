"""Machines that reach each other through this namespace, which can keep any of them apart."""

import itertools
from contextlib import contextmanager
from pathlib import Path

from cluster.network import Cable, Namespace, run


class Router:
    def __init__(self, stack):
        self.stack, self.hosts = stack, []
        # The setting belongs to the test's own namespace.
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")

    def add_machine(self):
        """Gives the place for a program."""
        machine, number = Namespace(self.stack), len(self.hosts)
        cable = Cable(machine, f"machine{number}", f"198.18.{number}")
        with machine.entered():
            run(f"ip route add default via {cable.near}")
        self.hosts.append(cable.far)
        return {"host": cable.far, "island": machine}

    @contextmanager
    def partitioned(self, hosts):
        """Silently drops all between these and the other machines. The test still reaches both."""
        pairs = itertools.permutations(self.hosts, 2)
        rules = [f"from {a} to {b} blackhole" for a, b in pairs if (a in hosts) != (b in hosts)]
        # Partitions may overlap, and the kernel tells equal rules apart by their priorities.
        priority = 1 + self.hosts.index(hosts[0])
        for rule in rules:
            run(f"ip rule add priority {priority} {rule}")
        yield
        for rule in rules:
            run(f"ip rule delete priority {priority} {rule}")
