"""An interactive bash on a pseudo-terminal types the commands."""

import os
import re
import select
import subprocess
from pathlib import Path

import pytest

from tests.support import EVALBOT, need, wait_until


class Terminal:
    def __init__(self, caller):
        self.master, slave = os.openpty()
        os.fchown(slave, caller.ids[0], -1)
        words = [
            need("setsid"),
            "--ctty",
            *caller.words("env", "--default-signal", "bash", "--norc", "--noediting", "-b"),
        ]
        environment = {"PATH": f"{Path(EVALBOT).parent}:{os.environ['PATH']}", "PS1": "prompt> ", "HISTFILE": ""}
        self.shell = subprocess.Popen(
            words, stdin=slave, stdout=slave, stderr=slave, cwd=caller.folder, env=environment
        )
        os.close(slave)
        self._unread = ""
        self.expect("prompt> ")

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, pattern):
        """All up to the end of the first match."""

        def look():
            if select.select([self.master], [], [], 0)[0]:
                self._unread += os.read(self.master, 4096).decode()
            return re.search(pattern, self._unread)

        try:
            end = wait_until(look).end()
        except AssertionError:
            pytest.fail(f"no {pattern!r} in {self._unread!r}")
        seen, self._unread = self._unread[:end], self._unread[end:]
        return seen


@pytest.fixture
def terminal(caller):
    terminal = Terminal(caller)
    yield terminal
    os.close(terminal.master)
    terminal.shell.wait()


def test_input_works(terminal):
    terminal.type("evalbot jail sh -c 'test -t 0 -a -t 1 && echo ready$?; read name; echo hello $name'\n")
    terminal.expect("ready0")
    terminal.type("Ada\n")
    terminal.expect("hello Ada")


def test_it_cannot_type(terminal, probe):
    terminal.type(f"evalbot jail {probe} type\n")
    assert terminal.expect("prompt> ").endswith("type EPERM\r\ndisguised EPERM\r\nopen ENXIO\r\nprompt> ")
    terminal.type("echo $((6 * 7))\n")
    terminal.expect("42")


def test_ctrl_c_ends_the_run_and_the_callers_loop(caller, terminal):
    caller.shell("""mkdir work; cat > loop <<'END'
        for i in 1 2; do evalbot jail --chown work sh -c 'touch work/$0; echo ready; sleep 100' $i; done\nEND""")
    terminal.type("bash loop\n")
    terminal.expect("ready")
    terminal.type("\x03")
    terminal.expect("prompt> ")
    terminal.type("echo status $?\n")
    terminal.expect("status 130")
    assert os.listdir(caller.folder / "work") == ["1"]
    assert caller.owners("work") == {caller.ids}


def test_a_suspended_run_does_not_get_the_keyboard(terminal):
    terminal.type("evalbot jail sh -c 'echo ready$?; read line; echo got $line'\n")
    terminal.expect("ready0")
    terminal.type("\x1a")
    terminal.expect("(?s)Stopped.*prompt> ")
    terminal.type("bg\n")
    terminal.expect("Stopped")
    terminal.type("echo $((6 * 7))\n")
    terminal.expect("42")
    terminal.type("fg\n")
    terminal.expect("evalbot jail")
    terminal.type("back\n")
    terminal.expect("got back")


def test_a_background_run_does_not_get_the_keyboard(terminal):
    terminal.type("evalbot jail sh -c 'cat; cat <&1; echo status $?' &\n")
    assert terminal.expect("status 1").count("Bad file descriptor") >= 2


def test_the_terminals_modes_are_put_back(terminal):
    terminal.type("""sh -c 'a=$(stty -g); evalbot jail stty raw -echo && test $a = $(stty -g); echo same $?'\n""")
    terminal.expect("same 0")
