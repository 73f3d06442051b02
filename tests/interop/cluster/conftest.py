"""Nodes that share one NATS server."""

import pytest


@pytest.fixture
def pair(lab, nats):
    return lab.nodes(2, nats.address)


@pytest.fixture
def trio(lab, nats):
    return lab.nodes(3, nats.address)
