"""OpenSSL's clients, with certificates made the way that Redis's documentation makes them."""

import socket
import subprocess
from contextlib import contextmanager

import pytest
import redis

from haproxy import PROXY_HOST, haproxy
from installed import REDIS_CLI
from processes import HOST, PATIENCE_SECONDS, free_port, output_of, wait_until
from servers import start_broker
from subscribers import messages, receive, subscribed


@pytest.fixture(autouse=True)
def authority(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    self_sign("ca")
    issue("server", f"subjectAltName=IP:{HOST}")
    issue("client", "extendedKeyUsage=clientAuth")


def openssl(arguments):
    subprocess.run(["openssl", *arguments.split()], check=True, capture_output=True)


def self_sign(name):
    key = f"-newkey rsa:2048 -nodes -keyout {name}.key"
    openssl(f"req -x509 {key} -subj /CN={name} -out {name}.crt")


def issue(name, extension, make_key="genrsa -out {} 2048"):
    openssl(make_key.format(f"{name}.key"))
    openssl(f"req -new -key {name}.key -subj /CN={name} -out request")
    with open("extensions", "w") as file:
        print(extension, file=file)
    signer = "-CA ca.crt -CAkey ca.key -CAcreateserial"
    openssl(f"x509 -req -in request {signer} -extfile extensions -out {name}.crt")


@contextmanager
def tls_broker(*flags):
    """Gives the TLS port."""
    port = free_port()
    files = "--tls-cert-file server.crt --tls-key-file server.key --tls-ca-cert-file ca.crt"
    with start_broker("--bind", HOST, "--tls-port", port, *files.split(), *flags) as plain_port:
        # The answer comes only once every port is open.
        with socket.create_connection((HOST, plain_port), PATIENCE_SECONDS) as client:
            client.sendall(b"QUIT\r\n")
            assert client.recv(1) == b"+"
        yield port


def redis_cli(port, identity="client"):
    files = f"--cacert ca.crt --cert {identity}.crt --key {identity}.key"
    return REDIS_CLI, "-h", HOST, "-p", str(port), "--tls", *files.split()


def redis_py(port, identity="client", **options):
    files = {"ssl_certfile": f"{identity}.crt", "ssl_keyfile": f"{identity}.key"}
    shown = files if identity else {}
    return redis.Redis(HOST, port, ssl=True, ssl_ca_certs="ca.crt", retry=None, **shown, **options)


@pytest.mark.parametrize("version", ["TLSv1.2", "TLSv1.3"])
@pytest.mark.parametrize("protocol", [2, 3], ids=["resp2", "resp3"])
def test_redis_py_hears_itself_and_redis_cli(version, protocol):
    large = bytes(range(256)) * 4096
    with (
        tls_broker("--tls-protocols", version) as port,
        redis_py(port, protocol=protocol) as client,
        subscribed(client, b"news") as subscriber,
    ):
        assert output_of(*redis_cli(port), f"-{protocol}", "publish", "news", "a b") == "1\n"
        assert client.publish("news", large) == 1
        assert receive(subscriber, 2) == messages(b"news", [b"a b", large])


@pytest.mark.parametrize("protocol", [2, 3], ids=["resp2", "resp3"])
@pytest.mark.parametrize(
    ("user", "flags"),
    [
        ("default", "--requirepass hunter2"),
        ("app", "--user default off --user app on >hunter2 &news +@pubsub +@connection"),
    ],
    ids=["requirepass", "user"],
)
def test_clients_need_both_a_password_and_a_certificate(user, flags, protocol):
    login = {"username": user, "password": "hunter2", "protocol": protocol}
    with (
        tls_broker(*flags.split()) as port,
        redis_py(port, **login) as client,
        subscribed(client, b"news") as subscriber,
    ):
        assert "NOAUTH" in output_of(*redis_cli(port), "publish", "news", "no password")
        with pytest.raises(redis.AuthenticationError):
            redis_py(port, **login | {"password": "wrong"}).publish("news", "wrong password")
        with pytest.raises(redis.ConnectionError):
            redis_py(port, identity=None, **login).publish("news", "no certificate")

        logged_in = *redis_cli(port), f"-{protocol}", "--user", user, "--pass", "hunter2"
        assert output_of(*logged_in, "--no-auth-warning", "publish", "news", "cli") == "1\n"
        assert client.publish("news", "py") == 1
        assert receive(subscriber, 2) == messages(b"news", [b"cli", b"py"])


@pytest.mark.parametrize(
    "make_key",
    [
        pytest.param("genrsa -traditional -out {} 2048", id="pkcs1"),
        pytest.param("ecparam -genkey -name prime256v1 -out {}", id="sec1"),
        pytest.param("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384 -out {}", id="p384"),
        pytest.param("genpkey -algorithm ed25519 -out {}", id="ed25519"),
    ],
)
def test_each_kind_of_key_serves_with_or_without_extensions(make_key):
    for extension in ["", "extendedKeyUsage=serverAuth"]:
        issue("server", extension, make_key)
        with tls_broker() as port:
            assert output_of(*redis_cli(port), "ping") == "PONG\n"


def test_the_log_says_why_an_authority_cannot_be_a_client(tmp_path):
    log = tmp_path / "log"
    with tls_broker("--logfile", log) as port:
        ping = subprocess.run([*redis_cli(port, "ca"), "ping"], capture_output=True, check=False)
        assert b"PONG" not in ping.stdout
        wait_until(lambda: "CA:FALSE" in log.read_text(), "the log gives the cure")


@pytest.mark.parametrize("option", ["send-proxy", "send-proxy-v2"])
def test_the_proxy_header_comes_before_tls(tmp_path, option):
    with (
        tls_broker("--proxy-protocol-from", PROXY_HOST) as port,
        haproxy(tmp_path, port, option) as front,
        redis_py(front) as client,
    ):
        assert client.client_info()["addr"].startswith(f"{HOST}:")


def test_a_sentinel_client_with_tls_is_sent_to_the_tls_port():
    sentinel_port = free_port()
    with (
        tls_broker("--sentinel-tls-port", sentinel_port) as port,
        redis_py(sentinel_port) as client,
    ):
        assert client.sentinel_masters()["mymaster"]["port"] == port
