"""Subscribes and receives through redis-py."""

from contextlib import contextmanager

from processes import PATIENCE_SECONDS


def summary(message):
    assert message is not None, "no message arrived"
    return message["type"], message["channel"], message["data"]


def receive(subscriber, count):
    return [summary(subscriber.get_message(timeout=PATIENCE_SECONDS)) for _ in range(count)]


@contextmanager
def subscribed(client, channel):
    with client.pubsub() as subscriber:
        subscriber.subscribe(channel)
        assert receive(subscriber, 1) == [("subscribe", channel, 1)]
        yield subscriber


def messages(channel, payloads):
    return [("message", channel, payload) for payload in payloads]
