"""RESP with nothing interpreted, so that a reply's types can be compared too."""

import socket
from typing import NamedTuple

from processes import HOST, PATIENCE_SECONDS


class Frame(NamedTuple):
    # The byte that the frame begins with.
    kind: bytes
    # A list of frames, bytes, or None for RESP2's nulls.
    value: object

    def __repr__(self):
        return self.kind.decode() + repr(self.value).removeprefix("b")


def encode(words):
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in words)


class Connection:
    def __init__(self, port, host=HOST):
        self.socket = socket.create_connection((host, port), timeout=PATIENCE_SECONDS)
        self.input = self.socket.makefile("rb")
        self.address = f"{HOST}:{self.socket.getsockname()[1]}".encode()

    def close(self):
        self.input.close()
        self.socket.close()

    def send(self, requests):
        self.socket.sendall(b"".join(map(encode, requests)))

    def ask(self, *words):
        self.send([words])
        return self.read().value

    def read(self):
        line = self.input.readline()
        if not line.endswith(b"\n"):
            raise ConnectionResetError
        assert line.endswith(b"\r\n"), line
        kind, text = line[:1], line[1:-2]
        if kind in b"+-:_,#(":
            return Frame(kind, text)
        assert kind in b"$=*>~%", line
        length = int(text)
        if length < 0:
            return Frame(kind, None)
        if kind in b"$=":
            body = self.input.read(length + 2)
            if len(body) < length + 2:
                raise ConnectionResetError
            assert body[length:] == b"\r\n", line + body
            return Frame(kind, body[:length])
        return Frame(kind, [self.read() for _ in range(length * 2 if kind == b"%" else length)])
