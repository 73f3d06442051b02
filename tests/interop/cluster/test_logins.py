"""Credentials and TLS towards NATS."""

import os
import subprocess

import pytest
import redis

from cluster.checks import check_crossing
from cluster.nkeys import write_credentials
from cluster.programs import wait_until_joined
from processes import HOST, PATIENCE_SECONDS
from test_tls import issue, self_sign

SECRET = "hunter2"
VERBOSE = ["--loglevel", "debug"]


def check_discretion(node, secret=SECRET):
    with pytest.raises(redis.ResponseError) as refusal:
        node.client.config_set("nats-url", f"nats://user:{secret}@{HOST}")
    shown = [node.log(), refusal.value, node.client.config_get("*"), node.client.info("everything")]
    assert secret not in str(shown)


def check_refusal(node, reason):
    node.wait_for_line(reason)
    assert node.link("state") == "down"
    check_discretion(node)


@pytest.mark.parametrize(
    ("settings", "login"),
    [
        (f'user: "no de", password: "{SECRET}@/,"', f"no%20de:{SECRET}%40%2F%2C"),
        (f"token: {SECRET}", SECRET),
    ],
    ids=["password", "token"],
)
def test_a_login_in_the_url(lab, settings, login):
    nats = lab.nats(f"authorization {{ {settings} }}")
    nodes = lab.nodes(2, f"nats://{login}@{nats.address}", *VERBOSE)
    check_crossing(*nodes)
    check_discretion(nodes[0])
    assert nodes[0].client.config_get("nats-url") == {"nats-url": f"nats://{nats.address}"}
    check_refusal(lab.node(f"nats://{login}x@{nats.address}", *VERBOSE), "authorization violation")


def test_a_credentials_file(lab):
    path = lab.folder / "node.creds"
    settings, seed = write_credentials(path)
    nodes = lab.nodes(2, lab.nats(settings).address, "--nats-credentials-file", path, *VERBOSE)
    check_crossing(*nodes)
    check_discretion(nodes[0], seed)


def test_the_credentials_file_is_read_again_on_reconnecting(lab):
    path = lab.folder / "node.creds"
    nats = lab.nats(write_credentials(path)[0])
    nodes = lab.nodes(2, nats.address, "--nats-credentials-file", path)

    def restart_after(change):
        nats.kill()
        for node in nodes:
            node.wait_for(state="down")
        change()
        nats.start()
        wait_until_joined(nodes)

    restart_after(lambda: nats.configure(write_credentials(path)[0]))
    restart_after(path.unlink)
    check_crossing(*nodes)


def test_tls_with_a_client_certificate(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    self_sign("ca")
    self_sign("stranger")
    issue("server", f"subjectAltName=IP:{HOST}")
    issue("client", "extendedKeyUsage=clientAuth")
    files = 'cert_file: "server.crt", key_file: "server.key", ca_file: "ca.crt"'
    url = "tls://" + lab.nats(f"tls {{ {files}, verify: true }}").address
    identity = ["--nats-cert-file", "client.crt", "--nats-key-file", "client.key"]

    check_crossing(*lab.nodes(2, url, "--nats-ca-cert-file", "ca.crt", *identity))
    check_refusal(lab.node(url, "--nats-ca-cert-file", "ca.crt"), "cannot connect to NATS")
    check_refusal(lab.node(url, "--nats-ca-cert-file", "stranger.crt", *identity), "cannot connect")


def test_a_node_with_an_authority_never_speaks_in_the_clear(lab, nats, monkeypatch):
    monkeypatch.chdir(lab.folder)
    self_sign("ca")
    check_refusal(lab.node(nats.address, "--nats-ca-cert-file", "ca.crt"), "cannot connect to NATS")


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--nats-url", f"http://user:{SECRET}@{HOST}"], "must be like nats://"),
        (["--nats-url", f"nats://user:{SECRET}@{HOST}:port"], "must be like nats://"),
        (["--cluster-name", "a.b"], "1 to 64 letters"),
        (["--nats-domain", "a.>"], "1 to 64 letters"),
        (["--nats-ca-cert-file", "missing"], "cannot read"),
        (["--nats-cert-file", "secret"], "go together"),
        (["--nats-credentials-file", "secret"], "cannot use"),
    ],
)
def test_settings_that_cannot_work_stop_the_start(lab, flags, reason):
    (lab.folder / "secret").write_text(SECRET)
    command = [os.environ["CORECAST_BINARY"], "--nats-url", HOST, *flags]
    result = subprocess.run(command, cwd=lab.folder, capture_output=True, timeout=PATIENCE_SECONDS)
    output = (result.stdout + result.stderr).decode()
    assert result.returncode == 1
    assert reason in output
    assert SECRET not in output
