"""Removes from replies what two correct servers may disagree on: ids, versions, free orders."""

from itertools import groupby

from differential.steps import CHANNELS, to_bytes
from wire import Frame

# The other fields of CLIENT LIST are addresses, times and buffer sizes.
CLIENT_FIELDS = b"name flags db sub psub ssub multi cmd user resp lib-name lib-ver".split()


def normalize(frames, requests, clients_by_id):
    frames = sort_pattern_messages(normalize_frame(frame, clients_by_id) for frame in frames)
    if requests == [["CLIENT", "ID"]]:
        return [name_id(frame, clients_by_id) for frame in frames]
    if all(len(request) == 1 for request in requests):
        return sort_unsubscribe_acks(frames)
    return frames


def name_id(frame, clients_by_id):
    if frame.kind != b":":
        return frame
    return Frame(frame.kind, clients_by_id.get(frame.value, frame.value))


def normalize_frame(frame, clients_by_id):
    kind, value = frame
    if isinstance(value, bytes) and value.removeprefix(b"txt:").startswith(b"id="):
        lines = value.removeprefix(b"txt:").splitlines()
        return Frame(kind, sorted(describe_client(line, clients_by_id) for line in lines))
    if not isinstance(value, list):
        return frame
    if title(frame) == b"server":
        hello = dict(zip(value[::2], value[1::2], strict=True))
        hello[Frame(b"$", b"version")] = None
        hello[Frame(b"$", b"id")] = name_id(hello[Frame(b"$", b"id")], clients_by_id)
        hello[Frame(b"$", b"modules")] = None
        return Frame(kind, list(hello.items()))
    if is_channel_list(frame):
        return Frame(kind, sorted(value))
    return Frame(kind, [normalize_frame(item, clients_by_id) for item in value])


def describe_client(line, clients_by_id):
    fields = dict(field.split(b"=", 1) for field in line.split())
    shown = (name + b"=" + fields.get(name, b"<missing>") for name in CLIENT_FIELDS)
    return b" ".join([clients_by_id.get(fields[b"id"], b"<stranger>"), *shown])


def title(frame):
    """The first word of a push, an ack or HELLO's reply."""
    has_items = isinstance(frame.value, list) and frame.value
    first = frame.value[0] if has_items else None
    return first.value if isinstance(first, Frame) and isinstance(first.value, bytes) else b""


def is_channel_list(frame):
    return all(item.kind == b"$" and item.value in map(to_bytes, CHANNELS) for item in frame.value)


def sort_pattern_messages(frames):
    """One publish reaches a client's patterns in any order."""

    def publish_of(frame):
        return frame.value[-1] if title(frame) == b"pmessage" else None

    runs = groupby(frames, publish_of)
    return [frame for publish, run in runs for frame in (sorted(run) if publish else run)]


def sort_unsubscribe_acks(frames):
    """Without names, an UNSUBSCRIBE acks them in any order. The counts must still fall."""
    result = []
    for word, run in groupby(frames, title):
        run = list(run)
        if word.endswith(b"unsubscribe"):
            names = sorted(ack.value[1] for ack in run)
            for ack, name in zip(run, names, strict=True):
                ack.value[1] = name
        result += run
    return result
