"""Bad input gets a clear status within the limit, and the next evaluation works."""

import pytest

from evalbot import Sandbox
from evalbot.protocol import frames
from evalbot.protocol.messages import Done, EntryStarted, HostCall, Image, InputCall, Names, Ready

pytestmark = pytest.mark.quick


@pytest.fixture(scope="module")
def jail():
    with Sandbox(policy="kernel-only", time_limit=1, memory_limit_mb=64) as box:
        yield box


def forged(message):
    return f"import os, time; os.write(3, {message.pack()!r}); time.sleep(9)"


def forged_result(**fields):
    return forged(Done(**fields))


CASES = {
    "loop": ("while True: pass", "timeout", "time limit"),
    "loop in C": ("sum(range(10**12))", "timeout", "time limit"),
    "loop in repr": ("class A:\n def __repr__(self):\n  while True: pass\nA()", "timeout", "time limit"),
    "loop that catches all": ("while 1:\n try:\n  while 1: pass\n except BaseException: pass", "timeout", "time limit"),
    "sleep": ("import time; time.sleep(60)", "timeout", "time limit"),
    "one allocation": ("bytes(10**10)", "memory", "memory limit"),
    "what an allocator may have in reserve": ("b'x' * (66 << 20)", "memory", "memory limit"),
    "many allocations": ("x = []\nwhile True: x.append(bytes(10**5))", "memory", "memory limit"),
    "recursion": ("f = lambda: f(); f()", "error", "RecursionError"),
    "nested source": ("(" * 5000 + ")" * 5000, "error", "SyntaxError"),
    "long source": ("1" + " " * 70_000, "rejected", "source limit"),
    "long source in bytes": ("'" + "♥" * 30_000 + "'", "rejected", "source limit"),
    "flood": ("while True: print('x' * 99)", "output_limit", "output limit"),
    "flood on the descriptor": ("import os\nwhile True: os.write(2, b'x' * 999)", "output_limit", "output limit"),
    "surrogate in source": ("'\ud800'", "error", ""),
    "NUL in source": ("1\0", "error", "null"),
    "SystemExit": ("raise SystemExit(3)", "error", "SystemExit"),
    "exit": ("import os; os._exit(0)", "crashed", "crashed"),
    "segfault": ("import ctypes; ctypes.string_at(0)", "crashed", "crashed"),
    "abort": ("import os; os.abort()", "crashed", "crashed"),
    "hanging up": ("import os, time; os.close(3); time.sleep(9)", "crashed", "crashed"),
    "one byte of noise": ("import os; os.write(3, b'x')", "crashed", "protocol"),
    "endless noise": ("import os\nwhile True: os.write(3, os.urandom(999))", "crashed", "protocol"),
    "a huge frame": (f"import os; os.write(3, {frames.MARK!r} + b'\\xff' * 4)", "crashed", "too long"),
    "a frame that trickles": (
        f"import os\nos.write(3, {frames.MARK!r} + b'\\0\\x50\\0\\0')\nwhile True: os.write(3, b'x')",
        "timeout",
        "time limit",
    ),
    "a forged verdict": (forged_result(status="timeout"), "crashed", "protocol"),
    "a field of the wrong type": (forged_result(status="ok", value=5), "crashed", "protocol"),
    "a forged greeting": (forged(Ready(None, None, True, 0, 1)), "crashed", "protocol"),
    "progress that nobody asked for": (forged(EntryStarted(0)), "crashed", "protocol"),
    "another request's reply": (forged(Names("x")), "crashed", "protocol"),
    "an unnamed host function": (forged(HostCall("eval", b"\xc0")), "crashed", "protocol"),
    "an image that is none": (forged(Image(b"<svg onload=alert(1)>")), "crashed", "PNG"),
    "a vast image": (forged(Image(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + b"\0\1\0\0" * 2)), "crashed", "PNG"),
    "asking for ever, never reading": (
        f"import os\nwhile True: os.write(3, {InputCall('').pack()!r})",
        "crashed",
        "without reading",
    ),
}


@pytest.mark.parametrize(("code", "status", "error"), CASES.values(), ids=CASES)
def test_bad_input(jail, code, status, error):
    result = jail.evaluate(code)
    assert (result.status, result.ok) == (status, False), result
    assert error in result.error
    assert jail.evaluate("1 + 1").value == "2"


@pytest.mark.parametrize("ending", ["while True: pass", "bytes(10**10)", "import os; os._exit(0)"])
def test_output_before_a_limit_is_kept(jail, ending):
    assert jail.evaluate(f"print('so far', end='')\n{ending}").output == "so far"


def test_output_is_cut_between_characters(jail):
    result = jail.evaluate("print('♥' * 30_000)")
    assert (result.status, result.truncated, result.output) == ("output_limit", True, "♥" * (65536 // 3))


def test_output_may_fill_the_limit(jail):
    assert jail.evaluate("print('x' * 65535)").ok


def test_surrogates_are_escaped(jail):
    assert jail.evaluate(r"print('\ud800\0')").output == "\\ud800\0\n"
    assert jail.evaluate(r"raise ValueError('\ud800')").error == r"ValueError: \ud800"
