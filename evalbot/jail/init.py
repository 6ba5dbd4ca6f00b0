"""Process 1 of a run. It starts the command, watches the limits, and leaves no process behind."""

from __future__ import annotations

import ctypes
import os
import select
import time
from _signal import SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGXFSZ

from evalbot.jail import children, command, procfs, signals
from evalbot.jail.meter import Meter
from evalbot.jail.outcome import SIGNALLED, Outcome
from evalbot.jail.view import View
from evalbot.kernel import libc, loopback, namespaces

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.jail.ids import Ids
    from evalbot.jail.settings import Settings
    from evalbot.jail.trees import Trees

_GRACE_SECONDS = 1  # for a program to tidy up after Ctrl-C
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.05  # between measurements; a core fills about 2 MB of memory in 1 ms
_PAUSE_PER_COST = 5  # measuring takes at most a sixth of a core, until the pause is at its longest


def run(settings: Settings, trees: Trees, ids: Ids, lifeline: signals.Lifeline) -> Outcome:
    libc.prctl(libc.PR_SET_PDEATHSIG, SIGKILL)
    os.setsid()
    filters = command.compile_filters()
    children.unshare(namespaces.MOUNT | namespaces.IPC | (0 if settings.network else namespaces.NETWORK))
    if not settings.network:
        loopback.bring_up()
    view = View(settings, trees, ids.uid)
    meter = Meter(ids.uid, settings.memory, view.scratch, [tree.place for tree in trees])
    child = children.Child(lambda answer: command.start(settings, filters, answer), ids.map_for_command)
    watch = _Watch(settings, meter, child.pid, lifeline)
    return child.answer() or watch.to_the_end()


class _Watch:
    def __init__(self, settings: Settings, meter: Meter, pid: int, lifeline: signals.Lifeline) -> None:
        self._settings, self._meter, self._pid, self._lifeline = settings, meter, pid, lifeline
        self._started = time.monotonic()
        self._status: int | None = None  # the command's, negative for a signal
        self._interruption = 0
        self._last_moment = float("inf")
        self._is_suspended = False

    def to_the_end(self) -> Outcome:
        self._wait()
        status, wall_seconds = self._status, time.monotonic() - self._started
        _signal_all(SIGKILL)
        self._reap(0)
        self._meter.finish()
        outcome = self._judge(status, wall_seconds)
        outcome.cpu_seconds, outcome.wall_seconds = round(self._meter.cpu_seconds, 3), round(wall_seconds, 3)
        outcome.peak_memory_bytes = self._meter.peak_bytes
        return outcome

    def _wait(self) -> None:
        """Until the command ends, a limit is passed, or the grace after an interruption runs out."""
        deaths = libc.call("signalfd", -1, (ctypes.c_uint64 * 16)(1 << SIGCHLD - 1), os.O_CLOEXEC)
        events = select.poll()
        events.register(deaths, select.POLLIN)
        events.register(self._lifeline, select.POLLIN)
        deadline = self._started + self._settings.wall_time
        due = time.monotonic() + _SHORTEST_PAUSE
        while self._status is None and (now := time.monotonic()) < min(deadline, self._last_moment):
            if now >= due:
                self._meter.measure()
                if self._meter.is_over_memory or self._meter.cpu_seconds >= self._settings.cpu_time:
                    return
                if self._is_suspended:
                    _signal_all(SIGSTOP)  # again, as a timer can send SIGCONT
                cost = time.monotonic() - now
                due = now + cost + min(max(cost * _PAUSE_PER_COST, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            for ready, _ in events.poll(max(due - time.monotonic(), 0) * 1000):
                if ready == deaths:
                    os.read(deaths, 128)
                    self._reap(os.WNOHANG)
                else:
                    self._pass_on(self._lifeline.receive())

    def _reap(self, options: int) -> None:
        try:
            while (ended := os.waitpid(-1, options))[0]:
                if ended[0] == self._pid and self._status is None:
                    self._status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            pass

    def _pass_on(self, number: int) -> None:
        _signal_all(number)
        if number == SIGSTOP and not self._is_suspended:
            # Until it has stopped, a process could still take what is typed for the shell.
            signals.wait_briefly_while(lambda: any(process.is_busy for process in procfs.processes()))
        if number in (SIGSTOP, SIGCONT):
            self._is_suspended = number == SIGSTOP
        elif number not in signals.PASSING:
            self._interruption = self._interruption or number
            self._last_moment = min(self._last_moment, time.monotonic() + (number != SIGKILL) * _GRACE_SECONDS)

    def _judge(self, status: int | None, wall_seconds: float) -> Outcome:
        """`status` is None if the command had to be killed."""
        settings = self._settings
        exit_status = SIGNALLED + SIGKILL if status is None else status if status >= 0 else SIGNALLED - status
        if self._meter.is_over_memory:
            return _stopped("memory", f"the memory limit of {settings.memory:,} bytes (-m)")
        if self._meter.cpu_seconds >= settings.cpu_time:
            return _stopped("cpu_time", f"the CPU time limit of {settings.cpu_time} s (-t)")
        if status is None and wall_seconds >= settings.wall_time:
            return _stopped("wall_time", f"the wall time limit of {settings.wall_time:g} s (--wall-time)")
        if self._interruption:
            return Outcome("interrupted", SIGNALLED + self._interruption if status is None else exit_status)
        if exit_status == SIGNALLED + SIGXFSZ:  # as a signal, or as a shell passes one on
            return _stopped("file_size", f"the file size limit of {settings.file_size:,} bytes (-f)", SIGXFSZ)
        return Outcome("ok" if status == 0 else "failed" if status == exit_status else "signal", exit_status)


def _stopped(verdict: str, limit: str, signal: int = SIGKILL) -> Outcome:
    return Outcome(verdict, SIGNALLED + signal, f"stopped by {limit}")


def _signal_all(number: int) -> None:
    """To process 1 of a namespace, -1 means every other process in it."""
    assert os.getpid() == 1
    try:
        os.kill(-1, number)
    except ProcessLookupError:
        pass
