"""Tries a property on arguments from Hypothesis, and reports a smallest counter-example."""

from __future__ import annotations

import ast
import dis
import inspect
import math
import typing
from collections.abc import Callable
from itertools import pairwise
from time import monotonic
from typing import TYPE_CHECKING, Any

import hypothesis
from hypothesis import strategies

from evalbot.guest import replies
from evalbot.guest.compiler import parse
from evalbot.guest.display import show
from evalbot.guest.forbidden import Rejected
from evalbot.guest.randomness import reseed
from evalbot.guest.tracebacks import error_line

if TYPE_CHECKING:
    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Outward
    from evalbot.protocol.messages import CheckProperty

_ARGUMENT_LIMIT = 1000
# Left bare, these would only ever be empty.
_FILLED: dict[type, Any] = {kind: kind[int] for kind in (list, set, frozenset)}
_FILLED |= {tuple: tuple[int, ...], dict: dict[int, int]}
_SETTINGS = hypothesis.settings(
    max_examples=100,
    database=None,
    deadline=None,
    phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    report_multiple_bugs=False,
    suppress_health_check=list(hypothesis.HealthCheck),
    verbosity=hypothesis.Verbosity.quiet,
)
# The same strings as by default, which takes a second to learn what UTF-8 can encode and has nowhere to cache it.
strategies.register_type_strategy(str, strategies.text(strategies.characters(exclude_categories=["Cs"])))
# Left to itself, it misses these in some runs of a hundred cases.
_ODD_FLOATS = [math.inf, -math.inf, math.nan, -0.0]
strategies.register_type_strategy(float, strategies.floats() | strategies.sampled_from(_ODD_FLOATS))


class _Falsified(Exception):
    pass


class _Abandon(BaseException):
    """Ends the search at once. Hypothesis lets it through."""


class _Search:
    def __init__(self, function: Callable[..., object], deadline: float) -> None:
        self._function, self._deadline = function, deadline
        self._only_asserts = _returns_nothing(function)
        self.passed = 0
        self.counter_example: str | None = None
        self.out_of_time = False
        self._mistake: Exception | None = None

    def run(self, parameters: dict[inspect.Parameter, strategies.SearchStrategy[Any]]) -> None:
        @_SETTINGS
        @hypothesis.given(strategies.tuples(*parameters.values()))
        def test(values: tuple[object, ...]) -> None:
            self._attempt(dict(zip(parameters, values, strict=True)))

        try:
            test()
        except (_Falsified, _Abandon, hypothesis.errors.Flaky):
            pass
        if self._mistake:
            raise self._mistake

    def _attempt(self, arguments: dict[inspect.Parameter, object]) -> None:
        if monotonic() > self._deadline and (self.passed or self.counter_example):
            self.out_of_time = True
            raise _Abandon
        # Shown now, since the property may change them.
        shown = ", ".join(f"{each.name}={show(value, _ARGUMENT_LIMIT)[0]}" for each, value in arguments.items())
        positional = [value for each, value in arguments.items() if each.kind is each.POSITIONAL_ONLY]
        named = {each.name: value for each, value in arguments.items() if each.kind is not each.POSITIONAL_ONLY}
        reseed()  # Hypothesis gives every case the same seed, under which a property about random numbers would pass
        try:
            verdict = self._function(*positional, **named)
            if inspect.iscoroutine(verdict) or inspect.isgenerator(verdict):  # always true, whatever it would find
                self._mistake = TypeError(f"a property must return true or false, not a {type(verdict).__name__}")
                verdict.close()
                raise _Abandon
            if verdict or self._only_asserts:
                self.passed += 1
                return
        except (NameError, Rejected) as error:  # the fault is in the code, whatever the arguments
            self._mistake = error
            raise _Abandon from None
        except Exception as error:
            shown += f" ({error_line(error)})"
            if isinstance(error, (TypeError, AttributeError)) and not self.passed and "'int'" in shown:
                shown += ". Arguments are integers unless given a type, as in lambda xs=list[int], s=str: ..."
        self.counter_example = shown.strip()
        raise _Falsified


def check_property(interpreter: Interpreter, request: CheckProperty) -> list[Outward]:
    deadline = monotonic() + interpreter.settings.time_limit / 2
    function = _property(interpreter, interpreter.read(request))
    types = _parameter_types(
        function, lambda text: interpreter.execute(interpreter.compiler.compile(text, "<annotation>"))
    )
    search = _Search(function, deadline)
    if int in types.values():
        # Small integers first: a huge one can make `range(n)` or `2**n` run out of time before anything is found.
        small = strategies.integers(-100, 100)
        search.run({each: small if kind is int else strategies.from_type(kind) for each, kind in types.items()})
    if search.counter_example is None:
        search.run({each: strategies.from_type(kind) for each, kind in types.items()})
    if search.counter_example is not None:
        note = " (there was no time to find the smallest)" if search.out_of_time else ""
        return replies.text(interpreter, f"Falsified by {search.counter_example}{note}" if types else "Falsified")
    note = " (there was no time for more)" if search.out_of_time else ""
    return replies.text(interpreter, f"OK, passed {search.passed} test{'s' * (search.passed != 1)}{note}")


def _property(interpreter: Interpreter, source: str) -> Callable[..., object]:
    """The function that the code gives, or ends by defining."""
    match parse(source).body:
        case [*_, ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name)]:
            source += f"\n{name}"
    value = interpreter.value_of(source)
    if isinstance(value, bool):
        return lambda: value
    if not callable(value):
        raise TypeError("a property is a function, such as lambda x, y: x + y == y + x")
    return value


def _parameter_types(
    function: Callable[..., object], evaluate: Callable[[str], object]
) -> dict[inspect.Parameter, Any]:
    """From annotations; or from a default that is a type, since a lambda can have no annotations; or else int."""
    types = {}
    for each in inspect.signature(function).parameters.values():
        bare = inspect.Parameter(each.name, each.kind)  # hashable, whatever the default is
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue
        if each.annotation is not each.empty:
            types[bare] = evaluate(each.annotation) if isinstance(each.annotation, str) else each.annotation
        elif each.default is each.empty:
            types[bare] = int
        elif isinstance(each.default, type) or typing.get_origin(each.default):
            types[bare] = each.default
    return {each: _FILLED.get(kind, kind) if isinstance(kind, type) else kind for each, kind in types.items()}


def _returns_nothing(function: Callable[..., object]) -> bool:
    """Such a property fails by raising. From any other, None is a failure, as from `re.match`."""
    function = inspect.unwrap(function)
    return inspect.isfunction(function) and _returned(function) <= _returned(lambda: None)


def _returned(function: Callable[..., object]) -> set[tuple[int, str]]:
    """The instructions that make its return values. They differ by version, so they are only ever compared."""
    returns = {[*dis.get_instructions(sample)][-1].opcode for sample in (lambda: None, lambda x: x)}
    makers = [
        step if step.arg is not None or step.is_jump_target else before
        for before, step in pairwise(dis.get_instructions(function))
        if step.opcode in returns
    ]
    return {(maker.opcode, maker.argrepr) for maker in makers}
