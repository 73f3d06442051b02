"""Starts the broker and the reference Redis. pytest shows their logs when a test fails."""

import os
from contextlib import contextmanager

from installed import REDIS_SERVER
from processes import HOST, free_port, serving

SHARDS = 4


@contextmanager
def start_server(*command):
    """Gives the port on which the server listens."""
    port = free_port()
    with serving(port, *command, "--port", port):
        yield port


def start_broker(*arguments):
    return start_server(os.environ["CORECAST_BINARY"], *arguments, "--shards", SHARDS)


def start_redis(folder):
    return start_server(REDIS_SERVER, "--bind", HOST, "--dir", folder, "--save", "")
