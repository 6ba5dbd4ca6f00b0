"""`POST /eval`, with what the Python Discord bot sends."""

import base64
import re
import subprocess
import sys

import pytest
import yaml

from tests.adapters.web.client import TOKEN
from tests.daemon import Server
from tests.support import ROOT, bare_python

JSON = {"Content-Type": "application/json"}
# As the bot's does, it holds back all that is printed, and prints the last line when Python exits.
TIMEIT_SETUP = """
import atexit, sys
from collections import deque

if not hasattr(sys, "_is_set_up"):
    class LastLine(deque):
        def write(self, text):
            if text.strip():
                self.append(text)

        def flush(self):
            pass

    sys.stdout = sys._is_set_up = LastLine(maxlen=1)
    atexit.register(lambda: sys.stdout and print(sys.stdout.pop(), file=sys.__stdout__))
numbers = [3, 1, 2]
"""


def post(server, files=None, **fields):
    listed = [
        {"path": path, "content": base64.b64encode(text.encode()).decode()} for path, text in (files or {}).items()
    ]
    return server.request("POST", "/eval", {"files": listed, **fields}, JSON)


@pytest.fixture(scope="module", params=["default", "3.15"])
def python(request, server, tmp_path_factory):
    """A function that posts a job for one Python, and that Python's path."""
    name = request.param
    executable = f"/snekbin/python/{name}/bin/python"
    if name == "default":
        yield lambda *given, **fields: post(server, *given, executable_path=executable, **fields).json, sys.executable
        return
    config = tmp_path_factory.mktemp("snekbox") / "config.yaml"
    config.write_text(f"sandbox: {{time_limit: 120, pythons: {{'{name}': {bare_python(name)}}}}}")
    with Server("--config", config) as other:
        yield lambda *given, **fields: post(other, *given, executable_path=executable, **fields).json, bare_python(name)


WHERE = "import sys; print(__name__, sys.argv, globals().get('__file__'), sys.version_info[:2])"
JOBS = [
    (["main.py", "a", "-b"], {"main.py": WHERE + "\n1 + 1"}),
    (["-c", WHERE, "x"], {}),
    (["-u", "-m", "pack.mod", "x"], {"pack/__init__.py": "", "pack/mod.py": WHERE}),
    (["-mpack"], {"pack/__main__.py": "from . import a", "pack/__init__.py": "", "pack/a.py": WHERE}),
    (["app"], {"app/__main__.py": "print(__name__)"}),
    (["sub/main.py"], {"sub/main.py": "import near; print(near.x)", "sub/near.py": "x = 1"}),
    (["main.py"], {"main.py": "import lib\nprint('a')\nlib.f()", "lib.py": "def f():\n    return 1 / 0"}),
    (["main.py"], {"main.py": "print(1)\nprint("}),
    (["main.py"], {"main.py": "pritn(1)"}),
    (["main.py"], {"main.py": "math.pi"}),
    (["main.py"], {"main.py": "await x"}),
    (["main.py"], {"main.py": "print(1 is 1)\ninput('? ')"}),
    (["main.py"], {"main.py": "print(10**5000)"}),
    (["main.py"], {"main.py": "class A:\n    def __del__(self): print('gone', n)\nn = 1\na = A()"}),
    (
        ["main.py"],
        {"main.py": "import threading as t, atexit; atexit.register(print, 2); t.Timer(.1, print, [1]).start()"},
    ),
    (["main.py"], {"main.py": "import pickle\nclass A: pass\nprint(type(pickle.loads(pickle.dumps(A()))))"}),
    (["-c", "1 / 0"], {}),
    (["-c", "exit(259)"], {}),
    (["-c", "exit('why')"], {}),
    (["-O", "-c", "assert 0"], {}),
    (["-W", "error", "-c", "import warnings; warnings.warn('a')"], {}),
    (["-m", "json.tool", "a.json"], {"a.json": "[1]"}),
    (["-V"], {}),
    ([], {}),
]


@pytest.mark.parametrize(("args", "files"), JOBS, ids=range(len(JOBS)))
def test_a_job_does_what_python_does(python, tmp_path, args, files):
    run, path = python
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    plain = subprocess.run([path, "-uB", *args], cwd=tmp_path, text=True, **streams)
    stdout = plain.stdout.replace(str(tmp_path), "/sandbox")
    assert run(files, args=args) == {"stdout": stdout, "returncode": plain.returncode, "files": []}


def test_timeit_prints_its_one_line(python):
    reply = python[0](args=["-m", "timeit", "-s", TIMEIT_SETUP, "print(sorted(numbers))"])
    assert re.fullmatch(r"\d+ loops, best of 5: .* per loop\n|.*unreliable.*", reply["stdout"], re.DOTALL), reply
    assert (reply["returncode"], "[1, 2, 3]" in reply["stdout"]) == (0, False)


def test_input_is_the_last_argument(server):
    assert post(server, input="print(1)").json["stdout"] == "1\n"
    assert (
        post(server, args=["", "-c", "import sys; print(sys.argv)", ""], input="a").json["stdout"]
        == "['-c', '', 'a']\n"
    )


def test_new_and_changed_files_come_back(server):
    code = "import os; os.mkdir('.d'); os.mkdir('_d')\n"
    code += "for name in 'z changed _a .b .d/c _d/e'.split(): open(name, 'a').write('x')"
    files = [{"path": "./same"}, {"path": "a/../changed", "content": "YQ=="}]
    assert server.request("POST", "/eval", {"input": code, "files": files}, JSON).json["files"] == [
        {"path": "_d/e", "size": 1, "content": "eA=="},
        {"path": "changed", "size": 2, "content": "YXg="},
        {"path": "z", "size": 1, "content": "eA=="},
    ]


@pytest.mark.parametrize(
    ("args", "returncode", "text"),
    [
        (["missing.py"], 2, "can't open file '/sandbox/missing.py'"),
        (["-m", "missing"], 1, "No module named missing"),
        (["-c"], 2, "Argument expected"),
        (["-X", "dev", "-c", "1"], 2, "-X is not available"),
        (["-c", "import ctypes"], 1, "native memory"),
        (["-m", "http.server"], 1, "no network"),
        (["-m", "timeit", "import subprocess"], 1, "no other process"),
        (["-c", "print('a'); x = bytes(1 << 40)"], 137, "a\n"),
        (["-c", "while True: print('ab')"], 143, "ab\n" * 20_000),
    ],
    ids=range(9),
)
def test_failures(server, args, returncode, text):
    reply = post(server, args=args).json
    assert reply["returncode"] == returncode and text in reply["stdout"], reply


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"args": "main.py"},
        {"input": 1},
        {"input": "#" * 70_000},
        {"input": "", "files": [{"path": "/etc/a"}]},
        {"input": "", "files": [{"path": "a/../../b"}]},
        {"input": "", "files": [{"path": "a", "content": "?"}]},
        {"input": "", "executable_path": sys.executable},
        {"input": "", "executable_path": "/snekbin/python/2.7/bin/python"},
    ],
    ids=range(9),
)
def test_a_bad_body_is_400(server, body):
    answer = server.request("POST", "/eval", body, JSON)
    assert answer.status == 400 and answer.json["error"]


def test_a_body_that_is_not_json_is_415(server):
    assert server.request("POST", "/eval", b"input=1", {"Content-Type": "text/plain"}).status == 415


def test_the_token_the_rate_and_the_time_limit_hold():
    with Server("--requests-per-minute", 2, "--time-limit", 1, token=TOKEN) as server:
        assert server.request("POST", "/eval", {"input": "1"}, JSON | {"Authorization": ""}).status == 401
        assert post(server, input="print(1)\nwhile True: pass").json == {
            "stdout": "1\n",
            "returncode": 137,
            "files": [],
        }
        server.evaluate("1")
        assert post(server, input="1").status == 429


def test_the_strict_policy_holds(config):
    with Server("--config", config("sandbox: {policy: strict}")) as server:
        assert post(server, input="print(sum([1, 2]))").json["stdout"] == "3\n"
        for args in ["-c", "().__class__"], ["-c", "import os"], ["-m", "timeit"]:
            assert post(server, args=args).json["returncode"] == 1


def test_the_manuals_command_serves_a_client_with_no_token():
    compose = yaml.safe_load(
        re.search(r"```yaml\n(services:.*?)```", (ROOT / "docs/snekbox.md").read_text(), re.DOTALL)[1]
    )
    serve, *flags = compose["services"]["snekbox"]["command"].split()
    assert (serve, flags[:4]) == ("serve", ["--host", "0.0.0.0", "--port", "8060"])  # tests keep to loopback
    with Server(*flags[4:]) as server:
        answer = server.request("POST", "/eval", {"input": "print(1)"}, JSON | {"Host": "snekbox:8060"})
        assert answer.json == {"stdout": "1\n", "returncode": 0, "files": []}
