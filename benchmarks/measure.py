"""Timing, and reporting."""

import random
import statistics
import threading
import time
from collections.abc import Callable, Iterable

IDLE_SECONDS = 0.01  # between calls, so that each starts on an idle machine, clear of the last one's clean-up


def medians(contestants: dict[str, Callable], inputs: Iterable, rounds: int, pause=IDLE_SECONDS) -> dict[str, float]:
    """Seconds for each. They take turns in random order, so that none always meets a slow minute or a cold cache."""
    times = {name: [] for name in contestants}
    order = random.Random(0)
    for each in [*inputs] * rounds:
        for name, call in order.sample(list(contestants.items()), len(contestants)):
            time.sleep(pause)
            started = time.perf_counter()
            call(each)
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def rate(call: Callable, inputs: list, callers: int, seconds: float = 3) -> float:
    """Calls a second, with so many threads calling flat out."""
    done = []

    def keep_calling():
        while time.perf_counter() < started + seconds:
            done.append(call(inputs[len(done) % len(inputs)]))

    threads = [threading.Thread(target=keep_calling) for _ in range(callers)]
    started = time.perf_counter()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return len(done) / (time.perf_counter() - started)


def checked(call: Callable[[str], str], expressions: Iterable[str]) -> Callable[[str], str]:
    """`call`, failing if its answer is not CPython's. The expressions are this folder's own."""
    expected = {code: repr(eval(code)) for code in expressions}

    def check(code):
        answer = call(code)
        assert answer.endswith(expected[code]), (code, answer)
        return answer

    return check


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def table(head: list[str], rows: Iterable[Iterable[object]]) -> None:
    for row in head, ["---"] * len(head), *rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()


class Goals:
    """Each measured figure beside what it must be."""

    def __init__(self):
        self.rows = []

    def at_least(self, name: str, value: float, must: float, unit: str = "×") -> None:
        self.rows.append([name, f"{value:.3g}{unit}", f"≥ {must:g}{unit}", "yes" if value >= must else "**no**"])

    def at_most(self, name: str, value: float, must: float, unit: str = "×") -> None:
        self.rows.append(
            [name, f"{float(f'{value:.3g}'):,g}{unit}", f"≤ {must:g}{unit}", "yes" if value <= must else "**no**"]
        )
