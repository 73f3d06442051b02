"""deploy/haproxy-cluster.cfg, in front of three nodes."""

from contextlib import ExitStack, closing

import pytest
import redis

from cluster.checks import NEWS, expect
from cluster.programs import wait_until_joined
from haproxy import haproxy_with
from installed import ROOT
from processes import HOST, PATIENCE_SECONDS, wait_until

PORT, METRICS_PORT = 6379, 9121


def connect(stack):
    options = {"retry": None, "socket_timeout": PATIENCE_SECONDS}
    return stack.enter_context(closing(redis.Redis(HOST, PORT, **options)))


def nodes_reached():
    """The ids of the nodes that serve six simultaneous clients."""
    with ExitStack() as stack:
        return {connect(stack).info("server")["run_id"] for _ in range(6)}


def test_haproxy_routes_around_a_node_that_is_cut_off_or_stopped(lab):
    cable = lab.island.nats_cable
    nats = lab.nats(host=cable.near)

    def flags(host):
        return "--metrics-bind", host, "--metrics-port", METRICS_PORT

    nodes = [lab.node(nats.address, *flags(host), host=host) for host in ("127.0.0.2", "127.0.0.3")]
    nodes.append(lab.island_node(nats.address, *flags(lab.island.client_cable.far)))
    wait_until_joined(nodes)
    text = (ROOT / "deploy/haproxy-cluster.cfg").read_text().replace("10.0.0.10", HOST)
    for number, node in enumerate(nodes, 1):
        text = text.replace(f"10.0.0.{number}:{PORT}", node.address)

    with haproxy_with(lab.folder, text, PORT), ExitStack() as stack:
        subscribers = {}
        for _ in range(6):
            subscriber = stack.enter_context(connect(stack).pubsub())
            subscriber.execute_command("INFO", "server")
            info = subscriber.parse_response()
            subscriber.subscribe(NEWS)
            assert subscriber.get_message(timeout=PATIENCE_SECONDS)["type"] == "subscribe"
            subscribers[next(node for node in nodes if node.id().encode() in info)] = subscriber
        connect(stack).publish(NEWS, "to all")
        for node in nodes:
            expect(subscribers[node], [b"to all"])

        stays, stops, is_cut_off = nodes
        with cable.cut():
            wait_until(lambda: is_cut_off.id() not in nodes_reached(), "new clients avoid the node")
            subscribers[is_cut_off].ping()
            assert subscribers[is_cut_off].get_message(timeout=PATIENCE_SECONDS)["type"] == "pong"
            with pytest.raises(redis.ConnectionError):
                subscribers[is_cut_off].get_message(timeout=2 * PATIENCE_SECONDS)
            assert nodes_reached() == {stays.id(), stops.id()}
            stops.stop()
            assert nodes_reached() == {stays.id()}
            connect(stack).publish(NEWS, "after a silence")
            expect(subscribers[stays], [b"after a silence"])
