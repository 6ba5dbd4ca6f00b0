"""Fork a state, run a request in the child, then discard the child or keep it as the next state."""

from __future__ import annotations

import os
import threading
from functools import partial

from evalbot.confine import hosts
from evalbot.sandbox.base import BaseState
from evalbot.sandbox.conversation import STOPPED, Conversation, Verdict
from evalbot.sandbox.errors import SandboxBusy, SandboxError, StateLost
from evalbot.sandbox.process import Ended
from evalbot.sandbox.result import Result
from evalbot.sandbox.room import Room, Turns
from evalbot.sandbox.rows import answer_rows
from evalbot.sandbox.state import State
from evalbot.sandbox.stop import Stop
from evalbot.protocol.frames import ProtocolError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from typing import Any

    from evalbot.sandbox.chores import Chores
    from evalbot.sandbox.handles import Socket
    from evalbot.sandbox.process import Process
    from evalbot.sandbox.settings import Settings

    Request = dict[str, Any]

_SPARE_MEMORY = 1 / 8  # of the limit, which a kept state must leave for what is evaluated in it


class Supervisor:
    def __init__(self, settings: Settings, keeper: tuple[int, Socket] | None = None) -> None:
        """`keeper` is what launch.spawn returned, for a caller that started it early."""
        self.settings = settings
        self._keeper = keeper
        self._closed = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._owner = os.getpid()
        self._base: BaseState | None = None
        self._building = threading.Lock()
        self._in_turn: set[int] = set()
        self.turns = Turns(self.settings.max_running)
        self.room = Room(self.settings.max_states, self.settings.state_memory_mb * 2**20)
        self._chores: Chores | None = None

    def notice_fork(self) -> None:
        """If the application has forked, the processes and threads are its parent's."""
        if self._owner != os.getpid():
            self._start_afresh()

    def base(self) -> BaseState:
        """The base state, built if there is none or it has died."""
        self.notice_fork()
        with self._building:
            if self._closed:
                raise SandboxError("the sandbox is closed")
            if self._base is None or self._base.closed:
                keeper, self._keeper = self._keeper, None
                try:
                    self._base = BaseState(self.settings, keeper)
                except OSError as error:
                    raise SandboxError(f"no sandbox can be built: {hosts.explain(error)}") from error
                if self.settings.warm and not self._chores:
                    from evalbot.sandbox.chores import Chores

                    self._chores = Chores(self.room, self.turns)
                self._fork_ahead(self._base)
            return self._base

    def run(
        self, request: Request, state: State | None = None, *, stop: Stop | None = None, time_limit: float | None = None
    ) -> Result:
        """Answer `request` in a throw-away child of `state`, or of the base state."""
        return self.advance(request, state, keep=(), stop=stop, time_limit=time_limit)[0]

    def advance(
        self,
        request: Request,
        state: State | None = None,
        *,
        keep: Collection[str] = ("ok",),
        evictable: bool = False,
        stop: Stop | None = None,
        time_limit: float | None = None,
        on_input: Callable[[str], Any] | None = None,
        on_output: Callable[[str], object] | None = None,
    ) -> tuple[Result, State | None]:
        """Like run, but keep the child as a new state if the status is in `keep`. `state` stays as it was.

        An `evictable` state is dropped when its room is needed, or it is idle.
        """
        if refusal := self._refusal(request):
            return refusal, None
        stop = stop or Stop()
        ask = on_input and partial(self._ask, on_input, stop, state)
        with _Turn(self, stop):
            if stop.is_set():
                return Result("error", error=STOPPED), None
            parent, child = self._take(state, keepable=bool(keep))
            kept = None
            try:
                conversation = Conversation(child, self.settings, stop, time_limit, ask, on_output)
                result = conversation.hold(request)
                if conversation.finished and result.status in keep:
                    kept = self._keep(child, parent, evictable, stop)
            except Verdict as verdict:
                result = Result(verdict.args[0], error=verdict.args[1], output=result.output, seconds=result.seconds)
            finally:
                if not kept:
                    child.kill()
        if not kept:
            self._fork_ahead(parent, child)
        return result, kept

    def run_rows(self, request: Request, rows: list[bytes], *, stop: Stop | None = None) -> list[Result]:
        """Answer `request` with each of one caller's encoded inputs, in few children of the base state."""
        stop = stop or Stop()
        results: list[Result] = []
        while len(results) < len(rows) and not stop.is_set():
            with _Turn(self, stop):
                if stop.is_set():
                    break
                parent, child = self._take(None, keepable=False)
                try:
                    answer_rows(child, self.settings, stop, request, rows, results)
                finally:
                    child.kill()
            self._fork_ahead(parent, child)
        return results + [Result("error", error=STOPPED) for _ in rows[len(results) :]]

    def _refusal(self, request: Request) -> Result | None:
        code, limit = request.get("code", ""), self.settings.source_limit
        if not isinstance(code, str):
            raise TypeError(f"code must be a str, not {type(code).__name__}")
        if len(code) > limit or len(code.encode(errors="surrogatepass")) > limit:
            return Result("rejected", error=f"source limit exceeded ({limit:,} bytes)")
        return None

    def _take(self, state: State | None, *, keepable: bool, retries: int = 2) -> tuple[State, Process]:
        if state and state.owner != self._owner:
            raise StateLost("the state belongs to the process that this one was forked from")
        parent = state or self.base()
        try:
            child = parent.take(keepable=keepable)
        except StateLost as loss:
            parent.close()
            if state:
                raise
            if not retries:
                raise SandboxError(f"cannot start an evaluation: {loss}") from None
            return self._take(None, keepable=keepable, retries=retries - 1)
        except OSError as error:
            raise SandboxError(f"cannot start an evaluation: {error}") from error
        if state:
            self.room.mark_used(state)
        child.has_processor_to_spare = self.turns.running == 1
        return parent, child

    def _keep(self, child: Process, parent: State, evictable: bool, stop: Stop) -> State:
        state = State(child, parent.session, parent.base_size)
        stop.watch(child.kill)
        try:
            child.send(None)
            child.close_output()
            if state.growth() > self.settings.memory_limit * (1 - _SPARE_MEMORY):
                raise Verdict(
                    "memory", f"too little would be left of the memory limit ({self.settings.memory_limit_mb:g} MB)"
                )
            state.add_spare()
            state.on_close = self.room.release
            self.room.admit(state, state.growth(), replacing=parent)
        except BaseException as error:
            state.close()
            if isinstance(error, Ended | StateLost | ProtocolError):
                broken = ("crashed", "the code left the interpreter unable to evaluate")
                raise Verdict(*(("error", STOPPED) if stop.is_set() else broken)) from None
            if isinstance(error, OSError):
                raise SandboxError(f"cannot keep a state: {error}") from error
            raise
        finally:
            stop.unwatch(child.kill)
        if stop.is_set():  # it may have been in time to kill the child
            state.close()
            raise Verdict("error", STOPPED)
        self.room.mark_used(state, evictable=evictable)
        return state

    def _ask(
        self, on_input: Callable[[str], Any], stop: Stop, state: State | None, child: Process, prompt: str
    ) -> str | None:
        """A person may take minutes. Meanwhile the child is frozen, and charged to `on_input` as a state."""
        from evalbot.sandbox import callbacks

        child.freeze()
        try:
            self.room.admit(on_input, child.address_space() - self.base().base_size, replacing=state)
        except SandboxBusy as error:
            raise Verdict("memory", str(error)) from None
        self.turns.give_back()
        try:
            return str(callbacks.settle(on_input(prompt), stop))
        except (EOFError, callbacks.Abandoned):
            return None
        finally:
            self.turns.take(stop)
            self.room.release(on_input)
            child.thaw()

    def _fork_ahead(self, state: State, killed: Process | None = None) -> None:
        if self._chores:
            self._chores.top_up(state, killed)

    def close(self) -> None:
        self.notice_fork()
        with self._building:
            self._closed = True
        if self._base:
            self._base.close()
        if self._chores:
            self._chores.close()
        self._base = None


class _Turn:
    """A thread's turn to run. A host function that evaluates in its turn would wait for itself, so it shares it."""

    def __init__(self, supervisor: Supervisor, stop: Stop) -> None:
        supervisor.notice_fork()
        self._turns, self._in_turn, self._stop = supervisor.turns, supervisor._in_turn, stop
        self._thread = threading.get_ident()
        self._nested = self._thread in self._in_turn

    def __enter__(self) -> None:
        if not self._nested:
            try:
                self._turns.take(self._stop)
            except BaseException:
                self._turns.give_back()
                raise
            self._in_turn.add(self._thread)

    def __exit__(self, *exception: object) -> None:
        if not self._nested:
            self._in_turn.discard(self._thread)
            self._turns.give_back()
