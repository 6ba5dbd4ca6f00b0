"""The library: Sandbox, Program and evaluate. Its imports are late, so that the keeper starts while they load."""

from __future__ import annotations

from evalbot.sandbox import launch
from evalbot.sandbox.errors import CompileError
from evalbot.sandbox.result import Result
from evalbot.sandbox.settings import Settings
from evalbot.sandbox.stop import Stop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any, Concatenate, ParamSpec, Self

    from evalbot.protocol import messages
    from evalbot.sandbox.quota import Stats
    from evalbot.sandbox.session import Session
    from evalbot.sandbox.state import State
    from evalbot.sandbox.supervisor import Supervisor

    Inputs = Mapping[str, Any]
    Files = Mapping[str, bytes]
    P = ParamSpec("P")


def takes_arguments_of(model: Callable[P, object]) -> Callable[[Any], Callable[Concatenate[Any, P], None]]:
    """Lends a signature to an __init__ that passes its keywords on, for type checkers and editors to see."""
    return lambda init: init


class Sandbox:
    """Evaluates code in jailed processes. Safe to call from many threads. The arguments are those of Settings."""

    @takes_arguments_of(Settings)
    def __init__(self, **settings: Any) -> None:
        checked = Settings(**settings)
        checked.refuse_async_host()
        self._set_up(checked, spawn=True)
        self.wait_until_ready()

    @classmethod
    def starting(cls, settings: Settings, *, spawn: bool = True) -> Self:
        """Does not wait. Without `spawn`, nothing is started before the first use."""
        box = cls.__new__(cls)
        box._set_up(settings, spawn)
        return box

    def _set_up(self, settings: Settings, spawn: bool, parent: Sandbox | None = None) -> None:
        keeper = launch.spawn(settings) if spawn else None
        from evalbot.sandbox.supervisor import Supervisor

        self.settings, self._parent = settings, parent
        self._supervisor: Supervisor = Supervisor(settings, keeper, parent._supervisor if parent else None)
        self._others: dict[str, Sandbox] = {}

    @property
    def version(self) -> str:
        """Its Python's, such as "3.11.7", or "3.14.2t" if that is free-threaded."""
        return self.settings.interpreter().version

    @property
    def modules(self) -> list[str]:
        """Those of the named modules that its Python has."""
        return list(self.settings.interpreter().modules)

    @property
    def pythons(self) -> list[str]:
        """The names that `under` takes. The default Python is first, and goes by its version, such as "3.11"."""
        if self._parent:
            return self._parent.pythons
        python, others = self.settings.interpreter(), self.settings.pythons
        return [next(name for name in (python.short_version, python.version, "default") if name not in others), *others]

    def under(self, name: str) -> Sandbox:
        """The sandbox of one of `pythons`. It starts at its first use, shares this one's limits, and closes with it."""
        if self._parent:
            return self._parent.under(name)
        if name not in self.settings.pythons:
            if name in ("default", self.pythons[0]):
                return self
            raise ValueError(f"there is no Python called {name!r}; there is {', '.join(self.pythons)}")
        if (other := self._others.get(name)) is None:
            other = Sandbox.__new__(Sandbox)
            other._set_up(self.settings.under(name), spawn=False, parent=self)
            other = self._others.setdefault(name, other)  # another thread may have been first
        return other

    def wait_until_ready(self) -> None:
        """Raises SandboxError if the host allows no jail, and ValueError if a module or the prelude fails."""
        self._supervisor.base()

    def evaluate(
        self,
        code: str,
        inputs: Inputs | None = None,
        *,
        files: Files | None = None,
        stdin: str = "",
        time_limit: float | None = None,
        stop: Stop | None = None,
    ) -> Result:
        """Run `code` in a fresh process, with the names in `inputs` bound and `files` in its working folder."""
        return self._supervisor.evaluate(code, inputs, stdin, files=files, time_limit=time_limit, stop=stop)

    def compile(self, code: str) -> Program:
        from evalbot.protocol.messages import Compile

        result = self.send(Compile(code))
        if not result.ok:
            raise CompileError(result)
        return Program(self._supervisor, result.data)

    def session(
        self,
        on_input: Callable[[str], Any] | None = None,
        on_output: Callable[[str], object] | None = None,
        *,
        on_image: Callable[[bytes], object] | None = None,
        state: State | None = None,
    ) -> Session:
        """`on_input(prompt)` answers input(), or raises EOFError. `on_output(text)` gets output as it is printed.

        `on_image(png)` gets each figure as it is shown. It starts from `state`, which it then owns.
        """
        from evalbot.sandbox.session import Session

        return Session(self._supervisor, on_input, on_output, state, on_image)

    def send(
        self,
        request: messages.Request,
        state: State | None = None,
        *,
        files: Files | None = None,
        stop: Stop | None = None,
        time_limit: float | None = None,
    ) -> Result:
        """Answer any request of the protocol, in a throw-away child of `state`. Raises StateLost if that is gone."""
        return self._supervisor.run(request, state, files=files, stop=stop, time_limit=time_limit)[0]

    def advance(
        self,
        request: messages.Request,
        state: State | None = None,
        *,
        evictable: bool = False,
        stop: Stop | None = None,
        time_limit: float | None = None,
        on_progress: Callable[[messages.Progress], object] | None = None,
    ) -> tuple[Result, State | None]:
        """Like send, but if it succeeds the child is kept as a new State, for the caller to close.

        `state` stays as it was. An `evictable` state is dropped when it is idle, or its memory is needed.
        """
        return self._supervisor.run(
            request, state, keep=True, evictable=evictable, stop=stop, time_limit=time_limit, on_progress=on_progress
        )

    def layers(self) -> dict[str, str | None]:
        """The layers that a host may lack. Each has the reason and the remedy if this one does, or else None."""
        from evalbot.confine import hosts

        base = self._supervisor.base()
        return {
            "Landlock": base.without_landlock,
            "namespaces": base.without_namespaces,
            "scratch files, and imports after the start": base.without_files,
            "sessions and definitions": None if base.has_listener else hosts.without_listener(),
        }

    def stats(self) -> Stats:
        return self._supervisor.stats()

    def close(self) -> None:
        self._supervisor.close()
        for other in list(self._others.values()):
            other.close()
        if self._parent:  # so that it can be started again
            others = self._parent._others
            for name in [name for name, box in list(others.items()) if box is self]:
                others.pop(name, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Program:
    """Code that has been checked and compiled. What the jail compiled is never opened here, only handed back."""

    def __init__(self, supervisor: Supervisor, compiled: messages.Bytecode) -> None:
        self._supervisor, self._compiled = supervisor, compiled

    def run(
        self,
        inputs: Inputs | None = None,
        *,
        files: Files | None = None,
        time_limit: float | None = None,
        stop: Stop | None = None,
    ) -> Result:
        return self._supervisor.run_program(
            self._compiled.program, inputs, files=files, time_limit=time_limit, stop=stop
        )

    def map(
        self,
        rows: Iterable[Inputs],
        *,
        time_limit: float | None = None,
        total_time_limit: float | None = None,
        stop: Stop | None = None,
    ) -> list[Result]:
        """For each row, in order, the Result that `run` would give. `time_limit` is for each row."""
        from evalbot.sandbox.rows import Rows

        return Rows(self._supervisor, self._compiled, stop or Stop(), time_limit, total_time_limit).run(rows)


_default_sandbox: Sandbox | None = None


def evaluate(code: str, inputs: Inputs | None = None, **settings: Any) -> Result:
    """One evaluation. Without settings it uses a sandbox that stays warm; with any, one built for this call."""
    global _default_sandbox
    if not settings:
        _default_sandbox = _default_sandbox or Sandbox()
        return _default_sandbox.evaluate(code, inputs)
    with Sandbox(**{"warm": False, **settings}) as box:
        return box.evaluate(code, inputs)
