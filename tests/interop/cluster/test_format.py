"""What a node makes of rows that an earlier or a later release has written."""

import json

from cluster.checks import NEWS, check_crossing, expect
from cluster.counts import wait_for_count
from cluster.programs import SEGMENTS_SUBJECT, STREAM, wait_until_joined
from installed import HERE
from subscribers import receive

# The segments that release 0.1.0 stored for the messages below. One message spans two.
VERSION_1 = list(map(bytes.fromhex, (HERE / "cluster/version-1.hex").read_text().split()))
PAYLOADS = [b"first", b"long " * 200, b"last"]
STREAM_OF_VERSION_1 = {
    "name": STREAM,
    "description": "01cd9f5903890f026be9f0ba23ca5cae5c27bab2",
    "subjects": [SEGMENTS_SUBJECT],
    "max_bytes": 1 << 30,
    "max_age": 3600 * 10**9,
}


def test_a_node_starts_on_a_stream_of_version_1_and_reads_such_segments(lab, nats):
    def store_version_1():
        for segment in VERSION_1:
            nats.insist(SEGMENTS_SUBJECT, segment)

    nats.insist(f"$JS.API.STREAM.CREATE.{STREAM}", json.dumps(STREAM_OF_VERSION_1).encode())
    store_version_1()
    node = lab.node(nats.address)
    plain, sharded = node.subscribe(NEWS), node.subscribe(NEWS, command="ssubscribe")
    store_version_1()
    expect(plain, PAYLOADS)
    assert receive(sharded, 1) == [("smessage", NEWS, b"sharded")]

    other = lab.node(nats.address)
    wait_until_joined([node, other])
    wait_for_count([other], NEWS, 1)
    check_crossing(other, node)
    assert node.link("gaps") == 0


def test_unknown_records_and_further_fields_are_skipped(lab, nats):
    (node,) = lab.nodes(1, nats.address)
    subscriber = node.subscribe(NEWS)
    frame, record = b"*3\r\n$7\r\nmessage\r\n$4\r\nnews\r\n$1\r\n!\r\n", b"\xf0\x02\0\0\0*3"
    row = record + frame + record + frame
    # An LZ4 block of nothing but literals.
    block = len(row).to_bytes(4, "little") + bytes([0xF0, len(row) - 15]) + row
    head = b"\x02" + b"\x07" * 20 + b"\x01\0\0\x01\0"
    nats.insist(SEGMENTS_SUBJECT, head + bytes([len(block)]) + block + b"another field")
    expect(subscriber, [b"!", b"!"])
    assert node.link("gaps") == 0
