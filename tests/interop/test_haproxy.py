import pytest
import redis

from haproxy import PROXY_HOST, haproxy
from processes import HOST
from servers import start_broker
from subscribers import messages, receive, subscribed


@pytest.mark.parametrize("option", ["send-proxy", "send-proxy-v2"])
def test_the_broker_sees_the_client_behind_haproxy(tmp_path, option):
    with (
        start_broker("--bind", HOST, "--proxy-protocol-from", PROXY_HOST) as port,
        haproxy(tmp_path, port, option) as front,
        redis.Redis(HOST, port) as direct,
        redis.Redis(HOST, front) as proxied,
        subscribed(proxied, b"news") as subscriber,
    ):
        assert direct.publish("news", "through") == 1
        assert receive(subscriber, 1) == messages(b"news", [b"through"])
        [seen] = direct.client_list("pubsub")
        assert seen["addr"] == f"{HOST}:{subscriber.connection._sock.getsockname()[1]}"
