"""A few of CPython's own test modules. benchmarks/cpython_tests.py runs many more."""

import pytest

from benchmarks.cpython_tests import compare, open_sandbox


@pytest.mark.some_builds
@pytest.mark.parametrize("module", ["csv", "contextlib", "glob", "fileinput", "sched", "asyncio.test_threads"])
def test_what_passes_outside_passes_inside(module):
    pytest.importorskip("test.test_csv", reason="this Python was installed without its tests")
    with open_sandbox() as box:
        problems = compare(box, module)
    assert len(problems) >= 5
    assert {test: problem for test, problem in problems.items() if problem} == {}
