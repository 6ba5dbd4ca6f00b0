"""Failures: a clear status, a bounded text, and the user's lines alone."""

import sysconfig

import pytest

from evalbot.guest.tracebacks import ERROR_LIMIT, TRACEBACK_LIMIT

pytestmark = pytest.mark.quick


def test_a_traceback_has_the_users_lines_and_carets(box):
    result = box.evaluate("def f(x):\n    return 1 + 1 / x\nf(0) + 1")
    assert result.error == "ZeroDivisionError: division by zero"
    assert result.traceback.startswith('Traceback (most recent call last):\n  File "<input>", line 3, in <module>\n')
    assert '  File "<input>", line 2, in f\n    return 1 + 1 / x\n               ~~^~~\n' in result.traceback


def test_a_deep_traceback_says_what_it_leaves_out(box):
    assert "[Previous line repeated" in box.evaluate("def f(): f()\nf()").traceback
    assert "more frames]" in box.evaluate("def f(): g()\ndef g(): f()\nf()").traceback


@pytest.mark.parametrize(
    ("code", "start"),
    [
        ("1 +", "SyntaxError: invalid syntax"),
        ("return 1", "SyntaxError: 'return' outside function"),
        ("if 1:\npass", "IndentationError: expected an indented block"),
        ("1\0", "SyntaxError: source code string cannot contain null bytes"),
        ("'\ud800'", "SyntaxError: the code holds the lone surrogate '\\ud800'"),
        ("(" * 1000 + ")" * 1000, "SyntaxError: too many nested parentheses"),
        ("-" * 60000 + "1", "SyntaxError: the code is too deeply nested"),
        ("+".join(["1"] * 30000), "SyntaxError: the code is too deeply nested"),
        ("x = 1; x" + ".a" * 32000, "SyntaxError: the code is too deeply nested"),
        ("json.loads('{')", "json.decoder.JSONDecodeError: Expecting property name"),
        ("eval('1 / 0')", "ZeroDivisionError"),
        ("from math import nothing", "ImportError: cannot import name 'nothing' from 'math'"),
        ("from json import nothing", "ImportError: cannot import name 'nothing' from 'json'"),
        ("json.nothing", "AttributeError: module 'json' has no attribute 'nothing'"),
        ("raise SystemExit(0)", "SystemExit: 0"),
        ("exit()", "SystemExit"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("input()", "EOFError: there is no input here"),
        ("def f(): f()\nf()", "RecursionError"),
        ("def f(): g()\ndef g(): f()\nf()", "RecursionError"),
        ("x = []\nfor _ in range(10**5): x = [x]\nx", "RecursionError"),
        ("raise ValueError('♥' * 10**7)", "ValueError: ♥♥♥"),
        ("raise ValueError('line\\n' * 10**6)", "ValueError: line\n"),
        ("raise ValueError('\\ud800')", "ValueError: \\ud800"),
        ("try: int('x')\nexcept ValueError as e: raise KeyError(1) from e", "KeyError: 1"),
        ("raise ExceptionGroup('many', [KeyError(n) for n in range(1000)])", "ExceptionGroup: many"),
        ("class E(Exception):\n    def __str__(self): raise SystemExit\nraise E", "E: <exception str() failed>"),
        ("class E(Exception):\n    def __getattribute__(self, name): 1 / 0\nraise E('x')", "E: x"),
        ("class C:\n    def __repr__(self): return 1\nC()", "TypeError: "),
        ("class C:\n    def __repr__(self): raise GeneratorExit\n[C()]", "GeneratorExit"),
        ("await asyncio.Event().wait()", "RuntimeError: deadlock"),
        ("async def f(): 1 / 0\nawait asyncio.gather(f())", "ZeroDivisionError"),
    ],
    ids=lambda each: ascii(each[:30]),
)
def test_errors(box, code, start):
    result = box.evaluate(code)
    assert result.status == "error"
    assert result.error.startswith(start)
    assert len(result.error.encode()) <= ERROR_LIMIT
    assert len(result.traceback.encode()) <= TRACEBACK_LIMIT
    assert start.partition(":")[0] in result.traceback
    for leak in (".py", "evalbot", "/lib"):
        assert leak not in result.error + result.traceback + result.output


@pytest.mark.parametrize(
    "code",
    [
        "bytearray(10**10)",
        "x = []\nwhile True: x.append([0] * 100)",
        "x = None\nwhile True: x = (x,)",
        "class C:\n    def __repr__(self): return 'x' * 10**10\nC()",
    ],
)
def test_running_out_of_memory(box, code):
    assert box.evaluate(code).status == "memory"


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("re.compile('[[a]')", "FutureWarning: Possible nested set"),
        ("async def f(): pass\nf(); 1", "RuntimeWarning: coroutine 'f' was never awaited"),
        ("class C:\n    def __del__(self): json.loads('')\nC(); 1", "JSONDecodeError"),
        ("async def f(): json.loads('')\nasyncio.create_task(f()); await asyncio.sleep(0.01)", "JSONDecodeError"),
    ],
)
def test_warnings_name_no_path_of_the_host(box, code, said):
    output = box.evaluate(code).output
    assert said in output
    assert ".py" not in output


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("print(asyncio.create_task(asyncio.sleep(1)), await asyncio.sleep(0))", "running at asyncio/tasks.py"),
        ("await asyncio.sleep(0); asyncio.current_task().print_stack()", "running at <await>"),
        ("async def f(): asyncio.get_running_loop().call_soon(int, 'x')\nasyncio.run(f(), debug=True)", "<input>"),
        ("json.dumps.__code__", '"json/__init__.py"'),
        ("raise OSError(21, 'Is a directory', folder + '/json')", "'json'"),
        ("eval()", "TypeError: eval() missing"),
    ],
)
def test_the_hosts_folders_are_not_shown(box, code, shown):
    folder = sysconfig.get_path("stdlib")
    result = box.evaluate(code, {"folder": folder})
    text = f"{result.output} {result.value} {result.error} {result.traceback}"
    assert shown in text
    assert folder not in text
    assert "evalbot" not in text
