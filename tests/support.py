"""Small helpers that tests of every part share."""

import http.client
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

ROOT = Path(__file__).parent.parent
PYEVAL = str(Path(sys.executable).with_name("pyeval"))
EVALBOT = str(Path(sys.executable).with_name("evalbot"))


def need(*programs):
    """Skip unless these programs are installed. Returns the path of the first."""
    search = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
    paths = [shutil.which(program, path=search) for program in programs]
    for program, path in zip(programs, paths, strict=True):
        if path is None:
            pytest.skip(f"{program} is not installed")
    return paths[0]


def bare_python(version):
    """The path of an interpreter such as "3.15" or "3.14t", outside any virtual environment. Skips if there is none."""
    found = subprocess.run([ROOT / "scripts/python.sh", version], capture_output=True, text=True)
    if found.returncode:
        pytest.skip(found.stderr)
    return Path(found.stdout.removesuffix("\n"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def fetch(url, method="GET"):
    """The status, headers and body from a server on loopback."""
    url = urlsplit(url)
    assert url.hostname == "127.0.0.1"
    connection = http.client.HTTPConnection(url.netloc, timeout=30)
    try:
        connection.request(method, url.path + "?" * bool(url.query) + url.query)
        response = connection.getresponse()
        return response.status, response.headers, response.read()
    finally:
        connection.close()


def wait_until(condition, seconds=30):
    """Return the first true value of condition(), or fail."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.01)
    return value
