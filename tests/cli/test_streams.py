"""Every command, with a standard stream that is closed, full or a pipe that nobody reads."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import EVALBOT, PYEVAL, free_port, wait_until

COMMANDS = {"pyeval": PYEVAL, "evalbot": EVALBOT}
FAULTS = {">&-": "it is closed", ">/dev/full": "No space left on device", "": "Broken pipe"}
WRITERS = [
    "pyeval -e 1",
    "pyeval -e 'print(1); 1 / 0'",
    "pyeval -e 'list(range(9999))'",
    "pyeval --json -e 1",
    "pyeval -T -e 1",
    "pyeval -l new.py --define -e x=1",
    "pyeval --help",
    "evalbot --help",
    "evalbot --version",
    "evalbot run",
    "evalbot run --check --config config.yaml",
    "evalbot serve --help",
    "evalbot doctor",
    "evalbot jail --help",
]


def shell(line, folder, stdout=subprocess.PIPE):
    name, _, rest = line.partition(" ")
    (folder / "config.yaml").write_text("log_level: info")
    options = {"input": "> 1\n", "stderr": subprocess.PIPE, "text": True, "timeout": 60}
    return subprocess.run(f"exec {COMMANDS[name]} {rest}", shell=True, cwd=folder, stdout=stdout, **options)


@pytest.mark.parametrize("redirection", FAULTS)
@pytest.mark.parametrize("command", WRITERS)
def test_output_that_cannot_be_written(command, redirection, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as unread:
        done = shell(f"{command} {redirection}", tmp_path, unread)
    if (command, redirection) == ("evalbot run", ""):
        assert (done.returncode, done.stderr) == (0, "")  # the chat is over when its reader leaves
        return
    (line,) = done.stderr.splitlines()
    assert line.endswith(f"cannot write to standard output: {FAULTS[redirection]}")
    assert done.returncode == (125 if "jail" in command else 1)


@pytest.mark.parametrize("redirection", ["<&-", "0>/dev/null"])
@pytest.mark.parametrize("command", ["pyeval", "evalbot run"])
def test_input_that_cannot_be_read(command, redirection, tmp_path):
    done = shell(f"{command} {redirection}", tmp_path)
    (line,) = done.stderr.splitlines()
    assert "cannot read standard input" in line
    assert (done.returncode, done.stdout) == (1, "")


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
@pytest.mark.parametrize(
    ("command", "status", "output"),
    [
        ("pyeval -e 1 <&-", 0, "1\n"),
        ("pyeval -e x=1 >&-", 0, ""),
        ("pyeval -e 1 >&-", 1, ""),
        ("pyeval -e 'print(1); 1 / 0'", 1, "1\n"),
        ("pyeval --wrong", 2, ""),
        ("evalbot", 2, ""),
        ("evalbot run", 0, "1\n"),
        ("evalbot run --config missing.yaml", 2, ""),
        ("evalbot serve --config missing.yaml", 2, ""),
        ("evalbot jail", 125, ""),
    ],
)
def test_a_stream_that_is_not_needed_changes_nothing(command, status, output, redirection, tmp_path):
    done = shell(f"{command} {redirection}", tmp_path)
    assert (done.returncode, done.stdout) == (status, output)


def test_no_socket_takes_a_closed_stream_s_number():
    port = free_port()
    with subprocess.Popen(f"exec {EVALBOT} serve --port {port} <&- >&- 2>&-", shell=True) as server:
        try:
            wait_until(lambda: f":{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text())
            assert [os.readlink(f"/proc/{server.pid}/fd/{number}") for number in range(3)] == [os.devnull] * 3
        finally:
            server.terminate()
    assert server.returncode == 0
