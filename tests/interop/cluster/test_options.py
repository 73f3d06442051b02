"""Subscriptions with an option, across nodes."""

import pytest

from cluster.counts import wait_for_count
from cluster.programs import Redis, wait_until_joined
from processes import wait_until
from subscribers import receive

GROUP = "jobs.*[]group=workers"


def join(nodes):
    return [node.subscribe(GROUP, command="psubscribe") for node in nodes]


def hear_from(senders, node):
    """A node's changes arrive before what it publishes afterwards."""
    listener = node.subscribe("hello")
    for sender in senders:
        sender.client.publish("hello", "")
    receive(listener, len(senders))
    listener.close()


def check_shares(publisher, members, channels=1, each=60, padding=0):
    count = each * len(members)
    pipeline = publisher.client.pipeline(transaction=False)
    for number in range(count):
        pipeline.publish(f"jobs.{number % channels}", f"{number} " + "x" * padding)
        if number % 7 == 0:
            pipeline.publish("other", "")
    pipeline.execute()
    shares = [[int(data.split()[0]) for *_, data in receive(it, each)] for it in members]
    assert all(share == sorted(share) for share in shares)
    assert sorted(number for share in shares for number in share) == list(range(count))


@pytest.mark.parametrize("cluster_enabled", ["no", "yes"])
def test_each_message_goes_to_one_member_in_all(lab, nats, cluster_enabled):
    nodes = lab.nodes(3, nats.address, "--cluster-enabled", cluster_enabled)
    members = join([nodes[0], nodes[1], nodes[1], nodes[1]])
    for node in nodes:
        hear_from(nodes, node)
    for node in nodes:
        check_shares(node, members)
        check_shares(node, members, channels=5)
        check_shares(node, members, each=10, padding=100_000)
        groups = int(cluster_enabled == "no" or node is not nodes[2])
        assert [node.client.publish("jobs.0", "last") for _ in members] == [groups] * 4
        assert [receive(it, 1)[0][2] for it in members] == [b"last"] * 4
    if cluster_enabled == "yes":
        assert [node.client.pubsub_numpat() for node in nodes] == [1, 1, 0]
        listings = [node.client.execute_command("PUBSUB", "PATTERNS") for node in nodes]
        assert listings == [[GROUP.encode(), 1], [GROUP.encode(), 3], []]


@pytest.mark.parametrize("cluster_enabled", ["no", "yes"])
def test_a_new_node_learns_of_the_members_and_a_dead_one_loses_its_share(
    lab, nats, cluster_enabled
):
    flags = ["--cluster-enabled", cluster_enabled]
    survivor, victim = lab.nodes(2, nats.address, *flags)
    members = join([survivor, victim])
    for member in members:
        member.subscribe("end")
        receive(member, 1)
    late = lab.node(nats.address, *flags)
    wait_until_joined([survivor, victim, late])
    wait_until(lambda: probe(late, members) == [1, 1], "the new node knows of both members")
    check_shares(late, members)
    victim.kill()
    wait_until(lambda: probe(late, members[:1]) == [2], "the dead node's member is forgotten")
    check_shares(late, members[:1])


def probe(node, members):
    """How many of two messages each member gets."""
    node.publish("jobs.probe", "ab")
    node.client.publish("end", "")
    counts = [0] * len(members)
    for index, member in enumerate(members):
        while receive(member, 1)[0][1] != b"end":
            counts[index] += 1
    return counts


def test_a_message_that_the_bridge_brings_in_goes_to_one_member(lab, pair):
    old = lab.start(Redis(lab.folder, "redis-8.8"))
    members = join(pair)
    hear_from(pair, pair[0])
    pair[0].client.config_set("bridge-url", old.url)
    wait_until(lambda: pair[0].client.info("bridge")["bridge_state"] == "up", "the bridge is up")
    check_shares(old, members)
    check_shares(old, members, channels=5)
    assert old.client.pubsub_numpat() == 1


def test_a_watch_describes_the_union_of_all_nodes(trio):
    here, there, victim = trio
    first = there.subscribe("rooms.1")
    wait_for_count([here], "rooms.1", 1)
    watcher = here.subscribe("rooms.*[]watch", command="psubscribe")

    def expect(channel, payload):
        assert receive(watcher, 1) == [("pmessage", channel, payload)]

    expect(b"rooms.*[]watch", b"reset")
    expect(b"rooms.1", b"1")
    second = here.subscribe("rooms.1")
    first.close()
    wait_for_count([here], "rooms.1", 1)
    victim.subscribe("rooms.2")
    expect(b"rooms.2", b"1")
    assert [node.client.publish("rooms.3", "") for node in trio] == [0] * 3
    second.close()
    expect(b"rooms.1", b"0")
    victim.kill()
    expect(b"rooms.2", b"0")
