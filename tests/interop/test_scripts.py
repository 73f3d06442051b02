"""Laravel's broadcasts arrive, and scripts get the answers that they get from Redis."""

import json
from contextlib import ExitStack, closing

import pytest

from installed import HERE, PHP, REDIS_SERVER
from processes import HOST, output_of
from servers import start_server
from wire import Connection

SCRIPTS = [
    "",
    "return {KEYS, ARGV, unpack(ARGV)}",
    "return {1, -2.9, 2^40, 'a\\0b', true, false, {}, {{3}}, nil, 4}",
    "return false",
    "return {name = 1, print = function() end}",
    "return {{ok = 'a\\r\\nb'}, {err = 'MY a\\r\\nb'}, {ok = 1}}",
    "return redis.status_reply('FINE')",
    "return redis.error_reply('MY fault')",
    "return {redis.error_reply('fault'), redis.error_reply('-MY fault')}",
    "return redis.sha1hex(ARGV[1])",
    "redis.log(redis.LOG_DEBUG, 'a', 1) return redis.replicate_commands()",
    "return {redis.call('ping'), redis.call('PING', 1.5), redis.call('echo', 10)}",
    "return {redis.call('publish', 'a', 1), redis.call('spublish', 'a', 1)}",
    "return {redis.call('pubsub', 'numsub', 'a'), redis.call('pubsub', 'channels')}",
    "return {#redis.call('time'), type(redis.call('info')), redis.call('pubsub', 'numpat')}",
    "return {redis.pcall(), redis.pcall('nonsense'), redis.pcall('echo', {})}",
    "return {redis.pcall('publish', 'a'), redis.pcall('multi'), redis.pcall('ping', 1, 2)}",
    "return {pcall(redis.call, 'nonsense')}",
    "return {pcall(redis.call, 'echo', 'a')}",
    "return type(select(2, pcall(cjson.decode, '{')))",
    "return {cjson.encode({1, 2.5, 'a\"', {b = true}, {}, cjson.null})}",
    'local v = cjson.decode(\'{"a": [1, null, "x"]}\') return {v.a, v.a[2] == cjson.null}',
    "local t = {3, 1, 2} table.sort(t) return {table.concat(t, ','), ('a.b'):gsub('%.', '-')}",
    "return {string.format('%s %d', 1.5, 2), ('a=1'):match('(%a)=(%d)'), math.floor(2.5)}",
]
DIGEST = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"
REQUESTS = [
    *(["EVAL", script, "1", "key", "one", "two"] for script in SCRIPTS),
    *(["EVAL", "return 1", count] for count in ["-1", "1", "x"]),
    ["EVAL_RO", "return {redis.pcall('publish', 'a', 1), redis.call('ping')}", "0"],
    ["EVALSHA", DIGEST, "0"],
    ["EVALSHA", "short", "0"],
    ["SCRIPT", "LOAD", "return 1"],
    ["EVALSHA_RO", DIGEST.upper(), "0"],
    ["SCRIPT", "EXISTS", DIGEST, "short"],
    ["SCRIPT", "FLUSH", "nonsense"],
    ["SCRIPT", "FLUSH", "ASYNC"],
    ["SCRIPT", "EXISTS", DIGEST],
]
# The wording of these errors is the interpreter's, or ends with a line number in Redis.
FAILING = [
    "return +",
    "error('mine')",
    "error({err = 'MY fault'})",
    "return unknown",
    "redis.call('nonsense')",
    "cjson.decode('{')",
]


@pytest.mark.parametrize("protocol", [b"2", b"3"])
def test_answers_are_those_of_redis(port, protocol):
    with ExitStack() as stack:
        reference = stack.enter_context(start_server(REDIS_SERVER, "--bind", HOST, "--save", ""))
        servers = [stack.enter_context(closing(Connection(it))) for it in (port, reference)]

        def replies(*request):
            for server in servers:
                server.send([[word.encode() for word in request]])
            return [server.read() for server in servers]

        replies("HELLO", protocol.decode())
        for request in REQUESTS:
            ours, theirs = replies(*request)
            assert ours == theirs, request
        for script in FAILING:
            ours, theirs = ((it.kind, it.value.split()[0]) for it in replies("EVAL", script, "0"))
            assert ours == theirs, script


def test_laravel_broadcasts_to_each_channel(port):
    channels = [b"app:orders", b"app:private-user.7"]
    with closing(Connection(port)) as subscriber:
        subscriber.ask(b"PSUBSCRIBE", b"app:*")
        assert output_of(PHP, HERE / "php/laravel.php", HOST, port) == "sent\n"
        for expected in channels:
            _, _, channel, payload = (frame.value for frame in subscriber.read().value)
            assert channel == expected
            event = {"event": "OrderShipped", "data": {"id": 7}, "socket": None}
            assert json.loads(payload) == event
