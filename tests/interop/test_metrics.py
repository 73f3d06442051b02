"""The metrics, the dashboard and the alerts, as Prometheus's own programs see them."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest
import redis

from cluster.programs import SEGMENTS_SUBJECT
from installed import HERE, PROMETHEUS, PROMTOOL
from processes import HOST, PATIENCE_SECONDS, free_port, output_of, serving, wait_until
from subscribers import receive, subscribed

ALERTS = HERE.parents[1] / "deploy/prometheus-alerts.yml"
DASHBOARD = HERE.parents[1] / "deploy/grafana-dashboard.json"


def get(port, path):
    with closing(HTTPConnection(HOST, port, timeout=PATIENCE_SECONDS)) as web:
        web.request("GET", path)
        response = web.getresponse()
        return response.status, response.read()


def query(prometheus_port, expression):
    status, body = get(prometheus_port, "/api/v1/query?" + urlencode({"query": expression}))
    assert status == 200, (expression, body)
    return json.loads(body)["data"]["result"]


def alerts(prometheus_port):
    return {alert["metric"]["alertname"] for alert in query(prometheus_port, "ALERTS")}


@pytest.fixture
def metrics_port(lab):
    return free_port()


@pytest.fixture
def port(lab, nats, metrics_port):
    """Of a broker with a link, which has every metric."""
    (node,) = lab.nodes(1, nats.address, "--metrics-port", metrics_port)
    return node.port


@pytest.fixture
def prometheus_port(port, metrics_port, tmp_path):
    """A Prometheus that has scraped the broker twice, and so knows rates."""
    job = {"job_name": "corecast", "static_configs": [{"targets": [f"{HOST}:{metrics_port}"]}]}
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "scrape_configs": [job],
        "rule_files": [str(ALERTS)],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
    web_port = free_port()
    flags = [
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={HOST}:{web_port}",
    ]
    with serving(web_port, PROMETHEUS, *flags):
        wait_until(lambda: get(web_port, "/-/ready")[0] == 200, "Prometheus is ready")
        twice = "count_over_time(corecast_build_info[1m]) >= 2"
        wait_until(lambda: query(web_port, twice), "Prometheus has scraped twice")
        yield web_port


def test_promtool_finds_no_fault_in_the_metrics(port, metrics_port):
    status, page = get(metrics_port, "/metrics")
    assert status == 200
    assert b"corecast_transit_seconds_bucket" in page
    assert output_of(PROMTOOL, "check", "metrics", stdin=page) == ""


def test_promtool_finds_no_fault_in_the_alerts():
    assert "SUCCESS" in output_of(PROMTOOL, "check", "rules", "--lint-fatal", ALERTS)


def test_every_query_of_the_dashboard_returns_data(prometheus_port, metrics_port, client):
    with subscribed(client, b"news") as subscriber:
        client.publish("news", "timed")
        receive(subscriber, 1)
    delivered = "corecast_transit_seconds_count == 1"
    wait_until(lambda: query(prometheus_port, delivered), "Prometheus has seen the delivery")

    panels = json.loads(DASHBOARD.read_text())["panels"]
    expressions = [target["expr"] for panel in panels for target in panel["targets"]]
    assert expressions
    for expression in expressions:
        filled = expression.replace("$instance", f"{HOST}:{metrics_port}")
        result = query(prometheus_port, filled.replace("$__rate_interval", "1m"))
        assert result, expression
        assert all(series["value"][1] != "NaN" for series in result), expression


def test_a_full_broker_raises_the_alerts_on_connections_and_no_other(prometheus_port, port, client):
    assert alerts(prometheus_port) == set()
    client.config_set("maxclients", 1)
    with redis.Redis(HOST, port, retry=None) as surplus, pytest.raises(redis.ConnectionError):
        surplus.ping()
    expected = {"CorecastConnectionsNearLimit", "CorecastRejectingConnections"}
    wait_until(lambda: alerts(prometheus_port) == expected, f"the alerts are {expected}")


def test_a_gap_and_a_lost_link_raise_their_alerts(prometheus_port, nats):
    nats.insist(SEGMENTS_SUBJECT, b"unreadable")
    wait_until(lambda: "CorecastLinkGap" in alerts(prometheus_port), "the gap shows")
    nats.kill()
    expected = {"CorecastLinkGap", "CorecastLinkDown"}
    wait_until(lambda: alerts(prometheus_port) == expected, f"the alerts are {expected}")
