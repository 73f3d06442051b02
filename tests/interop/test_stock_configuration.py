import redis

from installed import DEBIAN_REDIS_CONF
from processes import HOST
from servers import start_broker
from subscribers import messages, receive, subscribed


def test_debians_redis_conf_starts_the_broker(tmp_path):
    logfile, pidfile = tmp_path / "log", tmp_path / "pid"
    paths = "--logfile", logfile, "--pidfile", pidfile, "--dir", tmp_path
    with (
        start_broker(DEBIAN_REDIS_CONF, *paths, "--daemonize", "no") as port,
        redis.Redis(HOST, port) as client,
        subscribed(client, b"news") as subscriber,
    ):
        assert client.publish("news", "configured") == 1
        assert receive(subscriber, 1) == messages(b"news", [b"configured"])
        assert client.config_get("bind") == {"bind": "127.0.0.1 -::1"}
        assert int(pidfile.read_text()) == client.info("server")["process_id"]
        assert str(port) in logfile.read_text()
