"""A session's transcript, saved as a file, gives the session's results under plain Python."""

import subprocess
import sys

import pytest

from evalbot.protocol.messages import Export, Seed

pytestmark = pytest.mark.quick

SESSIONS = {
    "values": ["1 + 1", "'é', 2", "x = [1]", "x.append(2)", "x  # a comment", "(x +\n x)", "print('a\\rb'); len(x)"],
    "imports": ["dir(math)[-1]", "html.parser.HTMLParser", "import xml", "xml.dom.minidom.Node", "import re", "re.I"],
    "underscore": ["20", "_ + 1", "None", "_ * 2", "for _ in [5]: pass", "7", "_"],
    "a failed entry": ["def f(): return 1\n1 / 0\ndef g(): pass", "f()", "'g' in dir()", "nothing", "1 +"],
    "half a loop": ["n = 0", "for d in 1, 1, 1, 0:\n    n += 1 // d\n    print('''a\n  b''')", "n"],
    "an indented paste": ["    s = '''a\n    b'''\n    t = 1\r\n    s"],
    "a late future": ["1", "from __future__ import annotations", "def f(a: nothing): pass", "f.__annotations__"],
    "global": ["x = 1", "global x\nx += 1", "if x:\n    global y\ny = x", "y"],
    "await": [
        "async def f(n): return n",
        "task = asyncio.ensure_future(f(2))\na: int = await f(1)\nimport math as m\ndef g(): return a",
        "await task + g(), m.e",
        "from math import *\nb = await f(pi); 1 / 0",
        "b",
    ],
    "random": ["random.random()", "from random import *", "randint(1, 10**9)"],
    "our own names": ["show = print_exc = entry = loop = seed = 1", "int('x')", "await asyncio.sleep(0, show + seed)"],
    "exit": ["x = 1; exit()", "raise KeyboardInterrupt()", "x"],
    "a refusal": ["x = 1\nos.system('echo ran')\nx = 2", "x = 3\nimport ctypes", "x"],
    "a long number": ["print(10**5000)"],
    "comments": ["# coding: latin-1", "print('\\0\\x0c\\nraise SystemExit(1)')"],
}


def export(box, lines, answer=None, check=True):
    entries = []

    def ask(prompt):
        entries[-1]["answers"].append(answer)
        return answer

    with box.session(ask) as session:
        session.send(Seed(5))
        for code in lines:
            entries.append({"code": code, "answers": [], "abridged": False, "figures": False})
            result = vars(session.run(code))
            entries[-1] |= {
                name: result[name] for name in ("status", "output", "value", "error", "traceback", "exited")
            }
    result = box.send(Export(entries, 5, [], check))
    assert result.ok, result
    shown = [each["output"] + ("" if each["value"] in (None, "None") else each["value"] + "\n") for each in entries]
    return result.data, "".join(shown)


def run(script, folder, stdin=""):
    (folder / "session.py").write_text(script.text)
    command = [sys.executable, "-I", "-X", "utf8", "session.py"]
    return subprocess.run(command, cwd=folder, input=stdin.encode(), stdout=subprocess.PIPE, check=True).stdout.decode()


@pytest.mark.parametrize("name", SESSIONS)
def test_the_file_gives_the_sessions_results(box, tmp_path, name):
    script, shown = export(box, SESSIONS[name])
    assert (run(script, tmp_path), script.notes) == (shown, ""), script.text


def test_only_missing_imports_are_added(box):
    script, _ = export(box, ["import json", "json.dumps(math.pi)", "string = 'a'; string.upper()"])
    assert [line for line in script.text.splitlines() if line.startswith("import")] == ["import math", "import json"]


def test_a_logger_is_compared_and_the_order_of_a_set_is_not_promised(box):
    script, _ = export(box, ["logging.warning('a')", "logging.warning('b')", "{'a': 'b', 'c': 1}", "set('ab')"])
    assert script.notes == "set('ab'): a set of strings has another order in each run of Python"


def test_what_cannot_agree_is_said(box, tmp_path):
    script, _ = export(box, ["time.time_ns()", "input()", "for n in 1, 2:\n    os.remove('kept')", "n"], answer="Ada")
    notes = script.notes.splitlines()
    assert [note.partition(":")[0] for note in notes[1:]] == ["time.time_ns()", "for n in 1, 2", "n"]
    assert "calls input()" in notes[0] and script.text.count("# Note:") == 4 and "'Ada'" in script.text
    (tmp_path / "kept").touch()
    assert run(script, tmp_path, "Ada\n").endswith("'Ada'\n")
    assert (tmp_path / "kept").exists()
    assert "could not run it" in export(box, ["1"], check=False)[0].notes
