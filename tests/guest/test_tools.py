"""The ops behind @type, @doc, @timeit and @check."""

import re

import pytest

from evalbot import Sandbox
from evalbot.protocol.messages import CheckProperty, ShowDoc, ShowType, TimeSnippet

pytestmark = pytest.mark.quick

REQUESTS = {"type": ShowType, "doc": ShowDoc, "timeit": TimeSnippet, "check": CheckProperty}


@pytest.fixture(scope="module")
def ask():
    with Sandbox(time_limit=60) as box:  # so that a busy machine cuts no search short
        yield lambda op, code: box.send(REQUESTS[op](code))


def test_type_makes_no_repr(ask):
    result = ask("type", "class C:\n    def __repr__(self): 1 / 0\n[C()]")
    assert (result.status, result.type, result.value) == ("ok", "list[C]", None)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("len", "len(obj, /) - Return the number of items in a container."),
        ("math.sqrt", "math.sqrt(x, /) - Return the square root of x."),
        ("max", "max(iterable, *[, default=obj, key=func]) -> value"),
        ("eval", "eval(source"),
        ("itertools", "module itertools - Functional tools"),
        ("math.pi", "math.pi: float"),
        ("lambda", "lambda is a keyword"),
    ],
)
def test_doc(ask, name, start):
    assert ask("doc", name).value.startswith(start)


def test_help_prints_the_whole_docstring(box):
    output = box.evaluate("def f(a, b=1):\n    'One.\\n\\nTwo.'\nhelp(f)").output
    assert output.split()[-4:] == [
        "f(a,",
        "b=1)",
        "One.",
        "Two.",
    ]


def test_help_takes_a_name(box):
    assert "sqrt(x, /)" in box.evaluate("help('math.sqrt')").output


def test_a_plain_value_does_not_borrow_its_types_docstring(ask):
    assert ask("doc", "math.pi").value == "math.pi: float"


def test_timeit_takes_imports_and_drops_output(ask):
    result = ask("timeit", "from math import *; print('x' * 1000, pi)")
    assert (result.status, result.output) == ("ok", "")


def test_timeit(ask):
    assert ask("timeit", "x = ';;'; math.sqrt(2)").data.sides == 1
    timing = ask("timeit", "n = 0.02 ;;; time.sleep(n) ;; 1 + 1").data
    assert timing.sides == 2 and timing.seconds >= 0.02


@pytest.mark.parametrize(
    ("code", "pattern"),
    [
        ("lambda x, y: x + y == y + x", r"OK, passed \d+ tests.*"),
        ("lambda x: x < 10", "Falsified by x=10"),
        ("lambda x: x < 10**6", "Falsified by x=1000000"),
        ("lambda n: len(str(2 ** abs(n))) < 5", "Falsified by n=14"),
        ("lambda x: 1 / x or True", r"Falsified by x=0 \(ZeroDivisionError: division by zero\)"),
        ("lambda xs=list[int]: xs == xs[::-1]", r"Falsified by xs=\[(0, 1|1, 0)\]"),
        ("def p(s: str, /): return len(s) < 2", "Falsified by s='00'"),
        ("def p(xs: 'list[bool]'): assert not (xs and xs.pop())", r"Falsified by xs=\[True\] \(AssertionError\)"),
        ("def p(x: bytes): assert x == x", r"OK, passed \d+ tests.*"),
        ("def p(x: int): assert x == x", r"OK, passed \d+ tests.*"),
        ("def p(x):\n    if x < 0: return\n    for _ in 'a': assert x >= 0", r"OK, passed \d+ tests.*"),
        ("def p(x): return re.match('a', str(x))", "Falsified by x=0"),
        ("def p(x):\n    if x: return True", "Falsified by x=0"),
        ("def p(x): return x or None", "Falsified by x=0"),
        ("def p(x): return 0", "Falsified by x=0"),
        ("lambda x: re.match('a', str(x))", "Falsified by x=0"),
        ("1 == 2", "Falsified"),
        ("lambda x=float: x == x", "Falsified by x=nan"),
        ("lambda xs=list: len(xs) < 2", r"Falsified by xs=\[0, 0\]"),
        ("lambda x: random.random() < 0.9", r"Falsified by x=-?\d+"),
        ("lambda xs: sorted(xs) == xs", r"Falsified by xs=0 \(TypeError: .+\)\. Arguments are integers unless .+"),
    ],
)
def test_check(ask, code, pattern):
    result = ask("check", code)
    assert (result.error, result.output) == (None, "")
    assert re.fullmatch(pattern, result.value)


def test_check_stops_before_the_time_limit(box):
    result = box.send(CheckProperty("lambda x: time.sleep(0.1) or True"), time_limit=60)
    assert re.fullmatch(r"OK, passed \d+ tests? \(there was no time for more\)", result.value)


@pytest.mark.parametrize(
    ("op", "code", "status", "start"),
    [
        ("type", "x = 1", "error", "SyntaxError: the code must end in an expression"),
        ("doc", "nothing", "error", "NameError"),
        ("doc", "random.nothing", "error", "NameError"),
        ("timeit", "1 / 0", "error", "ZeroDivisionError"),
        ("timeit", "1 ;; 2 ;; 3", "error", "ValueError: give one snippet"),
        ("timeit", "1 ;;", "error", "ValueError: give one snippet"),
        ("timeit", "break", "error", "SyntaxError"),
        ("timeit", "import ctypes; 1", "rejected", "module 'ctypes'"),
        ("check", "def p(x: '__import__(\"ssl\")'): pass", "rejected", "module 'ssl'"),
        ("timeit", "import ssl ;;; 1", "rejected", "module 'ssl'"),
        ("timeit", "1 ;; 2 ;;; 3", "error", "ValueError: give one snippet"),
        ("check", "5", "error", "TypeError: a property is a function"),
        ("check", "lambda x: (x < n for n in [1])", "error", "TypeError: a property must return true or false"),
        ("check", "lambda x: y", "error", "NameError"),
        ("check", "lambda x: os.system(x)", "rejected", "os.system()"),
    ],
)
def test_mistakes(ask, op, code, status, start):
    result = ask(op, code)
    assert result.status == status
    assert result.error.startswith(start)


def test_the_tools_are_not_loaded_ahead():
    with Sandbox(policy="kernel-only") as box:
        assert box.evaluate("import sys; {'hypothesis', 'timeit', 'ssl'} & set(sys.modules)").value == "set()"


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('print(1 + "abc".up', [".upper"]),
        ("[[1]][0].app", [".append"]),
        ("str(1).up", []),
        ("from collections import deque, Cou", ["Counter"]),
        ("from xml import et", ["etree"]),
        ("import os, wav", ["wave"]),
        ("from xml.et", ["xml.etree"]),
        ("import ctyp", []),
        ("from ctypes import c_in", []),
    ],
)
def test_completion_knows_literals_and_imports(box, text, names):
    with box.session() as session:
        assert session.complete(text) == names
