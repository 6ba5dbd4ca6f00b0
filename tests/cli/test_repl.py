"""pyeval on a real terminal."""

import os
import subprocess
import tempfile

import pytest

from tests.support import PYEVAL, need, wait_until


class Terminal:
    def __init__(self, folder, *arguments):
        self._tmux = [need("tmux"), "-u", "-f", os.devnull, "-S", f"{folder}/tmux"]
        self.tmux("new-session", "-d", "-y", "60", "env", f"XDG_STATE_HOME={folder}", PYEVAL, *arguments)
        self.shows(">>>")

    def tmux(self, *arguments):
        return subprocess.run([*self._tmux, *arguments], capture_output=True, text=True).stdout

    def screen(self):
        return self.tmux("capture-pane", "-p").rstrip()

    def shows(self, ending):
        try:
            wait_until(lambda: self.screen().endswith(ending))
        except AssertionError:
            pytest.fail(f"expected {ending!r} at the end of:\n{self.screen()}")

    def type(self, *keys, then):
        self.tmux("send-keys", *keys)
        self.shows(then)


@pytest.fixture
def start():
    terminals = []
    with tempfile.TemporaryDirectory() as folder:  # short, as a socket's path must be

        def start(*arguments):
            terminals.append(Terminal(folder, *arguments))
            return terminals[-1]

        yield start
        for terminal in terminals:
            terminal.tmux("kill-server")


def test_blocks_indent_complete_and_are_highlighted(start):
    terminal = start()
    terminal.type("class Foo:", "Enter", then="\n...")
    terminal.type("def test(self):", "Enter", then="...     def test(self):\n...")
    terminal.type("return 42", "Enter", then="...         return 42\n...")
    terminal.type("BSpace", "size = 1", "Enter", then="...     size = 1\n...")
    terminal.type("Enter", then=">>>")
    terminal.type("Foo.te", "Tab", then=">>> Foo.test")
    terminal.type("(None)", "Enter", then="\n42\n>>>")
    assert "\x1b[" in terminal.tmux("capture-pane", "-p", "-e")


def test_ctrl_c_stops_only_the_line(start):
    terminal = start("-t", "600")
    terminal.type("x = 1", "Enter", then="x = 1\n>>>")
    terminal.type("x = 2; print('go'); sum(range(10**12))", "Enter", then="\ngo")
    terminal.type("C-c", then="KeyboardInterrupt: stopped; this line was undone\n>>>")
    terminal.type("half a line", "C-c", then="half a line\n>>>")
    terminal.type("x", "Enter", then="\n1\n>>>")


def test_input_and_control_characters(start):
    terminal = start()
    terminal.type("print('your ', end=''); input('name? ')", "Enter", then="\nyour name?")
    terminal.type("Ada", "Enter", then="\nyour name? Ada\n'Ada'\n>>>")
    terminal.type(r"print(chr(27) + '[2J')", "Enter", then="\n\\x1b[2J\n>>>")


def test_history_lasts_and_a_file_is_loaded(start, tmp_path):
    (tmp_path / "mine.py").write_text("x = 6")
    terminal = start("-l", tmp_path / "mine.py")
    terminal.type("x * 7", "Enter", then="\n42\n>>>")
    terminal.tmux("send-keys", "C-d")
    wait_until(lambda: not terminal.tmux("list-sessions"))
    start().type("Up", then=">>> x * 7")
