"""What is slow slows the publishers, and what is down does not."""

import pytest

from cluster.checks import MB, NEWS, expect, expect_counts, noise, publishing
from cluster.programs import wait_until_joined
from processes import wait_until

SIZE = 64 << 10
# The backlog that holds no credit, a core's credit and a segment, with room to spare.
AHEAD_OF_THE_LINK = 9 * MB
# The lead that is allowed, and a few segments.
AHEAD_OF_A_PEER = 36 * MB

each_ack = pytest.mark.parametrize("ack", ["stored", "local"])


def near_and_far(lab, rate, *flags):
    cable = lab.island.nats_cable
    url = lab.nats(host=cable.near).address
    nodes = [lab.node(url, *flags), lab.island_node(url, *flags)]
    wait_until_joined(nodes)
    cable.throttle(rate)
    return nodes


@each_ack
def test_a_slow_link_slows_the_publishers(lab, ack):
    receiver, sender = near_and_far(lab, "32mbit", "--nats-ack", ack)
    subscriber, payloads = receiver.subscribe(NEWS), noise(16 * MB // SIZE, SIZE)
    local = sender.subscribe(NEWS)
    with publishing(sender, payloads) as publisher:
        expect(local, payloads)
        assert sender.link("sent_bytes") > 16 * MB - AHEAD_OF_THE_LINK
        expect_counts(publisher, payloads)
    expect(subscriber, payloads)


def test_a_reply_waits_past_the_timeout_while_nats_stores_what_is_before_it(lab):
    _, sender = near_and_far(lab, "8mbit", "--nats-timeout", 2)
    payloads = noise(4 * MB // SIZE, SIZE)
    with publishing(sender, payloads) as publisher:
        expect_counts(publisher, payloads)


def test_a_slow_node_slows_the_publishers_on_the_others(lab):
    sender, receiver = near_and_far(lab, "24mbit", "--nats-timeout", 600)
    subscriber, payloads = receiver.subscribe(NEWS), noise(48, MB)
    sender.publish(NEWS, payloads)
    wait_until(lambda: sender.link("sent_bytes") > 48 * MB, "NATS has stored the messages")
    assert receiver.link("received_bytes") > 48 * MB - AHEAD_OF_A_PEER
    lab.island.nats_cable.throttle("1gbit")
    expect(subscriber, payloads)


def test_a_node_on_a_narrow_link_gets_the_large_segments_of_the_others(lab):
    near, far = near_and_far(lab, "6mbit")
    subscriber, payloads = far.subscribe(NEWS), noise(1, 3 * MB)
    near.publish(NEWS, payloads)
    expect(subscriber, payloads)


@each_ack
def test_local_delivery_goes_on_while_nats_is_frozen(lab, nats, ack):
    sender, receiver = lab.nodes(2, nats.address, "--nats-ack", ack)
    local, remote = sender.subscribe(NEWS), receiver.subscribe(NEWS)
    payloads = noise(2 * AHEAD_OF_THE_LINK // SIZE, SIZE)
    with nats.frozen():
        publisher = lab.stack.enter_context(publishing(sender, payloads))
        expect(local, payloads)
        sender.wait_for(state="down")
        if ack == "local":
            expect_counts(publisher, payloads)
    if ack == "stored":
        expect_counts(publisher, payloads)
    expect(remote, payloads)


def test_a_frozen_node_holds_up_nobody_and_catches_up(pair):
    sender, receiver = pair
    subscriber, payloads = receiver.subscribe(NEWS), noise(48, MB)
    with receiver.frozen():
        sender.publish(NEWS, payloads)
        sender.wait_for(unsent_bytes=0)
    expect(subscriber, payloads)
