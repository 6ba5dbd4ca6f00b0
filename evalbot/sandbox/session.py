"""A REPL session: each line's process is kept as the next line's state."""

from __future__ import annotations

import os
import threading
import weakref
from functools import partial

from evalbot.protocol.messages import Complete, RunLine
from evalbot.sandbox.errors import SandboxError, StateLost
from evalbot.sandbox.result import Result
from evalbot.sandbox.stop import Stop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Self

    from evalbot.sandbox.state import State
    from evalbot.sandbox.supervisor import Supervisor

_KEPT = ("ok", "error", "rejected")  # an exception keeps the effects before it, as in Python
_COMPLETION_SECONDS = 1
_MAX_COMPLETIONS = 1000


class Session:
    """Names last from call to call. A limit, a crash or a stop returns to just before that line."""

    def __init__(
        self,
        supervisor: Supervisor,
        on_input: Callable[[str], Any] | None = None,
        on_output: Callable[[str], object] | None = None,
        state: State | None = None,
    ) -> None:
        """It starts from `state`, which it then owns, or else from the base state."""
        self._supervisor, self._on_output = supervisor, on_output
        self._on_input = on_input and partial(on_input)  # its own object, since the supervisor keeps accounts by it
        self._locks: dict[int, threading.Lock] = {}  # by process, since a fork may copy a lock that is held
        self._closing = Stop()
        self._state: State | None = None
        self._close_state: Callable[[], object] = lambda: None
        self._move_to(state)

    def evaluate(self, code: str, *, stop: Stop | None = None, data: bool = True) -> Result:
        """`data=False` saves sending the value itself to a caller that only shows it."""
        stop = stop or Stop()
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._closing.is_set():
                raise SandboxError("the session is closed")
            self._closing.watch(stop.set)
            try:
                result, state = self._supervisor.run(
                    RunLine(code, wants_data=data),
                    self._state,
                    keep=_KEPT,
                    stop=stop,
                    on_input=self._on_input,
                    on_output=self._on_output,
                )
            except StateLost:
                self._move_to(None)
                return Result("crashed", error="the session's process was lost, and its names with it; it starts empty")
            finally:
                self._closing.unwatch(stop.set)
            if state:
                self._move_to(state)
            return result

    def complete(self, text: str) -> list[str]:
        """Whole replacements for the dotted name that `text` ends in."""
        try:
            result, _ = self._supervisor.run(Complete(text), self._state, time_limit=_COMPLETION_SECONDS)
        except StateLost:
            return []
        names = result.data.names.split(maxsplit=_MAX_COMPLETIONS)[:_MAX_COMPLETIONS] if result.ok else []
        return [name for name in names if name.isprintable()]

    @property
    def memory_bytes(self) -> int:
        """What it counts for towards state_memory_mb, with a line that is waiting in input()."""
        sizes = self._supervisor.quota.sizes
        return max(sizes.get(self._state, 0), sizes.get(self._on_input, 0))

    def _move_to(self, state: State | None) -> None:
        close_old = self._close_state
        self._state = state
        if state:
            self._close_state = weakref.finalize(self, state.close)  # also if the session is dropped unclosed
        close_old()
        if self._closing.is_set():
            self._close_state()

    def close(self) -> None:
        """Also stops the line that is running."""
        self._closing.set()
        self._close_state()
        self._state = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
