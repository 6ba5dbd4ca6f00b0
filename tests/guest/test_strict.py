"""The strict policy: RestrictedPython's own rules and guards."""

import pytest

from evalbot import CompileError, Sandbox
from evalbot.protocol.messages import Evaluate, ShowDoc, TimeSnippet
from evalbot.protocol.modules import STRICT

pytestmark = pytest.mark.quick


@pytest.fixture(scope="module", params=[True, False], ids=["warm", "cold"])
def strict(request):
    prelude = "RATE = 0.2\ndef net(x): return round(x / (1 + RATE), 2)"
    with Sandbox(policy="strict", prelude=prelude, host={"price": lambda sku: 12}, warm=request.param) as box:
        yield box


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("().__class__", 'invalid attribute name because it starts with "_"'),
        ("_x = 1", 'invalid variable name because it starts with "_"'),
        ("__import__('os')", "invalid variable name"),
        ("(x for x in ()).gi_frame", "restricted name"),
        ("eval('1')", "Eval calls are not allowed"),
        ("exec('1')", "Exec calls are not allowed"),
        ("from math import *", '"*" imports are not allowed'),
        ("async def f(): pass", "AsyncFunctionDef statements are not allowed"),
        ("class A(metaclass=int): pass", '"metaclass" is not allowed'),
        ("d = {1: 1}; d[1] += 1", "Augmented assignment of object items"),
        ("def print(): pass", "reserved name"),
        ("import os", "'os' is not on the whitelist"),
        ("import sys", "'sys' is not on the whitelist"),
        ("import urllib.error", "'urllib.error' is not on the whitelist"),
    ],
)
def test_the_rules_refuse_before_anything_runs(strict, code, said):
    result = strict.evaluate(f"print('ran')\n{code}")
    assert (result.status, result.output) == ("rejected", "")
    assert said in result.error
    with pytest.raises(CompileError):
        strict.compile(code)


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("'{0.real}'.format(1)", "format*() methods of `str` is not safe"),
        ("string.Formatter()", "string.Formatter is not safe"),
        ("getattr(1, '_' + '_class__')", "invalid attribute name"),
        ("getattr((x for x in ()), 'gi_frame')", "restricted name"),
        ("math.pi = 3", "attribute-less object"),
        ("import json; setattr(json, 'dumps', 1)", "attribute-less object"),
        ("fractions.Fraction.numerator = 1", "attribute-less object"),
        ("uuid.os", "'os' is not on the whitelist"),
        ("from typing import sys", "'sys' is not on the whitelist"),
        ("try: import os\nexcept KeyError: pass", "'os' is not on the whitelist"),
        ("operator.attrgetter('a')", "forbids operator.attrgetter"),
        ("from io import open", "forbids io.open"),
        ("open('x')", "name 'open' is not defined"),
        ("globals()", "name 'globals' is not defined"),
        ("os.sep", "name 'os' is not defined"),
        ("0.9 if queue else 1", "name 'queue' is not defined"),
    ],
)
def test_the_guards_refuse_at_run_time(strict, code, said):
    assert said in strict.evaluate(code).error


@pytest.mark.parametrize(
    ("code", "data"),
    [
        ("net(price(sku))", 10),
        ("sum(q * p for q, p in rows) if rows else 0", 14),
        ("total = 0\nfor q, p in rows:\n    total += q\ntotal", 4),
        ("(a, b), *rest = rows; max(*rest[0], **{'key': abs})", 4),
        ("d = {}; d[sku] = 1; c = collections.Counter(); c['a'] = 2; d | c", {"A1": 1, "a": 2}),
        ("f'{sku!r:>5} {math.floor(2.5)}'", " 'A1' 2"),
        ("datetime.datetime.strptime('2020-02', '%Y-%m').strftime('%b')", "Feb"),
        ("urllib.parse.quote('a b'), isinstance([], collections.abc.Sized)", ("a%20b", True)),
        ("from decimal import Decimal; str(Decimal('0.1') * 3)", "0.3"),
        ("class P:\n    def __init__(self, x): self.x = x\nP(2).x", 2),
        ("hasattr(sku, 'upper'), hasattr(sku, 'nothing'), getattr(sku, 'nothing', 1)", (True, False, 1)),
    ],
)
def test_formulas(strict, code, data):
    inputs = {"sku": "A1", "rows": [(1, 2), (3, 4)]}
    program = strict.compile(code)
    for result in strict.evaluate(code, inputs), program.run(inputs), *program.map([inputs, inputs]):
        assert (result.error, result.data) == (None, data)


def test_every_listed_module_imports(strict):
    assert strict.evaluate("\n".join(f"import {name}" for name in STRICT if name != "__future__")).error is None


def test_a_session(strict):
    with strict.session(on_input=str.upper) as repl:
        assert repl.evaluate("def say(x):").status == "incomplete"
        assert repl.evaluate("def say(x):\n    print(x, end='!')\n").ok
        assert repl.evaluate("say(input('hi'))").output == "HI!"
        assert repl.evaluate("say.__globals__").status == "rejected"
        assert repl.evaluate("net(6)").data == 5
        assert repl.evaluate("_ + 1").data == 6


def test_a_traceback_has_the_users_line(strict):
    assert "line 2, in <module>\n    {}['k']\n" in strict.evaluate("x = 1\n{}['k']").traceback


def test_deep_code_is_an_error(strict):
    assert strict.evaluate("+".join(["1"] * 2000)).error == "SyntaxError: the code is too deeply nested"


def test_the_tools(strict):
    assert strict.send(Evaluate("zip('a', 'b')", preview_iterators=True)).value == "<zip: ('a', 'b')>"
    assert strict.send(ShowDoc("math.sqrt")).value.startswith("math.sqrt(x, /)")
    assert strict.send(TimeSnippet("n = 9 ;;; sum(range(n))")).data.seconds > 0
