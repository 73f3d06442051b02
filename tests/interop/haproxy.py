"""Starts HAProxy in front of a port."""

from contextlib import contextmanager

from installed import HAPROXY, HAPROXY_LIBRARIES
from processes import HOST, free_port, serving

# The proxy's connections come from here, which tells them from its clients'.
PROXY_HOST = "127.0.0.9"


def haproxy_with(folder, configuration, port):
    file = folder / "haproxy.cfg"
    file.write_text(configuration)
    return serving(port, "env", f"LD_LIBRARY_PATH={HAPROXY_LIBRARIES}", HAPROXY, "-f", file)


@contextmanager
def haproxy(folder, backend_port, option):
    """Gives the port on which it listens."""
    port = free_port()
    lines = [
        "global",
        "maxconn 100",
        "listen broker",
        "mode tcp",
        *(f"timeout {side} 30s" for side in ("connect", "client", "server")),
        f"bind {HOST}:{port}",
        f"server one {HOST}:{backend_port} source {PROXY_HOST} {option}",
    ]
    with haproxy_with(folder, "\n".join(lines) + "\n", port):
        yield port
