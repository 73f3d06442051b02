"""Three nodes on three NATS servers, with faults that must cost no subscriber anything."""

import itertools

import pytest

from cluster.checks import NEWS, check_crossing, numbers, publishing, under_load
from cluster.programs import STREAM, wait_until_joined
from processes import PATIENCE_SECONDS, wait_until
from subscribers import receive
from wire import Connection

# Most recoveries end within it. The load generator waits for a later one.
LOAD_SECONDS = 10
# The longest elections outlast the default, and the load generator takes an error for a fault.
PATIENT = "--nats-timeout", 600


def urls(servers):
    return ",".join(server.address for server in servers)


def leader(servers):
    name = wait_until(lambda: servers[0].stream()["cluster"].get("leader"), "there is a leader")
    return next(server for server in servers if server.name == name)


def check_recovery(nodes):
    wait_until_joined(nodes)
    for sender, receiver in itertools.permutations(nodes, 2):
        check_crossing(sender, receiver)


@pytest.fixture
def servers(lab):
    return lab.nats_cluster()


@pytest.fixture
def nodes(lab, servers):
    return lab.nodes(3, urls(servers), *PATIENT)


@pytest.mark.parametrize("victim_leads", [True, False], ids=["leader", "follower"])
def test_a_killed_nats_server_loses_nothing(servers, nodes, victim_leads):
    assert servers[0].stream()["config"]["num_replicas"] == 3
    leading = leader(servers)
    victim = next(server for server in servers if (server is leading) == victim_leads)
    with under_load(nodes, LOAD_SECONDS):
        victim.kill()
    with under_load(nodes, 2):
        victim.start()
    check_recovery(nodes)


def test_killing_and_restarting_all_nats_servers_loses_nothing(servers, nodes):
    with under_load(nodes, LOAD_SECONDS):
        for server in servers:
            server.kill()
        for node in nodes:
            node.wait_for(state="down")
        for server in servers:
            server.start()
    check_recovery(nodes)


def test_killing_and_restarting_a_single_nats_server_loses_nothing(nats, trio):
    with under_load(trio, 3):
        nats.kill()
        trio[0].wait_for(state="down")
        nats.start()
    check_recovery(trio)


def test_a_killed_node_leaves_a_prefix_of_its_messages_and_harms_no_other(nodes):
    *survivors, victim = nodes
    subscribers = [node.subscribe(NEWS) for node in survivors]
    payloads = numbers(20_000)
    with under_load(survivors, 4):
        publisher = Connection(victim.port)
        publisher.send([b"PUBLISH", NEWS, payload] for payload in payloads)
        wait_until(lambda: victim.link("sent_bytes") > 1000, "the victim has sent something")
        victim.kill()
        publisher.close()
    wait_until_joined(survivors)

    victim.start()
    victim.client.publish(NEWS, "back")
    for subscriber in subscribers:
        received = []
        while (payload := receive(subscriber, 1)[0][2]) != b"back":
            received.append(payload)
        assert received
        assert received == payloads[: len(received)]
    check_recovery(nodes)


def ride_out_partition(lab, nodes):
    *mainland, islander = nodes
    wait_until_joined(nodes)
    with under_load(nodes, LOAD_SECONDS), lab.island.nats_cable.cut():
        islander.wait_for(state="down", peers=0)
        wait_until_joined(mainland)
        check_crossing(*mainland)
        with islander.subscribe("local") as subscriber, publishing(islander, [b"served"], b"local"):
            assert subscriber.get_message(timeout=PATIENCE_SECONDS)["data"] == b"served"
    check_recovery(nodes)


def test_a_node_cut_off_from_nats_loses_nothing(lab):
    url = urls(lab.nats_cluster([{"host": lab.island.nats_cable.near}] * 3))
    ride_out_partition(lab, [*lab.nodes(2, url, *PATIENT), lab.island_node(url, *PATIENT)])


def test_a_node_cut_off_together_with_the_streams_leader_loses_nothing(lab):
    cable = lab.island.nats_cable
    near, far = {"host": cable.near}, {"host": cable.far, "island": lab.island}
    *mainland, remote = servers = lab.nats_cluster([near, near, far])
    nodes = [*lab.nodes(2, urls(mainland), *PATIENT), lab.island_node(remote.address, *PATIENT)]
    while leader(servers) is not remote:
        remote.insist(f"$JS.API.STREAM.LEADER.STEPDOWN.{STREAM}")
    ride_out_partition(lab, nodes)


def test_a_node_leaves_a_server_that_answers_but_has_no_stream(lab, nats):
    useless = lab.nats("accounts { no_jetstream { users: [{ user: all }] } }, no_auth_user: all")
    nats.kill()
    node = lab.node(urls([useless, nats]))
    node.wait_for_line("cannot read the stream")
    nats.start()
    check_recovery([node, lab.node(nats.address)])
