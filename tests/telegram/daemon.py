"""The installed `evalbot run`, pointed at a stand-in."""

import json
import os
import subprocess

from tests.support import EVALBOT, wait_until
from tests.telegram.standin import SECRET, TOKEN


class Daemon:
    """`telegram` adds to that section of the config, `environment` to the variables, and the rest are sections."""

    def __init__(self, standin, folder, *, telegram=None, environment=None, **sections):
        self._log = folder / "log"
        config = {
            "definitions": "./definitions",
            "log_level": "debug",
            "chat": {"requests_per_minute": 1_000_000},
            "telegram": {"token": "${TELEGRAM_TOKEN}", **(telegram or {}), "api_url": standin.url},
            **sections,
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [EVALBOT, "run", "--config", folder / "config.yaml"],
                env={**os.environ, "TELEGRAM_TOKEN": TOKEN, "no_proxy": "127.0.0.1", **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        assert SECRET not in self.log
        assert "a task failed" not in self.log, self.log

    @property
    def log(self):
        return self._log.read_text()

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log or self.process.poll() is not None, 60)
        assert text in self.log, self.log

    def connected(self):
        self.wait_for_log("connected as @ThisBot")
        return self

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()
