"""The CPU time and memory of a whole run, measured from its process 1. It needs no cgroup."""

from __future__ import annotations

import ctypes
import os
import resource

from evalbot.jail import procfs
from evalbot.jail.shared_memory import SharedMemory
from evalbot.kernel import libc

_KCMP_VM = 1
_LOOKS = 3
_LAUNCH_BYTES = 8 << 20  # more than the command adds to this process's memory before it starts the program
# Many busy processes would leave the meter too little of the CPU to keep up. At these, they weigh about as much as one.
_NICENESS_BY_CROWD = {8: 10, 24: 15, 48: 19}


class Meter:
    def __init__(self, uid: int, memory_limit: int, scratch: list[int], trees: list[int]) -> None:
        self.cpu_seconds = 0.0
        self.peak_bytes = 0
        self.is_over_memory = False
        self._uid, self._memory_limit = uid, memory_limit
        self._shared = SharedMemory(scratch, trees)
        self._own_seconds: dict[tuple[int, int], float] = {}
        self._departed_seconds = 0.0
        self._launcher_bytes = procfs.sizes(procfs.read("self/status"), b"VmRSS") + _LAUNCH_BYTES
        self._has_seen_program = False
        self._kcmp: int = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name(b"kcmp")  # libc has no wrapper

    def measure(self) -> None:
        processes, busy = [], 0
        for process in procfs.processes():
            processes.append(process)
            busy += process.is_busy
            if process.is_busy and busy in _NICENESS_BY_CROWD:
                _lower_priority(self._uid, _NICENESS_BY_CROWD[busy])
        self._add_up_cpu(processes)
        largest = max((procfs.sizes(process.status, b"VmHWM") for process in processes), default=0)
        self._has_seen_program |= largest > 0
        self._note(largest)
        self._note(self._total_bytes(processes))

    def finish(self) -> None:
        """Once every process has been reaped: the kernel remembers a peak that fell between two measurements."""
        self._add_up_cpu([])
        self._note(self._shared.measure([]))
        largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        # That peak includes the command's short life as a fork of this process, so a low one is only an upper bound.
        if largest > self._launcher_bytes:
            self._note(largest)
        elif not self._has_seen_program:
            self._note(min(largest, self._memory_limit))

    def _note(self, size: int) -> None:
        self.peak_bytes = max(self.peak_bytes, size)
        self.is_over_memory = self.peak_bytes > self._memory_limit

    def _add_up_cpu(self, processes: list[procfs.Process]) -> None:
        """Two sums that can each fall short: of what parents were told, and of what was seen here.

        A parent that ignores SIGCHLD is told nothing of its children, and a brief process is never seen.
        """
        living = {process.key: process.own_seconds for process in processes}
        self._departed_seconds += sum(seconds for key, seconds in self._own_seconds.items() if key not in living)
        self._own_seconds = living
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        reaped = usage.ru_utime + usage.ru_stime + sum(process.reaped_seconds for process in processes)
        self.cpu_seconds = max(self.cpu_seconds, sum(living.values()) + max(reaped, self._departed_seconds))

    def _total_bytes(self, processes: list[procfs.Process]) -> int:
        """The memory of the whole run, or some smaller number if that is no new peak."""
        tables = sum(procfs.sizes(process.status, b"VmPTE") for process in processes)
        rest = tables + self._shared.measure(processes)
        private = sum(map(_private_bytes, processes))
        # That is quick to learn, but counts twice what a fork shares with its parent. The slow way counts too much
        # if a sharer exits half way through, so a new peak must show more than once.
        for _ in range(_LOOKS if len(processes) > 1 else 0):
            if rest + private > self.peak_bytes:
                private = min(private, self._fair_shares(processes))
        return rest + private

    def _fair_shares(self, processes: list[procfs.Process]) -> int:
        total = 0
        for process in processes:
            total += self._fair_share_bytes(process)
            if total > self._memory_limit:
                break  # the run goes on growing while the rest is counted
        return total

    def _fair_share_bytes(self, process: procfs.Process) -> int:
        if self._borrows_memory(process):
            return 0
        if rollup := procfs.read(f"{process.task}/smaps_rollup"):
            return procfs.sizes(rollup, b"Pss_Anon", b"SwapPss")
        return procfs.sizes(procfs.read(f"{process.task}/status"), b"RssAnon", b"VmSwap")

    def _borrows_memory(self, process: procfs.Process) -> bool:
        """After vfork, a child lives in its parent's memory until it starts a program."""
        try:
            return libc.syscall("kcmp", self._kcmp, process.task, process.parent, _KCMP_VM, 0, 0) == 0
        except OSError:
            return False


def _private_bytes(process: procfs.Process) -> int:
    return procfs.sizes(process.status, b"RssAnon", b"VmSwap")


def _lower_priority(uid: int, niceness: int) -> None:
    try:
        if os.getpriority(os.PRIO_USER, uid) < niceness:
            os.setpriority(os.PRIO_USER, uid, niceness)
    except OSError:
        pass  # all have ended, or some are lower already
