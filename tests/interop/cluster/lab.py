"""Sets up servers and nodes for one test, and ends them after it."""

from functools import cached_property

from cluster.network import Island, ports
from cluster.programs import Nats, Node, wait_until_joined


class Lab:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack

    @cached_property
    def island(self):
        return Island(self.stack)

    def start(self, program):
        # pytest shows the logs when a test fails.
        self.stack.callback(lambda: print(f"--- {program.folder.name}\n{program.log()}"))
        self.stack.callback(program.kill)
        program.start()
        return program

    def nats(self, settings="", **place):
        return self.start(Nats(self.folder, settings, **place))

    def nats_cluster(self, places=({}, {}, {})):
        servers = [Nats(self.folder, **place) for place in places]
        routes = [f"{server.host}:{next(ports)}" for server in servers]
        urls = [f"nats://{route}" for route in routes]
        for server, route in zip(servers, routes, strict=True):
            # Not advertising keeps each node with the servers that its test names.
            cluster = f'name: lab, listen: "{route}", routes: {urls}, no_advertise: true'
            server.configure(f"cluster {{ {cluster} }}")
            self.start(server)
        return servers

    def node(self, url, *flags, **place):
        return self.start(Node(self.folder, url, *flags, **place))

    def island_node(self, url, *flags):
        return self.node(url, *flags, host=self.island.client_cable.far, island=self.island)

    def nodes(self, count, url, *flags):
        nodes = [self.node(url, *flags) for _ in range(count)]
        wait_until_joined(nodes)
        return nodes
