"""A NATS server, a Redis and a node, as things that a test can stop, break and ask."""

import http.client
import json
import os
import signal
import socket
import subprocess
import uuid
from contextlib import ExitStack, closing, contextmanager, nullcontext

import redis

from cluster.network import ports
from installed import BRIDGED_SERVERS, NATS_SERVER
from processes import HOST, PATIENCE_SECONDS, running, wait_until

STREAM = "corecast-default"
SEGMENTS_SUBJECT = "corecast.default.parcels"


class Program:
    def __init__(self, folder, host, island):
        self.host, self.port, self.island = host, next(ports), island
        self.address = f"{host}:{self.port}"
        self.folder = folder / f"{type(self).__name__}-{self.port}"
        self.folder.mkdir()
        self.stack = ExitStack()

    def start(self):
        place = self.island.entered() if self.island else nullcontext()
        with place, open(self.folder / "log", "a") as log:
            program = running(*self.command, stdout=log, stderr=subprocess.STDOUT)
            self.process = self.stack.enter_context(program)
        wait_until(self.is_listening, f"{self.folder.name} listens")

    def is_listening(self):
        assert self.process.poll() is None, self.log()
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    def kill(self):
        self.stack.close()

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        yield
        self.process.send_signal(signal.SIGCONT)

    def log(self):
        return (self.folder / "log").read_text()


class Nats(Program):
    def __init__(self, folder, settings="", host=HOST, island=None, jetstream=""):
        """`jetstream` goes inside that block, and None leaves the block out."""
        super().__init__(folder, host, island)
        self.jetstream = jetstream
        self.name, self.store = self.folder.name, self.folder / "store"
        self.command = [NATS_SERVER, "-c", self.folder / "nats.conf"]
        self.configure(settings)

    def configure(self, settings):
        basics = f'listen: "{self.address}", server_name: "{self.name}"'
        if self.jetstream is not None:
            basics += f'\njetstream {{ store_dir: "{self.store}"\n{self.jetstream}\n}}'
        self.command[-1].write_text(f"{basics}\n{settings}\n")

    def reload(self, settings):
        self.configure(settings)
        self.process.send_signal(signal.SIGHUP)

    def request(self, subject, payload=b""):
        """JetStream's answer, or None if there is none in a second."""
        with socket.create_connection((self.host, self.port), timeout=1) as connection:
            inbox = uuid.uuid4()
            head = f"CONNECT {{}}\r\nSUB {inbox} 1\r\nPUB {subject} {inbox} {len(payload)}\r\n"
            connection.sendall(head.encode() + payload + b"\r\n")
            try:
                with connection.makefile("rb") as lines:
                    return next((json.loads(line) for line in lines if line[:1] == b"{"), None)
            except TimeoutError:
                return None

    def insist(self, subject, payload=b""):
        """Asks until JetStream agrees."""

        def success():
            answer = self.request(subject, payload)
            return answer and "error" not in answer and answer

        return wait_until(success, f"{subject} succeeds")

    def stream(self):
        return self.insist(f"$JS.API.STREAM.INFO.{STREAM}")


class PubSubServer(Program):
    def start(self):
        super().start()
        # A client that reconnected by itself would hide an eviction.
        client = redis.Redis(self.host, self.port, retry=None, socket_timeout=PATIENCE_SECONDS)
        self.client = self.stack.enter_context(closing(client))
        self.client.ping()

    def subscribe(self, *channels, command="subscribe"):
        subscriber = self.stack.enter_context(self.client.pubsub())
        getattr(subscriber, command)(*channels)
        for _ in channels:
            assert subscriber.get_message(timeout=PATIENCE_SECONDS)["type"] == command
        return subscriber

    def publish(self, channel, payloads):
        pipeline = self.client.pipeline(transaction=False)
        for payload in payloads:
            pipeline.publish(channel, payload)
        return pipeline.execute()


class Redis(PubSubServer):
    def __init__(self, folder, version, *flags):
        super().__init__(folder, HOST, None)
        self.url = f"redis://{self.address}"
        place = ["--bind", HOST, "--port", self.port, "--dir", self.folder, "--save", ""]
        self.command = [*BRIDGED_SERVERS[version], *place, *flags]


class Node(PubSubServer):
    def __init__(self, folder, url, *flags, host=HOST, island=None):
        super().__init__(folder, host, island)
        place = ["--bind", host, "--port", self.port, "--protected-mode", "no"]
        binary = os.environ["CORECAST_BINARY"]
        self.command = [binary, *place, "--shards", 2, "--nats-url", url, *flags]

    def id(self):
        return self.client.info("server")["run_id"]

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE_SECONDS) == 0

    def get(self, port, path):
        with closing(http.client.HTTPConnection(self.host, port, PATIENCE_SECONDS)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def link(self, field):
        return self.client.info("link")[f"link_{field}"]

    def wait_for(self, **fields):
        def has_them():
            return all(self.link(field) == value for field, value in fields.items())

        wait_until(has_them, f"the link of {self.folder.name} shows {fields}")

    def wait_for_line(self, text):
        wait_until(lambda: text in self.log(), f"{self.folder.name} logs {text!r}")


def wait_until_joined(nodes):
    for node in nodes:
        node.wait_for(state="up", peers=len(nodes) - 1)
