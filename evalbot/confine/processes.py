"""Signalling processes by pidfd: a remembered id may have passed to a stranger.

The calls go through libc because some builds of Python, such as conda-forge's, leave them out.
"""

import os
import select
from _signal import SIGKILL  # `signal` would import enum, which slows a cold start

from evalbot.confine import libc

P_PIDFD = 3  # for os.waitid
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # the same on every architecture


def open_pidfd(pid: int) -> int:
    return libc.syscall("pidfd_open", _PIDFD_OPEN, pid, 0)


class Signal(libc.Call):
    """A signal, made ready to send. It is no error if the process has gone."""

    def __init__(self, pidfd: int, signal: int = SIGKILL) -> None:
        super().__init__("syscall", _PIDFD_SEND_SIGNAL, pidfd, signal, None, 0, label="pidfd_send_signal")
        self._pidfd = pidfd  # in case it closes with its last reference

    def __call__(self) -> int:
        try:
            return super().__call__()
        except ProcessLookupError:
            return 0


def send(pidfd: int, signal: int = SIGKILL) -> None:
    Signal(pidfd, signal)()


def has_ended(pidfd: int, wait_seconds: float = 0) -> bool:
    ending = select.poll()
    ending.register(pidfd, select.POLLIN)
    return bool(ending.poll(wait_seconds * 1000))


def address_space(statm: int) -> int:
    """In bytes, from a process's open /proc/PID/statm."""
    return int(os.pread(statm, 64, 0).split()[0]) * os.sysconf("SC_PAGE_SIZE")


def open_member(pid: int, session: int, group: int | None = None) -> int | None:
    """A pidfd for `pid`, if it is in this process session (and group)."""
    try:
        pidfd = open_pidfd(pid)
    except ProcessLookupError:
        return None
    # Asked after opening: should the id have changed hands since, the pidfd is a dead process's and harms nobody.
    if _is_member(pid, session, group):
        return pidfd
    os.close(pidfd)
    return None


def _is_member(pid: int, session: int, group: int | None) -> bool:
    try:
        return os.getsid(pid) == session and group in (None, os.getpgid(pid))
    except (ProcessLookupError, PermissionError):
        return False


def members(session: int, group: int | None = None) -> set[int]:
    everyone = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return {pid for pid in everyone if _is_member(pid, session, group)}


def signal_member(pid: int, session: int, signal: int = SIGKILL) -> None:
    if (pidfd := open_member(pid, session)) is not None:
        send(pidfd, signal)
        os.close(pidfd)


def kill_members(session: int, group: int | None = None, sparing: set[int] | None = None) -> None:
    """Kill every other process in a session (and group), until a search finds none that is new."""
    killed = {os.getpid(), *(sparing or ())}
    while found := members(session, group) - killed:
        for pid in found:
            signal_member(pid, session)
        killed |= found


def status(pid: int, file: str = "status") -> dict[str, str]:
    """The `name: value` lines of a file in /proc/PID. Empty if the process has gone."""
    try:
        with open(f"/proc/{pid}/{file}", "rb", buffering=0) as lines:
            pairs = [line.partition(":") for line in lines.read().decode(errors="replace").split("\n")]
    except (FileNotFoundError, ProcessLookupError):
        return {}
    return {name: value.strip() for name, _, value in pairs}


def memory(pid: int, *, shared_only: bool = False) -> int:
    """The bytes of its own pages and page tables, and its share of the pages that it has in common with others."""
    try:
        sizes = status(pid) | status(pid, "smaps_rollup")
        counted = {"Pss_Anon": 1, "Private_Dirty": -1} if shared_only else {"Pss_Anon": 1, "SwapPss": 1, "VmPTE": 1}
    except PermissionError:  # root in a container may not look closer, so shared pages count in full
        sizes = status(pid)
        counted = {} if shared_only else {"RssAnon": 1, "VmSwap": 1, "VmPTE": 1}
    return max(0, sum(int(sizes.get(name, "0").split()[0]) * sign for name, sign in counted.items())) * 1024
