"""Messages between nodes while NATS is healthy, and at a node's start and stop."""

import os
import signal
from contextlib import closing
from pathlib import Path

import pytest

from cluster.checks import (
    MB,
    NEWS,
    check_crossing,
    expect,
    expect_counts,
    noise,
    numbers,
    publishing,
    under_load,
)
from cluster.counts import wait_for_count
from cluster.programs import wait_until_joined
from installed import HERE
from processes import HOST, PATIENCE_SECONDS, free_port, output_of, serving, wait_until
from subscribers import receive
from wire import Connection


def test_each_kind_of_subscriber_gets_its_messages_once_on_every_node(trio):
    patterns = [node.subscribe("n*", command="psubscribe") for node in trio]
    shards = [node.subscribe(NEWS, command="ssubscribe") for node in trio]
    channels = [node.subscribe(NEWS) for node in trio]
    wait_for_count(trio, NEWS, 3)
    for turn, sender in zip(numbers(3), trio, strict=True):
        assert sender.client.publish(NEWS, turn) == 6
        assert sender.client.spublish(NEWS, turn + b" sharded") == 3
        for channel, pattern, shard in zip(channels, patterns, shards, strict=True):
            assert receive(channel, 1) == [("message", NEWS, turn)]
            assert receive(pattern, 1) == [("pmessage", NEWS, turn)]
            assert receive(shard, 1) == [("smessage", NEWS, turn + b" sharded")]


def test_a_publish_crosses_however_it_was_written(pair):
    sender, receiver = pair
    subscriber = receiver.subscribe(NEWS)
    with closing(Connection(sender.port)) as publisher:
        publisher.socket.sendall(b"publish news inline\r\nHELLO 3\r\nSUBSCRIBE news\r\n")
        publisher.send([[b"pUbLiSh", NEWS, b""], [b"MULTI"], [b"PUBLISH", NEWS, b"\r\n"]])
        publisher.send([[b"EXEC"], [b"MULTI"], [b"PUBLISH", NEWS, b"never"], [b"DISCARD"]])
        publisher.send([[b"CLIENT", b"REPLY", b"OFF"], [b"PUBLISH", NEWS, b"unanswered"]])
        expect(subscriber, [b"inline", b"", b"\r\n", b"unanswered"])


def test_a_flood_from_every_node_arrives_whole(trio):
    with under_load(trio, 2, pace=()):
        pass


@pytest.mark.parametrize(("max_payload", "size"), [(MB, 5 * MB), (1024, 100_000)])
def test_a_message_larger_than_max_payload_arrives(lab, max_payload, size):
    nats = lab.nats(f"max_payload: {max_payload}")
    check_crossing(*lab.nodes(2, nats.address), [b"before", *noise(2, size), b"after"])


def test_a_node_that_starts_replays_nothing(lab, nats, pair):
    check_crossing(*pair, [bytes(1000)])
    late = lab.node(nats.address)
    check_crossing(pair[0], late, [b"new"])
    assert late.link("received_bytes") < 1000


def test_a_node_that_starts_without_nats_serves_its_clients_and_joins_later(lab, nats, pair):
    check_crossing(*pair)
    nats.kill()
    late = lab.node(nats.address)
    assert late.link("state") == "down"
    late.wait_for_line("cannot connect to NATS")
    near, far = late.subscribe(NEWS), pair[1].subscribe(NEWS)
    publisher = lab.stack.enter_context(publishing(late, [b"from the newcomer"]))
    expect(near, [b"from the newcomer"])

    # What the others store before it is back must reach its subscribers too.
    with late.frozen():
        nats.start()
        pair[0].client.publish(NEWS, "from the others")
        expect(far, [b"from the others"])
    expect(near, [b"from the others"])
    expect(far, [b"from the newcomer"])
    expect_counts(publisher, [b"from the newcomer"])
    assert late.link("gaps") == 0


@pytest.mark.parametrize("ack", ["stored", "local"])
def test_a_graceful_stop_sends_what_is_waiting_and_says_goodbye(lab, nats, ack):
    sender, receiver = lab.nodes(2, nats.address, "--nats-ack", ack)
    subscriber, payloads = receiver.subscribe(NEWS), noise(20, 100_000)
    local = sender.subscribe(NEWS)
    with nats.frozen():
        publisher = lab.stack.enter_context(publishing(sender, payloads))
        expect(local, payloads)
        sender.process.send_signal(signal.SIGTERM)
        sender.wait_for_line("stopping")
    expect_counts(publisher, payloads)
    assert sender.process.wait(PATIENCE_SECONDS) == 0
    expect(subscriber, payloads)
    receiver.wait_for_line("has left")
    assert "have not reached" not in sender.log()


def test_a_stop_that_loses_answered_messages_says_so_and_fails(lab, nats):
    (node,) = lab.nodes(1, nats.address, "--shutdown-timeout", 1, "--nats-ack", "local")
    nats.kill()
    node.client.publish(NEWS, "stranded")
    wait_until(lambda: node.link("unsent_bytes"), "INFO shows the message")
    node.process.send_signal(signal.SIGTERM)
    assert node.process.wait(PATIENCE_SECONDS) == 1
    assert "stopping with messages that have not reached the other nodes" in node.log()


def test_cluster_names_keep_clusters_apart(lab, nats, pair):
    others = lab.nodes(2, nats.address, "--cluster-name", "other")
    subscriber = others[1].subscribe(NEWS)
    wait_for_count(others, NEWS, 1)
    assert pair[0].client.pubsub_channels() == []
    check_crossing(*pair)
    others[0].client.publish(NEWS, "ours")
    expect(subscriber, [b"ours"])
    wait_until_joined(pair)


@pytest.mark.parametrize("adapter", ["plain", "sharded"])
def test_socket_io_servers_on_different_nodes_act_as_one(pair, adapter):
    east, west = pair
    program = HERE / "node/socket-io.js"
    assert output_of("node", program, HOST, east.port, adapter, west.port) == "delivered\n"


def test_only_a_node_with_a_url_has_a_link_thread(pair):
    def threads(process):
        return [name.read_text() for name in Path(f"/proc/{process.pid}/task").glob("*/comm")]

    assert "link\n" in threads(pair[0].process)
    port = free_port()
    command = [os.environ["CORECAST_BINARY"], "--port", port]
    with serving(port, *command) as alone, closing(Connection(port)) as client:
        assert b"link_state:none" in client.ask(b"INFO", b"link")
        assert "link\n" not in threads(alone)
