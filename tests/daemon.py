"""Starts the installed `evalbot run` and `evalbot serve`. Each launcher is a context manager, and needs no fixture."""

import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from tests.adapters.irc.client import HOST
from tests.adapters.telegram.standin import SECRET, TOKEN
from tests.adapters.web.client import Client
from tests.support import EVALBOT, free_port, wait_until


@contextmanager
def launch(*arguments, **options):
    """The process of `evalbot ARGUMENTS`, killed when the block ends. Its streams are unbuffered pipes by default."""
    defaults = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | {"bufsize": 0}
    with subprocess.Popen([EVALBOT, *map(str, arguments)], **defaults | options) as process:
        try:
            yield process
        finally:
            process.kill()


class Background:
    """`evalbot ARGUMENTS`, with its log in `folder`, which is a temporary one unless it is given."""

    def __init__(self, *arguments, folder=None, environment=None):
        self._cleanup = ExitStack()
        self._arguments = arguments
        self._environment = os.environ | {"no_proxy": HOST} | (environment or {})
        self.folder = Path(folder or self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="evalbot-daemon-")))

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, failure, *_):
        with self._cleanup:
            if failure:
                print(self.log)
            self.finish()

    def start(self):
        """Start it, or start it again, with an empty log."""
        with (self.folder / "log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = self._cleanup.enter_context(launch(*self._arguments, env=self._environment, **streams))

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def finish(self):
        """Last checks, for a subclass to make before the process is killed and its log is removed."""

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def wait_for(self, text, times=1):
        """Wait until the log has said this."""
        wait_until(lambda: self.process.poll() is not None or self.log.count(text) >= times, 60)
        assert self.log.count(text) >= times, self.log


class Daemon(Background):
    """`evalbot run` on these IRC networks. `sections` are the rest of the config."""

    def __init__(self, *networks, folder=None, environment=None, **sections):
        assert all(network["host"] == HOST for network in networks)
        super().__init__(folder=folder, environment=environment)
        self.config = {"definitions": "definitions", "chat": {"requests_per_minute": 1_000_000}}
        self.configure(**sections, irc=list(networks))
        self._arguments = "run", "--config", self.folder / "config.yaml"

    def configure(self, **sections):
        self.config |= sections
        (self.folder / "config.yaml").write_text(yaml.safe_dump(self.config))

    def reload(self, **sections):
        """Change these sections, send SIGHUP, and wait for the outcome."""
        before = self.log.count("reloaded")
        self.configure(**sections)
        self.process.send_signal(signal.SIGHUP)
        self.wait_for("reloaded", before + 1)


class TelegramDaemon(Daemon):
    """`evalbot run` on a stand-in for Telegram. `telegram` adds to that section of the config."""

    def __init__(self, standin, *, telegram=None, environment=None, log_level="debug", **options):
        telegram = {"token": "${TELEGRAM_TOKEN}", **(telegram or {}), "api_url": standin.url}
        environment = {"TELEGRAM_TOKEN": TOKEN, **(environment or {})}
        super().__init__(telegram=telegram, environment=environment, log_level=log_level, **options)

    def connected(self):
        self.wait_for("connected as @ThisBot")
        return self

    def finish(self):
        self.stop()
        assert SECRET not in self.log
        assert "a task failed" not in self.log, self.log


class Server(Background, Client):
    """`evalbot serve` on loopback, and a client for it."""

    def __init__(self, *flags, token=None, port=None, command=None):
        Client.__init__(self, port or free_port(), {"Authorization": f"Bearer {token}"} if token else {})
        command = command or ["serve", "--port", self.port]
        super().__init__(*command, *flags, environment={"EVALBOT_TOKEN": token} if token else {})

    def start(self):
        super().start()
        wait_until(lambda: self.process.poll() is not None or self.is_up(), 90)
        assert self.process.poll() is None, self.log

    def finish(self):
        self.stop()
        assert "Traceback" not in self.log, self.log
