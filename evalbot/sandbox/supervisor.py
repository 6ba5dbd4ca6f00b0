"""Fork a state, run a request in the child, then kill the child or keep it as the next state."""

from __future__ import annotations

import os
import threading

from evalbot.confine import hosts
from evalbot.protocol.frames import ProtocolError
from evalbot.protocol.messages import (
    BECOMES_STATE,
    KEEPABLE,
    LONG,
    LONGEST_TIME_LIMIT,
    Evaluate,
    Park,
    Request,
    RunProgram,
    Snippet,
)
from evalbot.sandbox import transfer
from evalbot.sandbox.base_state import BaseState
from evalbot.sandbox.errors import SandboxError, StateLost
from evalbot.sandbox.process import Ended
from evalbot.sandbox.quota import RunQueue, StateQuota, Stats
from evalbot.sandbox.result import Result
from evalbot.sandbox.settings import within
from evalbot.sandbox.state import State
from evalbot.sandbox.stop import Stop
from evalbot.sandbox.watchdog import STOPPED, Verdict, Watchdog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from evalbot.protocol.messages import Progress
    from evalbot.sandbox.descriptors import Socket
    from evalbot.sandbox.prefork import Preforker
    from evalbot.sandbox.process import Process
    from evalbot.sandbox.settings import Settings

_SPARE_MEMORY = 1 / 8  # of the limit, which a kept state must leave for what is evaluated in it


class Supervisor:
    def __init__(
        self, settings: Settings, keeper: tuple[int, Socket] | None = None, parent: Supervisor | None = None
    ) -> None:
        """`keeper` is what launch.spawn returned, for a caller that started it early. It shares `parent`'s limits."""
        self.settings, self._parent = settings, parent
        self._closed = False
        self._start_afresh(keeper)

    def _start_afresh(self, keeper: tuple[int, Socket] | None = None) -> None:
        self._owner = os.getpid()
        self._base = keeper and BaseState(self.settings, keeper)
        self._building = threading.Lock()
        if self._parent:
            self._parent.notice_fork()
            self.queue: RunQueue = self._parent.queue
            self.quota: StateQuota = self._parent.quota
        else:
            self.queue = RunQueue(self.settings.max_running)
            self.quota = StateQuota(self.settings.max_states, self.settings.state_memory_mb * 2**20)
        self._preforker: Preforker | None = None

    def notice_fork(self) -> None:
        """If the application has forked, the processes and threads are its parent's."""
        if self._owner != os.getpid():
            self._start_afresh()

    def base(self) -> BaseState:
        """The base state, built if there is none or it has died."""
        self.notice_fork()
        with self._building:
            if self._closed or (self._parent and self._parent._closed):
                raise SandboxError("the sandbox is closed")
            try:
                return self._ready_base()
            except ValueError as error:
                if not self._parent:
                    raise
                raise SandboxError(str(error)) from None  # its caller is evaluating, not choosing settings

    def _ready_base(self) -> BaseState:
        if self._base is None or self._base.closed:
            self._base = BaseState(self.settings)
        if not self._base.is_ready:
            self._base.await_ready()
            if self.settings.warm and not self._preforker:
                from evalbot.sandbox.prefork import Preforker

                self._preforker = Preforker(self.quota, self.queue)
            self._fork_ahead(self._base)
        return self._base

    def run(
        self,
        request: Request,
        state: State | None = None,
        *,
        files: Mapping[str, bytes] | None = None,
        keep: bool = False,
        evictable: bool = False,
        stop: Stop | None = None,
        time_limit: float | None = None,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> tuple[Result, State | None]:
        """Answer `request` in a child of `state`. With `keep`, a child that succeeds becomes a new state."""
        longest = self.settings.longest_time_limit
        refusal = self.refusal(request, files, time_limit, longest if state or keep else LONGEST_TIME_LIMIT)
        if refusal is not None:
            return refusal, None
        self.notice_fork()
        stop, kept = stop or Stop(), None
        order = KEEPABLE | BECOMES_STATE if keep else LONG if time_limit and time_limit > longest else 0
        with self.queue.place(stop):
            if stop.is_set():
                return Result("error", error=STOPPED), None
            parent, child = self.take(state, order)
            try:
                watchdog = Watchdog(child, self.settings, stop, time_limit, on_progress=on_progress)
                result = watchdog.follow(request, files)
                if keep and watchdog.finished and result.ok:
                    kept = self._keep(child, parent, evictable, stop)
            except Verdict as verdict:
                result = Result(verdict.args[0], error=verdict.args[1], output=result.output, seconds=result.seconds)
            finally:
                if not kept:
                    self.discard(child, parent, may_have_forked=keep)
        return result, kept

    def refusal(
        self, request: Request, files: Mapping[str, bytes] | None, time_limit: float | None, longest: float
    ) -> Result | None:
        """For input past a limit. The caller's own mistakes are raised."""
        if not isinstance(request, Request):
            raise TypeError(f"{request!r} is not a request")
        if time_limit is not None:
            within("time_limit", time_limit, longest)
        if isinstance(request, Snippet):
            if not isinstance(request.code, str):
                raise TypeError(f"code must be a str, not {type(request.code).__name__}")
            if error := self.settings.source_error(request.code):
                return Result("rejected", error=error)
        try:
            if files:
                transfer.check_files(files, self.settings.scratch_limit)
        except transfer.Refused as refusal:
            return Result("rejected", error=str(refusal))
        return None

    def evaluate(self, code: str, inputs: Mapping[str, Any] | None, stdin: str, **options: Any) -> Result:
        return self._run_with(Evaluate(code, wants_data=True, stdin=stdin, wants_files=True), inputs, options)

    def run_program(self, program: bytes, inputs: Mapping[str, Any] | None, **options: Any) -> Result:
        return self._run_with(RunProgram(program), inputs, options)

    def _run_with(self, request: Evaluate | RunProgram, inputs: Mapping[str, Any] | None, options: Any) -> Result:
        try:
            request.inputs = transfer.encode_inputs(inputs)
        except transfer.Refused as refusal:
            return Result("rejected", error=str(refusal))
        return self.run(request, **options)[0]

    def take(self, state: State | None, order: int = 0, retries: int = 2) -> tuple[State, Process]:
        """A child of `state`, or of the base state, and its parent."""
        if state and state.origin.owner != self._owner:
            raise StateLost("the state belongs to the process that this one was forked from")
        parent = state or self.base()
        try:
            child = parent.take(order)
        except StateLost as loss:
            parent.close()
            if state:
                raise
            if not retries:
                raise SandboxError(f"cannot start an evaluation: {loss}") from None
            return self.take(None, order, retries - 1)
        except OSError as error:
            raise SandboxError(f"cannot start an evaluation: {hosts.explain(error)}") from error
        if state:
            self.quota.mark_used(state)
        child.may_spin = self.queue.running == 1
        return parent, child

    def discard(self, child: Process, parent: State, *, may_have_forked: bool = False) -> None:
        child.kill()
        if not may_have_forked and child.scratch is not parent.process.scratch:
            parent.origin.scratches.release(child.scratch, child.has_ended)
        self._fork_ahead(parent)

    def _keep(self, child: Process, parent: State, evictable: bool, stop: Stop) -> State:
        state = State(child, parent.origin)

        def park() -> None:
            child.send(Park())
            child.close_output()
            if not child.scratch.seal():
                raise Verdict("rejected", "that would leave a file behind, and only names are kept here")
            child.scratch = parent.origin.scratches.none
            state.add_spare()
            state.on_close = self.quota.release
            self.quota.admit(state, state.memory(), replacing=parent)

        stop.watch(child.kill)
        try:
            self.try_to_keep(state, park)
        except BaseException as error:
            state.close()
            if not (isinstance(error, Verdict) and stop.is_set()):
                raise
        finally:
            stop.unwatch(child.kill)
        if stop.is_set():  # it may have been in time to kill the child
            state.close()
            raise Verdict("error", STOPPED)
        self.quota.mark_used(state, evictable=evictable)
        return state

    def try_to_keep(self, state: State, keep: Callable[[], None]) -> None:
        """Call `keep`, which makes the state fork. Raises Verdict if the code that it has just run is to blame."""
        try:
            if state.process.address_space() - state.origin.size > self.settings.memory_limit * (1 - _SPARE_MEMORY):
                limit = self.settings.memory_limit_mb
                raise Verdict("memory", f"too little would be left of the memory limit ({limit:g} MB)")
            keep()
        except (Ended, StateLost, ProtocolError):
            raise Verdict("crashed", "the code left the interpreter unable to evaluate") from None
        except OSError as error:
            raise SandboxError(f"cannot keep a state: {error}") from error

    def _fork_ahead(self, state: State) -> None:
        if self._preforker:
            self._preforker.top_up(state)

    def stats(self) -> Stats:
        self.notice_fork()
        return Stats(self.queue.running, len(self.queue.waiting), len(self.quota.sizes), self.quota.bytes)

    def close(self) -> None:
        self.notice_fork()
        with self._building:
            self._closed = True
        if self._base:
            self._base.close()
        if self._preforker:
            self._preforker.close()
        self._base = None
