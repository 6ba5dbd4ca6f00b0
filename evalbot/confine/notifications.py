"""The supervisor's end of a seccomp listener: calls that wait for its verdict."""

import errno
import fcntl
import select
import struct
from collections.abc import Callable

_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_NOTIFICATION = struct.Struct("QI68x")  # id, pid
_RESPONSE = struct.Struct("QqiI")  # id, value, error, flags
_CONTINUE = 1


def answer(listener: int, allowed: Callable[[int], bool]) -> None:
    """Let one waiting call go on if allowed(pid), or fail it. Never blocks, provided that callers take turns."""
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    if not any(events & select.POLLIN for _, events in waiting.poll(0)):
        return
    try:
        call, pid = _NOTIFICATION.unpack(fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size)))
        verdict = (0, _CONTINUE) if allowed(pid) else (-errno.EPERM, 0)
        fcntl.ioctl(listener, _SEND, _RESPONSE.pack(call, 0, *verdict))
    except FileNotFoundError:
        pass  # the caller was killed or stopped while it waited
