"""The process that the user started. It represents the run in the shell's job: signals, Ctrl-Z and the terminal.

The run has its own session, so the kernel's job control does not stop it reading the terminal. This module does.
"""

from __future__ import annotations

import _signal
import gc
import os
import stat
import termios
from _signal import SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGSTOP, SIGTSTP

from evalbot.runner import monitor
from evalbot.runner.processes import KILLED, OTHER_FORWARDED_SIGNALS, TERMINATING_SIGNALS, SignalPipe
from evalbot.runner.run import FAULT, Options

_FROM_TERMINAL = 0x80  # SI_KERNEL
_STREAMS = 0, 1, 2


def run(options: Options) -> int:
    """Returns the exit status. It changes this process's signal handling for good, so exit afterwards."""
    reads_tty, modes = _can_read_tty(), _TerminalModes()
    watched = {*TERMINATING_SIGNALS, *OTHER_FORWARDED_SIGNALS, SIGTSTP}
    if _signal.getsignal(SIGHUP) == _signal.SIG_IGN:  # by nohup
        watched.remove(SIGHUP)
    _signal.signal(SIGCHLD, _signal.SIG_DFL)
    # The runner's other processes inherit this mask, so SIGTERM and the like cannot interrupt their clean-up.
    _signal.pthread_sigmask(_signal.SIG_BLOCK, {*watched, SIGCHLD})
    signals = SignalPipe()
    gc.freeze()  # a garbage collection would write to every shared page, and so copy it
    pid = os.fork()
    if pid == 0:
        status = FAULT
        try:
            signals.close_sender()
            _prepare_streams(reads_tty=reads_tty)
            status = monitor.run(options, signals)
        finally:
            os._exit(status)
    status, was_ctrl_c = _forward_signals(pid, signals, watched, reads_tty)
    modes.restore()
    if status < 0:
        monitor.print_error(KILLED.format("monitor"))
        return FAULT
    if was_ctrl_c:  # a shell leaves its loop only if the command dies of the signal
        _signal.signal(SIGINT, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, {SIGINT})
        _signal.raise_signal(SIGINT)
    return status


def _forward_signals(monitor_pid: int, signals: SignalPipe, watched: set[int], reads_tty: bool) -> tuple[int, bool]:
    was_ctrl_c = False
    while True:
        signal = _signal.sigwaitinfo({*watched, SIGCHLD})
        if signal.si_signo == SIGCHLD:
            ended, status = os.waitpid(monitor_pid, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status), was_ctrl_c
        elif signal.si_signo == SIGTSTP:
            _suspend(signals, reads_tty)
        else:
            was_ctrl_c |= (signal.si_signo, signal.si_code) == (SIGINT, _FROM_TERMINAL)
            signals.send(signal.si_signo)


def _suspend(signals: SignalPipe, reads_tty: bool) -> None:
    """Ctrl-Z. A run that reads the terminal resumes only in the foreground, or it would steal the shell's input."""
    signals.stop_the_run()
    _signal.raise_signal(SIGTSTP)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, {SIGTSTP})
    _signal.pthread_sigmask(_signal.SIG_BLOCK, {SIGTSTP})
    while reads_tty and os.isatty(0) and not _can_read_tty() and not TERMINATING_SIGNALS & _signal.sigpending():
        _signal.raise_signal(SIGSTOP)
    signals.send(SIGCONT)


def _can_read_tty() -> bool:
    """Whether standard input is a terminal that this process may read now."""
    return os.isatty(0) and not _in_background(0)


def _prepare_streams(*, reads_tty: bool) -> None:
    for stream in _STREAMS:
        status = os.fstat(stream)
        try:
            if os.isatty(stream):
                _reopen(stream, os.O_RDWR if reads_tty else os.O_WRONLY)
            elif stat.S_ISFIFO(status.st_mode) and os.readlink(f"/proc/self/fd/{stream}").startswith("pipe:"):
                # Opening /dev/stdout needs permission on the pipe. Other users have no path to an anonymous pipe.
                os.fchmod(stream, status.st_mode | (stat.S_IWOTH if stream else stat.S_IROTH))
        except OSError:
            pass  # the stream belongs to another user, as after sudo, so leave it as it is


class _TerminalModes:
    """Saves and restores the terminal's modes, since a program that is killed cannot turn echo back on."""

    def __init__(self) -> None:
        is_ours = os.isatty(1) and not _in_background(1)  # in a pipeline, the modes may be a pager's
        self._modes = termios.tcgetattr(1) if is_ours else None

    def restore(self) -> None:
        try:
            if self._modes and not _in_background(1) and termios.tcgetattr(1) != self._modes:
                termios.tcsetattr(1, termios.TCSANOW, self._modes)
        except termios.error:
            pass  # the terminal has hung up


def _foreground_group(terminal: int) -> int | None:
    try:
        return os.tcgetpgrp(terminal)
    except OSError:
        return None  # it is not this session's terminal


def _in_background(terminal: int) -> bool:
    return _foreground_group(terminal) not in (None, os.getpgrp())


def _reopen(stream: int, access: int) -> None:
    """Open the terminal again, so that the run's access mode and flags (such as O_NONBLOCK) are not the shell's."""
    if os.fstat(stream).st_rdev == os.makedev(5, 2):
        return  # the master of a pseudo-terminal: opening it again would make another
    path = f"/proc/self/fd/{stream}" if _foreground_group(stream) is None else "/dev/tty"
    fresh = os.open(path, access | os.O_NOCTTY)
    os.dup2(fresh, stream)
    os.close(fresh)
