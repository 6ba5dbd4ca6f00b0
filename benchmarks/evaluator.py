"""The evaluator beside its peers."""

import shutil
import statistics
import sys
from functools import partial

from pydantic_monty import Monty

from benchmarks import peers
from benchmarks.measure import Goals, checked, medians, ms, rate, table
from benchmarks.workloads import BUSY_CODE, HELD_OUT, TINY, TUNING
from evalbot import Sandbox

OURS, MONTY, FRESH_MONTY = "evalbot", "Monty, reusing its process", "Monty, a fresh process each time"
BUBBLEWRAP, PYTHON, FORK = "bubblewrap starting Python", "bare `python -c`", "a bare fork, unconfined"


def replies(goals: Goals) -> dict[str, float]:
    with (
        Sandbox() as box,
        Monty() as pool,
        Monty(max_checkouts_per_worker=1) as fresh_pool,
        peers.BareFork() as fork,
    ):
        contestants = {
            OURS: lambda code: box.evaluate(code).value,
            MONTY: partial(peers.monty, pool),
            FORK: fork,
            FRESH_MONTY: partial(peers.monty, fresh_pool),
            PYTHON: peers.python,
            BUBBLEWRAP: peers.bubblewrap,
        }
        contestants = {name: checked(call, TUNING + HELD_OUT) for name, call in contestants.items()}
        tuned, held_out = medians(contestants, TUNING, 25), medians(contestants, HELD_OUT, 20)
        rates = {name: rate(call, HELD_OUT, 1 if name == FORK else 4) for name, call in contestants.items()}
    rows = [[name, ms(tuned[name]), ms(held_out[name]), f"{rates[name]:,.0f}/s"] for name in contestants]
    rows[2][3] += " (one caller)"
    if shutil.which("mueval"):
        held_out |= medians({"mueval": peers.mueval}, [TINY], 5)
        rows.append([f"mueval (Haskell; only `{TINY}`)", ms(held_out["mueval"]), "", ""])
    table(["", "idle, tuning set", "idle, held-out set", "sustained, four callers"], rows)
    goals.at_least("warm `evaluate`, idle: faster than bubblewrap", held_out[BUBBLEWRAP] / held_out[OURS], 25)
    goals.at_least("warm `evaluate`, idle: faster than Monty", held_out[MONTY] / held_out[OURS], 1)
    goals.at_least("sustained: bubblewrap's rate", rates[OURS] / rates[BUBBLEWRAP], 5)
    return held_out


def cold_start(goals: Goals) -> None:
    contestants = {"`pyeval -e`": peers.pyeval, PYTHON: peers.python}
    times = medians({name: checked(call, HELD_OUT) for name, call in contestants.items()}, HELD_OUT, 6, pause=0.03)
    table(["cold start", "time"], [[name, ms(seconds)] for name, seconds in times.items()])
    goals.at_most("cold `pyeval -e`: bare Python's time", times["`pyeval -e`"] / times[PYTHON], 5)


def policy(goals: Goals) -> None:
    """Each side times the same loop itself, so that starting up is left out."""
    with Sandbox() as box:
        pairs = [
            (float(box.evaluate(BUSY_CODE).output), float(peers.output_of(sys.executable, "-c", BUSY_CODE)))
            for _ in range(40)
        ]
    ours, plain = (statistics.median(column) for column in zip(*pairs, strict=True))
    table(["loops, attributes and calls", "time"], [["under the default policy", ms(ours)], ["CPython", ms(plain)]])
    goals.at_most("busy code under the policy: CPython's time", ours / plain, 1.05)
