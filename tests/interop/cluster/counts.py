"""Waits for a node's view of the subscriptions, which lags as the link does."""

import redis

from processes import wait_until

NOT_WHOLE = "this node does not know all of the other nodes' subscriptions now"


def count(node, channel):
    """NUMSUB's answer, or None while the node says that its view is not whole."""
    try:
        return node.client.pubsub_numsub(channel)[0][1]
    except redis.ResponseError as error:
        if NOT_WHOLE not in str(error):
            raise
        return None


def wait_for_count(nodes, channel, expected):
    for node in nodes:
        description = f"{node.folder.name} counts {expected} subscribers of {channel!r}"
        wait_until(lambda node=node: count(node, channel) == expected, description)


def first_count(node, channel):
    """The first answer that is no error."""
    return wait_until(lambda: {count(node, channel)} - {None}, "the view is whole").pop()
