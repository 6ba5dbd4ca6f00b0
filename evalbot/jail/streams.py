"""Standard input, output and error, as the run gets them.

The run has a session of its own, so the kernel's job control does not keep it from the keyboard. This module does.
"""

from __future__ import annotations

import os
import stat
import termios

_STREAMS = 0, 1, 2


def has_keyboard() -> bool:
    """Whether standard input is a terminal that this process may read now."""
    return os.isatty(0) and not _in_background(0)


def prepare(*, keyboard: bool) -> None:
    for stream in _STREAMS:
        status = os.fstat(stream)
        try:
            if os.isatty(stream):
                _reopen(stream, os.O_RDWR if keyboard else os.O_WRONLY)
            elif stat.S_ISFIFO(status.st_mode) and os.readlink(f"/proc/self/fd/{stream}").startswith("pipe:"):
                # Scripts open /dev/stdout, which takes permission. Nobody else can name a pipe that has no file.
                os.fchmod(stream, status.st_mode | (stat.S_IWOTH if stream else stat.S_IROTH))
        except OSError:
            pass  # it is another user's, as after sudo, and passes through as it is


class TerminalModes:
    """A program that is killed has no chance to turn echo back on."""

    def __init__(self) -> None:
        is_ours = os.isatty(1) and not _in_background(1)  # in a pipeline, the modes may be a pager's
        self._modes = termios.tcgetattr(1) if is_ours else None

    def restore(self) -> None:
        try:
            if self._modes and not _in_background(1) and termios.tcgetattr(1) != self._modes:
                termios.tcsetattr(1, termios.TCSANOW, self._modes)
        except termios.error:
            pass  # it has hung up


def _foreground_group(terminal: int) -> int | None:
    try:
        return os.tcgetpgrp(terminal)
    except OSError:
        return None  # it is not this session's terminal


def _in_background(terminal: int) -> bool:
    return _foreground_group(terminal) not in (None, os.getpgrp())


def _reopen(stream: int, access: int) -> None:
    """Afresh, so that flags such as O_NONBLOCK stay the run's own too."""
    if os.fstat(stream).st_rdev == os.makedev(5, 2):
        return  # the master of a pseudo-terminal: opening it again would make another
    path = f"/proc/self/fd/{stream}" if _foreground_group(stream) is None else "/dev/tty"
    fresh = os.open(path, access | os.O_NOCTTY)
    os.dup2(fresh, stream)
    os.close(fresh)
