"""The default policy: what it refuses, that it says why, and that it leaves all else alone."""

import sys

import pytest

from evalbot import Sandbox
from evalbot.protocol.modules import ALLOWED, AUTOMATIC, PRELOADED, REASONS

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import ctypes", "'ctypes' is not on the whitelist: it gives access to native memory"),
        ("import math, subprocess", "no other process"),
        ("import ctypes.util as u", "'ctypes.util'"),
        ("from socket import socket", "no network"),
        ("import urllib.request", "'urllib.request'"),
        ("from urllib import request", "'urllib.request'"),
        ("from http.server import HTTPServer", "no network"),
        ("from concurrent.futures import ProcessPoolExecutor", "no other process"),
        ("import tkinter", "no screen"),
        ("def never_called():\n    import socket", "'socket'"),
        ("try:\n    import ssl\nexcept KeyError:\n    pass", "'ssl'"),
        ("import _ctypes", "private"),
        ("import _posixsubprocess", "private"),
        ("import evalbot", "'evalbot'"),
        ("import msgpack", "'msgpack'"),
        ("__import__('c' + 'types')", "'ctypes'"),
        ("__import__('ctypes', globals(), locals(), [], 0)", "'ctypes'"),
        ("exec('import ctypes')", "'ctypes'"),
        ("exec('import ctypes', {})", "'ctypes'"),
        ("importlib.import_module('ctypes')", "'ctypes'"),
        ("importlib.__import__('ctypes')", "'ctypes'"),
        ("from importlib import import_module; import_module('.request', 'urllib')", "'urllib.request'"),
        ("os.system('ls')", "os.system() is not available: no other process"),
        ("os.popen('ls')", "no other process"),
        ("from os import fork; fork()", "no other process"),
        ("os.execlp('ls', 'ls')", "no other process"),
        ("os.spawnl(os.P_WAIT, 'ls', 'ls')", "no other process"),
    ],
)
def test_rejected(box, code, said):
    result = box.evaluate(code)
    assert result.status == "rejected"
    assert said in result.error


def test_nothing_runs_before_a_refusal(box):
    for code in "import ctypes", "from urllib import request", "import msgpack":
        result = box.evaluate(f"print('ran'); {code}")
        assert (result.status, result.output) == ("rejected", "")


@pytest.mark.parametrize("name", ["no_such_module", "os.no_such_module", "numpy"])
def test_a_module_that_is_not_there_is_pythons_own_error(box, name):
    result = box.evaluate(f"print('ran'); import {name}")
    assert (result.status, result.output) == ("error", "ran\n")
    assert result.error.startswith(f"ModuleNotFoundError: No module named '{name}'")


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    import ssl\nexcept ImportError:\n    ssl = None\nssl is None",
        "try: os.fork()\nexcept OSError: caught = True\ncaught",
        "if typing.TYPE_CHECKING:\n    import socket\nTrue",
        "import json; json is sys.modules['json']",
        "import builtins; len.__self__ is builtins and int in object.__subclasses__()",
        "(lambda: 0).__globals__ is globals() is sys._getframe().f_globals",
        "type(eval) is type(getattr) is type(open) is type(len)",
        "import logging.handlers; 'socket' in sys.modules",
        "import pickle; pickle.loads(pickle.dumps(operator.add)) is operator.add",
        "with unittest.mock.patch('builtins.input', return_value='x'): said = input()\nsaid == 'x'",
    ],
)
def test_allowed(box, code):
    result = box.evaluate(code)
    assert (result.error, result.value) == (None, "True")


def test_each_public_module_of_this_python_is_listed_or_has_a_reason():
    known = {name.partition(".")[0] for name in ALLOWED} | {name for names in REASONS.values() for name in names}
    assert {name for name in sys.stdlib_module_names if not name.startswith("_")} <= known
    assert set(PRELOADED) <= set(AUTOMATIC) <= set(ALLOWED)


def test_a_named_module_joins_the_whitelist():
    with Sandbox(modules=["socket", "urllib.request"], warm=False) as box:
        assert box.evaluate("socket.htons(1)").data == 256
        assert box.evaluate("from urllib import request; request.Request('http://a/b').host").data == "a"
        assert box.evaluate("import ssl").status == "rejected"


@pytest.mark.parametrize("warm", [True, False])
def test_kernel_only_lifts_the_policy(warm):
    with Sandbox(policy="kernel-only", warm=warm) as box:
        assert box.evaluate("import ctypes; ctypes.sizeof(ctypes.c_int), math.floor(1.5)").data == (4, 1)
        assert box.evaluate("os.fork()").error.startswith("PermissionError")


def test_a_cold_start_imports_nothing_that_is_slow():
    slow = {"RestrictedPython", "re", "typing", "importlib", "tokenize", "ast", "enum"}
    with Sandbox(warm=False) as box:
        assert slow.isdisjoint(box.evaluate("import math, sys; ' '.join(sys.modules)").data.split())
