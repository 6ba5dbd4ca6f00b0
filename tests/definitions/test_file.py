"""One given file, as pyeval opens it."""

import os
import subprocess
import sys

import pytest

from evalbot.definitions import open_file
from tests.definitions.helpers import ask, file_of, undefined


@pytest.fixture
def path(tmp_path):
    return tmp_path / "definitions.py"


@pytest.fixture
def opened(box):
    scopes = []

    def open_it(path, **options):
        scopes.append(open_file(box, path, **options))
        return scopes[-1]

    yield open_it
    for scope in scopes:
        scope.release()


def test_a_missing_file_is_made_only_by_a_definition_that_succeeds(opened, path):
    assert opened(path).load().error == f"cannot read {path}: No such file or directory"
    scope = opened(path, missing_ok=True)
    assert scope.define("1/0").result.status == "error"
    assert not path.exists()
    assert scope.define("print = None; math.pi = 3").ok  # chat's guards are off
    assert ask(opened(path), "print, math.pi") == "(None, 3)"


def test_hand_written_code_that_fails_shows_its_own_line(opened, path):
    path.write_bytes(data := b"def f():\n    return 1 / 0\n" + file_of(("a = 1", "a")) + b"\n# now\nf()\n")
    scope = opened(path)
    result = scope.load()
    assert result.error == "ZeroDivisionError: division by zero"
    assert f'File "{path}", line 11, in <module>\n    f()' in result.traceback
    assert f'File "{path}", line 2, in f\n    return 1 / 0' in result.traceback
    assert ask(scope, "1") == scope.define("b = 1").result.error == result.error
    assert path.read_bytes() == data


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\n\nx = (\n", "line 3"),
        (b"import socket\n", "whitelist"),
        ("x = 1".encode("utf-16"), "UTF-8"),
        (b"# coding: klingon\n", "klingon"),
        (b"x = 1\n\ny = '\xe9'\n", "line 3 of the definitions is not valid utf-8"),
    ],
)
def test_a_file_that_cannot_load_names_the_cause(opened, path, data, cause):
    path.write_bytes(data)
    result = opened(path).load()
    assert not result.ok
    assert cause in f"{result.error} {result.traceback}"


def test_a_stored_entry_that_fails_is_only_skipped(opened, path):
    path.write_bytes(b"x = 1\n" + file_of(("import gone; x = 2", "gone", "x")) + b"y = 3\n")
    scope = opened(path)
    assert (scope.load().ok, ask(scope, "y"), ask(scope, "x")) == (True, "3", undefined("x"))
    assert [skipped.entry.label for skipped in scope.take_unreported()] == ["entry 1"]


def test_a_file_may_be_longer_than_a_request(opened, path):
    path.write_text("".join(f"x{n} = {n}\n" for n in range(20_000)))
    assert ask(opened(path), "x19999") == "19999"


def test_hand_written_code_draws_fresh_numbers(opened, path):
    path.write_bytes(file_of(("a = random.random()", "a")) + b"b = random.random()\n")
    first, second = opened(path), opened(path)
    assert ask(first, "a") == ask(second, "a")
    assert ask(first, "b") != ask(second, "b")


def test_a_pipe_and_a_link_can_be_loaded(opened, path):
    reader, writer = os.pipe()
    os.write(writer, b"a = 1")
    os.close(writer)
    scope = opened(f"/dev/fd/{reader}")
    assert [ask(scope, "a"), ask(scope, "a")] == ["1", "1"]
    assert "Not a regular file" in scope.define("b = 2").result.error
    os.close(reader)

    link = path.with_name("link.py")
    link.symlink_to(path)
    assert opened(link, missing_ok=True).define("c = 3").ok
    assert link.is_symlink()
    assert ask(opened(path), "c") == "3"


def test_a_read_only_file_loads_but_takes_no_definition(path):
    path.write_text("a = 1")
    path.chmod(0o444)
    script = """
import ctypes, sys, evalbot
from evalbot.definitions import open_file
from evalbot.protocol.messages import Evaluate
with evalbot.Sandbox(warm=False) as box:
    box.evaluate("1")
    libc, header, sets = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    libc.capget(header, sets)
    sets[0] &= ~2  # CAP_DAC_OVERRIDE, with which root may write to anything
    libc.capset(header, sets)
    scope = open_file(box, sys.argv[1])
    print(scope.ask(Evaluate("a")).value, scope.define("b = 2").result.error)
"""
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert done.stdout == f"1 cannot write {path}: Permission denied\n", done.stderr


def test_a_session_can_start_from_the_loaded_state(box, opened, path):
    path.write_text("def f(): return n\nn = 1")
    with box.session(state=opened(path).take_state()) as session:
        assert session.evaluate("n = 2").ok
        assert session.evaluate("print(f())").output == "2\n"
