"""Two replicas behind HAProxy, with the config that ships."""

import os
import subprocess
from contextlib import contextmanager

from tests.adapters.web.client import TOKEN, Client
from tests.daemon import Server
from tests.support import ROOT, free_port, need, wait_until


@contextmanager
def cluster(*flags):
    haproxy, port = need("haproxy"), free_port()
    flags = "--trust-proxy", "127.0.0.1", "--time-limit", 120, *flags
    with Server(*flags, token=TOKEN) as a, Server(*flags, token=TOKEN) as b:
        ports = {"EVALBOT_BIND": port, "EVALBOT_REPLICA_A": a.port, "EVALBOT_REPLICA_B": b.port}
        addresses = {name: f"127.0.0.1:{number}" for name, number in ports.items()}
        with subprocess.Popen([haproxy, "-db", "-f", ROOT / "deploy/haproxy.cfg"], env=os.environ | addresses) as proxy:
            try:
                # Not from 127.0.0.1, which the replicas take for the proxy.
                front = Client(port, a.headers, "127.0.0.2")
                wait_until(front.is_up)
                yield front, a, b
            finally:
                proxy.kill()
