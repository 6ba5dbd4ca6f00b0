"""On the default settings, ordinary programs behave as they do in plain CPython."""

import sys
from pathlib import Path

import pytest

from evalbot import Sandbox
from evalbot.protocol.modules import ALLOWED
from tests.guest.plain import outcome, read_programs, run_plainly

pytestmark = pytest.mark.quick

LANGUAGE, EVERYDAY = read_programs("programs.txt"), read_programs("everyday.txt")
USES = dict(line.split(": ", 1) for line in Path(__file__).with_name("modules.txt").read_text("utf-8").splitlines())
MODULES = {
    name: f"import warnings; warnings.simplefilter('ignore', DeprecationWarning); import {name}; {use}"
    for name, use in USES.items()
    if name.partition(".")[0] in {*sys.stdlib_module_names, "__main__"}
}
# docs/language.md lists these differences.
ROOM_FOR_THREADS = {"memory_limit_mb": 1024} if "t" in sys.abiflags else {}
DIFFERENT = {
    'print("\\ud800")': ("\\ud800\n", None),
    'print(int("9" * 5000) % 7)': ("1\n", None),
    'import sys; sys.excepthook = lambda kind, error, tb: print("hooked", error); 1 / 0': (
        "hooked division by zero\n",
        "ZeroDivisionError: division by zero",
    ),
}


@pytest.fixture(scope="module")
def expected():
    programs = [*LANGUAGE, *EVERYDAY, *MODULES.values()]
    return dict(zip(programs, run_plainly(programs), strict=True)) | DIFFERENT


@pytest.fixture(scope="module")
def cold_box():
    with Sandbox(warm=False, **ROOM_FOR_THREADS) as box:
        yield box


@pytest.fixture(scope="module")
def box():
    with Sandbox(**ROOM_FOR_THREADS) as box:
        yield box


def agrees(boxes, program, expected):
    assert any(expected[program]), "a program that prints nothing shows nothing"
    for box in boxes:
        assert outcome(box.evaluate(program)) == expected[program]


@pytest.mark.parametrize("program", LANGUAGE, ids=lambda program: ascii(program[:40]))
def test_the_language(box, cold_box, expected, program):
    agrees([box, cold_box], program, expected)
    with box.session() as repl:
        output, error = outcome(repl.evaluate(program + "\npass\n"))
    assert (output.replace("<input-1>", "<input>"), error) == expected[program]


@pytest.mark.parametrize("program", EVERYDAY, ids=lambda program: ascii(program[:60]))
def test_everyday_questions(box, cold_box, expected, program):
    agrees([box, cold_box], program, expected)


@pytest.mark.parametrize("name", MODULES)
def test_a_listed_module(box, cold_box, expected, name):
    agrees([box, cold_box], MODULES[name], expected)


def test_every_listed_module_is_compared():
    assert set(USES) == set(ALLOWED)
