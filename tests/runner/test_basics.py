"""Streams, exit statuses, flags and the environment."""

import os
import signal
import subprocess
import sys

import pytest

from tests.ordinary_user import as_ordinary_user
from tests.runner.conftest import need_root
from tests.support import EVALBOT, need

PROBLEM = "from evalbot.runner.ids import problem; print(problem())"


def test_the_command_is_nobody_with_no_other_group(caller):
    assert caller.output("sh", "-c", "id -u; id -g; id -G") == "65534\n" * 3


def test_streams_and_status_pass_through(caller):
    run = caller.jail("sh", "-c", "cat; echo oops >&2; exit 42", input="é\n")
    assert (run.returncode, run.stdout, run.stderr) == (42, "é\n", "oops\n")


def test_pipes_can_be_opened_by_name(caller):
    assert caller.shell(f"echo in | {EVALBOT} jail sh -c 'cat /dev/stdin > /dev/stderr' 2>&1 | cat") == "in\n"


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL, signal.SIGPIPE])
def test_a_signal_gives_128_and_its_number(caller, number):
    report = caller.report("sh", "-c", f"kill -{number:d} $$")
    assert (report["verdict"], report["exit_status"], report["stderr"]) == ("signal", 128 + number, "")


def test_a_program_that_cannot_start(caller):
    caller.shell(r"touch plain; printf '#!/bin/sh\r\ntrue\r\n' > windows; chmod +x windows")
    for name, status, reason in ("nope", 127, "PATH"), ("./plain", 126, "denied"), ("./windows", 127, "Windows"):
        report = caller.report(name)
        assert (report["verdict"], report["exit_status"]) == ("not_started", status)
        assert reason in report["stderr"]


def test_the_commands_own_125_is_no_fault(caller):
    assert caller.report("sh", "-c", "exit 125")["verdict"] == "failed"


@pytest.mark.parametrize(
    "flags",
    [
        "--nope",
        "-u 0",
        "-m 1G",
        "-t -1",
        "--wall-time nan",
        "--hide /no/such",
        "--hide /",
        "--env =x",
        "--read /",
        "--read /proc/1",
        "--read /no/such",
        "--disk 1G",
    ],
)
def test_wrong_usage_exits_125(flags):
    run = subprocess.run([EVALBOT, "jail", *flags.split(), "echo", "ran"], capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (125, "")
    assert flags.split()[0] in run.stderr


def test_flags_after_the_command_are_the_commands(caller):
    assert caller.output("echo", "--help", "-u") == "--help -u\n"


def test_the_environment_is_clean(caller):
    environment = {**os.environ, "TOKEN": "secret", "WANTED": "yes"}
    text = caller.output("--env", "WANTED", "--env", "SET=a=b", "--env", "UNSET", "env", env=environment)
    variables = dict(line.split("=", 1) for line in text.splitlines())
    assert set(variables) == {"PATH", "HOME", "LANG", "PYTHONUNBUFFERED", "WANTED", "SET"}
    assert (variables["WANTED"], variables["SET"]) == ("yes", "a=b")


def test_no_descriptor_or_signal_setting_is_inherited(caller):
    script = "ls /proc/$$/fd; grep -e SigBlk -e SigIgn /proc/self/status"
    lines = caller.shell(f"exec 7< . 200> log; {EVALBOT} jail bash -c '{script}; true'").split()
    assert lines[:4] == ["0", "1", "2", "SigBlk:"]
    assert int(lines[4], 16) == 0
    assert not int(lines[6], 16) & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1)


def test_closed_streams_are_harmless(caller):
    assert caller.shell(f"{EVALBOT} jail sh -c 'cat; echo $?' <&- 2>&-") == "0\n"


def test_gcc_works_under_the_defaults(caller):
    need("gcc")
    caller.shell(r"""mkdir -m 700 work; echo '#include <stdio.h>
        int main(void) { puts("hello"); }' > work/a.c""")
    script = "gcc -O2 a.c && ./a.out && gcc -fsanitize=address a.c && ./a.out"
    assert caller.output("--chown", ".", "sh", "-c", script, cwd=caller.folder / "work") == "hello\n" * 2
    assert (caller.folder / "work/a.out").exists()
    assert caller.owners("work") == {caller.ids}


def test_the_whole_cpp_library_compiles_under_the_defaults(root):
    need("g++")
    root.shell("printf '#include <bits/stdc++.h>\\nint main() { std::cout << 42; }' > a.cpp")
    assert root.output("sh", "-c", "g++ -o /tmp/a a.cpp && /tmp/a") == "42"


def test_without_subordinate_ids_it_says_how_to_get_them():
    need_root()
    run = subprocess.run(as_ordinary_user(EVALBOT, "jail", "echo", "ran"), capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (125, "")
    assert "usermod --add-subuids" in run.stderr
    problem = subprocess.check_output(as_ordinary_user(sys.executable, "-c", PROBLEM), text=True)
    assert f"evalbot jail: {problem}" == run.stderr


def test_without_newuidmap_it_names_the_package(ordinary):
    run = ordinary.run("env", "PATH=/nowhere", EVALBOT, "jail", "true")
    assert run.returncode == 125
    assert "apt install uidmap" in run.stderr


def test_there_is_no_problem_where_it_works(caller):
    assert caller.run(sys.executable, "-c", PROBLEM).stdout == "None\n"
