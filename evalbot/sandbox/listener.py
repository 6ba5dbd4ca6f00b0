"""Answers the system calls that a guest's seccomp filter hands to the supervisor: threads, signals and files."""

from __future__ import annotations

import _signal
import errno
import os
import threading
from time import monotonic

from evalbot.confine import processes, seccomp
from evalbot.confine.guest_rules import CLONE_THREAD, NO_AFFINITY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.sandbox.scratch import Scratch

# With these a guest could undo its freezing, or pass for one that something outside has stopped.
_JOB_CONTROL = {_signal.SIGSTOP, _signal.SIGCONT, _signal.SIGTSTP, _signal.SIGTTIN, _signal.SIGTTOU}
_CLONE_SECONDS = 0.02
_NAMES: dict[int, str] = {}


class Listener:
    def __init__(self, descriptor: int, max_threads: int, scratch: Scratch) -> None:
        self.descriptor = descriptor
        self._max_threads, self._scratch = max_threads, scratch
        self._answering = threading.Lock()

    def answer(self) -> None:
        """One call, if any is waiting."""
        if not _NAMES:
            names = "clone", "fork", "kill", "tgkill", "sched_getaffinity"
            _NAMES.update({seccomp.number_of(name): name for name in names})
        with self._answering:
            if (call := seccomp.next_call(self.descriptor)) is None:
                return
            match _NAMES.get(call.number):
                case "clone" if call.arguments[0] & CLONE_THREAD:
                    self._answer_thread(call)
                case "clone" | "fork":
                    self._answer_fork(call)
                case "kill":
                    _answer_signal(call, call.arguments[1])
                case "tgkill":
                    _answer_signal(call, call.arguments[2])
                case "sched_getaffinity":
                    _answer_affinity(call)
                case _:
                    self._scratch_of(call.thread).answer(call)

    def _answer_thread(self, call: seccomp.Call) -> None:
        before = _threads(call.thread)
        if not 0 < before <= self._max_threads:
            call.fail(errno.EAGAIN)
            return
        call.allow()
        deadline = monotonic() + _CLONE_SECONDS  # so that the next caller is counted against this thread too
        while _threads(call.thread) == before and monotonic() < deadline:
            os.sched_yield()

    def _answer_fork(self, call: seccomp.Call) -> None:
        call.fail(errno.EPERM)

    def _scratch_of(self, thread: int) -> Scratch:
        return self._scratch


def _threads(thread: int) -> int:
    return int(processes.status(thread).get("Threads", 0))


def _answer_affinity(call: seccomp.Call) -> None:
    """A thread may ask about itself by its id, as scipy.fft does to size its pool."""
    if processes.status(call.thread).get("NSpid", "").split()[-1:] == [str(call.arguments[0])]:
        call.allow()
    else:
        call.fail(NO_AFFINITY)


def _answer_signal(call: seccomp.Call, signal: int) -> None:
    """A process may signal itself. Its own id for itself is the last of those in its namespaces."""
    own_id = processes.status(call.thread).get("NStgid", "").split()[-1:]
    if own_id == [str(call.arguments[0])] and signal & 0xFFFFFFFF not in _JOB_CONTROL:
        call.allow()
    else:
        call.fail(errno.EPERM)
