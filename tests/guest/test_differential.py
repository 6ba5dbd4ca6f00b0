"""Ordinary programs behave as they do in plain CPython."""

from pathlib import Path

import pytest

from evalbot import Sandbox
from tests.guest.plain import outcome, run_plainly

pytestmark = pytest.mark.quick

PROGRAMS = Path(__file__).with_name("programs.txt").read_text(encoding="utf-8").split("\n\n")


@pytest.fixture(scope="module")
def expected():
    return dict(zip(PROGRAMS, run_plainly(PROGRAMS), strict=True))


@pytest.fixture(scope="module")
def cold_box():
    with Sandbox(warm=False) as box:
        yield box


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: ascii(program[:40]))
def test_agrees_with_cpython(box, cold_box, expected, program):
    assert expected[program][0], "a program that prints nothing shows nothing"
    assert outcome(box.evaluate(program)) == expected[program]
    assert outcome(cold_box.evaluate(program)) == expected[program]
    with box.session() as repl:
        assert outcome(repl.evaluate(program + "\npass\n")) == expected[program]
