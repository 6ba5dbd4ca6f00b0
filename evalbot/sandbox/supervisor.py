"""Fork a state, run a request in the child, then kill the child or keep it as the next state."""

from __future__ import annotations

import os
import threading
from functools import partial
from time import monotonic

from evalbot.confine import hosts
from evalbot.protocol.frames import ProtocolError
from evalbot.protocol.messages import Evaluate, Park, Request, RunProgram, RunRows, Snippet
from evalbot.sandbox.base_state import BaseState
from evalbot.sandbox.errors import SandboxBusy, SandboxError, StateLost
from evalbot.sandbox.process import Ended
from evalbot.sandbox.quota import RunQueue, StateQuota, Stats
from evalbot.sandbox.result import Result
from evalbot.sandbox.state import State
from evalbot.sandbox.stop import Stop
from evalbot.sandbox.watchdog import STOPPED, Verdict, Watchdog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from typing import Any

    from evalbot.protocol.messages import Progress
    from evalbot.sandbox.descriptors import Socket
    from evalbot.sandbox.prefork import Preforker
    from evalbot.sandbox.process import Process
    from evalbot.sandbox.settings import Settings

_SPARE_MEMORY = 1 / 8  # of the limit, which a kept state must leave for what is evaluated in it
_BATCH_ROWS, _BATCH_BYTES = 500, 1 << 17  # rows that wait in the child count against each row's memory limit
_ROWS_SECONDS = 1  # in one process: this keeps it clear of its CPU rlimit, and lets other callers run


class Supervisor:
    def __init__(self, settings: Settings, keeper: tuple[int, Socket] | None = None) -> None:
        """`keeper` is what launch.spawn returned, for a caller that started it early."""
        self.settings = settings
        self._closed = False
        self._start_afresh(keeper)

    def _start_afresh(self, keeper: tuple[int, Socket] | None = None) -> None:
        self._owner = os.getpid()
        self._base = keeper and BaseState(self.settings, keeper)
        self._building = threading.Lock()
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
            if self._closed:
                raise SandboxError("the sandbox is closed")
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
        keep: Collection[str] = (),
        evictable: bool = False,
        stop: Stop | None = None,
        time_limit: float | None = None,
        on_input: Callable[[str], Any] | None = None,
        on_output: Callable[[str], object] | None = None,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> tuple[Result, State | None]:
        """Answer `request` in a child of `state`, and keep the child as a new state if the status is in `keep`."""
        if not isinstance(request, Request):
            raise TypeError(f"{request!r} is not a request")
        if isinstance(request, Snippet):
            if not isinstance(request.code, str):
                raise TypeError(f"code must be a str, not {type(request.code).__name__}")
            if error := self.settings.source_error(request.code):
                return Result("rejected", error=error), None
        self.notice_fork()
        stop, kept = stop or Stop(), None
        ask = on_input and partial(self._ask, on_input, stop, state)
        entered = self.queue.enter(stop)
        try:
            if stop.is_set():
                return Result("error", error=STOPPED), None
            parent, child = self._take(state, keepable=bool(keep))
            try:
                watchdog = Watchdog(child, self.settings, stop, time_limit, ask, on_output, on_progress)
                result = watchdog.follow(request)
                if watchdog.finished and result.status in keep:
                    kept = self._keep(child, parent, evictable, stop)
            except Verdict as verdict:
                result = Result(verdict.args[0], error=verdict.args[1], output=result.output, seconds=result.seconds)
            finally:
                if not kept:
                    child.kill()
        finally:
            if entered:
                self.queue.leave()
        if not kept:
            self._fork_ahead(parent, child)
        return result, kept

    def evaluate(self, code: str, inputs: bytes | None, stdin: str, stop: Stop | None) -> Result:
        return self.run(Evaluate(code, wants_data=True, inputs=inputs, stdin=stdin), stop=stop)[0]

    def run_program(self, program: bytes, inputs: bytes | None, stop: Stop | None) -> Result:
        return self.run(RunProgram(program, inputs), stop=stop)[0]

    def run_rows(self, program: bytes, rows: list[bytes], stop: Stop) -> list[Result]:
        """Run a program on each of one caller's encoded inputs, in few children of the base state."""
        self.notice_fork()
        results: list[Result] = []
        while len(results) < len(rows) and not stop.is_set():
            entered = self.queue.enter(stop)
            try:
                if not stop.is_set():
                    self._run_some_rows(program, rows, results, stop)
            finally:
                if entered:
                    self.queue.leave()
        return results + [Result("error", error=STOPPED) for _ in rows[len(results) :]]

    def _run_some_rows(self, program: bytes, rows: list[bytes], results: list[Result], stop: Stop) -> None:
        """Add to `results` until one child meets a limit or has served long enough.

        The child runs ahead. The rows that it had begun can safely run again: their output is unread, and no call of
        theirs was answered.
        """
        parent, child = self._take(None, keepable=False)
        first, deadline = len(results), monotonic() + _ROWS_SECONDS
        try:
            while batch := _batch(rows, len(results)):
                request = RunRows(program, batch)
                for index in range(len(batch)):
                    watchdog = Watchdog(child, self.settings, stop)
                    result = watchdog.follow(request, already_sent=index > 0)
                    if result.status in ("memory", "crashed") and len(results) > first and not watchdog.host_calls:
                        return  # what earlier rows left behind may be to blame, so it gets a process of its own
                    results.append(result)
                    if not watchdog.finished or result.status == "memory" or monotonic() > deadline:
                        return
        finally:
            child.kill()
            self._fork_ahead(parent, child)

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
            raise SandboxError(f"cannot start an evaluation: {hosts.explain(error)}") from error
        if state:
            self.quota.mark_used(state)
        child.may_spin = self.queue.running == 1
        return parent, child

    def _keep(self, child: Process, parent: State, evictable: bool, stop: Stop) -> State:
        state = State(child, parent.session, parent.base_size)
        stop.watch(child.kill)
        try:
            child.send(Park())
            child.close_output()
            if state.growth() > self.settings.memory_limit * (1 - _SPARE_MEMORY):
                raise Verdict(
                    "memory", f"too little would be left of the memory limit ({self.settings.memory_limit_mb:g} MB)"
                )
            state.add_spare()
            state.on_close = self.quota.release
            self.quota.admit(state, state.growth(), replacing=parent)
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
        self.quota.mark_used(state, evictable=evictable)
        return state

    def _ask(
        self, on_input: Callable[[str], Any], stop: Stop, state: State | None, child: Process, prompt: str
    ) -> str | None:
        """A person may take minutes. Meanwhile the child is frozen, and charged to `on_input` as a state."""
        from evalbot.sandbox import callbacks

        child.freeze()
        try:
            self.quota.admit(on_input, child.address_space() - self.base().base_size, replacing=state)
        except SandboxBusy as error:
            raise Verdict("memory", str(error)) from None
        self.queue.leave()
        try:
            return str(callbacks.settle(on_input(prompt), stop))
        except (EOFError, callbacks.Abandoned):
            return None
        finally:
            self.quota.release(on_input)
            self.queue.resume(stop)
            child.thaw()

    def _fork_ahead(self, state: State, killed: Process | None = None) -> None:
        if self._preforker:
            self._preforker.top_up(state, killed)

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


def _batch(rows: list[bytes], start: int) -> list[bytes]:
    batch, size = [], 0
    for row in rows[start : start + _BATCH_ROWS]:
        batch.append(row)
        if (size := size + len(row)) > _BATCH_BYTES:
            break
    return batch
