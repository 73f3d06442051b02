import csv
import re
from contextlib import contextmanager
from subprocess import PIPE

import pytest

from installed import REDIS_BENCHMARK, REDIS_CLI
from processes import HOST, output_of, running
from subscribers import messages, receive, subscribed
from wire import encode


def against(port, tool):
    return tool, "-h", HOST, "-p", port


@contextmanager
def redis_cli_lines(port, *arguments):
    # Into a pipe, redis-cli would hold its lines back.
    command = "stdbuf", "--output=L", *against(port, REDIS_CLI), *arguments
    with running(*command, stdout=PIPE, text=True) as process:
        yield (line.strip() for line in process.stdout)


@pytest.mark.parametrize("protocol", ["-2", "-3"], ids=["resp2", "resp3"])
def test_redis_cli_prints_what_another_publishes(port, protocol):
    with redis_cli_lines(port, protocol, "--csv", "subscribe", "news") as lines:
        assert next(lines) == '"subscribe","news",1'
        assert output_of(*against(port, REDIS_CLI), protocol, "publish", "news", "a b") == "1\n"
        assert next(lines) == '"message","news","a b"'


def test_redis_cli_stat_shows_true_figures(port, client):
    with subscribed(client, b"news"), redis_cli_lines(port, "--stat", "-i", "0.1") as lines:
        # Columns: keys, memory, clients, blocked, requests (and their growth), connections.
        row = re.compile(r"0 +[\d.]+[BKMG] +(\d+) +0 +(\d+) \(\+\d+\) +(\d+)")
        rows = (line for line in lines if not line.startswith(("-", "keys")))
        first, second = next(rows), next(rows)
    assert row.fullmatch(first), first
    clients, requests, connections = map(int, row.fullmatch(first).groups())
    assert clients == 2
    assert connections >= clients
    assert int(row.fullmatch(second)[2]) > requests


def test_redis_cli_pipe_delivers_in_order(port, client):
    payloads = [b"%d" % number for number in range(5000)]
    requests = b"".join(encode([b"PUBLISH", b"news", payload]) for payload in payloads)
    with subscribed(client, b"news") as subscriber:
        report = output_of(*against(port, REDIS_CLI), "--pipe", stdin=requests)
        assert f"errors: 0, replies: {len(payloads)}" in report
        assert receive(subscriber, len(payloads)) == messages(b"news", payloads)


@pytest.mark.parametrize("depth", [1, 10], ids=["lockstep", "pipelined"])
def test_redis_benchmark_delivers_every_publish(port, client, depth):
    count = 2000
    load = "-n", count, "-c", 8, "-P", depth, "--csv", "PUBLISH", "news", "load"
    with subscribed(client, b"news") as subscriber:
        [result] = csv.DictReader(output_of(*against(port, REDIS_BENCHMARK), *load).splitlines())
        assert float(result["rps"]) > 0
        client.publish("news", "end")
        assert receive(subscriber, count + 1) == messages(b"news", [b"load"] * count + [b"end"])
