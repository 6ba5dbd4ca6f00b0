"""The two processes inside a run. PID 1 enforces the limits, and its child confines itself and executes the program."""

from __future__ import annotations

import _signal
import ctypes
import errno
import os
import resource
import select
import time
from _signal import SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGXFSZ

from evalbot.confine import command_rules, landlock, libc, namespaces, privileges
from evalbot.runner.chown import Trees
from evalbot.runner.disk import Disk
from evalbot.runner.ids import Ids
from evalbot.runner.meter import Meter, list_processes
from evalbot.runner.mounts import Mounts
from evalbot.runner.processes import (
    OTHER_FORWARDED_SIGNALS,
    TERMINATING_SIGNALS,
    Child,
    SignalPipe,
    unshare,
    wait_briefly_while,
)
from evalbot.runner.run import CANNOT_RUN, NOT_FOUND, SIGNALLED, UNLIMITED, Options, Outcome

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.confine.seccomp import Filter
    from evalbot.runner.sockets import Connector

_GRACE_SECONDS = 1  # for a program to tidy up after Ctrl-C
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.05  # between measurements; a core fills about 2 MB of memory in 1 ms
_PAUSE_PER_COST = 5  # pause five times as long as a measurement took, to use at most a sixth of a core


def run(options: Options, trees: Trees, originals: set[tuple[str, int, int]], ids: Ids, signals: SignalPipe) -> Outcome:
    libc.prctl(libc.PR_SET_PDEATHSIG, SIGKILL)
    os.setsid()
    connector = None if landlock.can_scope_sockets() else _make_connector(options, ids)
    filters = command_rules.filters(datagrams=connector is None)
    unshare(namespaces.MOUNT | namespaces.IPC | (0 if options.network else namespaces.NETWORK))
    if not options.network:
        namespaces.bring_up_loopback()
    disk = Disk(options, Mounts(options, trees, ids.uid).scratch, trees, ids.uid)
    watchdog = _Watchdog(options, Meter(ids.uid, options.memory, disk), disk, connector, signals)
    child = Child(lambda outcome_fd: _start_command(options, filters, connector, outcome_fd), ids.map_for_command)
    outcome = child.read_outcome() or watchdog.run(child.pid)
    if disk.limit_passed:
        disk.remove_excess(originals)
    return outcome


def _make_connector(options: Options, ids: Ids) -> Connector:
    from evalbot.runner.sockets import Connector  # newer kernels are spared the import

    return Connector(ids, shares_network=options.network)


class _Watchdog:
    """Waits for the command, forwards signals to the run, and kills it at a limit. Making one starts the clock."""

    def __init__(
        self, options: Options, meter: Meter, disk: Disk, connector: Connector | None, signals: SignalPipe
    ) -> None:
        self._options, self._meter, self._disk = options, meter, disk
        self._connector, self._signals = connector, signals
        self._started = time.monotonic()
        self._status: int | None = None  # the command's, negative for a signal
        self._interruption = 0
        self._kill_at = float("inf")
        self._is_suspended = False

    def run(self, pid: int) -> Outcome:
        self._pid = pid
        self._wait()
        status, wall_seconds = self._status, time.monotonic() - self._started
        _signal_all(SIGKILL)
        self._reap(0)
        self._disk.finish()
        self._meter.finish()
        outcome = self._outcome(status, wall_seconds)
        outcome.cpu_seconds, outcome.wall_seconds = round(self._meter.cpu_seconds, 3), round(wall_seconds, 3)
        outcome.peak_memory_bytes = self._meter.peak_bytes
        return outcome

    def _wait(self) -> None:
        """Until the command ends, a limit is passed, or the grace period after a terminating signal is over."""
        child_exits = libc.call("signalfd", -1, (ctypes.c_uint64 * 16)(1 << SIGCHLD - 1), os.O_CLOEXEC)
        events = select.poll()
        events.register(child_exits, select.POLLIN)
        events.register(self._signals, select.POLLIN)
        listener = self._connector.listen() if self._connector else None
        if listener is not None:
            events.register(listener, select.POLLIN)
        deadline = self._started + self._options.wall_time
        due = time.monotonic() + _SHORTEST_PAUSE
        while self._status is None and (now := time.monotonic()) < min(deadline, self._kill_at):
            if now >= due:
                self._measure_disk()
                self._meter.measure()
                if self._limit_passed():
                    return
                if self._is_suspended:
                    _signal_all(SIGSTOP)  # again, as a timer can send SIGCONT
                cost = time.monotonic() - now
                due = now + cost + min(max(cost * _PAUSE_PER_COST, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            for ready, _ in events.poll(max(due - time.monotonic(), 0) * 1000):
                if ready == child_exits:
                    os.read(child_exits, 128)
                    self._reap(os.WNOHANG)
                elif self._connector and ready == listener:
                    self._connector.answer(ready)
                else:
                    self._forward(self._signals.receive())

    def _measure_disk(self) -> None:
        """If that stops the run, resume the processes that were not stopped already."""
        already_stopped: list[set[int]] = []

        def stop() -> None:
            already_stopped.append({process.pid for process in list_processes() if process.is_stopped})
            _stop_all()

        self._disk.measure(stop)
        if already_stopped and not self._disk.limit_passed and not self._is_suspended:
            for process in list_processes():
                if process.pid not in already_stopped[0]:
                    _signal_process(process.pid, SIGCONT)

    def _reap(self, flags: int) -> None:
        try:
            while (ended := os.waitpid(-1, flags))[0]:
                if ended[0] == self._pid and self._status is None:
                    self._status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            pass

    def _forward(self, number: int) -> None:
        if number == SIGSTOP and not self._is_suspended:
            _stop_all()  # until it has stopped, a process could still read input that is meant for the shell
        else:
            _signal_all(number)
        if number in (SIGSTOP, SIGCONT):
            self._is_suspended = number == SIGSTOP
        elif number not in OTHER_FORWARDED_SIGNALS:
            self._interruption = self._interruption or number
            self._kill_at = min(self._kill_at, time.monotonic() + (number != SIGKILL) * _GRACE_SECONDS)

    def _limit_passed(self) -> Outcome | None:
        options = self._options
        if self._meter.is_over_memory:
            return _stopped("memory", f"the memory limit of {options.memory:,} bytes (-m)")
        if self._disk.limit_passed:
            return _stopped("disk", self._disk.limit_passed)
        if self._meter.cpu_seconds >= options.cpu_time:
            return _stopped("cpu_time", f"the CPU time limit of {options.cpu_time} s (-t)")
        return None

    def _outcome(self, status: int | None, wall_seconds: float) -> Outcome:
        """`status` is None if the command had to be killed."""
        options = self._options
        exit_status = SIGNALLED + SIGKILL if status is None else status if status >= 0 else SIGNALLED - status
        if outcome := self._limit_passed():
            return outcome
        if status is None and wall_seconds >= options.wall_time:
            return _stopped("wall_time", f"the wall time limit of {options.wall_time:g} s (--wall-time)")
        if self._interruption:
            return Outcome("interrupted", SIGNALLED + self._interruption if status is None else exit_status)
        # If the signal killed a child of the command, the file that it was writing is the only evidence.
        if status == -SIGXFSZ or (status != 0 and self._disk.has_full_file()):
            return _stopped("file_size", f"the file size limit of {options.file_size:,} bytes (-f)", SIGXFSZ)
        return Outcome("ok" if status == 0 else "failed" if status == exit_status else "signal", exit_status)


def _stopped(verdict: str, limit: str, signal: int = SIGKILL) -> Outcome:
    return Outcome(verdict, SIGNALLED + signal, f"stopped by {limit}")


def _signal_all(number: int) -> None:
    """For PID 1 of a namespace, kill(-1) reaches every other process in it."""
    assert os.getpid() == 1
    _signal_process(-1, number)


def _signal_process(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        pass


def _stop_all() -> None:
    _signal_all(SIGSTOP)
    wait_briefly_while(lambda: any(process.is_runnable for process in list_processes()))


def _start_command(options: Options, filters: list[Filter], connector: Connector | None, outcome_fd: int) -> Outcome:
    """Runs in the command process. Returns only if exec fails. Any other failure raises, so nothing runs unconfined."""
    privileges.volunteer_for_oom_killer()
    privileges.become(privileges.NOBODY, privileges.NOBODY)
    privileges.drop()
    if connector:
        connector.confine()
    else:
        landlock.allow_only_own_sockets()
    libc.close_range(3, outcome_fd - 1)
    libc.close_range(outcome_fd + 1)
    _reset_signals()
    _set_limits(options)
    for rules in filters:
        rules.load()
    return _execute(options)


def _reset_signals() -> None:
    """A program would inherit the signals that Python or the caller ignores, and those that the launcher blocks."""
    for number in _signal.SIGPIPE, _signal.SIGXFSZ, *TERMINATING_SIGNALS:
        _signal.signal(number, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, [])


def _set_limits(options: Options) -> None:
    for which, value in {
        resource.RLIMIT_NPROC: options.processes,  # counted by uid, and no other run has this one
        resource.RLIMIT_CORE: options.core_size,
        resource.RLIMIT_FSIZE: options.file_size,
        resource.RLIMIT_RSS: options.memory,  # only for `ulimit -m` to show: the meter enforces it
        resource.RLIMIT_NOFILE: options.open_files,
        resource.RLIMIT_STACK: options.stack_size,
    }.items():
        _, hard = resource.getrlimit(which)
        if value == UNLIMITED:
            resource.setrlimit(which, (hard, hard))
        else:
            privileges.limit(which, value)
    if options.cpu_time != UNLIMITED:
        _set_fallback_cpu_limit(options.cpu_time)


def _set_fallback_cpu_limit(seconds: int) -> None:
    """The meter enforces the limit. RLIMIT_CPU counts ticks and fires early on a busy host, so it kills later."""
    privileges.limit(resource.RLIMIT_CPU, 2 * seconds + 1)
    _, hard = resource.getrlimit(resource.RLIMIT_CPU)
    resource.setrlimit(resource.RLIMIT_CPU, (min(seconds, hard), hard))  # for `ulimit -t` to show
    _signal.signal(_signal.SIGXCPU, _signal.SIG_IGN)


def _execute(options: Options) -> Outcome:
    """Calls libc, because os.execvpe imports a module and the standard library may no longer be readable."""
    os.putenv("PATH", options.environment["PATH"])
    name = options.command[0]
    variables = [f"{key}={value}" for key, value in options.environment.items()]
    try:
        libc.call("execvpe", os.fsencode(name), _strings(options.command), _strings(variables))
    except OSError as error:
        number = error.errno or 0
    reason = f"cannot run {name!r}: {os.strerror(number)}"
    if number == errno.ENOENT and "/" not in name:
        reason += f" (PATH is {options.environment['PATH']!r}; --env PATH passes yours)"
    elif number == errno.ENOENT and os.path.exists(name):
        reason += " (its interpreter is missing or needs --read, or its first line has a Windows line ending)"
    elif number in (errno.ENOENT, errno.EACCES):
        reason += " (it must be executable, and what it links to outside the system's folders needs --read)"
    return Outcome("not_started", NOT_FOUND if number == errno.ENOENT else CANNOT_RUN, reason)


def _strings(words: list[str]) -> object:
    return (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words))
