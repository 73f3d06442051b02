"""Publishers and subscribers that come back after any fault, and note all that they are told."""

import itertools
import random
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

from cluster.checks import NEWS
from wire import Connection

PAUSE_SECONDS = 0.02
MOST_PIPELINED = 30


class Publisher:
    """One connection. Its messages are its name and a number."""

    def __init__(self, name, node):
        self.name, self.node = name, node
        # When each was sent that has been answered with a count, by its number.
        self.counted = {}
        self.errors = {b"NOLINK": set(), b"UNCONFIRMED": set()}

    def run(self, connection):
        numbers, rng = itertools.count(), random.Random(self.name)
        while True:
            batch = list(itertools.islice(numbers, rng.randint(1, MOST_PIPELINED)))
            sent_at = time.monotonic()
            connection.send([b"PUBLISH", NEWS, b"%d %d" % (self.name, it)] for it in batch)
            for number in batch:
                kind, text = connection.read()
                if kind == b":":
                    self.counted[number] = sent_at
                else:
                    self.errors[text.split()[0]].add(number)
            time.sleep(PAUSE_SECONDS)


class Subscriber:
    """One connection."""

    def __init__(self, name, node):
        self.name, self.node = name, node
        self.since, self.is_connected = float("inf"), False
        self.received = defaultdict(list)

    def run(self, connection):
        connection.socket.settimeout(None)
        connection.ask(b"SUBSCRIBE", NEWS)
        self.since, self.is_connected = time.monotonic(), True
        try:
            while True:
                publisher, number = map(int, connection.read().value[2].value.split())
                self.received[publisher].append(number)
        finally:
            self.is_connected = False

    def owed(self, publisher):
        return {it for it, sent_at in publisher.counted.copy().items() if sent_at > self.since}


class Witnesses:
    def __init__(self):
        self.publishers, self.subscribers = [], []
        self.names, self.is_over = itertools.count(), threading.Event()

    @contextmanager
    def attending(self, nodes):
        """Ends by killing the nodes, which frees the threads from their sockets."""
        roles = [(Publisher, self.publishers), (Subscriber, self.subscribers)]
        with ThreadPoolExecutor(len(nodes) * len(roles)) as pool:
            threads = [pool.submit(self.attend, node, *role) for node in nodes for role in roles]
            try:
                yield self
            finally:
                self.is_over.set()
                for node in nodes:
                    node.kill()
        for thread in threads:
            thread.result()

    def attend(self, node, role, witnesses):
        while not self.is_over.wait(PAUSE_SECONDS):
            with suppress(ConnectionError), closing(Connection(node.port, node.host)) as connection:
                witness = role(next(self.names), node)
                witnesses.append(witness)
                witness.run(connection)
