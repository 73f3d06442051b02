"""Runs programs and waits for them. None outlives the block that started it."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager

from installed import NODE_MODULES

HOST = "127.0.0.1"
# Only turns a hang into a failure. No test expects anything to be quick.
PATIENCE_SECONDS = 30
# Nothing else is inherited: variables such as REDIS_URL would redirect a client.
ENVIRONMENT = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "NODE_PATH": str(NODE_MODULES)}


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), env=ENVIRONMENT, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(*command, stdin=b""):
    """The standard output of a program that must succeed, and warn of nothing."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with running(*command, **pipes) as process:
        stdout, stderr = process.communicate(stdin, timeout=2 * PATIENCE_SECONDS)
    assert (process.returncode, stderr) == (0, b""), (stderr + stdout).decode(errors="replace")
    return stdout.decode()


def wait_until(condition, description):
    """Gives the condition's first true value."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {description}"
        time.sleep(0.01)
    return value


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(port, *command, **options):
    """Like `running`, but enters the block once the program accepts connections."""
    with running(*command, **options) as process:

        def is_listening():
            assert process.poll() is None, f"{command[0]} exited with {process.returncode}"
            with socket.socket() as probe:
                return probe.connect_ex((HOST, port)) == 0

        wait_until(is_listening, f"{command[0]} listens")
        yield process
        assert process.poll() is None, f"{command[0]} exited with {process.returncode}"
