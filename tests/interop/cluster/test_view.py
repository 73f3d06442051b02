"""Each node's view of all subscriptions: PUBLISH's count and PUBSUB."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import redis

from cluster.checks import MB, NEWS, expect, numbers
from cluster.counts import NOT_WHOLE, count, first_count, wait_for_count
from cluster.programs import SEGMENTS_SUBJECT, Node, wait_until_joined
from processes import wait_until
from wire import Connection

QUERIES = [
    ["numsub", NEWS],
    ["shardnumsub", NEWS],
    ["numpat"],
    ["channels"],
    ["shardchannels"],
    ["patterns"],
    ["subscribers", NEWS],
    ["top"],
]


def pubsub(node, *words):
    return node.client.execute_command("PUBSUB", *words)


def as_map(row):
    return row if isinstance(row, dict) else dict(zip(row[::2], row[1::2], strict=True))


def subscribe_quickly(node, names, command=b"SUBSCRIBE"):
    connection = node.stack.enter_context(closing(Connection(node.port)))
    connection.send([[command, *names]])
    for _ in names:
        connection.read()


def test_every_count_covers_all_nodes(trio):
    for number, node in enumerate(trio):
        node.subscribe("all", f"only.{number}")
        node.subscribe("all", f"shard.{number}", command="ssubscribe")
        node.subscribe("a*", f"only.[{number}]", command="psubscribe")
        node.subscribe("all")
    wait_for_count(trio, "all", 6)
    for node in trio:
        client = node.client
        assert client.pubsub_numsub("only.0", "none") == [(b"only.0", 1), (b"none", 0)]
        assert client.pubsub_shardnumsub("all", "shard.1") == [(b"all", 3), (b"shard.1", 1)]
        assert sorted(client.pubsub_channels()) == [b"all", b"only.0", b"only.1", b"only.2"]
        assert client.pubsub_shardchannels("*.2") == [b"shard.2"]
        assert client.pubsub_numpat() == 4
        assert as_map(pubsub(node, "patterns", "a*")) == {b"a*": 3}
        assert [client.publish(name, "") for name in ["all", "only.1", "none"]] == [9, 2, 0]
        assert client.spublish("all", "") == 3

    def top(node):
        rows = map(as_map, pubsub(node, "top"))
        row = next(row for row in rows if row.get(b"channel") == b"all")
        return row[b"subscribers"], row[b"messages"], row[b"receivers"]

    for node in trio:
        wait_until(lambda node=node: top(node) == (6, 3, 9), "TOP covers all nodes")


def test_info_counts_only_its_own_node(pair):
    near, far = pair
    subscribers = [far.subscribe("n*", command="psubscribe"), far.subscribe(NEWS, "far")]
    near.subscribe(NEWS)
    wait_for_count(pair, NEWS, 2)
    assert near.client.publish(NEWS, "") == 3
    stats = near.client.info("stats")
    assert (stats["pubsub_channels"], stats["pubsub_patterns"]) == (1, 0)
    shards = [it for it in near.client.info("corecast").values() if isinstance(it, dict)]
    assert sum(shard.get("deliveries", 0) for shard in shards) == 1

    for subscriber in subscribers:
        subscriber.close()
    wait_until(lambda: near.client.publish(NEWS, "") == 1, "the far subscribers have left")
    wait_until(lambda: near.client.pubsub_channels() == [NEWS], "their names are forgotten")
    assert near.client.pubsub_numpat() == 0


def test_transactions_and_scripts_cover_all_nodes(pair):
    far = pair[1].subscribe(NEWS)
    wait_for_count(pair, NEWS, 1)
    requests = pair[0].client.pipeline()
    requests.pubsub_numsub(NEWS).publish(NEWS, "queued").pubsub_channels()
    assert requests.execute() == [[(NEWS, 1)], 1, [NEWS]]
    script = """return {redis.call('pubsub', 'numsub', ARGV[1]), redis.call('pubsub', 'channels'),
        redis.call('publish', ARGV[1], 'scripted')}"""
    assert pair[0].client.eval(script, 0, NEWS) == [[NEWS, 1], [NEWS], 1]
    expect(far, [b"queued", b"scripted"])


def test_the_answer_to_a_request_finds_the_subscription_that_preceded_it(pair):
    requests = pair[0].subscribe(NEWS)
    with closing(Connection(pair[1].port)) as asker:
        asker.send([[b"HELLO", b"3"]])
        for name in numbers(100):
            asker.send([[b"SUBSCRIBE", name], [b"PUBLISH", NEWS, name]])
            expect(requests, [name])
            assert pair[0].client.publish(name, "answer") == 1


def test_sixty_simultaneous_listings_are_whole(trio):
    names = numbers(3000)
    for number, node in enumerate(trio):
        subscribe_quickly(node, names[number::3])
        node.subscribe(NEWS)
    wait_for_count(trio, NEWS, 3)
    with ExitStack() as stack:
        askers = [stack.enter_context(closing(Connection(node.port))) for node in trio * 20]
        for asker in askers:
            asker.send([[b"PUBSUB", b"CHANNELS"]])
        for asker in askers:
            assert sorted(name.value for name in asker.read().value) == sorted([*names, NEWS])


def test_a_node_that_starts_knows_everything_at_once_and_causes_no_error(lab, nats, pair):
    names = numbers(20_000)
    subscribe_quickly(pair[0], names)
    subscribe_quickly(pair[0], [name + b":*" for name in names[:9000]], b"PSUBSCRIBE")
    subscribe_quickly(pair[1], names[:10], b"SSUBSCRIBE")
    for node in pair:
        node.subscribe(NEWS)
    wait_for_count(pair, NEWS, 2)
    with ThreadPoolExecutor() as pool:
        start = pool.submit(lab.node, nats.address)
        while not start.done():
            assert [count(node, NEWS) for node in pair] == [2, 2]
    late = start.result()
    assert sorted(late.client.pubsub_channels()) == sorted([*names, NEWS])
    assert (late.client.pubsub_numpat(), len(late.client.pubsub_shardchannels())) == (9000, 10)
    assert late.client.publish("8999:", "") == 1


def test_a_node_that_leaves_or_dies_is_dropped(trio):
    survivor, leaver, victim = trio
    for node in trio:
        node.subscribe(f"{node.port}*", command="psubscribe")
        node.subscribe(NEWS, node.address)
    wait_for_count(trio, NEWS, 3)
    leaver.process.send_signal(signal.SIGTERM)
    survivor.wait_for_line("has left")
    assert count(survivor, NEWS) == 2
    victim.kill()
    rows = map(as_map, pubsub(survivor, "subscribers", NEWS))
    assert [row[b"node"].decode() for row in rows] == [survivor.id()]
    assert count(survivor, NEWS) == 1
    assert sorted(survivor.client.pubsub_channels()) == [survivor.address.encode(), NEWS]
    assert survivor.client.pubsub_numpat() == 1


def test_nodes_that_come_and_go_make_no_query_fail(lab, nats):
    (steady,) = lab.nodes(1, nats.address)
    steady.subscribe(NEWS)

    def come_and_go():
        for end in [Node.stop] * 5 + [Node.kill]:
            node = lab.node(nats.address)
            node.subscribe("passing")
            wait_until(lambda: steady.client.publish("passing", "") == 1, "it is counted")
            end(node)
            wait_until(lambda: steady.client.publish("passing", "") == 0, "it is dropped")

    def ask(words, times):
        with closing(Connection(steady.port)) as asker:
            while not changes.done():
                asker.send([[b"PUBSUB", *words]] * times)
                assert {asker.read().kind for _ in range(times)} == {b"*"}

    with ThreadPoolExecutor() as pool:
        changes = pool.submit(come_and_go)
        lists = pool.submit(ask, [b"SUBSCRIBERS", NEWS], 1)
        ask([b"NUMSUB", NEWS], 100)
    changes.result()
    lists.result()


def test_a_frozen_node_is_counted_again_and_catches_up(pair):
    awake, sleeper = pair
    sleeper.subscribe(NEWS)
    wait_for_count(pair, NEWS, 1)
    with sleeper.frozen():
        wait_for_count([awake], NEWS, 0)
        awake.subscribe(NEWS)
    assert first_count(sleeper, NEWS) == 2
    wait_until_joined(pair)
    assert first_count(awake, NEWS) == 2


def test_an_outage_gives_errors_and_never_a_short_answer(nats, pair):
    near, far = pair
    far.subscribe(NEWS)
    wait_for_count(pair, NEWS, 1)
    with nats.frozen():
        near.wait_for(state="down", peers=0)
        far.subscribe(NEWS)
        for words in QUERIES:
            with pytest.raises(redis.ResponseError, match=NOT_WHOLE):
                pubsub(near, *words)
        with pytest.raises(redis.ResponseError, match=NOT_WHOLE):
            near.client.pipeline().pubsub_numpat().execute()
        with pytest.raises(redis.ResponseError, match=NOT_WHOLE):
            near.client.eval("return redis.call('pubsub', 'numpat')", 0)
        assert near.link("unanswered_queries") == len(QUERIES) + 2
        assert pubsub(near, "slowest") == []
    assert first_count(near, NEWS) == 2


def test_changes_during_an_outage_take_little_room_and_cause_no_gap(lab, nats):
    near, far = nodes = lab.nodes(2, nats.address, "--nats-buffer", 8 * MB)
    stays, gone = near.subscribe(NEWS), far.subscribe("gone")
    wait_for_count(nodes, "gone", 1)
    names = [name.rjust(1000) for name in numbers(9000)]
    nats.kill()
    for start in range(0, len(names), 100):
        subscribe_quickly(far, names[start : start + 100])
    gone.close()
    wait_until(lambda: far.client.info("stats")["pubsub_channels"] == len(names), "it has left")
    assert far.link("unsent_bytes") < 2 * MB
    nats.start()
    wait_for_count(nodes, "gone", 0)
    assert sorted(near.client.pubsub_channels()) == sorted([*names, NEWS])
    assert far.client.publish(NEWS, "no gap") == 1
    expect(stays, [b"no gap"])


def test_a_gap_is_made_up_for_by_snapshots(nats, pair):
    near, far = pair
    far.subscribe("evicted")
    wait_for_count(pair, "evicted", 1)
    nats.insist(SEGMENTS_SUBJECT, b"\x02noise")
    for node in pair:
        node.wait_for_line("disconnecting all subscribers")
    far.subscribe(NEWS)
    wait_for_count([near], NEWS, 1)
    assert near.client.pubsub_channels() == [NEWS]


def test_subscribers_lists_the_clients_of_all_nodes_or_fails(lab):
    nats = lab.nats("max_payload: 1024")
    near, far = lab.nodes(2, nats.address)
    near.subscribe(NEWS)
    patterns = [b"[n%d]ews" % number for number in range(8)] + [b"n*" + b"*" * 2000]
    far.subscribe(*patterns, command="psubscribe")
    rows = [as_map(row) for row in pubsub(near, "subscribers", NEWS)]
    expected = [(near.id(), NEWS), *((far.id(), pattern) for pattern in patterns)]
    assert [(row[b"node"].decode(), row[b"subscription"]) for row in rows] == sorted(expected)
    with pytest.raises(redis.ResponseError, match="a transaction cannot ask the other nodes"):
        near.client.pipeline().execute_command("PUBSUB", "subscribers", NEWS).execute()
    # Which error it is depends on whether the node has noticed the outage yet.
    with nats.frozen(), pytest.raises(redis.ResponseError, match=f"has not answered|{NOT_WHOLE}"):
        pubsub(near, "subscribers", NEWS)
