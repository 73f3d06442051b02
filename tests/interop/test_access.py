"""Users and their rights: the same ACL file gives the same answers as in Redis."""

from contextlib import ExitStack, closing

import pytest
import redis

from installed import REDIS_SERVER
from processes import HOST
from servers import start_broker, start_server
from wire import Connection

USERS = """\
user default on >secret ~* &* +@all
user news on >one >two &news.* &a?c &[xy]z &*.log &exact +@pubsub +@transaction +@connection
user careful on nopass %R~cache:* allchannels +@all -@dangerous -publish +config|get -get
user parts on >one &* +client -client|id +acl|whoami +@fast -ping +@read -script|load
user slow on >one +@slow -@admin
user scripted on >one &news.* +eval +@scripting -script|flush -script|kill +publish
user asleep off >one &* +@all
user nothing on >one
"""
# A failure must come first in its pipeline: Redis leaves out WRONGPASS behind an unsent reply.
LOGINS = [
    "PING",
    "AUTH secret",
    "AUTH wrong",
    "AUTH nobody one",
    "HELLO 3 AUTH news wrong",
    "AUTH news one",
    "AUTH news two",
    "AUTH careful any",
    "AUTH parts one",
    "AUTH slow one",
    "AUTH scripted one",
    "AUTH asleep one",
    "AUTH nothing one",
]
CHANNELS = [
    "news.1",
    "news.",
    "news",
    "news.*",
    "news.1*",
    "abc",
    "a?c",
    "xz",
    "a.log",
    "exact",
    "*",
]
SCRIPTS = [
    *(f"PUBLISH {name} x; SPUBLISH {name} x" for name in CHANNELS),
    *(f"{kind}SUBSCRIBE {name}; ECHO x" for kind in ["", "P", "S"] for name in CHANNELS),
    "PING; ECHO; NONSENSE; CLIENT NONSENSE; HELLO 4; EXEC",
    "ACL WHOAMI; ACL USERS; ACL LIST; ACL CAT nonsense; ACL CAT a b; ACL LOAD; ACL",
    "CLIENT GETNAME; CLIENT KILL USER nobody; CLIENT KILL USER asleep; CONFIG GET requirepass",
    "EVAL return(redis.pcall('publish','news.1',1)) 0; EVAL return{redis.pcall('time').err} 0",
    "EVAL return(redis.pcall('publish','other',1)) 0; SCRIPT EXISTS x; SCRIPT FLUSH",
    "PUBSUB NUMSUB other; SELECT 1; UNSUBSCRIBE other; RESET; PING",
    "MULTI; PUBLISH news.1 x; PUBLISH other x; EXEC",
    "MULTI; AUTH nothing one; PUBLISH news.1 x; EXEC; PING",
    "MULTI; AUTH news one; PUBLISH news.1 x; PUBLISH other x; EXEC",
]
OWN_COMMANDS = {b"pubsub|patterns", b"pubsub|slowest", b"pubsub|subscribers", b"pubsub|top"}
# Valkey has this one, and Redis does not.
OWN_COMMANDS |= {b"client|capa"}


@pytest.fixture
def ports(tmp_path):
    """The broker's and Redis's."""
    path = tmp_path / "users.acl"
    path.write_text(USERS)
    flags = ["--bind", HOST, "--aclfile", path]
    with start_broker(*flags) as ours, start_server(REDIS_SERVER, *flags, "--save", "") as theirs:
        yield ours, theirs


def play(port, script):
    """Ends with QUIT, so that no subscription is left for the next script to count."""
    with closing(Connection(port)) as connection:
        connection.send(request.encode().split() for request in f"{script}; QUIT".split(";"))
        return connection.input.read()


@pytest.mark.parametrize("login", LOGINS)
def test_answers_and_counters_are_those_of_redis(ports, login):
    for script in SCRIPTS:
        ours, theirs = (play(port, f"{login}; {script}") for port in ports)
        assert ours == theirs, script
    ours, theirs = (play(port, "AUTH secret; INFO stats").split() for port in ports)
    counters = {line for line in ours if line.startswith(b"acl_access_denied_")}
    assert len(counters) == 4
    assert counters <= set(theirs)


def test_each_command_has_the_categories_that_it_has_in_redis(ports):
    with ExitStack() as stack:
        ours, theirs = (stack.enter_context(closing(Connection(port))) for port in ports)
        assert ours.ask(b"AUTH", b"secret") == theirs.ask(b"AUTH", b"secret") == b"OK"

        def names(connection, *request):
            return {frame.value for frame in connection.ask(*request)}

        shared = names(ours, b"COMMAND", b"LIST") - OWN_COMMANDS
        assert names(ours, b"ACL", b"CAT") == names(theirs, b"ACL", b"CAT")
        for category in names(theirs, b"ACL", b"CAT"):
            members = names(ours, b"ACL", b"CAT", category) - OWN_COMMANDS
            assert members == names(theirs, b"ACL", b"CAT", category) & shared, category
        for name in shared:
            infos = (server.ask(b"COMMAND", b"INFO", name)[0].value for server in (ours, theirs))
            categories, expected = (set(info[6].value) for info in infos)
            assert categories == expected, name


@pytest.mark.parametrize("protocol", [2, 3])
def test_redis_py_logs_in_with_a_user_and_a_password(ports, protocol):
    def connect(password):
        return redis.Redis(HOST, ports[0], username="news", password=password, protocol=protocol)

    with connect("one") as client, client.pubsub() as subscriber:
        subscriber.subscribe("news.1")
        assert subscriber.get_message(timeout=None)["type"] == "subscribe"
        assert client.publish("news.1", "hello") == 1
        assert subscriber.get_message(timeout=None)["data"] == b"hello"
        with pytest.raises(redis.exceptions.NoPermissionError):
            client.publish("other", "hello")
    with connect("wrong") as client, pytest.raises(redis.AuthenticationError):
        client.ping()
