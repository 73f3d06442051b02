"""Where `install` puts things."""

import os
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CACHE = ROOT / "target/interop"

# The command that starts each. Debian's needs the libraries that are unpacked with it.
BRIDGED_SERVERS = {
    "redis-7.0": [
        "env",
        "LD_LIBRARY_PATH=" + ":".join(map(str, CACHE.glob("redis7/usr/lib/*-linux-gnu"))),
        CACHE / "redis7/usr/bin/redis-server",
    ],
    "redis-8.8": [CACHE / "redis/bin/redis-server"],
    "valkey-9.1": [CACHE / "valkey/bin/valkey-server"],
}
DEBIAN_REDIS_CONF = CACHE / "debian/etc/redis/redis.conf"
EXPORTER = CACHE / "debian/usr/bin/prometheus-redis-exporter"
HAPROXY = CACHE / "haproxy/usr/sbin/haproxy"
HAPROXY_LIBRARIES = CACHE / f"haproxy/usr/lib/{os.uname().machine}-linux-gnu"
NATS_SERVER = os.environ.get("NATS_BINARY", CACHE / "debian/usr/sbin/nats-server")
NODE_MODULES = CACHE / "node/node_modules"
PHP = Path("/usr/bin/php")
PROMETHEUS = CACHE / "debian/usr/bin/prometheus"
PROMTOOL = CACHE / "debian/usr/bin/promtool"
REDIS_BENCHMARK = CACHE / "redis/bin/redis-benchmark"
REDIS_CLI = CACHE / "redis/bin/redis-cli"
REDIS_SERVER = CACHE / "redis/bin/redis-server"
# Another Ruby on the PATH would not see Debian's gems.
RUBY = Path("/usr/bin/ruby")
