"""Random kills, freezes and partitions of three nodes and three NATS servers.

FAULTS_SEED replays a choice of faults, though not their timing. FAULTS_SECONDS is their length.
"""

import itertools
import os
import random
import time
from contextlib import ExitStack, contextmanager

import pytest

from cluster.programs import wait_until_joined
from cluster.router import Router
from cluster.witnesses import Witnesses
from processes import wait_until

SEED = int(os.environ.get("FAULTS_SEED", random.randrange(1 << 32)))
SECONDS = int(os.environ.get("FAULTS_SECONDS", 25))
ROUND_SECONDS = 25
# In each round, this many counted publishes must be owed to subscribers on other nodes that were
# connected from before its first fault until after its last.
LEAST_OWED = 1000


@contextmanager
def killed(program):
    program.kill()
    yield
    program.start()


def cause_faults(rng, router, nodes, servers):
    """Has every kind befall both a node and a server, two at a time. One node is never killed."""

    def cut_off(program):
        return router.partitioned([program.host])

    def frozen(program):
        return program.frozen()

    @contextmanager
    def cut_off_and_killed(node):
        """It is sure to die with publishes that NATS lacks."""
        with cut_off(node):
            time.sleep(rng.uniform(0.2, 1))
            node.kill()
        yield
        node.start()

    mortal = rng.sample(nodes, 2)
    faults = [(killed, mortal), (cut_off_and_killed, mortal), (killed, servers)]
    faults += itertools.product([frozen, cut_off], [nodes, servers])
    rng.shuffle(faults)
    deadline, pending = time.monotonic() + ROUND_SECONDS, itertools.cycle(faults)
    for turn in itertools.count():
        if 2 * turn >= len(faults) and time.monotonic() > deadline:
            return
        with ExitStack() as stack:
            victim = None
            for fault, programs in itertools.islice(pending, 2):
                victim = rng.choice([program for program in programs if program is not victim])
                print(f"{time.strftime('%X')} {victim.folder.name} is {fault.__name__}")
                stack.enter_context(fault(victim))
                time.sleep(rng.uniform(0.1, 2.5))
        time.sleep(rng.uniform(0.5, 3))


def await_recovery(nodes, witnesses):
    """Returns once every node has had a publish stored, and has a subscriber."""
    now = time.monotonic()
    for node in nodes:

        def is_served(node=node):
            times = [it.counted.copy().values() for it in witnesses.publishers if it.node is node]
            has_subscriber = any(it.is_connected for it in witnesses.subscribers if it.node is node)
            return has_subscriber and max(itertools.chain(*times), default=0) > now

        wait_until(is_served, f"{node.folder.name} serves its clients")
    wait_until_joined(nodes)


def await_delivery(subscriber, publisher):
    owed = subscriber.owed(publisher)

    def is_settled():
        received = subscriber.received[publisher.name]
        return not subscriber.is_connected or max(received, default=-1) >= max(owed, default=-1)

    wait_until(is_settled, f"{describe(subscriber, publisher)} has the last counted message")


def check_messages(subscriber, publisher):
    """Even a subscriber that was disconnected has missed nothing before its last message."""
    received, who = subscriber.received[publisher.name].copy(), describe(subscriber, publisher)
    is_in_order = all(a < b for a, b in itertools.pairwise(received))
    assert is_in_order, f"{who} has messages twice or out of order"
    last = max(received, default=-1)
    missing = sorted(it for it in subscriber.owed(publisher) - set(received) if it < last)
    assert not missing, f"{who} lacks counted messages"
    assert not publisher.errors[b"NOLINK"].intersection(received), f"{who} has refused messages"


def describe(subscriber, publisher):
    return f"from {publisher.node.folder.name}, a subscriber on {subscriber.node.folder.name}"


@pytest.mark.timeout(5 * SECONDS + 60)
def test_every_counted_publish_reaches_every_subscriber_that_stays(lab):
    print(f"FAULTS_SEED={SEED}")
    rng, router = random.Random(SEED), Router(lab.stack)
    servers = lab.nats_cluster([router.add_machine() for _ in range(3)])
    url = ",".join(server.address for server in servers)
    nodes = [lab.node(url, "--nats-timeout", 2, **router.add_machine()) for _ in range(3)]
    wait_until_joined(nodes)
    with Witnesses().attending(nodes) as witnesses:
        await_recovery(nodes, witnesses)
        for _ in range(max(1, SECONDS // ROUND_SECONDS)):
            began_at = time.monotonic()
            cause_faults(rng, router, nodes, servers)
            ended_at = time.monotonic()
            await_recovery(nodes, witnesses)
            pairs = list(itertools.product(witnesses.subscribers, witnesses.publishers))
            for pair in pairs:
                await_delivery(*pair)
                check_messages(*pair)
            owed = sum(
                began_at < publisher.counted[number] < ended_at
                for subscriber, publisher in pairs
                if subscriber.is_connected and subscriber.since < began_at
                if subscriber.node is not publisher.node
                for number in subscriber.owed(publisher)
            )
            gaps = [node.link("gaps") for node in nodes]
            print(f"{owed} messages were owed to those who stayed, and the gaps are {gaps}")
            assert owed >= LEAST_OWED
