"""What the tests expect of messages."""

import json
import os
import random
import subprocess
from contextlib import ExitStack, closing, contextmanager

from processes import PATIENCE_SECONDS, running, wait_until
from subscribers import messages, receive
from wire import Connection

MB = 1 << 20
NEWS = b"news"


def numbers(count):
    return [b"%d" % number for number in range(count)]


def noise(count, size):
    """Payloads that compression cannot shrink."""
    return [random.Random(seed).randbytes(size) for seed in range(count)]


def expect(subscriber, payloads):
    # pytest would take minutes to explain how megabytes differ.
    is_right = receive(subscriber, len(payloads)) == messages(NEWS, payloads)
    assert is_right, "the subscriber got other messages than were published"


@contextmanager
def publishing(node, payloads, channel=NEWS):
    """Gives a connection that has sent the publishes, and has read no reply."""
    with closing(Connection(node.port, node.host)) as publisher:
        publisher.send([b"PUBLISH", channel, payload] for payload in payloads)
        yield publisher


def expect_counts(publisher, payloads):
    assert [publisher.read().kind for _ in payloads] == [b":"] * len(payloads)


def check_crossing(sender, receiver, payloads=(b"first", b"second")):
    with receiver.subscribe(NEWS) as subscriber:
        sender.publish(NEWS, payloads)
        expect(subscriber, payloads)


@contextmanager
def under_load(nodes, seconds, pace=("--rate", 1000)):
    """Each node publishes to all, and every message must arrive once and in order."""
    load = ["--publishers", 2, "--channels", 4, "--subscribers", len(nodes), "--fanout", len(nodes)]
    load += [word for node in nodes for word in ["--subscriber-address", node.address]]
    load += ["--warmup", 0, "--duration", seconds, "--drain-timeout", 2 * PATIENCE_SECONDS, *pace]
    sent_before = {node: node.link("sent_bytes") for node in nodes}

    def start(node):
        server = ["-h", node.host, "-p", node.port, "--prefix", node.port]
        command = [os.environ["LOADGEN_BINARY"], *server, *load, "--json", "-"]
        return running(*command, stdout=subprocess.PIPE)

    def is_flowing():
        """Subscriptions alone take fewer bytes."""
        return all(node.link("sent_bytes") > before + 1000 for node, before in sent_before.items())

    with ExitStack() as stack:
        runs = [stack.enter_context(start(node)) for node in nodes]
        wait_until(is_flowing, "every node has sent something")
        yield
        for run in runs:
            # Its exit status would judge the rate too, which depends on the machine.
            report = json.loads(run.communicate()[0])
            assert not any(report["faults"].values()), (report["faults"], report["ended_early"])
            assert report["total_delivered"] == report["total_published"] * len(nodes) > 0
            print(f"the longest delay was {report['latency']['max_us'] / 1e6:.1f} s")
    assert [node.link("gaps") for node in nodes] == [0] * len(nodes)
