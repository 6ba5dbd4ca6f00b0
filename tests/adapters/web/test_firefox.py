"""The page's main flows in Firefox, driven by Marionette. Playwright drives only its own build of Firefox."""

import itertools
import json
import socket
import subprocess
import sys

import pytest

from tests.adapters.web.relay import Relay
from tests.support import need, wait_until

ENTER, TAB, BACKSPACE, ESCAPE, UP = "\ue006", "\ue004", "\ue003", "\ue00c", "\ue013"
# Marionette turns off updates, telemetry and the like by itself. With no DNS and no proxy, nothing else gets out.
PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
}


class Firefox:
    def __init__(self, connection, downloads):
        self._stream, self.downloads = connection.makefile("rwb"), downloads
        self._receive()
        self.call("NewSession")

    def _receive(self):
        length = b"".join(itertools.takewhile(bytes.isdigit, iter(lambda: self._stream.read(1), b"")))
        return json.loads(self._stream.read(int(length)))

    def call(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result

    def script(self, source, *arguments):
        return self.call("ExecuteScript", script=source, args=arguments)["value"]

    def type(self, text):
        keys = [{"type": kind, "value": key} for key in text.replace("\n", ENTER) for kind in ("keyDown", "keyUp")]
        self.call("PerformActions", actions=[{"type": "key", "id": "keyboard", "actions": keys}])

    def element(self, selector):
        (id,) = self.call("FindElement", using="css selector", value=selector)["value"].values()
        return id

    def click(self, selector):
        self.expect(selector, "")
        self.call("ElementClick", id=self.element(selector))

    def expect(self, selector, text):
        """Wait until the last element that matches has this text in it."""
        read = "const e = [...document.querySelectorAll(arguments[0])].at(-1); return e?.value || e?.textContent"
        wait_until(lambda: (found := self.script(read, selector)) is not None and text in found, 60)

    def downloaded(self, name):
        wait_until(lambda: (self.downloads / name).exists() and not list(self.downloads.glob("*.part")))
        return wait_until((self.downloads / name).read_bytes)


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    program, profile, downloads = need("firefox-esr"), *map(tmp_path_factory.mktemp, ["profile", "downloads"])
    preferences = PREFERENCES | {"browser.download.dir": str(downloads)}
    lines = [f'user_pref("{name}", {json.dumps(value)});\n' for name, value in preferences.items()]
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, env={"HOME": str(profile)}, stdout=subprocess.DEVNULL) as process:
        try:
            port_file = profile / "MarionetteActivePort"
            port = wait_until(lambda: port_file.exists() and port_file.read_text(), 120)
            with socket.create_connection(("127.0.0.1", int(port)), 120) as connection:
                yield Firefox(connection, downloads)
        finally:
            process.terminate()


@pytest.fixture
def relay(firefox, server):
    """The page is open through it. Each has its own port, and so its own storage."""
    with Relay(server.port) as relay:
        firefox.call("Navigate", url=relay.url)
        firefox.expect("#version", "Python")
        yield relay
        session = firefox.script("return JSON.parse(sessionStorage['evalbot.work']).session")
        server.request("DELETE", f"/api/sessions/{session}")


def test_typing_completion_history_and_input(firefox, relay):
    firefox.type(f"def f(n):\nif n:\n        return 1\nelse:\nn = 2\n{BACKSPACE}return n\n\nf(0), f(5)\n")
    firefox.expect(".value", "(2, 1)")
    firefox.type(f"math.facto{TAB}")
    firefox.expect("#code", "math.factorial")
    firefox.type("(int(input('n? ')))\n")
    firefox.expect(".answer", "")
    firefox.type("5\n")
    firefox.expect(".value", "120")
    firefox.type(f"{UP}\n")
    firefox.expect(".answer", "")
    firefox.type(ESCAPE)
    firefox.expect(".message", "KeyboardInterrupt")


def test_a_lost_reply_a_reset_and_a_reload_lose_nothing(firefox, relay):
    relay.lose_reply_to(b"+= 1000")
    firefox.type("total = 12\ntotal += 1000\ntotal\n")
    firefox.expect(".value", "1012")
    assert relay.lost == 1
    firefox.type("total + ")
    firefox.click("#reset")
    firefox.call("Refresh")
    firefox.click("#notices .primary")
    firefox.type("1\n")
    firefox.expect(".value", "1013")


def test_files_and_the_saved_script(firefox, relay, tmp_path):
    (tmp_path / "in.txt").write_text("hello")
    firefox.call("ElementSendKeys", id=firefox.element("#files"), text=str(tmp_path / "in.txt"))
    firefox.expect(".upload", "in.txt")
    firefox.type("pathlib.Path('out.txt').write_text(open('in.txt').read() * 2)\n")
    firefox.click(".file")
    assert firefox.downloaded("out.txt") == b"hellohello"
    firefox.click("#save")
    assert subprocess.check_output([sys.executable], input=firefox.downloaded("session.py"), cwd=tmp_path) == b"10\n"
