"""The restricted policy: what it refuses, and that it says which thing."""

import ast
import random

import pytest

from evalbot import Sandbox
from evalbot.guest import policy
from evalbot.guest.forbidden import INTERNALS, Rejected
from evalbot.protocol.modules import STANDARD

pytestmark = pytest.mark.quick

# Each names an internal, in one of the places where the policy looks.
SPELLINGS = [
    "len.{}",
    "f'{{len.{}}}'",
    "lambda: len.{}",
    "match 1:\n    case int({}=x): pass",
    "from math import {}",
    "len.__getattribute__('{}')",
    "'{{0.{}}}'.format(len)",
]


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("import os", "'os'"),
        ("import math, subprocess", "'subprocess'"),
        ("import os.path as p", "'os.path'"),
        ("from sys import modules", "'sys'"),
        ("import urllib.request", "'urllib.request'"),
        ("from urllib import request", "'urllib.request'"),
        ("urllib.request", "'urllib.request'"),
        ("def never_called():\n    import socket", "'socket'"),
        ("try:\n    import os\nexcept KeyError:\n    pass", "'os'"),
        ("import _strptime", "'_strptime'"),
        ("import evalbot", "'evalbot'"),
        ("__import__('o' + 's')", "'os'"),
        ("__import__('os', globals(), locals(), [], 0)", "'os'"),
        ("exec('import os')", "'os'"),
        ("exec('import os', {})", "'os'"),
        ("random._os", "'os'"),
        ("from random import _os", "'os'"),
        ("uuid.os", "'os'"),
        ("typing.sys", "'sys'"),
        ("json.codecs.sys", "'sys'"),
        ("getattr(dataclasses, 'sys')", "'sys'"),
        ("asyncio.events.subprocess", "'subprocess'"),
        ("dataclasses._process_class", "dataclasses._process_class"),
        ("open('x')", "open()"),
        ("io.open('x')", "io.open"),
        ("codecs.open('x')", "codecs.open"),
        ("breakpoint()", "breakpoint()"),
        ("().__class__.__base__.__subclasses__()", "__subclasses__"),
        ("type.__dict__['__subclasses__']", "__subclasses__"),
        ("(lambda: 0)._＿globals＿＿", "__globals__"),
        ("vars(type)['__sub' 'classes\\x5f_']", "__subclasses__"),
        ("__builtins__", "__builtins__"),
        ("(x for x in ()).gi_frame", "gi_frame"),
        ("getattr(len, '__se' + 'lf__')", "__self__"),
        ("eval('len.__se' + 'lf__')", "__self__"),
        ("eval(b'len.__se' + b'lf__')", "__self__"),
        ("compile(ast.parse('len.__se' + 'lf__'), '', 'exec')", "__self__"),
        ("operator.attrgetter('__call__.__self__')(len)", "__self__"),
        ("operator.methodcaller('__subclasses__')(object)", "__subclasses__"),
        ("def f(x: 'len.__self__'): pass\ntyping.get_type_hints(f)", "__self__"),
        ("def f(x: '__import__(\"os\")'): pass\ntyping.get_type_hints(f, {})", "'os'"),
        ("string.Formatter().get_field('0.__self__', [len], {})", "__self__"),
        ("base = object; base.__subclasses__()", "__subclasses__"),
        ("class A: pass\nA.__base__.__subclasses__()", "__subclasses__"),
        ("class M(type): pass\nM.__subclasses__(object)", "__subclasses__"),
        ("io.RawIOBase.__base__.__subclasses__()", "__subclasses__"),
        ("f = len; f.__self__", "__self__"),
        ("math.sin.__call__.__self__.__self__", "__self__"),
        ("eval.__func__.__self__", "__self__"),
        ("f = len; f.__self__ += 1", "__self__"),
        ("f = len\nmatch 1:\n    case f.__self__: pass", "__self__"),
        ("f = len; eval('f.__se' + 'lf__')", "__self__"),
        ("template = '{0.__globals__}'; template.format(json.dumps)", "__globals__"),
        ("try: json.loads('')\nexcept ValueError as e: e.__traceback__.tb_next.tb_frame", "tb_frame"),
        ("try: 1 / 0\nexcept Exception as e: e.__traceback__.tb_frame.f_back", "f_back"),
        ("warnings.sys", "'sys'"),
        *((spelling.format("__self__"), "__self__") for spelling in SPELLINGS),
    ],
)
def test_rejected(box, code, named):
    result = box.evaluate(code)
    assert result.status == "rejected"
    assert named in result.error


def test_nothing_runs_before_a_refusal(box):
    for code in "import os", "object.__subclasses__()", "''.__class__.__mro__[1].__subclasses__()", "len.__self__":
        result = box.evaluate(f"print('ran'); {code}")
        assert (result.status, result.output) == ("rejected", "")


def test_catch_warnings_does_not_hold_the_real_module(box):
    assert box.evaluate("warnings.catch_warnings()._module").error.startswith("AttributeError")


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("try:\n    import os\nexcept ImportError:\n    os = None\nos is None", "True"),
        ("if typing.TYPE_CHECKING:\n    import os\n1", "1"),
        ("'__globals__' in dir(lambda: 0)", "True"),
        ("getattr(len, '__self__', 'hidden')", "'hidden'"),
        ("hasattr(random, '_os')", "False"),
        ("f_back = {'f_back': 1}; f_back['f_back']", "1"),
        ("len(repr(globals())) < 300", "True"),
        ("'zip' in dir(__builtins__)", "True"),
        ("class A: pass\na = A(); a.__self__ = 1; a.__self__", "1"),
        ("t = ast.parse('[].pop.__self__'); compile(t, '', 'exec'); ast.unparse(t)", "'[].pop.__self__'"),
        ("exec(compile('assert [].pop.__self__', '', 'exec', optimize=1))", "None"),
        ("from __future__ import annotations\nx: Missing = [].pop.__self__\nx", "[]"),
    ],
)
def test_allowed(box, code, value):
    assert box.evaluate(code).value == value


def test_no_listed_module_shows_one_off_the_list(box):
    code = """
seen, pending = set(), [eval(name) for name in names]
while pending:
    module = pending.pop()
    if module.__name__ not in seen:
        seen.add(module.__name__)
        members = [getattr(module, name, None) for name in dir(module)]
        pending += [each for each in members if isinstance(each, types.ModuleType)]
sorted(seen)"""
    tops = {name.partition(".")[0] for name in STANDARD}
    reached = box.evaluate(code, {"names": sorted(tops - {"__future__"})}).data
    assert "json.decoder" in reached
    assert {name.partition(".")[0] for name in reached} <= tops


def test_skipping_the_walk_never_changes_the_verdict(box):
    rng = random.Random(1)
    refused = 0
    for _ in range(300):
        name = rng.choice([*sorted(INTERNALS), "real", "__class__"])
        # Python reads full-width letters in a name as plain ones.
        disguised = name[0] + "".join(chr(ord(each) + 0xFEE0) if rng.random() < 0.1 else each for each in name[1:])
        source = rng.choice(SPELLINGS).format(disguised)
        try:
            policy.check(ast.parse(source))
        except Rejected as refusal:
            refused += 1
            assert box.evaluate(source).error == str(refusal), source
    assert refused > 150


def test_trusted_modules_join_the_whitelist():
    with Sandbox(modules=["os"], warm=False) as box:
        assert box.evaluate("os.path.basename('a/b')").value == "'b'"
        assert box.evaluate("import os.path; from os.path import join; join('a', 'b')").value == "'a/b'"
        assert box.evaluate("os.sys").status == "rejected"


def test_a_trusted_module_is_read_and_assigned_live():
    with Sandbox(modules=["sys"], warm=False) as box:
        assert box.evaluate("with contextlib.redirect_stdout(io.StringIO()) as s: same = sys.stdout is s\nsame").data
        assert box.evaluate("sys.stdout = s = io.StringIO(); print(1); s.getvalue()").data == "1\n"
        assert box.evaluate("from sys import *; maxunicode").data == 0x10FFFF


@pytest.mark.parametrize("warm", [True, False])
def test_kernel_only_lifts_the_policy(warm):
    with Sandbox(policy="kernel-only", warm=warm) as box:
        assert box.evaluate("import sys, builtins; len.__self__ is builtins and random._os.sep").value == "'/'"
        assert box.evaluate("import __main__; x = 1; __main__.x").value == "1"
        assert box.evaluate("eval('math.floor(1.5)')").value == "1"
