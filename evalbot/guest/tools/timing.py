"""Times one side of `SETUP ;;; A ;; B`, in which the setup and the second side are optional."""

from __future__ import annotations

import ast
import gc
import io
import re
from contextlib import redirect_stdout
from itertools import groupby, repeat, takewhile
from time import monotonic, perf_counter
from typing import TYPE_CHECKING, Any

from evalbot.guest.compiler import parse
from evalbot.guest.lexer import dedent, tokens
from evalbot.protocol.messages import Done, Timing

if TYPE_CHECKING:
    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Outward
    from evalbot.protocol.messages import TimeSnippet

# The setup shares the loop's local names, as in timeit. The strict policy refuses a leading _.
_LOOP = "def timed_():\n while True:\n  for turn_ in (yield): pass\ntimed_()"
_ROUNDS = 7
_ROUND_SECONDS = 0.01  # far above the clock's resolution, and short enough that some round is not preempted


class _Stopwatch:
    """Unlike the timeit module, it runs the snippet as the policy passed it, and tracebacks show its lines."""

    def __init__(self, interpreter: Interpreter, setup: str, snippet: str, deadline: float) -> None:
        source = f"{setup}\n{snippet}" if setup else snippet
        interpreter.compile(source)  # refuses what only a function or a loop may hold, such as `return`
        statements, untimed = parse(source).body, len(parse(setup).body)
        untimed += len([*takewhile(_is_import, statements[untimed:-1])])
        imports = [each for each in statements[:untimed] if _is_import(each)]  # `import *` cannot be in a function
        tree: Any = parse(_LOOP)
        function = tree.body[0]
        function.body[0].body[0].body = statements[untimed:] or [ast.Pass(lineno=1, col_offset=0)]
        function.body[:0] = [each for each in statements[:untimed] if each not in imports]
        tree.body[:0] = imports
        loop: Any = interpreter.execute(interpreter.compile(source, tree=tree))
        self._loop = loop
        with redirect_stdout(_Nowhere()):
            self._loop.send(None)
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
                self._loop.send(repeat(None, self.loops))
                return perf_counter() - started
        finally:
            gc.enable()


class _Nowhere(io.StringIO):
    """A snippet prints thousands of times, which would bury its timing or pass the output limit."""

    write = staticmethod(len)


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, (ast.Import, ast.ImportFrom))


def time_snippet(interpreter: Interpreter, request: TimeSnippet) -> list[Outward]:
    parts, separators = _split(interpreter.read(request))
    if not (all(parts) and re.fullmatch("3?2?", separators)):
        return [Done("error", error="ValueError: give one snippet to time, or A ;; B; SETUP ;;; may come first")]
    setup = parts.pop(0) if "3" in separators else ""
    deadline = monotonic() + request.seconds
    watch, rounds = _Stopwatch(interpreter, setup, parts[request.side], deadline), 1
    while rounds < _ROUNDS and monotonic() < deadline:
        watch.run_round()
        rounds += 1
    return [Timing(len(parts), watch.best, watch.loops, rounds), Done("ok")]


def _split(source: str) -> tuple[list[str], str]:
    """The parts between runs of two or more semicolons, and the length of each run, as a digit."""
    parts, separators = [""], ""
    for is_semicolon, group in groupby((text for _, text in tokens(source)), ";".__eq__):
        run = "".join(group)
        if is_semicolon and len(run) > 1:
            parts.append("")
            separators += str(min(len(run), 9))
        else:
            parts[-1] += run
    return [dedent(part).strip() for part in parts], separators
