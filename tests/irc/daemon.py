"""The installed `evalbot run`, as a context manager that needs no pytest fixture."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml

from tests.irc.client import HOST
from tests.support import EVALBOT, wait_until


class Daemon:
    """Serves these networks. `sections` are the rest of the config; definitions last until the `with` block ends."""

    def __init__(self, *networks, environment=None, **sections):
        assert all(network["host"] == HOST for network in networks)
        defaults = {"definitions": "definitions", "chat": {"requests_per_minute": 1_000_000}}
        self.config = defaults | sections | {"irc": list(networks)}
        self.environment = os.environ | (environment or {})

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="evalbot-daemon-"))
        self.start()
        return self

    def __exit__(self, failure, *_):
        self.process.kill()
        self.process.wait()
        if failure:
            print(self.log)
        shutil.rmtree(self.folder)

    def start(self):
        config = self.folder / "config.yaml"
        config.write_text(yaml.safe_dump(self.config))
        with (self.folder / "log").open("w") as log:
            command = [EVALBOT, "run", "--config", config]
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.environment
            )

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.process.terminate()
        return self.process.wait(60)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def wait_for(self, text, times=1):
        """Wait until the log has said this."""
        wait_until(lambda: self.process.poll() is not None or self.log.count(text) >= times, 60)
        assert self.log.count(text) >= times, self.log
