"""The op `timeit`: times one snippet, or compares two written as `A ;; B`."""

from __future__ import annotations

import timeit
from itertools import pairwise
from time import monotonic
from typing import TYPE_CHECKING

from evalbot.guest.lexer import dedent, tokens

if TYPE_CHECKING:
    from evalbot.guest.interpreter import Interpreter, Message

_ROUNDS = 7
_ROUND_SECONDS = 0.01  # far above the clock's resolution, and short enough that some round is not preempted
_NOISE = 1.05  # a smaller ratio does not repeat from one run to the next


class _Stopwatch:
    def __init__(self, interpreter: Interpreter, source: str, deadline: float) -> None:
        interpreter.compile(source)  # timeit compiles it again, but knows nothing of the policy
        self._timer = timeit.Timer(source, globals=interpreter.namespace)
        self.loops = 1
        while (seconds := self._timer.timeit(self.loops)) < _ROUND_SECONDS and monotonic() < deadline:
            self.loops *= 10 if seconds < _ROUND_SECONDS / 10 else 2
        self.best = seconds / self.loops

    def run_round(self) -> None:
        self.best = min(self.best, self._timer.timeit(self.loops) / self.loops)


def time_snippets(interpreter: Interpreter, request: Message) -> Message:
    snippets = _split(interpreter.read(request))
    if len(snippets) > 2 or not all(snippets):
        return {"status": "error", "error": "ValueError: give one snippet to time, or two with ;; between them"}
    deadline = monotonic() + interpreter.patience
    watches = [_Stopwatch(interpreter, snippet, deadline) for snippet in snippets]
    rounds = 1
    while rounds < _ROUNDS and monotonic() < deadline:
        rounds += 1
        for watch in watches:  # in turn, so that a busy moment costs both alike
            watch.run_round()
    if len(watches) == 1:
        loops = f"{watches[0].loops:,} loop{'s' * (watches[0].loops > 1)}"
        return interpreter.text(f"{_duration(watches[0].best)} per loop ({loops}, best of {rounds})")
    first, second = watches[0].best, watches[1].best
    ratio = max(first, second) / min(first, second)
    verdict = f"the {'first' if first < second else 'second'} is {ratio:,.1f}x faster"
    return interpreter.text(
        f"{_duration(first)} vs {_duration(second)} per loop: {verdict if ratio > _NOISE else 'about the same'}"
    )


def _split(source: str) -> list[str]:
    texts = [text for _, text in tokens(source)]
    cuts = [index for index, pair in enumerate(pairwise(texts)) if pair == (";", ";")]
    return [dedent("".join(texts[start + 2 : end])).strip() for start, end in pairwise([-2, *cuts, len(texts)])]


def _duration(seconds: float) -> str:
    for unit, scale in (("ns", 1e9), ("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


OPS = {"timeit": time_snippets}
