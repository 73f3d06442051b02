"""CLUSTER and INFO on a node that has peers."""

from contextlib import closing

import redis

from cluster.checks import NEWS, check_crossing, expect, numbers
from cluster.programs import wait_until_joined
from processes import HOST, PATIENCE_SECONDS, running, wait_until
from subscribers import receive
from wire import Connection

SLOTS = 16_384
CLUSTER_MODE = ["--cluster-enabled", "yes"]


def test_info_shows_the_peers_and_the_traffic(pair):
    # The first node has read all that the second has ever sent.
    receiver, sender = pair
    check_crossing(sender, receiver)
    assert sender.link("peer_0") == {"id": receiver.id(), "host": HOST, "port": receiver.port}
    assert receiver.link("received_bytes") > len(b"first" + b"second")
    wait_until(lambda: sender.link("sent_bytes") == receiver.link("received_bytes"), "they agree")
    sender.wait_for(unsent_bytes=0)
    receiver.wait_for(unread_parcels=0, gaps=0, cluster_name="default")


def plain(frame):
    return [plain(item) for item in frame.value] if frame.kind == b"*" else frame.value.decode()


def cluster(node, subcommand):
    with closing(Connection(node.port)) as connection:
        connection.send([[b"CLUSTER", subcommand]])
        return plain(connection.read())


def owners(node):
    """The first and last slot, the host, the port and the id of each."""
    return [[first, last, *owner[:3]] for first, last, owner in cluster(node, b"SLOTS")]


def check_slots(nodes):
    expected = owners(nodes[0])
    ids = sorted(node.id() for node in nodes)
    assert sorted({owner[-1] for owner in expected}) == ids
    slots = [slot for first, last, *_ in expected for slot in range(int(first), int(last) + 1)]
    assert slots == list(range(SLOTS))
    for node in nodes:
        assert owners(node) == expected
        lines, shards = cluster(node, b"NODES").splitlines(), cluster(node, b"SHARDS")
        for id, line, shard in zip(ids, lines, shards, strict=True):
            own = [owner for owner in expected if owner[-1] == id]
            host, port = own[0][2:4]
            role = "myself,master" if id == node.id() else "master"
            ranges = " ".join(f"{first}-{last}" for first, last, *_ in own)
            assert line == f"{id} {host}:{port}@0 {role} - 0 0 1 connected {ranges}"
            assert shard[1] == [slot for owner in own for slot in owner[:2]]
            assert shard[3][0][:6] == ["id", id, "port", port, "ip", host]


def test_the_slots_are_split_over_the_live_nodes(lab, nats):
    *survivors, victim = nodes = lab.nodes(3, nats.address, *CLUSTER_MODE)
    check_slots(nodes)
    announced = ["cluster-announce-ip", "announced.invalid", "cluster-announce-port", "7"]
    victim.client.config_set(*announced)
    for node in survivors:
        wait_until(lambda n=node: "announced.invalid:7@" in cluster(n, b"NODES"), "it is announced")
    check_slots(nodes)
    victim.kill()
    wait_until_joined(survivors)
    check_slots(survivors)


def ports_by_slot(node):
    return [
        port for first, last, _, port, _ in owners(node) for _ in range(int(first), int(last) + 1)
    ]


def test_a_restart_moves_only_the_slots_of_that_node(lab, nats):
    *survivors, victim = nodes = lab.nodes(3, nats.address, *CLUSTER_MODE)
    before = ports_by_slot(survivors[0])
    victim.stop()
    wait_until_joined(survivors)
    meanwhile = zip(before, ports_by_slot(survivors[0]), strict=True)
    assert {old for old, new in meanwhile if old != new} == {str(victim.port)}
    victim.start()
    wait_until_joined(nodes)
    assert all(ports_by_slot(node) == before for node in nodes)


def test_the_slots_do_not_depend_on_the_address_that_the_caller_used(lab, nats):
    nodes = lab.nodes(2, nats.address, *CLUSTER_MODE, "--bind", f"{HOST} 127.0.0.2")

    def ranges(host):
        with redis.Redis(host, nodes[0].port) as client:
            return [
                (first, last, owner[1])
                for first, last, owner in client.execute_command("CLUSTER", "SLOTS")
            ]

    assert ranges("127.0.0.2") == ranges(HOST)
    check_slots(nodes)


def test_a_node_that_has_no_port_gets_no_slots(lab, nats):
    (node,) = lab.nodes(1, nats.address, *CLUSTER_MODE)
    flags = ["--port", 0, "--unixsocket", lab.folder / "socket"]
    with running(*node.command, *flags):
        node.wait_for(peers=1)
        check_slots([node])


def test_a_cluster_client_works_and_pubsub_is_per_node(lab, nats):
    nodes = lab.nodes(3, nats.address, *CLUSTER_MODE)
    names = numbers(12)
    listener = nodes[0].subscribe(*names, command="ssubscribe")
    with redis.RedisCluster(HOST, nodes[0].port) as client, client.pubsub() as subscriber:
        assert {client.get_node_from_key(name).port for name in names} == {n.port for n in nodes}
        for name in names:
            is_local = client.get_node_from_key(name).port == nodes[0].port
            assert client.spublish(name, "sharded") == is_local
            assert receive(listener, 1) == [("smessage", name, b"sharded")]

        subscriber.subscribe(NEWS)
        assert subscriber.get_message(timeout=PATIENCE_SECONDS)["type"] == "subscribe"
        assert sorted(node.client.pubsub_numsub(NEWS)[0][1] for node in nodes) == [0, 0, 1]
        assert client.pubsub_numsub(NEWS, target_nodes=client.ALL_NODES) == [(NEWS, 1)]
        for node in nodes:
            node.client.publish(NEWS, node.address)
            expect(subscriber, [node.address.encode()])
