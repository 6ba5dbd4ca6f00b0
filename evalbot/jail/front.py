"""The process that was typed. It stays in the caller's job, and stands for the run there."""

from __future__ import annotations

import _signal
import gc
import os
from _signal import SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGSTOP, SIGTSTP

from evalbot.jail import children, keeper, streams
from evalbot.jail.outcome import FAULT
from evalbot.jail.signals import ENDING, PASSING, Lifeline

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.jail.settings import Settings

_FROM_TERMINAL = 0x80  # SI_KERNEL


def run(settings: Settings) -> int:
    """The exit status. This takes over the process's signals, so it is the last thing that a program does."""
    keyboard, modes = streams.has_keyboard(), streams.TerminalModes()
    watched = {*ENDING, *PASSING, SIGTSTP}
    if _signal.getsignal(SIGHUP) == _signal.SIG_IGN:  # by nohup
        watched.remove(SIGHUP)
    _signal.signal(SIGCHLD, _signal.SIG_DFL)
    # The jail's other processes inherit this, so that a polite signal cannot stop them half way.
    _signal.pthread_sigmask(_signal.SIG_BLOCK, {*watched, SIGCHLD})
    lifeline = Lifeline()
    gc.freeze()  # a collection would copy every page, in each fork and at exit
    pid = os.fork()
    if pid == 0:
        status = FAULT
        try:
            lifeline.leave_sending_to_the_front()
            streams.prepare(keyboard=keyboard)
            status = keeper.run(settings, lifeline)
        finally:
            os._exit(status)
    status, was_ctrl_c = _relay(pid, lifeline, watched, keyboard)
    modes.restore()
    if status < 0:
        keeper.say(children.KILLED.format("keeper"))
        return FAULT
    if was_ctrl_c:  # a shell leaves its loop only if the command dies of the signal
        _signal.signal(SIGINT, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, {SIGINT})
        _signal.raise_signal(SIGINT)
    return status


def _relay(keeper_pid: int, lifeline: Lifeline, watched: set[int], keyboard: bool) -> tuple[int, bool]:
    was_ctrl_c = False
    while True:
        signal = _signal.sigwaitinfo({*watched, SIGCHLD})
        if signal.si_signo == SIGCHLD:
            ended, status = os.waitpid(keeper_pid, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status), was_ctrl_c
        elif signal.si_signo == SIGTSTP:
            _suspend(lifeline, keyboard)
        else:
            was_ctrl_c |= (signal.si_signo, signal.si_code) == (SIGINT, _FROM_TERMINAL)
            lifeline.send(signal.si_signo)


def _suspend(lifeline: Lifeline, keyboard: bool) -> None:
    """A run that can read the keyboard goes on only in the foreground: it would take what is typed for the shell."""
    lifeline.stop_the_run()
    _signal.raise_signal(SIGTSTP)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, {SIGTSTP})
    _signal.pthread_sigmask(_signal.SIG_BLOCK, {SIGTSTP})
    while keyboard and os.isatty(0) and not streams.has_keyboard() and not ENDING & _signal.sigpending():
        _signal.raise_signal(SIGSTOP)
    lifeline.send(SIGCONT)
