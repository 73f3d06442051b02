import asyncio

import pytest
import redis
import redis.asyncio

from processes import HOST, PATIENCE_SECONDS
from subscribers import messages, receive, subscribed, summary

PAYLOADS = [b"", b"line\r\nbreak", bytes(range(256)), b"x" * 1_000_000]
NUMBERS = [b"%d" % number for number in range(500)]


@pytest.fixture(params=[2, 3], ids=["resp2", "resp3"])
def options(request):
    # A name and a database each add a command to the handshake.
    return {"host": HOST, "protocol": request.param, "client_name": "interop"}


@pytest.fixture
def client(port, options):
    with redis.Redis(port=port, db=3, **options) as client:
        yield client


def test_payloads_arrive_unchanged(client):
    with subscribed(client, b"news") as subscriber:
        assert [client.publish("news", payload) for payload in PAYLOADS] == [1] * len(PAYLOADS)
        assert receive(subscriber, len(PAYLOADS)) == messages(b"news", PAYLOADS)


def test_a_publish_reaches_a_subscription_whose_ack_nobody_awaited(client):
    for number in range(2000):
        with client.pubsub() as subscriber:
            subscriber.subscribe(f"done:{number}")
            assert client.publish(f"done:{number}", "x") == 1


def test_each_kind_of_subscription_delivers(client):
    with subscribed(client, b"news") as subscriber:
        subscriber.psubscribe("n*")
        subscriber.ssubscribe("news")
        assert receive(subscriber, 2) == [("psubscribe", b"n*", 2), ("ssubscribe", b"news", 1)]
        assert client.publish("news", "plain") == 2
        assert client.spublish("news", "sharded") == 1
        assert receive(subscriber, 3) == [
            ("message", b"news", b"plain"),
            ("pmessage", b"news", b"plain"),
            ("smessage", b"news", b"sharded"),
        ]


def test_unsubscribing_ends_delivery(client):
    with subscribed(client, b"news") as subscriber:
        assert client.pubsub_numsub("news") == [(b"news", 1)]
        subscriber.unsubscribe("news")
        assert receive(subscriber, 1) == [("unsubscribe", b"news", 0)]
        assert client.publish("news", "late") == 0
        assert client.pubsub_channels() == []


@pytest.mark.parametrize("transaction", [True, False], ids=["multi", "plain"])
def test_a_pipeline_delivers_in_order(client, transaction):
    with subscribed(client, b"news") as subscriber, client.pipeline(transaction) as pipeline:
        for number in NUMBERS:
            pipeline.publish("news", number)
        assert pipeline.execute() == [1] * len(NUMBERS)
        assert receive(subscriber, len(NUMBERS)) == messages(b"news", NUMBERS)


def test_client_list_describes_a_subscriber(client, options):
    with subscribed(client, b"news"):
        [entry] = client.client_list(_type="pubsub")
    assert (entry["name"], entry["sub"]) == ("interop", "1")
    assert (entry["resp"], entry["lib-ver"]) == (str(options["protocol"]), redis.__version__)


def test_a_killed_subscriber_comes_back(client):
    with subscribed(client, b"news") as subscriber:
        assert client.client_kill_filter(_type="pubsub") == 1
        assert receive(subscriber, 1) == [("subscribe", b"news", 1)]
        assert client.publish("news", "again") == 1
        assert receive(subscriber, 1) == messages(b"news", [b"again"])


def test_asyncio_delivers_in_order(port, options):
    async def exchange():
        async with redis.asyncio.Redis(port=port, **options) as client, client.pubsub() as listener:

            async def next_message():
                return summary(await listener.get_message(timeout=PATIENCE_SECONDS))

            await listener.subscribe("news")
            assert await next_message() == ("subscribe", b"news", 1)
            for payload in PAYLOADS + NUMBERS:
                assert await client.publish("news", payload) == 1
            return [await next_message() for _ in PAYLOADS + NUMBERS]

    assert asyncio.run(exchange()) == messages(b"news", PAYLOADS + NUMBERS)


def test_redis_cluster_delivers_plain_messages(cluster_port, options):
    with (
        redis.RedisCluster(port=cluster_port, **options) as cluster,
        subscribed(cluster, b"news") as subscriber,
    ):
        assert cluster.publish("news", "plain") == 1
        assert receive(subscriber, 1) == messages(b"news", [b"plain"])


def test_redis_cluster_delivers_sharded_messages_in_any_slot(cluster_port, options):
    with (
        redis.RedisCluster(port=cluster_port, **options) as cluster,
        cluster.pubsub() as subscriber,
    ):
        node = cluster.get_default_node()

        def next_message():
            return summary(
                subscriber.get_sharded_message(timeout=PATIENCE_SECONDS, target_node=node)
            )

        for count, channel in enumerate([b"orders", b"{user}:1", b"a{}b", b"\xff{x}{y}"], 1):
            assert cluster.cluster_keyslot(channel) == cluster.keyslot(channel)
            subscriber.ssubscribe(channel)
            assert next_message() == ("ssubscribe", channel, count)
            assert cluster.spublish(channel, "sharded") == 1
            assert next_message() == ("smessage", channel, b"sharded")
