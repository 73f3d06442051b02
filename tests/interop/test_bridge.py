"""The bridge between a broker and each supported server."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
import redis

from cluster.checks import MB, NEWS, check_crossing, expect, noise, numbers
from cluster.network import ports
from cluster.programs import Redis, wait_until_joined
from installed import BRIDGED_SERVERS, HERE, REDIS_SERVER
from processes import HOST, PATIENCE_SECONDS, output_of, serving, wait_until
from subscribers import messages, receive
from test_tls import issue, self_sign

RIGHTS = "+psubscribe +punsubscribe +publish +ping"

each_server = pytest.mark.parametrize("old", BRIDGED_SERVERS, indirect=True)


@pytest.fixture
def old(lab, request):
    return lab.start(Redis(lab.folder, getattr(request, "param", "redis-8.8")))


@pytest.fixture
def node(lab, old):
    node = lab.node("", "--bridge-url", old.url)
    wait_for(node, "up")
    return node


def bridge(node, field):
    return node.client.info("bridge")[f"bridge_{field}"]


def wait_for(node, state):
    wait_until(lambda: bridge(node, "state") == state, f"the bridge's state is {state}")


def wait_for_error(node, text):
    wait_until(lambda: text in str(bridge(node, "error")), f"the bridge reports {text!r}")
    assert bridge(node, "state") == "down"


def set_url(node, url, state):
    node.client.config_set("bridge-url", url)
    wait_for(node, state)


def set_patterns(node, old, *patterns):
    node.client.config_set("bridge-patterns", " ".join(patterns))
    wait_until(lambda: old.client.pubsub_numpat() == len(patterns), "the patterns have changed")


def check_both_ways(one, other):
    # Were the first crossing's messages repeated, the second would meet them.
    with one.subscribe(NEWS) as subscriber:
        check_crossing(one, other, [b"there"])
        expect(subscriber, [b"there"])
        other.publish(NEWS, [b"back"])
        expect(subscriber, [b"back"])


def expect_disconnect(subscriber):
    with pytest.raises(redis.ConnectionError):
        subscriber.connection.can_read(PATIENCE_SECONDS)


def threads(node):
    tasks = Path(f"/proc/{node.process.pid}/task").glob("*/comm")
    return [task.read_text().strip() for task in tasks]


@each_server
@pytest.mark.parametrize("patterns", [["*"], ["n*", "*s", "news"]])
def test_equal_messages_from_both_sides_arrive_once_and_in_order(node, old, patterns):
    set_patterns(node, old, *patterns)
    sides = {b"new": node, b"old": old}
    subscribers = [side.subscribe(NEWS) for side in sides.values()]
    rounds = {name: [[b"same"] * 9 + [name + n] for n in numbers(200)] for name in sides}

    def publish(name):
        for payloads in rounds[name]:
            sides[name].publish(NEWS, payloads)

    with ThreadPoolExecutor() as pool:
        list(pool.map(publish, sides))
    for subscriber in subscribers:
        payloads = [payload for _, _, payload in receive(subscriber, 4000)]
        for name in sides:
            own = [payload for payload in payloads if payload.startswith(name)]
            assert own == [sent[-1] for sent in rounds[name]]
    for side in sides.values():
        side.publish(NEWS, [b"end"])
        for subscriber in subscribers:
            expect(subscriber, [b"end"])
    wait_until(lambda: bridge(node, "sent_messages") == 2001, "all are confirmed")
    assert (bridge(node, "received_messages"), bridge(node, "gaps")) == (2001, 0)


@each_server
def test_scripts_and_keyspace_notifications_cross(node, old):
    subscriber = node.subscribe(NEWS, "__keyevent@0__:set")
    old.client.config_set("notify-keyspace-events", "E$")
    old.client.eval("redis.call('publish', 'news', 'hi') redis.call('set', 'key', 1)", 0)
    expected = messages(NEWS, [b"hi"]) + messages(b"__keyevent@0__:set", [b"key"])
    assert receive(subscriber, 2) == expected


def test_large_messages_cross(node, old):
    check_crossing(old, node, noise(2, 5 * MB))
    check_crossing(node, old, noise(2, 5 * MB))


def test_the_bridge_is_no_client_of_the_broker(node):
    assert node.client.publish(NEWS, "") == node.client.pubsub_numpat() == 0
    assert len(node.client.client_list()) == 1


def test_only_matching_channels_cross_and_no_shard_channel(node, old):
    set_patterns(node, old, "news", "x*")
    for sender, receiver in [(node, old), (old, node)]:
        with receiver.subscribe(NEWS, "other") as subscriber:
            subscriber.ssubscribe(NEWS)
            assert receive(subscriber, 1)[0][0] == "ssubscribe"
            sender.client.publish("other", "stays")
            sender.client.spublish(NEWS, "stays")
            sender.publish(NEWS, [b"crosses"])
            expect(subscriber, [b"crosses"])


@each_server
def test_changing_the_patterns_loses_and_repeats_nothing(node, old):
    subscribers = [node.subscribe(NEWS), old.subscribe(NEWS)]
    for sender in [node, old]:
        for patterns in ["n* *s", "*s", "news *", "*"] * 5:
            sender.publish(NEWS, numbers(50))
            node.client.config_set("bridge-patterns", patterns)
        for subscriber in subscribers:
            expect(subscriber, numbers(50) * 20)


def test_removal_finishes_what_is_on_its_way_and_disconnects_nobody(lab, old):
    node = lab.node("")
    assert "bridge" not in threads(node)
    here, there = node.subscribe("in"), old.subscribe(NEWS)
    for _ in range(2):
        set_url(node, old.url, "up")
        assert "bridge" in threads(node)
        with old.frozen():
            node.publish(NEWS, numbers(1000))
            node.client.config_set("bridge-url", "")
        wait_for(node, "none")
        expect(there, numbers(1000))
        set_url(node, old.url, "up")
        old.publish("in", numbers(1000))
        set_url(node, "", "none")
        assert receive(here, 1000) == messages(b"in", numbers(1000))
    assert node.client.info("stats")["client_gap_disconnections"] == 0


def test_a_stopping_broker_first_sends_what_it_has(node, old):
    subscriber = old.subscribe(NEWS)
    with old.frozen():
        node.publish(NEWS, numbers(1000))
        node.process.send_signal(signal.SIGTERM)
        node.wait_for_line("stopping")
    expect(subscriber, numbers(1000))
    assert node.process.wait(PATIENCE_SECONDS) == 0


def test_a_lost_bridge_is_a_gap_once_it_is_back(node, old):
    subscriber = node.subscribe(NEWS)
    old.kill()
    wait_for(node, "down")
    node.publish(NEWS, [b"local"])
    expect(subscriber, [b"local"])
    old.start()
    wait_for(node, "up")
    expect_disconnect(subscriber)
    assert bridge(node, "gaps") == 1
    check_both_ways(node, old)


def test_a_first_connection_after_clients_were_let_in_is_a_gap(lab, old):
    with old.frozen():
        node = lab.node("", "--bridge-url", old.url)
        subscriber = node.subscribe(NEWS)
    wait_for(node, "up")
    expect_disconnect(subscriber)
    assert bridge(node, "gaps") == 1


@each_server
@pytest.mark.parametrize("channels", ["*", "news"])
def test_without_the_right_to_publish_the_bridge_stays_down(lab, old, channels):
    old.client.execute_command(f"ACL SETUSER mover on >word &{channels} {RIGHTS} -publish")
    url = f"redis://mover:word@{old.address}"
    node = lab.node("", "--bridge-patterns", channels)
    set_url(node, url, "up")
    subscriber = node.subscribe(NEWS)
    node.publish(NEWS, [b"refused"])

    def refusals():
        return old.client.info("commandstats").get("cmdstat_publish", {}).get("rejected_calls", 0)

    wait_until(lambda: refusals() >= 2, "the bridge has tried again")
    wait_for_error(node, "'publish'")
    assert bridge(node, "gaps") == 0
    expect(subscriber, [b"refused"])
    old.client.execute_command("ACL SETUSER mover +publish")
    expect_disconnect(subscriber)
    check_both_ways(node, old)


@each_server
def test_a_primary_that_becomes_a_replica_is_lost(lab, old):
    old.client.execute_command(f"ACL SETUSER mover on >word &* {RIGHTS}")
    node = lab.node("", "--bridge-url", f"redis://mover:word@{old.address}")
    wait_for(node, "up")
    old.client.replicaof(HOST, next(ports))
    wait_for_error(node, "replica")
    old.client.replicaof("NO", "ONE")
    wait_for(node, "up")
    check_both_ways(node, old)


def test_a_frozen_server_holds_publishers_only_until_it_counts_as_lost(node, old):
    with old.frozen():
        node.publish(NEWS, [b"x" * MB] * 64)
        wait_for_error(node, "does not answer")
        assert 0 < bridge(node, "unconfirmed_messages") < 8


def test_a_login_is_used_and_never_shown(lab, old):
    old.client.execute_command(f"ACL SETUSER mover on >p@ss &* {RIGHTS}")
    node = lab.node("", "--bridge-url", f"redis://mover:wrong@{old.address}")
    wait_for_error(node, "WRONGPASS")
    set_url(node, f"redis://mover:p%40ss@{old.address}", "up")
    check_both_ways(node, old)
    assert node.client.config_get("bridge-url") == {"bridge-url": old.url}
    assert not any(secret in node.log() for secret in ["wrong", "p@ss", "p%40ss"])


def test_tls_checks_the_server_and_shows_a_certificate(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    self_sign("ca")
    issue("server", f"subjectAltName=IP:{HOST}")
    issue("client", "extendedKeyUsage=clientAuth")
    port = next(ports)
    files = {"cert": "server.crt", "key": "server.key", "ca-cert": "ca.crt"}
    flags = [word for name in files for word in [f"--tls-{name}-file", lab.folder / files[name]]]
    old = lab.start(Redis(lab.folder, "redis-7.0", "--tls-port", port, *flags))
    flags = ["--bridge-url", f"rediss://{HOST}:{port}"]
    flags += ["--bridge-cert-file", "client.crt", "--bridge-key-file", "client.key"]
    wait_for_error(lab.node("", *flags), "invalid peer certificate")
    node = lab.node("", *flags, "--bridge-ca-cert-file", "ca.crt")
    wait_for(node, "up")
    check_both_ways(node, old)
    check_crossing(node, old, noise(2, MB))


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--replicaof", HOST, 1], "replica"),
        (["--cluster-enabled", "yes"], "Redis Cluster"),
        (["--rename-command", "HELLO", ""], "RESP3"),
    ],
)
def test_an_unsupported_server_is_refused(lab, flags, reason):
    port = next(ports)
    place = ["--bind", HOST, "--port", port, "--dir", lab.folder, "--requirepass", "secret"]
    lab.stack.enter_context(serving(port, REDIS_SERVER, *place, *flags))
    node = lab.node("", "--bridge-url", f"redis://:secret@{HOST}:{port}")
    wait_for_error(node, reason)
    assert "secret" not in node.log()


def test_a_broker_does_not_bridge_to_itself(lab):
    node = lab.node("")
    node.client.config_set("bridge-url", f"redis://{node.address}")
    wait_for_error(node, "it is corecast")


@pytest.fixture
def trio(lab, nats, old):
    """The carrier, and then two standbys."""
    nodes = [lab.node(nats.address) for _ in range(3)]
    wait_until_joined(nodes)
    election = "+subscribe +unsubscribe +pubsub|numsub &__corecast:bridge:*"
    old.client.execute_command(f"ACL SETUSER mover on >word &news {RIGHTS} {election}")
    for node in nodes:
        node.client.config_set(
            "bridge-patterns", "news", "bridge-url", f"redis://mover:word@{old.address}"
        )

    def states():
        return {node: bridge(node, "state") for node in nodes}

    wait_until(lambda: sorted(states().values()) == ["standby"] * 2 + ["up"], "one carries")
    return sorted(nodes, key=states().get, reverse=True)


def test_one_node_carries_for_all_and_its_removal_is_everybodys(trio, old):
    subscribers = [side.subscribe(NEWS) for side in [*trio, old]]
    for sender in [*trio, old, *trio]:
        sender.publish(NEWS, numbers(100))
        for subscriber in subscribers:
            expect(subscriber, numbers(100))
    trio[0].client.config_set("bridge-url", "")
    for node in trio:
        wait_for(node, "none")
    trio[0].publish(NEWS, [b"after"])
    for node, subscriber in zip(trio, subscribers, strict=False):
        expect(subscriber, [b"after"])
        assert node.client.info("stats")["client_gap_disconnections"] == 0


def test_a_standby_takes_over_with_a_gap_on_every_node(trio, old):
    carrier, *others = trio
    subscribers = [node.subscribe(NEWS) for node in others]
    carrier.kill()
    for subscriber in subscribers:
        expect_disconnect(subscriber)
    assert sorted(bridge(node, "state") for node in others) == ["standby", "up"]
    check_both_ways(others[0], old)


def test_a_carrier_that_comes_back_as_a_standby_declares_its_gap(lab, nats, old):
    first, fresh = nodes = [lab.node(nats.address) for _ in range(2)]
    wait_until_joined(nodes)
    old.client.execute_command("ACL SETUSER mover on >word &* +@all")
    set_url(first, f"redis://mover:word@{old.address}", "up")
    subscribers = [node.subscribe(NEWS) for node in nodes]
    old.client.execute_command("ACL SETUSER mover off")
    old.client.execute_command("CLIENT KILL USER mover")
    wait_for(first, "down")
    set_url(fresh, old.url, "up")
    old.client.execute_command("ACL SETUSER mover on")
    wait_for(first, "standby")
    for subscriber in subscribers:
        expect_disconnect(subscriber)
    assert [bridge(node, "gaps") for node in nodes] == [1, 0]


def test_removal_from_the_standbys_first_disconnects_nobody_while_down(trio, old):
    subscribers = [node.subscribe(NEWS) for node in trio]
    old.kill()
    for node in reversed(trio):
        wait_for(node, "down")
        set_url(node, "", "none")
    old.start()
    trio[0].publish(NEWS, [b"after"])
    for subscriber in subscribers:
        expect(subscriber, [b"after"])


def test_the_metrics_show_the_bridge(lab, old):
    port = next(ports)
    node = lab.node("", "--bridge-url", old.url, "--metrics-port", port)
    wait_for(node, "up")
    check_crossing(old, node)
    wait_until(lambda: bridge(node, "received_messages") == 2, "both are counted")
    with closing(HTTPConnection(HOST, port, timeout=PATIENCE_SECONDS)) as http:
        http.request("GET", "/metrics")
        lines = [line.split() for line in http.getresponse().read().decode().splitlines()]
    values = {line[0]: float(line[1]) for line in lines if line[0].startswith("corecast_bridge")}
    assert values["corecast_bridge_up"] == values["corecast_bridge_carrier"] == 1
    assert values["corecast_bridge_received_messages_total"] == 2


def test_no_bridge_sends_back_what_another_node_took_from_redis(lab, nats, old):
    # With a Redis for each, both nodes carry, as the old and the new carrier of a takeover do.
    other = lab.start(Redis(lab.folder, "redis-8.8"))
    nodes = lab.nodes(2, nats.address)
    for node, server in zip(nodes, [old, other], strict=True):
        set_url(node, server.url, "up")
    near, far = nodes[1].subscribe(NEWS), other.subscribe(NEWS)
    payloads = [*numbers(100), *noise(1, 3 * MB)]
    old.publish(NEWS, payloads)
    expect(near, payloads)
    nodes[0].client.publish(NEWS, "from a client")
    expect(far, [b"from a client"])


def test_a_socket_io_fleet_moves_over_and_back(lab, old):
    node = lab.node("")
    program = HERE / "node/socket-io-move.js"
    assert output_of("node", program, HOST, node.port, old.port) == "delivered\n"
    assert min(bridge(node, "sent_messages"), bridge(node, "received_messages")) > 0
