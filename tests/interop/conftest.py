"""Each test gets servers of its own, so counts and counters start from nothing."""

import signal

import pytest
import redis

from processes import HOST
from servers import start_broker

# Unwinds as Ctrl-C does, so that the programs under test are ended too.
for ending in (signal.SIGTERM, signal.SIGHUP):
    signal.signal(ending, signal.default_int_handler)


@pytest.fixture
def port():
    with start_broker("--bind", HOST) as port:
        yield port


@pytest.fixture
def cluster_port():
    with start_broker("--bind", HOST, "--cluster-enabled", "yes") as port:
        yield port


@pytest.fixture
def client(port):
    with redis.Redis(HOST, port) as client:
        yield client
