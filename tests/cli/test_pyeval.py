import codecs
import json
import subprocess

import pytest

from tests.support import PYEVAL

pytestmark = pytest.mark.quick


def pyeval(*arguments, input=b""):
    done = subprocess.run([PYEVAL, *arguments], input=input, capture_output=True)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


GOOD = [
    (["--expression", "1*100+1"], "101\n"),
    (["--expression=-1"], "-1\n"),
    (["-e", "-abs(2)"], "-2\n"),
    (["-e", "--1"], "1\n"),
    (["-e", ""], ""),
    (["-e", "print('a', end=''); 1"], "a\n1\n"),
    (["-i", "-e", "1*100+1"], "Expression type: int\nresult: 101\n"),
    (["-ie", "[1]"], "Expression type: list[int]\nresult: [1]\n"),
    (["-T", "-e", "{'a': 1.0}"], "dict[str, float]\n"),
    (["-m", "math", "-m", "itertools", "-e", "floor(pi), pow(2, 2), next(count())"], "(3, 4, 0)\n"),
    (["-n", "-e", "import math; math.floor(1.5)"], "1\n"),
    (["-s", "colorsys", "-e", "colorsys.rgb_to_hsv(0, 0, 1)[2]"], "1\n"),
    (["-r", "--rlimits", "--resource-limits", "-t", "9", "--memory-limit", "32", "-e", "1"], "1\n"),
    (["--policy", "kernel-only", "-e", "import socket; socket.AF_INET.name"], "'AF_INET'\n"),
    (["-e", "print('♥', '\\ud800')"], "♥ \\ud800\n"),
]
BAD = [
    (["-e", "1/0"], "ZeroDivisionError: division by zero"),
    (["-e", "1 +"], "SyntaxError"),
    (["-e", "exit(2)"], "SystemExit"),
    (["-e", "import socket"], "whitelist"),
    (["-e", "input()"], "EOFError"),
    (["-n", "-e", "math.pi"], "NameError"),
    (["-m", "socket", "-e", "1"], "whitelist"),
    (["-s", "not_installed", "-e", "1"], "not_installed"),
    (["-t", "0.2", "-e", "while 1: pass"], "time limit"),
    (["--memory-limit", "16", "-e", "bytes(32 << 20)"], "memory limit"),
    (["-e", "while 1: print('x')"], "output limit"),
    (["-l", "/nonexistent/file.py", "-e", "1"], "file.py"),
    (["-e", b"'\xff'"], "Error"),
]
WRONG_USAGE = [["-e"], ["--what"], ["1+1"], ["-t", "soon"], ["-t", "-1"], ["--policy", "none"], ["--define", "-e", "1"]]


@pytest.mark.parametrize(("arguments", "output"), GOOD, ids=str)
def test_good_expressions_exit_0(arguments, output):
    assert pyeval(*arguments) == (0, output, "")


@pytest.mark.parametrize(("arguments", "error"), BAD, ids=str)
def test_bad_expressions_exit_1(arguments, error):
    status, _, said = pyeval(*arguments)
    assert status == 1 and error in said and "evalbot" not in said


@pytest.mark.parametrize("arguments", WRONG_USAGE, ids=str)
def test_wrong_usage_exits_2(arguments):
    status, output, said = pyeval(*arguments)
    assert (status, output) == (2, "") and said.startswith("usage:")


@pytest.mark.parametrize(
    "source",
    [
        "x = 'é'\nx\n".encode(),
        codecs.BOM_UTF8 + "x = 'é'\r\nx".encode(),
        "# coding: latin-1\nx = 'é'\nx\n".encode("latin-1"),
    ],
)
def test_standard_input(source):
    assert pyeval(input=source) == (0, "'é'\n", "")


@pytest.mark.parametrize(
    ("source", "error"), [("1".encode("utf-16"), "not UTF-8"), (b"1" * 70_000, "source limit")], ids=range(2)
)
def test_bad_standard_input(source, error):
    status, _, said = pyeval(input=source)
    assert status == 1 and error in said


def test_json():
    status, output, _ = pyeval("--json", "-e", "print(1); [2]")
    result = json.loads(output)
    assert (status, result["ok"], result["output"], result["value"], result["data"]) == (0, True, "1\n", "[2]", [2])
    status, output, _ = pyeval("--json", "-e", "1/0")
    assert (status, json.loads(output)["status"]) == (1, "error")


def test_the_file_grows_only_on_success(tmp_path):
    file = tmp_path / "mine.py"
    assert pyeval("-l", file, "--define", "-e", "x = 1/0")[0] == 1
    assert not file.exists()
    assert pyeval("-l", file, "--define", "-e", "def double(n): return n * 2") == (0, "Defined double\n", "")
    before = file.read_bytes()
    assert pyeval("-l", file, "--define", "-t", "0.2", "-e", "y = 1\nwhile 1: pass")[0] == 1
    assert file.read_bytes() == before
    assert pyeval("--loadfile", file, "-e", "double(21)") == (0, "42\n", "")


@pytest.mark.parametrize(("text", "error"), [("x = 1\n1/0\n", "line 2"), ("import ssl\n", "whitelist")])
def test_hand_written_code_that_fails_fails_pyeval(tmp_path, text, error):
    (file := tmp_path / "mine.py").write_text(text)
    status, output, said = pyeval("-l", file, "-e", "1")
    assert (status, output) == (1, "") and error in said


@pytest.mark.science
def test_saving_figures_overwrites_nothing(tmp_path):
    (tmp_path / "figure-1.png").write_text("mine")
    status, _, said = pyeval("-s", "matplotlib", "-t", "60", "--save-images", tmp_path, "-e", "plt.plot([1, 2])")
    assert status == 0, said
    assert (tmp_path / "figure-1.png").read_text() == "mine"
    assert (tmp_path / "figure-2.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("zone", "hour"), [("Asia/Tokyo", 9), (":/usr/share/zoneinfo/Asia/Tokyo", 9), ("", 0)])
def test_it_follows_the_callers_time_zone(zone, hour):
    command = [PYEVAL, "-e", "time.localtime(0).tm_hour"]
    assert subprocess.check_output(command, env={"TZ": zone}, text=True) == f"{hour}\n"


def test_files_go_in_and_come_out_overwriting_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.txt").write_text("one")
    (tmp_path / "b.txt").write_text("two")
    code = "open('b.txt', 'a').write(open('in/a.txt').read()); os.mkdir('.git'); open('.git/x\\n', 'w').close()"
    status, _, said = pyeval("--file", "in/a.txt", "--file", tmp_path / "b.txt", "--save-files", ".", "-e", code)
    assert (status, said) == (0, "saved ./_.git/x\\n\nsaved ./b-1.txt\n")
    assert [(tmp_path / name).read_text() for name in ("b.txt", "b-1.txt")] == ["two", "twoone"]
    assert "--save-files" in pyeval("-e", "open('a', 'w').close()")[2]
    status, _, said = pyeval("--file", "missing", "-e", "1")
    assert status == 2 and "No such file" in said


def test_saving_files_follows_no_link(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "out").mkdir()
    (tmp_path / "out/d").symlink_to(tmp_path / "elsewhere")
    status, _, said = pyeval("--save-files", tmp_path / "out", "-e", "os.mkdir('d'); open('d/a', 'w').close()")
    assert status == 1 and "symbolic link" in said and not any((tmp_path / "elsewhere").iterdir())


def test_definitions_see_the_files(tmp_path):
    (tmp_path / "mine.py").write_text("def size(name): return len(open(name).read())\n")
    assert pyeval("-l", tmp_path / "mine.py", "--file", tmp_path / "mine.py", "-e", "size('mine.py')")[1] == "46\n"
