"""The library: Sandbox, Program and evaluate."""

import functools
import inspect
import keyword
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self

from evalbot.sandbox.errors import CompileError, SandboxUnsupported
from evalbot.sandbox.result import Result
from evalbot.sandbox.session import Session
from evalbot.sandbox.settings import Settings
from evalbot.sandbox.stop import Stop
from evalbot.sandbox.supervisor import Supervisor
from evalbot.protocol import data

Inputs = Mapping[str, Any]
P = ParamSpec("P")


def takes_arguments_of(model: Callable[P, object]) -> Callable[[Any], Callable[Concatenate[Any, P], None]]:
    """Lends a signature to an __init__ that passes its keywords on, for type checkers and editors to see."""
    return lambda init: init


class Stats(NamedTuple):
    running: int
    waiting: int
    states: int
    state_bytes: int


class Program:
    """Code that has been checked and compiled. What the jail compiled is never opened here, only handed back."""

    def __init__(self, supervisor: Supervisor, compiled: bytes) -> None:
        self._supervisor = supervisor
        self._request = {"op": "run", "program": compiled, "data": True}

    def run(self, inputs: Inputs | None = None, *, stop: Stop | None = None) -> Result:
        return _run(self._supervisor, self._request, inputs, stop)

    def map(self, rows: Iterable[Inputs], *, stop: Stop | None = None) -> list[Result]:
        """A Result for each row, in order. Each has a fresh namespace and its own limits, but may share a process."""
        encoded = [_encode(row) for row in rows]
        accepted = [row for row in encoded if isinstance(row, bytes)]
        answers = iter(self._supervisor.run_rows(self._request, accepted, stop=stop))
        return [row if isinstance(row, Result) else next(answers) for row in encoded]


class Sandbox:
    """Evaluates code in jailed processes. Safe to call from many threads. The arguments are those of Settings."""

    @takes_arguments_of(Settings)
    def __init__(self, **settings: Any) -> None:
        self.settings = Settings(**settings)
        self.supervisor = Supervisor(self.settings)
        self._start()

    def _start(self) -> None:
        for name, function in self.settings.host.items():
            if inspect.iscoroutinefunction(function):
                raise ValueError(f"the host function {name} is async, which needs AsyncSandbox")
        self.supervisor.base()

    def evaluate(self, code: str, inputs: Inputs | None = None, *, stop: Stop | None = None) -> Result:
        """Run `code` in a fresh process, with the names in `inputs` bound."""
        return _run(self.supervisor, {"op": "evaluate", "code": code, "data": True}, inputs, stop)

    def compile(self, code: str) -> Program:
        result = self.supervisor.run({"op": "compile", "code": code})
        if not result.ok or type(result.data) is not bytes:
            result.error = result.error or f"the compiled program is {result.data_error}"
            raise CompileError(result)
        return Program(self.supervisor, result.data)

    def session(
        self, on_input: Callable[[str], Any] | None = None, on_output: Callable[[str], object] | None = None
    ) -> Session:
        """`on_input(prompt)` answers input(), or raises EOFError. `on_output(text)` gets output as it is printed."""
        return Session(self.supervisor, on_input, on_output)

    def layers(self) -> dict[str, str | None]:
        """The layers that a host may lack. Each has the reason and the remedy if this one does, or else None."""
        base, no_states = self.supervisor.base(), None
        try:
            base.take(keepable=True).kill()
        except SandboxUnsupported as error:
            no_states = error.args[0]
        return {
            "Landlock": base.without_landlock,
            "namespaces": base.without_namespaces,
            "sessions and definitions": no_states,
        }

    def stats(self) -> Stats:
        self.supervisor.notice_fork()
        turns, room = self.supervisor.turns, self.supervisor.room
        return Stats(turns.running, len(turns.waiting), len(room.sizes), room.bytes)

    def close(self) -> None:
        self.supervisor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def evaluate(code: str, inputs: Inputs | None = None, **settings: Any) -> Result:
    """One evaluation. Without settings it uses a sandbox that stays warm; with any, one built for this call."""
    if not settings:
        return _default_sandbox().evaluate(code, inputs)
    with Sandbox(**{"warm": False, **settings}) as box:
        return box.evaluate(code, inputs)


_default_sandbox = functools.cache(Sandbox)


def _run(supervisor: Supervisor, request: dict[str, Any], inputs: Inputs | None, stop: Stop | None) -> Result:
    if inputs is None:
        return supervisor.run(request, stop=stop)
    encoded = _encode(inputs)
    return encoded if isinstance(encoded, Result) else supervisor.run({**request, "inputs": encoded}, stop=stop)


def _encode(inputs: Inputs) -> bytes | Result:
    """A refusal is a Result and not an exception, so that in `map` a bad row fails alone."""
    if not isinstance(inputs, Mapping):
        return Result("rejected", error=f"inputs must map names to values, and a {type(inputs).__name__} does not")
    for name in inputs:
        if type(name) is not str or not name.isidentifier() or keyword.iskeyword(name):
            return Result("rejected", error=f"inputs: {name!r} is not a Python name")
    try:
        return data.encode(dict(inputs))
    except data.DataError as error:
        return Result("rejected", error=f"inputs: {error}")
