"""Subscriptions with an option, through unmodified clients that reconnect by themselves."""

import json
import os
import re
import sys

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from installed import HERE
from processes import HOST, PATIENCE_SECONDS, output_of, running
from subscribers import receive, subscribed
from test_node_and_ruby import check, each_protocol
from test_redis_tools import redis_cli_lines

GROUP = "jobs.*[]group=workers"
WATCH = "rooms.*[]watch"
OPTIONS = ["group", "watch"]


@pytest.mark.parametrize("option", OPTIONS)
def test_the_example_in_the_manual_prints_what_the_manual_says(port, option):
    section = (HERE / "../../docs/subscriptions.md").read_text().split(f"\n## {option}\n")[1]
    program, output = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    assert output_of(sys.executable, "-c", program, port) == output


@each_protocol
@pytest.mark.parametrize("library", ["ioredis", "node-redis"])
@pytest.mark.parametrize("option", OPTIONS)
def test_node_clients_keep_an_option_across_a_reconnect(port, library, protocol, option):
    check("node/options.js", port, library, protocol, option)


def reconnecting(port, protocol):
    retry = Retry(NoBackoff(), 3)
    return redis.Redis(HOST, port, protocol=protocol, retry=retry, client_name="subscriber")


def kill_subscribers(client):
    for row in client.client_list():
        if row["psub"] != "0":
            client.client_kill_filter(_id=row["id"])


def await_ack(subscriber):
    """The call that reconnects may give no message."""
    message = None
    for _ in range(3):
        message = message or subscriber.get_message(timeout=PATIENCE_SECONDS)
    assert message["type"] == "psubscribe"


@each_protocol
def test_redis_py_stays_in_its_group_across_a_reconnect(port, client, protocol):
    with reconnecting(port, protocol) as own, own.pubsub() as first, own.pubsub() as second:
        first.psubscribe(GROUP)
        second.psubscribe(GROUP)
        for _ in range(2):
            await_ack(first)
            await_ack(second)
            assert [client.publish("jobs.a", job) for job in "xy"] == [1, 1]
            jobs = sorted(receive(first, 1) + receive(second, 1))
            assert jobs == [("pmessage", b"jobs.a", job) for job in [b"x", b"y"]]
            kill_subscribers(client)


@each_protocol
def test_redis_cli_is_a_member(port, client, protocol):
    with redis_cli_lines(port, f"-{protocol}", "--csv", "psubscribe", GROUP) as lines:
        assert next(lines) == f'"psubscribe","{GROUP}",1'
        assert client.publish("jobs.a", "x") == 1
        assert next(lines) == f'"pmessage","{GROUP}","jobs.a","x"'


@each_protocol
def test_redis_py_gets_a_new_listing_after_a_reconnect(port, client, protocol):
    listing = [("pmessage", WATCH.encode(), b"reset"), ("pmessage", b"rooms.1", b"1")]
    with (
        reconnecting(port, protocol) as own,
        own.pubsub() as watcher,
        subscribed(client, b"rooms.1"),
    ):
        watcher.psubscribe(WATCH)
        for _ in range(2):
            await_ack(watcher)
            assert receive(watcher, 2) == listing
            with subscribed(client, b"rooms.2"):
                assert receive(watcher, 1) == [("pmessage", b"rooms.2", b"1")]
            assert receive(watcher, 1) == [("pmessage", b"rooms.2", b"0")]
            kill_subscribers(client)


@each_protocol
def test_redis_cli_watches(port, client, protocol):
    with redis_cli_lines(port, f"-{protocol}", "--csv", "psubscribe", WATCH) as lines:
        assert next(lines) == f'"psubscribe","{WATCH}",1'
        assert next(lines) == f'"pmessage","{WATCH}","{WATCH}","reset"'
        with subscribed(client, b"rooms.1"):
            assert next(lines) == f'"pmessage","{WATCH}","rooms.1","1"'
        assert next(lines) == f'"pmessage","{WATCH}","rooms.1","0"'


@pytest.mark.parametrize("protocol", ["resp2", "resp3", "nats"])
@pytest.mark.parametrize("load", ["--channels 1", "--patterns 2 --channels 20 --publishers 3"])
def test_the_load_generator_finds_each_message_once_in_a_group(lab, nats, protocol, load):
    server = nats if protocol == "nats" else lab.node("")
    options = f"--group --subscribers 8 {load} --warmup 0 --duration 300ms --drain-timeout 30"
    loadgen = [os.environ["LOADGEN_BINARY"], "--host", HOST, "--port", server.port]
    path = lab.folder / "report.json"
    with running(*loadgen, "--protocol", protocol, "--json", path, *options.split()) as process:
        assert process.wait(2 * PATIENCE_SECONDS) == 0
    report = json.loads(path.read_text())
    assert report["total_delivered"] == report["total_published"] > 0
    assert not any(report["faults"].values())
