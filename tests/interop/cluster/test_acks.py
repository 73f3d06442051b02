"""A publish is answered with a count only once NATS has stored it."""

import signal
import socket
import struct
from contextlib import closing, suppress

import pytest
import redis

from cluster.checks import MB, NEWS, check_crossing, expect, noise, numbers, publishing
from cluster.programs import SEGMENTS_SUBJECT, Redis
from installed import HERE
from processes import HOST, PATIENCE_SECONDS, output_of, wait_until
from subscribers import receive

PATIENT = "--nats-timeout", 600


def codes(publisher, count):
    """The first word of each error, and `count` for each count."""
    replies = [publisher.read() for _ in range(count)]
    return ["count" if kind == b":" else text.split()[0].decode() for kind, text in replies]


def remaining_codes(publisher):
    remaining = []
    with suppress(ConnectionResetError):
        while True:
            remaining += codes(publisher, 1)
    return remaining


@pytest.mark.parametrize(
    ("ending", "status", "last_codes"),
    [(signal.SIGKILL, -signal.SIGKILL, []), (signal.SIGTERM, 0, ["UNCONFIRMED"] * 5000)],
    ids=["kill", "stop"],
)
def test_a_node_that_ends_while_nats_is_frozen_has_counted_only_what_arrives(
    lab, nats, ending, status, last_codes
):
    sender, receiver = lab.nodes(2, nats.address, "--shutdown-timeout", 1, *PATIENT)
    near, far, payloads = sender.subscribe(NEWS), receiver.subscribe(NEWS), numbers(5000)
    with publishing(sender, payloads) as publisher:
        assert codes(publisher, 5000) == ["count"] * 5000
        with nats.frozen():
            publisher.send([b"PUBLISH", NEWS, payload] for payload in payloads)
            expect(near, payloads * 2)
            sender.process.send_signal(ending)
            assert remaining_codes(publisher) == last_codes
            assert sender.process.wait(PATIENCE_SECONDS) == status
    expect(far, payloads)


def test_publishers_that_wait_share_segments(lab, nats, pair):
    sender, payloads = pair[0], numbers(100)
    subscriber, before = sender.subscribe(NEWS), nats.stream()["state"]["last_seq"]
    with nats.frozen():
        publishers = []
        for payload in payloads:
            publishers.append(lab.stack.enter_context(publishing(sender, [payload])))
            expect(subscriber, [payload])
    assert [codes(publisher, 1) for publisher in publishers] == [["count"]] * len(payloads)
    # Two segments are enough, but retries add some.
    assert nats.stream()["state"]["last_seq"] - before < 20


def test_an_outage_fails_replies_and_then_refuses_publishes_and_leaves_no_gap(lab, nats):
    sender, receiver = lab.nodes(2, nats.address, "--nats-timeout", 1)
    subscribers = sender.subscribe(NEWS), receiver.subscribe(NEWS)
    with nats.frozen():
        with pytest.raises(redis.ResponseError, match=r"^UNCONFIRMED .* may still be delivered"):
            sender.client.publish(NEWS, "late")
        sender.wait_for_line("refusing publishes: the link has been down for nats-timeout")
        with pytest.raises(redis.ResponseError, match=r"^NOLINK not published"):
            sender.client.publish(NEWS, "refused")
        assert [sender.link("unconfirmed_replies"), sender.link("refused_publishes")] == [1, 1]
        sender.client.config_set("nats-timeout", 600)
    sender.wait_for_line("taking publishes again")
    sender.client.publish(NEWS, "next")
    for subscriber in subscribers:
        expect(subscriber, [b"late", b"next"])
    assert [receiver.link("gaps"), sender.link("dropped_bytes")] == [0, 0]


def test_an_idle_node_refuses_until_nats_is_back_and_clients_pass_that_on(lab, nats):
    (node,) = lab.nodes(1, nats.address, "--nats-timeout", 1, "--cluster-enabled", "yes")
    nats.kill()
    node.wait_for_line("refusing publishes")
    assert output_of("node", HERE / "node/refused.js", HOST, node.port) == "delivered\n"
    client = lab.stack.enter_context(closing(redis.RedisCluster(HOST, node.port)))
    with pytest.raises(redis.ResponseError, match=r"^NOLINK "):
        client.publish(NEWS, "refused")
    # None of the five has tried again.
    assert node.link("refused_publishes") == 5
    nats.start()
    node.wait_for_line("taking publishes again")


def test_a_full_buffer_refuses_publishes_and_drops_none(lab, nats):
    sender, receiver = lab.nodes(2, nats.address, "--nats-buffer", "8mb", *PATIENT)
    subscribers, payloads = (sender.subscribe(NEWS), receiver.subscribe(NEWS)), noise(8, MB)
    nats.kill()
    with publishing(sender, payloads) as publisher:
        sender.wait_for_line("refusing publishes: nats-buffer is full")
        with pytest.raises(redis.ResponseError, match=r"^NOLINK "):
            sender.client.publish(NEWS, "refused")
        nats.start()
        assert codes(publisher, 8) == ["count"] * 8
    sender.client.publish(NEWS, "next")
    for subscriber in subscribers:
        expect(subscriber, [*payloads, b"next"])
    assert [receiver.link("gaps"), sender.link("dropped_bytes")] == [0, 0]


def test_a_bridge_cannot_fill_a_node_that_refuses_publishes(lab, nats):
    old = lab.start(Redis(lab.folder, "redis-8.8", "--client-output-buffer-limit", "pubsub 0 0 0"))
    (node,) = lab.nodes(1, nats.address, "--nats-timeout", 1, "--bridge-url", old.url)
    wait_until(lambda: node.client.info("bridge")["bridge_state"] == "up", "the bridge is up")
    subscriber, payloads = node.subscribe(NEWS), noise(24, MB)
    nats.kill()
    node.wait_for_line("refusing publishes")
    old.publish(NEWS, payloads)
    wait_until(lambda: node.link("unsent_bytes"), "the link has some of the messages")
    assert node.link("unsent_bytes") < 8 * MB
    nats.start()
    expect(subscriber, payloads)


def test_a_bridge_that_waits_for_nats_holds_up_no_other_messages(lab):
    def users(denied):
        carrier = f"user: carrier, password: secret, permissions {{ publish {{ deny: {denied} }} }}"
        return f"authorization {{ users: [{{ {carrier} }}, {{ user: other, password: secret }}] }}"

    nats, old = lab.nats(users("nothing")), lab.start(Redis(lab.folder, "redis-8.8"))
    flags = "--nats-timeout", 1, "--bridge-url", old.url
    carrier = lab.node(f"nats://carrier:secret@{nats.address}", *flags)
    other = lab.node(f"nats://other:secret@{nats.address}")
    wait_until(lambda: carrier.client.info("bridge")["bridge_state"] == "up", "the bridge is up")
    carrier.wait_for(state="up")
    subscribers, payloads = (carrier.subscribe(NEWS), old.subscribe(NEWS)), noise(8, MB)
    nats.reload(users(SEGMENTS_SUBJECT))
    carrier.wait_for_line("Permissions Violation")
    old.publish("filler", ["small"])
    carrier.wait_for_line("refusing publishes")
    old.publish("filler", noise(3, MB))
    wait_until(lambda: carrier.link("unsent_bytes") > MB, "the bridge has no credit")
    other.publish(NEWS, payloads)
    for subscriber in subscribers:
        expect(subscriber, payloads)


def test_a_script_that_fails_does_not_hide_an_unconfirmed_publish(lab, nats):
    (node,) = lab.nodes(1, nats.address, "--nats-timeout", 600)
    script = "redis.call('publish', 'news', 'first'); error('failed')"
    with pytest.raises(redis.ResponseError, match="failed"):
        node.client.eval(script, 0)
    subscriber = node.subscribe(NEWS)
    with nats.frozen(), publishing(node, []) as publisher:
        publisher.send([[b"EVAL", script.encode(), b"0"]])
        expect(subscriber, [b"first"])
        node.client.config_set("nats-timeout", 1)
        assert codes(publisher, 1) == ["UNCONFIRMED"]


@pytest.mark.parametrize("ending", ["reset", "kill"])
def test_a_publisher_that_ends_while_it_waits_is_freed_and_its_message_crosses(lab, nats, ending):
    sender, receiver = lab.nodes(2, nats.address, *PATIENT)
    near, far = sender.subscribe(NEWS), receiver.subscribe(NEWS)
    with nats.frozen(), publishing(sender, [b"last words"]) as publisher:
        expect(near, [b"last words"])
        clients = sender.client.info("clients")["connected_clients"]
        if ending == "reset":
            publisher.socket.setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
            publisher.close()
        else:
            assert sender.client.client_kill_filter(addr=publisher.address) == 1
            assert remaining_codes(publisher) == []
        wait_until(
            lambda: sender.client.info("clients")["connected_clients"] == clients - 1, "it is gone"
        )
    expect(far, [b"last words"])


def test_a_segment_in_doubt_that_has_become_too_large_fails_its_replies(lab, nats):
    sender, receiver = lab.nodes(2, nats.address, *PATIENT)
    subscriber = receiver.subscribe(NEWS)
    with nats.frozen(), publishing(sender, noise(1, 10_000)) as publisher:
        wait_until(lambda: sender.link("unsent_bytes"), "the segment is on its way")
        nats.kill()
        nats.configure("max_payload: 4096")
        nats.start()
        assert codes(publisher, 1) == ["UNCONFIRMED"]
    with pytest.raises(redis.ConnectionError):
        receive(subscriber, 1)
    check_crossing(sender, receiver)
