"""A REPL session. One live process runs line after line, so that its threads last.

After each line it forks a checkpoint. A limit, a crash or a stop kills the live process, and the checkpoint takes over.
"""

from __future__ import annotations

import os
import threading
import weakref
from functools import partial

from evalbot.protocol import messages
from evalbot.sandbox import transfer
from evalbot.sandbox.errors import SandboxBusy, SandboxError, StateLost
from evalbot.sandbox.result import Result
from evalbot.sandbox.state import SessionState
from evalbot.sandbox.stop import Stop
from evalbot.sandbox.timer import cpu_seconds
from evalbot.sandbox.watchdog import STOPPED, Verdict, Watchdog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, Self

    from evalbot.sandbox.state import State
    from evalbot.sandbox.supervisor import Supervisor

_KEPT = ("ok", "error", "rejected")  # an exception keeps the effects before it, as in Python
_COMPLETION_SECONDS = 1
_MAX_COMPLETIONS = 1000
_UNDONE = "this line was undone"
_UNDONE_BUT_CALLS = f"{_UNDONE}, but any host call that it made has happened"
_LOST = "the session's process was lost, and its names with it; it starts empty"


class _Processes:
    """Apart from the Session, so that they end even if that is dropped unclosed. Also its account in the quota."""

    def __init__(self, supervisor: Supervisor, first: State | None) -> None:
        self._supervisor = supervisor
        self.first = first  # what it starts from, if not the base state
        self.live: SessionState | None = None
        self.checkpoint: SessionState | None = None
        self.checkpoint_memory = 0  # what they held when it was taken, without files
        self.is_lost = False  # and the user has yet to be told
        self.is_running = False  # and so has memory beside what it is charged for

    def remeasure(self) -> None:
        """After a fork, since user code can run then."""
        if live := self.live:
            size = live.memory(self.checkpoint) + live.process.scratch.usage()
            if not self._supervisor.quota.resize(self, size):
                self.lose()

    def lose(self) -> None:
        self.close()
        self.is_lost = True

    def close(self) -> None:
        states, self.first, self.live, self.checkpoint = (self.first, self.live, self.checkpoint), None, None, None
        for state in filter(None, states):
            state.close()
        self._supervisor.quota.release(self)
        self.is_lost = False


class Session:
    """Names last from call to call. A limit, a crash or a stop returns to just before that line."""

    def __init__(
        self,
        supervisor: Supervisor,
        on_input: Callable[[str], Any] | None = None,
        on_output: Callable[[str], object] | None = None,
        state: State | None = None,
        on_image: Callable[[bytes], object] | None = None,
    ) -> None:
        """It starts from `state`, which it then owns, or else from the base state."""
        self._supervisor, self._on_input, self._on_output, self._on_image = supervisor, on_input, on_output, on_image
        self._processes = _Processes(supervisor, state)
        self._locks: dict[int, threading.Lock] = {}  # by process, since a fork may copy a lock that is held
        self._closing = Stop()
        weakref.finalize(self, self._processes.close)

    def evaluate(
        self,
        code: str,
        inputs: Mapping[str, Any] | None = None,
        *,
        files: Mapping[str, bytes] | None = None,
        stdin: str = "",
        time_limit: float | None = None,
        stop: Stop | None = None,
        data: bool = True,
    ) -> Result:
        """A line, as at a prompt. `data=False` saves sending the value itself to a caller that only shows it."""
        return self._submit(messages.RunLine(code, wants_data=data, stdin=stdin), inputs, files, time_limit, stop)

    def run(
        self,
        code: str,
        inputs: Mapping[str, Any] | None = None,
        *,
        files: Mapping[str, bytes] | None = None,
        stdin: str = "",
        time_limit: float | None = None,
        stop: Stop | None = None,
        data: bool = True,
    ) -> Result:
        """A whole cell, which is never `incomplete`."""
        request = messages.RunLine(code, wants_data=data, stdin=stdin, whole=True)
        return self._submit(request, inputs, files, time_limit, stop)

    def _submit(
        self,
        request: messages.RunLine,
        inputs: Mapping[str, Any] | None,
        files: Mapping[str, bytes] | None,
        time_limit: float | None,
        stop: Stop | None,
    ) -> Result:
        try:
            request.inputs = transfer.encode_inputs(inputs)
        except transfer.Refused as refusal:
            return Result("rejected", error=str(refusal))
        return self.send(request, files=files, time_limit=time_limit, stop=stop)

    def send(
        self,
        request: messages.Request,
        *,
        files: Mapping[str, bytes] | None = None,
        time_limit: float | None = None,
        stop: Stop | None = None,
    ) -> Result:
        """Answer any request of the protocol as a line: its effects last."""
        supervisor, stop = self._supervisor, stop or Stop()
        refusal = supervisor.refusal(request, files, time_limit, supervisor.settings.longest_time_limit)
        if refusal is not None:
            return refusal
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._closing.is_set():
                raise SandboxError("the session is closed")
            supervisor.notice_fork()
            self._closing.watch(stop.set)
            try:
                with supervisor.queue.place(stop):
                    if stop.is_set():
                        return Result("error", error=STOPPED)
                    return self._line(request, files, time_limit, stop)
            except StateLost:
                self._processes.close()
                return Result("error", error=STOPPED) if stop.is_set() else Result("crashed", error=_LOST)
            except OSError as error:
                raise SandboxError(f"cannot go on with the session: {error}") from error
            finally:
                self._closing.unwatch(stop.set)
                if self._closing.is_set():
                    self._processes.close()

    def _line(
        self, request: messages.Request, files: Mapping[str, bytes] | None, time_limit: float | None, stop: Stop
    ) -> Result:
        supervisor = self._supervisor
        live = self._ready(time_limit or supervisor.settings.time_limit)
        ask = partial(self._ask, live, stop) if self._on_input else None
        live.process.may_spin = supervisor.queue.running == 1
        watchdog = Watchdog(
            live.process, supervisor.settings, stop, time_limit, ask, self._on_output, on_image=self._on_image
        )
        kept, self._processes.is_running = False, True
        try:
            result = watchdog.follow(request, files)
            if watchdog.finished and result.status == "incomplete" and not files:  # nothing ran
                live.process.freeze()
                self._charge(live, self._processes.checkpoint)
                kept = True
            elif watchdog.finished and result.status in (*_KEPT, "incomplete"):
                supervisor.try_to_keep(live, partial(self._replace_checkpoint, live))
                kept = True
        except Verdict as verdict:
            result = Result(verdict.args[0], error=verdict.args[1], output=result.output, seconds=result.seconds)
        finally:
            if not kept:
                self._undo()
            self._processes.is_running = False
        if not kept:
            result.undone = True
            result.error = f"{result.error}; {_UNDONE_BUT_CALLS if supervisor.settings.host else _UNDONE}"
        return result

    def _ready(self, time_limit: float) -> SessionState:
        """The live process, with a checkpoint behind it: a line that could not be undone does not run."""
        own = self._processes
        if own.is_lost or (own.live and own.live.origin.owner != os.getpid()):
            raise StateLost("it outgrew the sandbox, or belongs to the process that this one was forked from")
        if own.live is None:
            return self._start()
        # RLIMIT_CPU counts a process's whole life, and starts afresh in a fork.
        most = messages.cpu_limit(self._supervisor.settings.cpu_limit, messages.KEEPABLE) - time_limit - 1
        if own.checkpoint and (own.live.process.has_ended() or cpu_seconds(own.live.process.pid) > most):
            self._undo()
            return self._ready(time_limit)
        if own.checkpoint is None or own.checkpoint.process.has_ended():
            self._replace_checkpoint(own.live)
        return own.live

    def _start(self) -> SessionState:
        own = self._processes
        parent, child = self._supervisor.take(own.first, messages.KEEPABLE)
        live = SessionState(child, parent.origin)
        try:
            self._replace_checkpoint(live)
        except BaseException:
            live.close()
            raise
        first, own.first, own.live = own.first, None, live
        if first:
            first.close()
        return live

    def _replace_checkpoint(self, live: SessionState, *, charge: bool = True) -> None:
        own, new = self._processes, SessionState(live.probed_fork(), live.origin)
        try:
            if charge:
                self._charge(live, new)
        except BaseException:
            new.close()
            raise
        old, own.checkpoint = own.checkpoint, new
        if old:
            old.close()

    def _charge(self, live: SessionState, checkpoint: SessionState | None) -> None:
        memory = live.memory(checkpoint)
        self._supervisor.quota.admit(self._processes, memory + live.process.scratch.usage())
        if checkpoint is not self._processes.checkpoint:
            self._processes.checkpoint_memory = memory

    def _undo(self) -> None:
        own = self._processes
        failed, checkpoint = own.live, own.checkpoint
        live = own.live = checkpoint and checkpoint.successor()
        own.checkpoint = None
        if failed:
            failed.close()
        if live is None:
            return
        try:  # files are not undone, so they have to fit
            self._supervisor.quota.admit(own, own.checkpoint_memory + live.process.scratch.usage())
        except SandboxBusy:
            own.lose()
            return
        try:
            self._replace_checkpoint(live, charge=False)
        except (SandboxError, OSError):
            pass  # the next line tries again, and says so
        own.remeasure()

    def _ask(self, live: SessionState, stop: Stop, prompt: str) -> str | None:
        """A person may take minutes. Meanwhile the line is frozen, is charged as a state, and holds no place."""
        from evalbot.sandbox import callbacks

        assert self._on_input
        live.process.freeze()
        try:
            self._charge(live, self._processes.checkpoint)
        except SandboxBusy as error:
            raise Verdict("memory", str(error)) from None
        self._supervisor.queue.leave()
        self._processes.is_running = False
        try:
            return str(callbacks.settle(self._on_input(prompt), stop))
        except (EOFError, callbacks.Abandoned):
            return None
        finally:
            self._supervisor.queue.resume(stop)
            self._processes.is_running = True
            live.process.thaw()

    def ask(self, request: messages.Request, *, time_limit: float | None = None) -> Result:
        """Answer a request in a throw-away copy of the session as it was before any line that is running."""
        own = self._processes
        while True:
            if (state := own.checkpoint or own.first) is None and own.live:
                raise StateLost("the session has no checkpoint")
            try:
                return self._supervisor.run(request, state, time_limit=time_limit)[0]
            except StateLost:
                if state is (own.checkpoint or own.first):  # otherwise a line has just replaced it
                    raise
            finally:
                if not own.is_running:  # otherwise the end of the line measures it
                    own.remeasure()

    def complete(self, text: str) -> list[str]:
        """Whole replacements for the dotted name that `text` ends in."""
        try:
            result = self.ask(messages.Complete(text), time_limit=_COMPLETION_SECONDS)
        except StateLost:
            return []
        names = result.data.names.split(maxsplit=_MAX_COMPLETIONS)[:_MAX_COMPLETIONS] if result.ok else []
        return [name for name in names if name.isprintable()]

    @property
    def memory_bytes(self) -> int:
        """What it counts for towards state_memory_mb, with its files and a line that is waiting in input()."""
        return self._supervisor.quota.sizes.get(self._processes, 0)

    def close(self) -> None:
        """Also stops the line that is running."""
        self._closing.set()
        self._processes.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
