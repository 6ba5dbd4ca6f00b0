"""Times one snippet, or compares two written as `A ;; B`."""

from __future__ import annotations

import ast
import gc
import io
from contextlib import redirect_stdout
from itertools import pairwise, repeat, takewhile
from time import monotonic, perf_counter
from typing import TYPE_CHECKING, Any

from evalbot.guest import replies
from evalbot.guest.compiler import parse
from evalbot.guest.lexer import dedent, tokens
from evalbot.protocol.messages import Done

if TYPE_CHECKING:
    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Outward
    from evalbot.protocol.messages import TimeSnippets

_LOOP = "def timed_(turns_):\n for turn_ in turns_: pass\ntimed_"  # the strict policy refuses a leading _
_ROUNDS = 7
_ROUND_SECONDS = 0.01  # far above the clock's resolution, and short enough that some round is not preempted
_NOISE = 1.05  # a smaller ratio does not repeat from one run to the next


class _Stopwatch:
    """Unlike the timeit module, it runs the snippet as the policy passed it, and tracebacks show its lines."""

    def __init__(self, interpreter: Interpreter, source: str, filename: str, deadline: float) -> None:
        interpreter.compile(source, filename)  # refuses what only a function or a loop may hold, such as `return`
        statements = parse(source, filename).body
        imports = [*takewhile(lambda each: isinstance(each, (ast.Import, ast.ImportFrom)), statements[:-1])]
        tree: Any = parse(_LOOP)
        tree.body[0].body[0].body = statements[len(imports) :] or [ast.Pass(lineno=1, col_offset=0)]
        tree.body[:0] = imports
        self._loop: Any = interpreter.execute(interpreter.compile(source, filename, tree))
        self.loops = 1
        while (seconds := self._time()) < _ROUND_SECONDS and monotonic() < deadline:
            self.loops *= 10 if seconds < _ROUND_SECONDS / 10 else 2
        self.best = seconds / self.loops

    def run_round(self) -> None:
        self.best = min(self.best, self._time() / self.loops)

    def _time(self) -> float:
        gc.disable()  # as timeit does, since a collection would fall on one round and not on the next
        try:
            with redirect_stdout(_Nowhere()):
                started = perf_counter()
                self._loop(repeat(None, self.loops))
                return perf_counter() - started
        finally:
            gc.enable()


class _Nowhere(io.StringIO):
    """A snippet prints thousands of times, which would bury its timing or pass the output limit."""

    write = staticmethod(len)


def time_snippets(interpreter: Interpreter, request: TimeSnippets) -> list[Outward]:
    snippets = _split(interpreter.read(request))
    if len(snippets) > 2 or not all(snippets):
        return [Done("error", error="ValueError: give one snippet to time, or two with ;; between them")]
    deadline = monotonic() + interpreter.patience
    watches = [_Stopwatch(interpreter, snippet, f"<input-{n}>", deadline) for n, snippet in enumerate(snippets, 1)]
    rounds = 1
    while rounds < _ROUNDS and monotonic() < deadline:
        rounds += 1
        for watch in watches:  # in turn, so that a busy moment costs both alike
            watch.run_round()
    if len(watches) == 1:
        loops = f"{watches[0].loops:,} loop{'s' * (watches[0].loops > 1)}"
        return replies.text(interpreter, f"{_duration(watches[0].best)} per loop ({loops}, best of {rounds})")
    first, second = watches[0].best, watches[1].best
    ratio = max(first, second) / min(first, second)
    verdict = f"the {'first' if first < second else 'second'} is {ratio:,.1f}x faster"
    return replies.text(
        interpreter,
        f"{_duration(first)} vs {_duration(second)} per loop: {verdict if ratio > _NOISE else 'about the same'}",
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
