"""What is particular to a session's lines."""

import random

import pytest

from evalbot.protocol.data import encode_names
from evalbot.protocol.messages import RunLine

pytestmark = pytest.mark.quick


@pytest.fixture
def repl(box):
    with box.session(on_input=str.upper) as session:
        yield session


@pytest.mark.parametrize(
    ("code", "indent", "block"),
    [
        ("class Foo:", 1, "class"),
        ("class Foo:\n", 1, "class"),
        ("class Foo:\n    def test(self):", 2, "def"),
        ("class Foo:\n    def test(self):\n        return 1", 2, "def"),
        ("class Foo:\n    def test(self):\n        return 1\n    x = 1", 1, "class"),
        ("async def f():  # a comment:", 1, "def"),
        ("if x:\n\tpass\nelse:", 1, "else"),
        ("for x in [1,\n  2]:\n  import socket", 1, "for"),
        ("match x:", 1, "match"),
        ("match x:\n    case 1:", 2, "case"),
        ("try:\n    pass\n", 1, "try"),
        ("try: pass", 0, "try"),
        ("@functools.cache", 0, "@"),
        ("[1,", 1, "["),
        ("f({'a':", 2, "{"),
        ("f(')',\n\n\n", 1, "("),
        ("await f(", 1, "("),
        ("x = '''a:\n\n", 0, "'''"),
        ("x = 1 + \\", 1, "\\"),
    ],
)
def test_incomplete(repl, code, indent, block):
    result = repl.evaluate(code)
    assert (result.status, result.indent, result.block) == ("incomplete", indent, block)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("def f():\n    return 1\n", "ok"),
        ("def f():\n    return 1\n    ", "ok"),
        ("def f():\n    return 1\nf()", "ok"),
        ("def f(): return 1", "ok"),
        ("x = [\n    1,\n    2]", "ok"),
        ("x = '''\n    a'''", "ok"),
        ("", "ok"),
        ("1 +", "error"),
        ("'open", "error"),
        ("(1]", "error"),
        ("def f():\n    1 1", "error"),
        ("class Foo:\n\n", "error"),
        ("import socket", "rejected"),
    ],
)
def test_complete(repl, code, status):
    assert repl.evaluate(code).status == status


def test_the_last_value(repl):
    for code in ("20", "None", "x = 1", "1 / 0"):
        repl.evaluate(code)
    assert repl.evaluate("_ + 1").value == "21"
    repl.evaluate("_ = 'mine'")
    repl.evaluate("5")
    assert repl.evaluate("_").value == "'mine'"


def test_an_iterator_is_not_consumed(repl):
    assert repl.evaluate("it = iter([1, 2]); it").value.startswith("<list_iterator object")
    assert repl.evaluate("next(it)").value == "1"


def test_input(repl):
    assert repl.evaluate("input('name? ')").data == "NAME? "


def test_stdin_is_read_before_the_caller_is_asked(box):
    prompts = []
    with box.session(on_input=lambda prompt: prompts.append(prompt) or "asked") as repl:
        assert repl.evaluate("exit()").exited  # which closes sys.stdin
        assert repl.evaluate("sys.stdin.readline(), input('a? ')").data == ("asked\n", "asked")
    assert prompts == ["", "a? "]
    line = RunLine("n, input('a? '), sys.stdin.read()", wants_data=True, inputs=encode_names({"n": 1}), stdin="x\ny\nz")
    result = box.send(line)
    assert (result.data, result.output) == ((1, "x", "y\nz"), "a? ")


def test_the_source_of_an_earlier_line(repl):
    repl.evaluate("def f(): return 1")
    assert repl.evaluate("inspect.getsource(f)").data == "def f(): return 1\n"


def test_a_seed_holds_from_line_to_line(repl):
    expected = random.Random(42)
    repl.evaluate("random.seed(42)")
    for between in ("1", "class C:", "1 +", "1 / 0"):
        assert repl.evaluate("random.random()").data == expected.random()
        repl.evaluate(between)


def test_unseeded_sessions_differ(box, repl):
    with box.session() as other:
        assert repl.evaluate("random.random()").data != other.evaluate("random.random()").data


def test_a_traceback_shows_earlier_lines(repl):
    repl.evaluate("def f():\n    return {}['key']\n")
    assert "return {}['key']" in repl.evaluate("f()").traceback


def test_a_future_import_holds(repl):
    repl.evaluate("from __future__ import annotations")
    assert repl.evaluate("def f(x: Later): pass\nf.__annotations__").data == {"x": "Later"}


def test_a_task_outlives_its_line(repl):
    repl.evaluate("task = asyncio.create_task(asyncio.sleep(0.01, 'done')); await asyncio.sleep(0)")
    assert repl.evaluate("await task").data == "done"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + spam_", ["spam_count"]),
        ("f(math.fact", ["math.factorial"]),
        ("spam_count.bit_l", ["spam_count.bit_length"]),
        ("urllib.p", ["urllib.parse"]),
        ("itert", ["itertools"]),
        ("whil", ["while"]),
        ("math.ta", ["math.tan", "math.tanh", "math.tau"]),
        ("unknown.", []),
        ("f().", []),
    ],
)
def test_completion(repl, text, expected):
    repl.evaluate("spam_count = 1")
    assert repl.complete(text) == expected
