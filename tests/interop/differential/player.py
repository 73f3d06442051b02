"""Plays steps to one server, over one connection for each client."""

from differential.normalize import normalize
from differential.steps import CLIENTS, Fact, to_bytes
from processes import wait_until
from wire import Connection, Frame

END_MARK = Frame(b"$", b"end of step")
ENDINGS = [END_MARK, Frame(b"*", [Frame(b"$", b"pong"), END_MARK])]


class Player:
    def __init__(self, port):
        self.port = port
        self.connections = {}
        self.facts = {}
        for client in CLIENTS:
            self.connect(client)
        wait_until(self.is_alone, "the connection that probed the port is gone")

    def close(self):
        for connection in self.connections.values():
            connection.close()

    def is_alone(self):
        return self.connections[CLIENTS[0]].ask(b"CLIENT", b"LIST").count(b"\n") == len(CLIENTS)

    def connect(self, client):
        connection = self.connections[client] = Connection(self.port)
        self.facts[Fact(client, "id")] = connection.ask(b"CLIENT", b"ID")
        self.facts[Fact(client, "address")] = connection.address

    def play(self, step):
        """All that the client has received since its last step."""
        if step.requests[0][:2] != ["CLIENT", "KILL"]:
            return self.exchange(*step)
        # A victim's unread messages may be lost, and only asking shows who the victims were.
        return [self.drain(), self.exchange(*step), self.drain()]

    def drain(self):
        return {client: self.exchange(client, []) for client in CLIENTS}

    def exchange(self, client, requests):
        connection = self.connections[client]
        filled = [[self.facts.get(word) or to_bytes(word) for word in words] for words in requests]
        clients_by_id = {self.facts[Fact(name, "id")]: to_bytes(name) for name in CLIENTS}
        frames, ending = [], None
        try:
            connection.send([*filled, [b"PING", END_MARK.value]])
            while (ending := connection.read()) not in ENDINGS:
                frames.append(ending)
        except TimeoutError:
            ending = "silent"
        except ConnectionError:
            ending = "closed"
            connection.close()
            self.connect(client)
        return [*normalize(frames, requests, clients_by_id), ending]
