"""A stream that an operator has made or edited."""

import json

import pytest

from cluster.checks import NEWS, check_crossing, expect, expect_counts, noise, publishing
from cluster.programs import SEGMENTS_SUBJECT, STREAM, wait_until_joined

WIDE = {"subjects": ["corecast.default.>", "other"]}


def make(nats, **settings):
    config = {"name": STREAM, "subjects": [SEGMENTS_SUBJECT], **settings}
    nats.insist(f"$JS.API.STREAM.CREATE.{STREAM}", json.dumps(config).encode())


def edit(nats, **settings):
    config = nats.stream()["config"] | settings
    nats.insist(f"$JS.API.STREAM.UPDATE.{STREAM}", json.dumps(config).encode())


def check_no_gaps(nodes):
    assert [node.link("gaps") for node in nodes] == [0] * len(nodes)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"subjects": ["other"]}, "does not take the messages of this cluster; set its `subjects`"),
        ({"subjects": [], "mirror": {"name": "other"}}, "is a `mirror`"),
        ({"sealed": True}, "is `sealed`"),
        ({"no_ack": True}, "turn `no_ack` off"),
        ({"retention": "workqueue"}, "has a `retention` other than `limits`"),
        ({"max_msg_size": 100}, "has too small a `max_msg_size`"),
    ],
    ids=["subjects", "mirror", "sealed", "no_ack", "workqueue", "max_msg_size"],
)
def test_a_stream_that_cannot_work_is_named_and_can_be_replaced(lab, nats, settings, words):
    if "sealed" in settings:
        make(nats)
        edit(nats, **settings)
    else:
        make(nats, **settings)
    node = lab.node(nats.address)
    node.wait_for_line(words)
    assert "the link to NATS is up" not in node.log()
    check_no_gaps([node])
    if "sealed" not in settings:
        nats.insist(f"$JS.API.STREAM.DELETE.{STREAM}")
        node.wait_for(state="up")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (WIDE, "also stores heartbeats"),
        ({"retention": "interest"}, "has a `retention` other than `limits`"),
        ({"discard": "new", "max_bytes": 1 << 30}, "set `discard` to `old`"),
        ({"sources": [{"name": "other"}]}, "remove its `sources`"),
        ({"max_bytes": 1 << 20}, "raise `max_bytes`"),
        ({"max_msgs": 500}, "keeps too few messages"),
        ({"max_age": 20 * 10**9}, "raise `max_age`"),
    ],
    ids=["subjects", "interest", "discard", "sources", "max_bytes", "max_msgs", "max_age"],
)
def test_a_stream_that_works_badly_is_named_and_used(lab, nats, settings, words):
    make(nats, **settings)
    nodes = lab.nodes(2, nats.address)
    nodes[0].wait_for_line(words)
    check_crossing(*nodes)
    check_no_gaps(nodes)


def test_what_wide_subjects_catch_is_skipped(lab, nats):
    make(nats, **WIDE)
    nodes = lab.nodes(2, nats.address)
    subscriber = nodes[1].subscribe(NEWS)
    nats.insist("other", b"not a segment")
    nodes[0].publish(NEWS, [b"after it"])
    expect(subscriber, [b"after it"])
    check_no_gaps(nodes)


def test_a_stream_of_other_messages_is_not_read(lab, nats):
    make(nats, subjects=["other"])
    node = lab.node(nats.address)
    subscriber = node.subscribe(NEWS)
    node.wait_for_line("set its `subjects`")
    nats.insist("other", b"not a segment")
    edit(nats, subjects=[SEGMENTS_SUBJECT])
    check_crossing(lab.node(nats.address), node)
    expect(subscriber, [b"first", b"second"])
    check_no_gaps([node])


def test_a_segment_is_cut_again_for_a_limit_that_has_been_lowered(nats, pair):
    subscriber, payloads = pair[1].subscribe(NEWS), noise(4, 50_000)
    # An idle node would soon notice the edit by itself.
    with pair[0].frozen():
        edit(nats, max_msg_size=4096)
        publisher = pair[0].stack.enter_context(publishing(pair[0], payloads))
    expect_counts(publisher, payloads)
    expect(subscriber, payloads)
    check_no_gaps(pair)


def test_what_another_stream_has_stored_is_not_counted(lab, nats):
    (node,) = lab.nodes(1, nats.address, "--nats-timeout", 1)
    with node.frozen():
        edit(nats, subjects=["elsewhere"])
        other = {"name": "other", "subjects": [SEGMENTS_SUBJECT]}
        nats.insist("$JS.API.STREAM.CREATE.other", json.dumps(other).encode())
        publisher = lab.stack.enter_context(publishing(node, [b"astray"]))
    assert publisher.read().kind == b"-"
    node.wait_for_line("the stream `other` in NATS takes the messages of this cluster")


def test_the_account_may_map_the_subject(lab):
    nats = lab.nats(f'mappings {{ "{SEGMENTS_SUBJECT}": mapped }}')
    make(nats, subjects=["mapped"])
    check_crossing(*lab.nodes(2, nats.address))


def test_segments_are_cut_to_max_msg_size(lab, nats):
    # Servers before 2.10 ignore the limits on consumers.
    limits = {"inactive_threshold": 5 * 10**9, "max_ack_pending": 1}
    make(nats, max_msg_size=1024, consumer_limits=limits)
    nodes = lab.nodes(2, nats.address)
    check_crossing(*nodes, noise(3, 20_000))
    assert "the stream `" not in nodes[0].log()


def test_a_node_goes_on_when_max_msg_size_is_lowered(nats, pair):
    edit(nats, max_msg_size=100)
    for node in pair:
        node.wait_for_line("has too small a `max_msg_size`")
        node.wait_for(state="down")
    edit(nats, max_msg_size=1024)
    wait_until_joined(pair)
    check_crossing(*pair, noise(3, 20_000))
    check_no_gaps(pair)


def test_edits_and_restarts_do_not_make_it_another_stream(nats, pair):
    subscriber = pair[1].subscribe(NEWS)
    # NATS reports a new time of creation after the second restart.
    for description in ["first", "second"]:
        edit(nats, description=description)
        nats.kill()
        nats.start()
        edit(nats, description=description * 2)
        pair[0].publish(NEWS, [description])
        expect(subscriber, [description.encode()])
    check_no_gaps(pair)


def test_a_new_leader_does_not_make_it_another_stream(lab):
    nats = lab.nats_cluster()[0]
    nodes = lab.nodes(2, nats.address)
    subscriber = nodes[1].subscribe(NEWS)
    edit(nats, description="edited")
    nats.insist(f"$JS.API.STREAM.LEADER.STEPDOWN.{STREAM}")
    (consumer, *_) = nats.insist(f"$JS.API.CONSUMER.NAMES.{STREAM}")["consumers"]
    # Its node must then look the stream up again.
    nats.insist(f"$JS.API.CONSUMER.DELETE.{STREAM}.{consumer}")
    check_crossing(*reversed(nodes))
    nodes[0].publish(NEWS, [b"third"])
    expect(subscriber, [b"first", b"second", b"third"])
    check_no_gaps(nodes)


def test_a_stream_that_is_made_anew_with_the_same_settings_is_another(lab, nats):
    make(nats, description="ours")
    (node,) = lab.nodes(1, nats.address)
    with node.frozen():
        nats.insist(f"$JS.API.STREAM.DELETE.{STREAM}")
        make(nats, description="ours")
    node.wait_for_line("the stream in NATS has been made anew")
    node.wait_for(gaps=1, state="up")
