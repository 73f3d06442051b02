from contextlib import closing
from http.client import HTTPConnection

from installed import EXPORTER
from processes import HOST, PATIENCE_SECONDS, free_port, serving
from subscribers import messages, receive, subscribed


def scrape(broker_port):
    web_port = free_port()
    flags = f"-redis.addr=redis://{HOST}:{broker_port}", f"-web.listen-address={HOST}:{web_port}"
    with (
        serving(web_port, EXPORTER, *flags),
        closing(HTTPConnection(HOST, web_port, timeout=PATIENCE_SECONDS)) as web,
    ):
        web.request("GET", "/metrics")
        lines = web.getresponse().read().decode().splitlines()
    samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in samples}


def test_the_exporter_reports_true_figures(port, client):
    client.config_set("slowlog-log-slower-than", -1)
    client.slowlog_reset()
    with subscribed(client, b"news") as subscriber:
        subscriber.psubscribe("a*", "b*")
        receive(subscriber, 2)
        for _ in range(7):
            client.publish("news", "counted")
        assert receive(subscriber, 7) == messages(b"news", [b"counted"] * 7)
        metrics = scrape(port)

    expected = {
        "redis_up": 1,
        'redis_exporter_last_scrape_error{err=""}': 0,
        # The publisher, the subscriber and the exporter.
        "redis_connected_clients": 3,
        "redis_connected_slaves": 0,
        "redis_pubsub_channels": 1,
        "redis_slowlog_length": 0,
        "redis_pubsub_patterns": 2,
        'redis_commands_total{cmd="publish"}': 7,
        'redis_commands_total{cmd="subscribe"}': 1,
    }
    assert {name: metrics.get(name) for name in expected} == expected
    for name in [
        "redis_commands_processed_total",
        "redis_connections_received_total",
        "redis_mem_fragmentation_ratio",
        "redis_memory_used_bytes",
        "redis_memory_used_rss_bytes",
        "redis_net_input_bytes_total",
        "redis_net_output_bytes_total",
    ]:
        assert metrics[name] > 0, name
    assert any(name.startswith("redis_instance_info") and '"master"' in name for name in metrics)
