"""Publishes with redis-py until it is killed, and reads each message back with it.

The arguments are the port, the channel, the payload and the number of publishes per round trip.
"""

import sys

import redis


def relay(port: int, channel: str, payload: str, batch: int) -> None:
    client = redis.Redis(host="127.0.0.1", port=port)
    publisher = client.pipeline(transaction=False)
    subscriber = client.pubsub()
    subscriber.subscribe(channel)
    messages = subscriber.listen()
    next(messages)  # The confirmation.
    expected = payload.encode()
    while True:
        for _ in range(batch):
            publisher.publish(channel, payload)
        publisher.execute()
        for _ in range(batch):
            if next(messages)["data"] != expected:
                sys.exit("a message was damaged")


if __name__ == "__main__":
    port, channel, payload, batch = sys.argv[1:]
    relay(int(port), channel, payload, int(batch))
