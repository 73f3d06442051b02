"""Each test gets servers of its own, so counts and counters start from nothing."""

import signal
from contextlib import ExitStack

import pytest
import redis

from cluster.lab import Lab
from cluster.network import new_namespace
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


@pytest.fixture
def lab(tmp_path):
    """Moves the test into a network namespace of its own, where a node can meet no stranger."""
    with new_namespace(), ExitStack() as stack:
        yield Lab(tmp_path, stack)


@pytest.fixture
def nats(lab):
    return lab.nats()
