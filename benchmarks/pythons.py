"""Other interpreters, and what naming many packages costs."""

import time
from contextlib import ExitStack

from benchmarks.measure import Goals, medians, ms, rate, table
from benchmarks.workloads import TINY
from evalbot import Sandbox
from tests.support import bare_python

# The `dev` extra installs all of them.
TWENTY = [
    *("numpy", "pandas", "pyarrow", "sympy", "matplotlib", "openpyxl", "PIL", "mypy", "attrs", "more_itertools"),
    *("yaml", "pygments", "dateutil", "mpmath", "hypothesis", "packaging", "pytest", "httpx", "msgspec", "wcwidth"),
]


def started(stack: ExitStack, **settings) -> tuple[Sandbox, float]:
    Sandbox(**settings).close()  # so that its files are cached
    start = time.perf_counter()
    return stack.enter_context(Sandbox(**settings)), time.perf_counter() - start


def pythons(goals: Goals) -> None:
    with ExitStack() as stack:
        paths = {"evalbot's own": None, **{version: bare_python(version) for version in ("3.14", "3.14t", "3.15")}}
        boxes = {name: started(stack, python=path) for name, path in paths.items()}
        calls = {name: box.evaluate for name, (box, _) in boxes.items()}
        tiny, large = medians(calls, [TINY], 100), medians(calls, ["list(range(100_000))"], 11)
    lines = [[name, ms(start), ms(tiny[name]), ms(large[name])] for name, (_, start) in boxes.items()]
    table(["Python", "start", f"`{TINY}`", "100,000 numbers as data"], lines)


def packages(goals: Goals) -> None:
    choices = {
        "no modules": {},
        "twenty, none preloaded": {"modules": TWENTY},
        "twenty, pandas preloaded": {"modules": TWENTY, "preload": ["pandas"]},
        "twenty, all preloaded": {"modules": TWENTY, "preload": TWENTY},
    }
    with ExitStack() as stack:
        boxes = {name: started(stack, **settings) for name, settings in choices.items()}
        calls = {name: box.evaluate for name, (box, _) in boxes.items()}
        idle = medians(calls, [TINY], 50, pause=0.03)
        busy = {name: 1 / rate(call, [TINY], callers=1) for name, call in calls.items()}
        del calls["no modules"]
        code = "int(pd.Series([1, 2]).sum())"
        assert all(call(code).data == 3 for call in calls.values())
        pandas = {name: ms(seconds) for name, seconds in medians(calls, [code], 5).items()}
    table(
        ["modules", "start", f"`{TINY}`, idle", "back to back", "a line of pandas"],
        [[name, ms(start), ms(idle[name]), ms(busy[name]), pandas.get(name, "")] for name, (_, start) in boxes.items()],
    )
    goals.at_most("twenty modules: back to back, against none", busy["twenty, none preloaded"] / busy["no modules"], 2)
