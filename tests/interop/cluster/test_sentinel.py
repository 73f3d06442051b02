"""Clients that are configured for Sentinel, with each of two nodes listed as one."""

import pytest
import redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from cluster.counts import wait_for_count
from cluster.programs import wait_until_joined
from installed import HERE
from processes import PATIENCE_SECONDS, output_of
from subscribers import messages, receive, subscribed

HOSTS = "127.0.0.2", "127.0.0.3"
PORT = 26379

each_protocol = pytest.mark.parametrize("protocol", [2, 3], ids=["resp2", "resp3"])


@pytest.fixture
def nodes(lab, nats):
    nodes = [lab.node(nats.address, "--sentinel-port", PORT, host=host) for host in HOSTS]
    wait_until_joined(nodes)
    return nodes


@each_protocol
def test_redis_py_fails_over(nodes, protocol):
    first, second = nodes
    options = {"protocol": protocol, "retry": None}
    sentinel = redis.Sentinel([(host, PORT) for host in HOSTS], 1, options, protocol=protocol)
    assert sentinel.discover_master("mymaster") == (first.host, first.port)
    client = sentinel.master_for("mymaster", retry=Retry(ConstantBackoff(0.05), 100))
    with client, subscribed(client, b"news") as subscriber:
        assert client.publish("news", "before") == 1
        assert receive(subscriber, 1) == messages(b"news", [b"before"])
        first.kill()
        assert receive(subscriber, 1) == [("subscribe", b"news", 1)]
        assert client.info("server")["run_id"] == second.id()
        # PUBLISH counts the killed node's subscriber until that node is known to be dead.
        wait_for_count([second], "news", 1)
        assert client.publish("news", "after") == 1
        assert receive(subscriber, 1) == messages(b"news", [b"after"])


@each_protocol
@pytest.mark.parametrize("library", ["ioredis", "node-redis"])
def test_node_clients_fail_over(nodes, library, protocol):
    arguments = HOSTS[0], PORT, HOSTS[1], nodes[0].process.pid, library, protocol
    assert output_of("node", HERE / "node/sentinel.js", *arguments) == "delivered\n"


def test_only_the_clients_that_rely_on_it_are_told_to_switch(nodes):
    """They behave like Jedis, ioredis and Lettuce. ioredis would reconnect for nothing."""
    first, second = nodes
    asker, listener, watcher = (
        redis.Connection(host=second.host, port=PORT, protocol=2, socket_timeout=PATIENCE_SECONDS)
        for _ in range(3)
    )

    def ask(connection, *words):
        connection.send_command(*words)
        return connection.read_response()

    assert ask(asker, "SENTINEL", "get-master-addr-by-name", "app")[0] == second.host.encode()
    for connection in asker, listener:
        assert ask(connection, "SUBSCRIBE", "+switch-master")[2] == 1
    assert ask(watcher, "PSUBSCRIBE", "*")[2] == 1
    first.kill()
    switch = f" {first.host} {first.port} {second.host} {second.port}".encode()
    assert asker.read_response() == [b"message", b"+switch-master", b"app" + switch]
    assert watcher.read_response() == [b"pmessage", b"*", b"+switch-master", b"mymaster" + switch]
    assert ask(listener, "PING") == [b"pong", b""]
    for connection in asker, listener, watcher:
        connection.disconnect()


def test_a_node_that_has_just_lost_its_link_names_its_last_known_peer(nodes, nats):
    nats.kill()
    nodes[0].wait_for(state="down", peers=0)
    with redis.Redis(HOSTS[0], PORT) as sentinel:
        master = sentinel.sentinel_masters()["mymaster"]
    assert (master["ip"], master["port"]) == (nodes[1].host, nodes[1].port)
