"""A node that cannot get what it has missed disconnects its subscribers, and then goes on."""

import shutil
from contextlib import ExitStack, contextmanager

import pytest
import redis

from cluster.checks import MB, NEWS, check_crossing, expect, noise, numbers, publishing
from cluster.programs import SEGMENTS_SUBJECT, STREAM
from processes import wait_until
from subscribers import receive
from wire import Connection

KINDS = ["subscribe", "psubscribe", "ssubscribe"]


@contextmanager
def gap_at(node, reason, prefix=()):
    """Subscribers may get a part of `prefix` before they are disconnected, and nothing else."""
    subscribers = [node.subscribe(NEWS, command=command) for command in KINDS]
    bystander = Connection(node.port)
    yield
    for subscriber in subscribers:
        with pytest.raises(redis.ConnectionError):
            check_prefix(subscriber, prefix)
        subscriber.close()
    node.wait_for_line(f"disconnecting all subscribers, because messages are missing: {reason}")
    assert node.link("gaps") == 1
    assert node.client.info("stats")["client_gap_disconnections"] == len(KINDS)
    assert bystander.ask(b"PING") == b"PONG"
    bystander.close()


def check_prefix(subscriber, payloads):
    for payload in [*payloads, None]:
        is_next = receive(subscriber, 1)[0][2] == payload
        assert is_next, "the subscriber got a message from after the gap"


def store(node, payloads):
    before = node.link("sent_bytes")
    node.publish(NEWS, payloads)

    def is_stored():
        link = node.client.info("link")
        return link["link_sent_bytes"] > before and link["link_unsent_bytes"] == 0

    wait_until(is_stored, "NATS has stored the messages")


def test_a_node_that_falls_behind_the_retention(lab, nats):
    sender, receiver = lab.nodes(2, nats.address, "--nats-retention", "4mb")
    payloads = noise(10, MB)
    with gap_at(receiver, "NATS discarded them", payloads), receiver.frozen():
        sender.publish(NEWS, payloads)
        wait_until(lambda: sender.link("sent_bytes") > 10 * MB, "NATS has stored the messages")
    assert nats.stream()["state"]["bytes"] <= 4 * MB
    check_crossing(sender, receiver)


def test_a_sender_whose_buffer_overflows(lab, nats):
    sender, receiver = lab.nodes(2, nats.address, "--nats-buffer", "8mb", "--nats-ack", "local")
    payloads = noise(10, MB)
    local = sender.subscribe(NEWS)
    with gap_at(receiver, f"node {sender.id()} could not send them", payloads):
        nats.kill()
        sender.publish(NEWS, payloads)
        sender.wait_for_line("nats-buffer is full")
        assert sender.link("dropped_bytes") > 8 * MB
        nats.start()
    expect(local, payloads)
    assert sender.link("gaps") == 0
    sender.wait_for(unsent_bytes=0)
    check_crossing(receiver, sender)


def test_a_deleted_stream(nats, pair):
    sender, receiver = pair
    check_crossing(*pair)
    with gap_at(receiver, "the stream in NATS has been made anew"):
        nats.insist(f"$JS.API.STREAM.DELETE.{STREAM}")
    sender.wait_for(gaps=1, state="up")
    check_crossing(*pair)


def test_a_segment_that_was_meant_for_a_deleted_stream_is_no_second_gap(nats, pair):
    sender, receiver = pair
    for payload in numbers(100):
        sender.client.publish("earlier", payload)
    with ExitStack() as stack:
        with sender.frozen():
            nats.insist(f"$JS.API.STREAM.DELETE.{STREAM}")
            receiver.wait_for_line("disconnecting all subscribers")
            receiver.wait_for(state="up")
            subscriber = receiver.subscribe(NEWS)
            stack.enter_context(publishing(sender, [b"in flight"]))
        expect(subscriber, [b"in flight"])
    assert receiver.link("gaps") == 1


@pytest.mark.parametrize(
    ("segment", "reason"),
    [
        (b"\x63future", "a node sends format version 99, and this one sends 2"),
        (b"\x01noise", "something on the cluster's subjects is not in corecast's format"),
    ],
    ids=["version", "malformed"],
)
def test_an_unreadable_segment(nats, pair, segment, reason):
    with gap_at(pair[1], reason):
        nats.insist(SEGMENTS_SUBJECT, segment)
    check_crossing(*pair)


@contextmanager
def forgetting(nats):
    """NATS loses what it stores meanwhile, as after a power cut."""
    backup = nats.folder / "backup"
    nats.kill()
    shutil.copytree(nats.store, backup)
    nats.start()
    yield
    nats.kill()
    shutil.rmtree(nats.store)
    backup.rename(nats.store)
    nats.start()


def test_nats_loses_the_first_messages_of_a_node(nats, pair):
    sender, receiver = pair
    with gap_at(receiver, f"NATS has lost messages of node {sender.id()}"), receiver.frozen():
        with forgetting(nats):
            store(sender, [b"lost"])
        store(sender, [b"after the gap"])
    check_crossing(*pair)


def test_nats_loses_only_what_was_read_and_no_subscriber_suffers(nats, trio):
    first, second, receiver = trio
    subscriber = receiver.subscribe(NEWS)
    store(first, [b"kept"])
    with ExitStack() as asleep:
        with forgetting(nats):
            store(first, [b"forgotten"])
            expect(subscriber, [b"kept", b"forgotten"])
            asleep.enter_context(receiver.frozen())
        store(second, [b"in its place"])
        store(second, [b"next"])
    expect(subscriber, [b"in its place", b"next"])


def test_nats_loses_all_that_was_read(lab, nats, pair):
    first, second = pair
    with ExitStack() as asleep:
        with forgetting(nats):
            store(first, [b"before the receiver joined"])
            receiver = lab.node(nats.address)
            receiver.wait_for(state="up")
            asleep.enter_context(gap_at(receiver, "NATS has gone back", [b"forgotten"]))
            check_crossing(first, receiver, [b"forgotten"])
            asleep.enter_context(receiver.frozen())
        store(second, [b"in its place"])
        store(second, [b"after the gap"])
