"""What a node says of its link, and how it gets on with the limits and layouts of NATS."""

import json
import re

import pytest

from cluster.checks import check_crossing, noise, numbers
from cluster.network import ports
from cluster.programs import SEGMENTS_SUBJECT, STREAM, wait_until_joined
from installed import ROOT
from processes import HOST, wait_until

PULLS = "$JS.API.CONSUMER.MSG.NEXT.>"
DOMAIN = "hub"
IN_DOMAIN = ["--nats-domain", DOMAIN]


def documented_permissions():
    """The manual's set for any node, and that for a node on a leaf."""
    page = (ROOT / "docs/cluster.md").read_text()
    plain, with_domain = re.findall(r"```\n(permissions .*?)```", page, re.DOTALL)
    return plain, with_domain


def user_with(permissions):
    return f"authorization {{ users: [{{ user: node, password: secret, {permissions} }}] }}"


def login_at(nats):
    return f"nats://node:secret@{nats.address}"


def denying(subject):
    return user_with(f"permissions {{ publish {{ deny: {json.dumps(subject)} }} }}")


def consumers(nats):
    return nats.insist(f"$JS.API.CONSUMER.NAMES.{STREAM}")["consumers"]


def check_whole_life(nodes):
    """Goes through all that a node asks of NATS."""
    check_crossing(*nodes)
    with nodes[1].subscribe("counted"):
        count = nodes[0].client.pubsub_numsub
        wait_until(lambda: count("counted") == [(b"counted", 1)], "the subscription is counted")
    for node in nodes:
        node.stop()
        assert "Violation" not in node.log()


@pytest.mark.parametrize("subject", [PULLS, SEGMENTS_SUBJECT], ids=["pull", "publish"])
def test_the_link_is_up_only_while_messages_make_the_round_trip(lab, subject):
    nats = lab.nats(denying(subject))
    metrics_port = next(ports)
    node = lab.node(login_at(nats), "--metrics-port", metrics_port)
    node.wait_for_line("Permissions Violation")
    assert "the link to NATS is up" not in node.log()
    assert node.link("state") == "down"
    assert node.get(metrics_port, "/readyz") == (503, "the link is down\n")
    assert node.get(metrics_port, "/healthz") == (200, "ok\n")

    nats.reload(denying("nothing"))
    node.wait_for(state="up")
    assert node.get(metrics_port, "/readyz") == (200, "ok\n")


def test_an_idle_node_notices_that_it_may_no_longer_pull(lab):
    nats = lab.nats(denying("nothing"), jetstream="limits { max_request_batch: 1 }")
    (node,) = lab.nodes(1, login_at(nats))
    nats.reload(denying(PULLS))
    node.wait_for(state="down")


def test_the_limits_of_the_server_and_the_account_are_honoured(lab):
    limits = "max_consumers: 2, max_ack_pending: 1, max_mem: 0, max_bytes_required: true"
    account = (
        f"accounts {{ A {{ jetstream {{ {limits} }}, users: [{{ user: a, password: a }}] }} }}"
    )
    settings = f"{account}, no_auth_user: a, max_payload: 4096"
    nats = lab.nats(settings, jetstream="limits { max_request_batch: 3, max_ack_pending: 1 }")
    nodes = lab.nodes(2, nats.address)
    check_crossing(*nodes, noise(10, 10_000))
    assert not any("cannot read" in node.log() for node in nodes)


def test_a_retention_beyond_the_storage_is_named(lab):
    node = lab.node(lab.nats(jetstream="max_file_store: 100MB").address)
    node.wait_for_line("lower nats-retention")


def test_a_node_has_one_consumer_and_takes_it_along(lab):
    nats = lab.nats(f"{denying(PULLS)}, no_auth_user: node")
    node, seen = lab.node(nats.address), set()

    def has_tried_thrice():
        names = consumers(nats)
        assert len(names) <= 1
        seen.update(names)
        return len(seen) >= 3

    wait_until(has_tried_thrice, "the node has made three consumers")
    nats.reload(f"{denying('nothing')}, no_auth_user: node")
    node.wait_for(state="up")
    node.stop()
    assert consumers(nats) == []


def test_a_user_who_may_not_delete_consumers_can_link(lab):
    check_crossing(*lab.nodes(2, login_at(lab.nats(denying("$JS.API.CONSUMER.DELETE.>")))))


def hub_and_leaf(lab, settings="", **leaf_options):
    port = next(ports)
    hub = lab.nats(f'leafnodes {{ listen: "{HOST}:{port}" }}', jetstream=f"domain: {DOMAIN}")
    remotes = f'leafnodes {{ remotes: [{{ url: "nats://{HOST}:{port}" }}] }}'
    return hub, lab.nats(f"{remotes}\n{settings}", **leaf_options)


def test_a_leaf_on_its_own_gets_one_copy_of_the_stream(lab):
    _, leaf = hub_and_leaf(lab, jetstream="domain: leaf")
    check_crossing(*lab.nodes(2, leaf.address))
    assert leaf.stream()["config"]["num_replicas"] == 1


def test_nodes_on_a_leaf_and_on_the_hub_share_the_stream_of_a_domain(lab):
    hub, leaf = hub_and_leaf(lab, jetstream="domain: leaf")
    nodes = [lab.node(nats.address, *IN_DOMAIN) for nats in (leaf, hub)]
    wait_until_joined(nodes)
    check_crossing(*nodes)
    check_crossing(*reversed(nodes), numbers(3))
    assert leaf.insist("$JS.API.INFO")["streams"] == 0


def test_a_domain_that_does_not_exist_is_named(lab, nats):
    node = lab.node(nats.address, *IN_DOMAIN)
    node.wait_for_line("nats-domain")
    assert node.link("state") == "down"


@pytest.mark.parametrize("flags", [[], IN_DOMAIN], ids=["plain", "own domain"])
def test_the_permissions_in_the_manual(lab, flags):
    jetstream = f"domain: {DOMAIN}" if flags else ""
    nats = lab.nats(user_with(documented_permissions()[0]), jetstream=jetstream)
    check_whole_life(lab.nodes(2, login_at(nats), *flags))


def test_the_permissions_in_the_manual_on_a_leaf(lab):
    _, leaf = hub_and_leaf(lab, user_with(documented_permissions()[1]), jetstream=None)
    check_whole_life(lab.nodes(2, login_at(leaf), *IN_DOMAIN))


def test_an_account_of_its_own_hides_the_stream(lab):
    def account(name):
        return f"{name} {{ jetstream: enabled, users: [{{ user: {name}, password: secret }}] }}"

    nats = lab.nats(f"accounts {{ {account('node')}, {account('other')} }}, no_auth_user: other")
    check_crossing(*lab.nodes(2, login_at(nats)))
    answer = nats.request(f"$JS.API.STREAM.MSG.GET.{STREAM}", b'{"seq": 1}')
    assert answer["error"]["description"] == "stream not found"
