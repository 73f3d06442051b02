"""Connection options and diagnostic commands, as redis-py parses them from Redis and from us."""

import pytest
import redis

from processes import HOST, PATIENCE_SECONDS
from servers import start_redis

REQUESTS = """
CLIENT TRACKINGINFO; CLIENT GETREDIR; CLIENT CACHING YES; CLIENT TRACKING maybe
CLIENT TRACKING ON PREFIX a; CLIENT TRACKING ON OPTIN OPTOUT; CLIENT TRACKING ON BCAST OPTIN
CLIENT TRACKING ON REDIRECT 0; CLIENT TRACKING ON REDIRECT x; CLIENT TRACKING ON PREFIX
CLIENT TRACKING ON OPTIN NOLOOP; CLIENT GETREDIR; CLIENT CACHING NO; CLIENT CACHING maybe
CLIENT CACHING YES; CLIENT TRACKINGINFO; PING; CLIENT TRACKINGINFO
CLIENT TRACKING ON OPTOUT; CLIENT TRACKING ON BCAST; CLIENT TRACKING OFF
CLIENT TRACKING ON OPTOUT; CLIENT CACHING YES; CLIENT CACHING NO; CLIENT TRACKINGINFO
CLIENT TRACKING OFF; CLIENT TRACKING ON BCAST; CLIENT TRACKINGINFO; CLIENT TRACKING OFF
CLIENT TRACKING ON BCAST PREFIX b; CLIENT TRACKING ON BCAST PREFIX a; CLIENT TRACKINGINFO
CLIENT NO-TOUCH ON; CLIENT NO-TOUCH maybe; CLIENT NO-EVICT ON; CLIENT NO-EVICT maybe
DBSIZE; DBSIZE 1; LATENCY LATEST; LATENCY HISTORY command; LATENCY RESET
SLOWLOG GET 0; SLOWLOG GET -2; SLOWLOG GET x; SLOWLOG GET 1 2; SLOWLOG RESET
ACL LOG; ACL LOG x; ACL LOG -1; ACL LOG 1 2; ACL LOG RESET
CONFIG GET slowlog-max-len; CONFIG GET slowlog-log-slower-than; CONFIG GET acllog-max-len
"""


def answers(client):
    for request in REQUESTS.strip().replace("\n", ";").split(";"):
        try:
            yield request, client.execute_command(*request.split())
        except redis.ResponseError as error:
            yield request, str(error)


def monitored(client):
    with client.monitor() as monitor:
        client.publish("news", 'it\'s "quoted"\n')
        commands = (line["command"] for line in monitor.listen())
        return [next(command for command in commands if command.startswith("PUBLISH"))]


def slow_commands(client):
    client.config_set("slowlog-log-slower-than", 0)
    client.echo("x" * 200)
    return [entry["command"] for entry in client.slowlog_get(1)]


def failed_logins(client):
    for _ in range(2):
        with pytest.raises(redis.AuthenticationError):
            client.auth("wrong", "nobody")
    for entry in client.acl_log():
        yield list(entry), entry["count"], entry["reason"], entry["object"], entry["username"]


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("observe", [answers, monitored, slow_commands, failed_logins])
def test_redis_py_sees_what_it_sees_on_redis(port, tmp_path, protocol, observe):
    def seen_at(port):
        options = {"protocol": protocol, "socket_timeout": PATIENCE_SECONDS, "retry": None}
        with redis.Redis(HOST, port, **options) as client:
            return list(observe(client))

    with start_redis(tmp_path) as redis_port:
        expected = seen_at(redis_port)
    assert expected
    assert seen_at(port) == expected
