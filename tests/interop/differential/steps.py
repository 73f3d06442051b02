"""Makes the random steps. A step is what one client sends in one write.

Every step leaves its connection outside MULTI and with replies on, so a PING can mark its end.
"""

import random
from typing import NamedTuple

CLIENTS = ["ann", "bob", "cat", "dan", "eve"]
CHANNELS = ["a", "b", "ab", "abc", "news.1", "news.2", "", "*", "\xff\r\n"]
PATTERNS = ["*", "a*", "?", "a?c", "*b*", "news.[0-1]", "[^a]*", "\\*", "[ab", "ab", ""]
NAMES = ["worker", "web-1", "", "two words"]
MISTAKES = [
    "AUTH secret",
    "CLIENT",
    "CLIENT GETNAME extra",
    "CLIENT KILL ID none",
    "CLIENT KILL TYPE none",
    "CLIENT KILL 127.0.0.1:1",
    "CLIENT LIST ID none",
    "CLIENT LIST TYPE none",
    "CLIENT NONE",
    "CLIENT SETINFO none 1",
    "CLUSTER INFO",
    "HELLO 4",
    "NONE a b",
    "PING a b",
    "PUBLISH a",
    "PUBSUB NONE",
    "SELECT 16",
    "SELECT x",
    "SUBSCRIBE",
]


class Fact(NamedTuple):
    """An argument that each server fills in: a client's `id` or `address`."""

    client: str
    name: str


class Step(NamedTuple):
    client: str
    requests: list


def to_bytes(word):
    return word.encode("latin-1")


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.publishes = 0

    def step(self):
        weights = {
            self.pipeline: 12,
            self.transaction: 4,
            self.muted: 2,
            self.change_of_state: 3,
            self.own_id: 0.3,
            self.disconnection: 0.5,
        }
        return Step(self.pick(CLIENTS), self.one_of(weights))

    def one_of(self, weights):
        [make] = self.random.choices(list(weights), list(weights.values()))
        return make()

    def some(self, choices, least):
        return self.random.choices(choices, k=self.random.randint(least, 3))

    def pipeline(self, may_subscribe=True):
        weights = {
            self.publish: 8,
            self.subscription: 4 * may_subscribe,
            self.pubsub_query: 3,
            self.client_command: 3,
            self.connection_command: 1,
            lambda: self.pick(MISTAKES).split(): 1,
        }
        return [self.one_of(weights) for _ in range(self.random.randint(1, 5))]

    def transaction(self):
        ending = self.pick([["EXEC"]] * 8 + [["DISCARD"], ["RESET"]])
        nested = [["MULTI"]] if self.random.random() < 0.1 else []
        # Unlike Redis, the broker refuses CLIENT KILL in a transaction.
        body = [words for words in self.pipeline() if words[:2] != ["CLIENT", "KILL"]]
        return [["MULTI"], *body, *nested, ending]

    def muted(self):
        # A muted RESP2 client that subscribed would be refused its CLIENT REPLY ON.
        in_resp3 = self.pick([True, False])
        mode = self.pick(["OFF", "SKIP"])
        hello = [["HELLO", "3"]] if in_resp3 else []
        body = self.pipeline(may_subscribe=in_resp3)
        return [*hello, ["CLIENT", "REPLY", mode], *body, ["CLIENT", "REPLY", "ON"]]

    def change_of_state(self):
        return self.pick(
            [
                [["HELLO"]],
                [["HELLO", "2"]],
                [["HELLO", "3"]],
                [["HELLO", "3", "SETNAME", self.pick(NAMES)]],
                [["RESET"]],
                [["RESET"], ["HELLO", "3"]],
                [[self.pick(["EXEC", "DISCARD"])]],
                [[self.pick(["UNSUBSCRIBE", "PUNSUBSCRIBE", "SUNSUBSCRIBE"])]],
                [["UNSUBSCRIBE"], ["PUNSUBSCRIBE"], ["SUNSUBSCRIBE"]],
            ]
        )

    def own_id(self):
        return [["CLIENT", "ID"]]

    def disconnection(self):
        victim = self.pick(CLIENTS)
        target = self.pick(
            [
                [Fact(victim, "address")],
                ["ADDR", Fact(victim, "address")],
                ["ID", Fact(victim, "id"), "SKIPME", self.pick(["yes", "no"])],
                ["TYPE", self.pick(["pubsub", "normal", "master"])],
                ["TYPE", "pubsub", "ID", Fact(victim, "id")],
            ]
        )
        return [self.pick([["QUIT"]] + [["CLIENT", "KILL", *target]] * 4)]

    def publish(self):
        # A payload of its own tells which deliveries one publish caused.
        self.publishes += 1
        command = self.pick(["PUBLISH", "publish", "SPUBLISH"])
        return [command, self.pick(CHANNELS), f"message {self.publishes}"]

    def subscription(self):
        prefix, names = self.pick([("", CHANNELS), ("P", PATTERNS), ("S", CHANNELS)])
        return [prefix + self.pick(["SUBSCRIBE", "SUBSCRIBE", "UNSUBSCRIBE"]), *self.some(names, 1)]

    def pubsub_query(self):
        prefix = self.pick(["", "SHARD"])
        queries = [
            [prefix + "NUMSUB", *self.some(CHANNELS, 0)],
            [prefix + "CHANNELS"],
            [prefix + "CHANNELS", self.pick(PATTERNS)],
            ["NUMPAT"],
        ]
        return ["PUBSUB", *self.pick(queries)]

    def client_command(self):
        subcommands = [
            ["GETNAME"],
            ["SETNAME", self.pick(NAMES)],
            ["SETINFO", self.pick(["LIB-NAME", "lib-ver"]), self.pick(NAMES)],
            ["INFO"],
            ["LIST"],
            ["LIST", "TYPE", self.pick(["normal", "pubsub", "replica"])],
            # Redis lists a client once for each time that it is named; corecast only once.
            ["LIST", "ID", *(Fact(client, "id") for client in sorted(set(self.some(CLIENTS, 1))))],
        ]
        return ["CLIENT", *self.pick(subcommands)]

    def connection_command(self):
        text = self.pick(CHANNELS)
        return self.pick([["PING"], ["PING", text], ["ECHO", text], ["SELECT", self.pick("07")]])
