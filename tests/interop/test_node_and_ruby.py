"""Each program makes its own assertions, and prints its last line only if it got through them."""

import pytest

from installed import HERE, RUBY
from processes import HOST, output_of

each_protocol = pytest.mark.parametrize("protocol", [2, 3], ids=["resp2", "resp3"])


def check(program, port, *arguments):
    interpreter = RUBY if program.endswith(".rb") else "node"
    assert output_of(interpreter, HERE / program, HOST, port, *arguments) == "delivered\n"


@each_protocol
def test_node_redis_delivers(port, protocol):
    check("node/node-redis.js", port, "standalone", protocol)


@each_protocol
def test_node_redis_cluster_delivers(cluster_port, protocol):
    check("node/node-redis.js", cluster_port, "cluster", protocol)


@each_protocol
def test_ioredis_delivers(port, protocol):
    check("node/ioredis.js", port, "standalone", protocol)


@each_protocol
def test_ioredis_cluster_delivers(cluster_port, protocol):
    check("node/ioredis.js", cluster_port, "cluster", protocol)


@pytest.mark.parametrize("adapter", ["plain", "sharded"])
def test_two_socket_io_servers_act_as_one(port, adapter):
    check("node/socket-io.js", port, adapter)


def test_action_cable_broadcasts_between_servers(port):
    check("ruby/action_cable.rb", port)
