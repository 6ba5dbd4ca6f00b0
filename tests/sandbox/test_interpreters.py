"""Guests under an interpreter that has nothing installed, and paths that are no usable Python."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from evalbot import Sandbox, Settings
from evalbot.protocol.messages import CheckProperty
from evalbot.sandbox import interpreters
from tests.sandbox.test_packages import install
from tests.support import EVALBOT, PYEVAL, ROOT, bare_python, need, wait_until

VERSION = "import sys; '%d.%d' % sys.version_info[:2] + 't' * ('t' in sys.abiflags)"


def environment(folder, python, customisation=""):
    """A virtual environment's interpreter, and its site-packages."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    site = next(folder.glob("lib/*/site-packages"))
    (site / "custom.pth").write_text(customisation)
    return folder / "bin/python", site


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("version", ["3.14t", "3.15"])
def test_a_bare_interpreter(version):
    with Sandbox(python=bare_python(version), policy="kernel-only", host={"twice": lambda x: 2 * x}) as box:
        assert box.evaluate(VERSION).data == version
        assert box.evaluate("twice(x)", {"x": [1.5, b"a", {2: None}]}).data == [1.5, b"a", {2: None}] * 2
        assert box.compile("n + 1").map([{"n": 1}, {"n": 2}])[1].data == 3
        with box.session() as session:
            session.evaluate("x = 6")
            assert session.evaluate("x * 7").value == "42"
    assert run(PYEVAL, "--python", bare_python(version), "-e", "import ctypes")[0] == 1
    assert run(PYEVAL, "--python", bare_python(version), "-e", "6 * 7") == (0, "42\n")


@pytest.mark.parametrize("version", ["3.14t", "3.15"])
def test_the_walls_and_limits_hold(version):
    tests = [ROOT / "tests/confine/test_walls.py", ROOT / "tests/sandbox/test_limits.py"]
    status, said = run(sys.executable, "-m", "pytest", "-qx", f"--python={bare_python(version)}", *tests)
    assert status == 0, said


def test_a_compiled_library_is_lent_only_where_it_can_load():
    for version, answer in ("3.15", "OK, passed"), ("3.14t", "No module named 'hypothesis'"):
        with Sandbox(python=bare_python(version), time_limit=30, warm=False) as box:
            result = box.send(CheckProperty("lambda x: x + 0 == x"))
        assert answer in (result.value or result.error)


def test_the_systems_own_python():
    python = need("/usr/bin/python3")
    with Sandbox(python=python, policy="kernel-only", warm=False) as box:
        assert box.evaluate("import sys; sys.executable").data == python


def test_a_shim_leads_to_its_interpreter(tmp_path, monkeypatch):
    script(tmp_path / "shim", f'echo starting; exec {bare_python("3.15")} "$@"')
    monkeypatch.setenv("PATH", str(tmp_path))
    with Sandbox(python="shim", policy="kernel-only", warm=False) as box:
        assert box.evaluate(VERSION).data == "3.15"


def test_modules_come_from_its_own_environment_which_is_never_written_to(tmp_path):
    python, site = environment(tmp_path, bare_python("3.15"), "import theirs")
    install(site, "theirs", {"theirs/__init__.py": "answer = 42"})
    before = sorted(tmp_path.rglob("*"))
    with Sandbox(python=python, modules=["theirs"]) as box:
        assert box.evaluate("theirs.answer").data == 42
    assert sorted(tmp_path.rglob("*")) == before
    with pytest.raises(ValueError, match=f"pytest is not installed in {python}"):
        Sandbox(python=python, modules=["pytest"])


UNUSABLE = {
    "No such file": lambda folder: folder / "missing",
    "Permission denied": lambda folder: folder,
    "usable Python: hello": lambda folder: script(folder / "script", "echo hello"),
    "it gave no answer": lambda folder: script(folder / "script", "exit 3"),
    "usable Python: y": lambda folder: script(folder / "script", "exec yes"),
    "it is Python 3.10, and 3.11": lambda folder: pretending(folder, "sys.version_info = (3, 10, 0)"),
    "it is pypy, and CPython": lambda folder: pretending(folder, "sys.implementation.name = 'pypy'"),
    "32-bit": lambda folder: pretending(folder, "sys.maxsize = 2**31 - 1"),
    "_ctypes": lambda folder: pretending(folder, "sys.modules['_ctypes'] = None"),
}


def pretending(folder, change):
    return environment(folder, sys.executable, f"import sys; {change}")[0]


@pytest.mark.parametrize("reason", UNUSABLE)
def test_an_unusable_path_is_refused(tmp_path, reason):
    path = UNUSABLE[reason](tmp_path)
    with pytest.raises(ValueError, match=f"{path} is no usable Python") as refusal:
        Sandbox(python=path)
    assert reason in str(refusal.value)


def test_a_program_that_hangs_is_ended_with_its_children(tmp_path, monkeypatch):
    monkeypatch.setattr(interpreters, "_ANSWER_SECONDS", 1)
    started = time.monotonic()
    with pytest.raises(ValueError, match="no answer in 1 s"):
        Sandbox(python=script(tmp_path / "hangs", f"sleep 60 & echo $! > {tmp_path}/pid; wait"))
    assert time.monotonic() - started < 30
    command_line = Path(f"/proc/{int((tmp_path / 'pid').read_text())}/cmdline")
    wait_until(lambda: b"sleep" not in subprocess.run(["cat", command_line], capture_output=True).stdout)


@pytest.mark.parametrize("setting", ["python: script", "pythons: {3.10: script}"])
def test_the_commands_report_an_unusable_path(tmp_path, setting):
    path = script(tmp_path / "script", "echo hello")
    (config := tmp_path / "config.yaml").write_text(f"sandbox:\n  {setting}\n")
    for command in (
        [EVALBOT, "run", "--check", "--config", config],
        [EVALBOT, "doctor", "--config", config],
        [PYEVAL, "--python", path, "-e", "1"],
    ):
        status, said = run(*command)
        assert status and f"{path} is no usable Python: hello\n" in said and "Traceback" not in said


def test_doctor_tries_each_python(tmp_path):
    (config := tmp_path / "config.yaml").write_text(
        f"sandbox: {{pythons: {{3.14t: {bare_python('3.14t')}}}, modules: [iniconfig]}}"
    )
    assert run(EVALBOT, "run", "--check", "--config", config) == (0, "The configuration is valid.\n")
    status, said = run(EVALBOT, "doctor", "--config", config)
    assert status == 0 and said.count("ok       the memory limit holds") == 2
    assert "ok       the module iniconfig" in said and "missing  the module iniconfig" in said


@pytest.mark.parametrize(
    "settings",
    [
        {"python": ""},
        {"python": 3.14},
        {"python": "a\0b"},
        {"pythons": ["python3"]},
        {"pythons": {3.14: "python3"}},
        {"pythons": {"a b": "python3"}},
        {"pythons": {"default": "python3"}},
        {"pythons": {"3.14": None}},
        {"preload": ["unnamed"]},
    ],
    ids=str,
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Settings(**settings)
