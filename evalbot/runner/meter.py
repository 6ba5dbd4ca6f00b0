"""Measures the CPU time and memory of a whole run. It reads the run's /proc from PID 1, and needs no cgroup."""

from __future__ import annotations

import ctypes
import os
import resource

from evalbot.confine import libc
from evalbot.runner.disk import Disk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_KCMP_VM = 1
_PEAK_SAMPLES = 3
_BEFORE_EXEC_BYTES = 8 << 20  # an upper bound on what the command process allocates between fork and exec
# Niceness by number of runnable processes. Together they then get about one process's share, so the meter keeps up.
_NICENESS_BY_RUNNABLE = {8: 10, 24: 15, 48: 19}
# Roughly what each of these costs in kernel memory.
_INODE_BYTES, _MAPPING_BYTES, _SYSTEM_V_ITEM_BYTES = 1024, 256, 64
_SYSTEM_V_COLUMNS = {
    "shm": {b"rss": 1, b"swap": 1},
    "msg": {b"cbytes": 1, b"qnum": _SYSTEM_V_ITEM_BYTES},
    "sem": {b"nsems": _SYSTEM_V_ITEM_BYTES},
}
# A shared region may be filled and mostly unmapped between two samples. Counting at least this bounds their number.
_SMALLEST_REGION = 256 * 1024
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Meter:
    def __init__(self, uid: int, memory_limit: int, disk: Disk) -> None:
        self.cpu_seconds = 0.0
        self.peak_bytes = 0
        self.is_over_memory = False
        self._uid, self._memory_limit = uid, memory_limit
        self._shared = _SharedMemory(disk)
        self._own_seconds: dict[tuple[int, int], float] = {}
        self._exited_seconds = 0.0
        self._before_exec_bytes = _sum_sizes(_read_proc("self/status"), b"VmRSS") + _BEFORE_EXEC_BYTES
        self._has_seen_program = False
        self._kcmp: int = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name(b"kcmp")  # libc has no wrapper

    def measure(self) -> None:
        processes, runnable = [], 0
        for process in list_processes():
            processes.append(process)
            runnable += process.is_runnable
            if process.is_runnable and runnable in _NICENESS_BY_RUNNABLE:
                _lower_priority(self._uid, _NICENESS_BY_RUNNABLE[runnable])
        self._add_up_cpu(processes)
        largest = max((_sum_sizes(process.status, b"VmHWM") for process in processes), default=0)
        self._has_seen_program |= largest > 0
        self._record_peak(largest)
        self._record_peak(self._total_bytes(processes))

    def finish(self) -> None:
        """Call once every process has been reaped. getrusage then has any peak that fell between two samples."""
        self._add_up_cpu([])
        self._record_peak(self._shared.measure([]))
        largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        # ru_maxrss includes the command's time as a fork of this process, so a low value is only an upper bound.
        if largest > self._before_exec_bytes:
            self._record_peak(largest)
        elif not self._has_seen_program:
            self._record_peak(min(largest, self._memory_limit))

    def _record_peak(self, size: int) -> None:
        self.peak_bytes = max(self.peak_bytes, size)
        self.is_over_memory = self.peak_bytes > self._memory_limit

    def _add_up_cpu(self, processes: list[Process]) -> None:
        """For processes that have exited, take the larger of two totals: what was reaped, and what was sampled.

        The first misses children whose parent ignores SIGCHLD. The second misses processes too brief to be sampled.
        """
        living = {process.key: process.own_seconds for process in processes}
        self._exited_seconds += sum(seconds for key, seconds in self._own_seconds.items() if key not in living)
        self._own_seconds = living
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        reaped = usage.ru_utime + usage.ru_stime + sum(process.reaped_seconds for process in processes)
        self.cpu_seconds = max(self.cpu_seconds, sum(living.values()) + max(reaped, self._exited_seconds))

    def _total_bytes(self, processes: list[Process]) -> int:
        """The memory of the whole run, or some smaller number if that is no new peak."""
        tables = sum(_sum_sizes(process.status, b"VmPTE") for process in processes)
        rest = tables + self._shared.measure(processes)
        private = sum(map(_private_bytes, processes))
        # RSS is quick to read, but counts twice the pages that a fork shares with its parent. PSS is slow, and is too
        # high if a process exits while it is being summed. So a new peak must show in several samples of PSS.
        for _ in range(_PEAK_SAMPLES if len(processes) > 1 else 0):
            if rest + private > self.peak_bytes:
                private = min(private, self._total_pss(processes))
        return rest + private

    def _total_pss(self, processes: list[Process]) -> int:
        total = 0
        for process in processes:
            total += self._pss(process)
            if total > self._memory_limit:
                break  # stop early, as the run keeps growing while the rest is counted
        return total

    def _pss(self, process: Process) -> int:
        if self._shares_parents_memory(process):
            return 0
        if rollup := _read_proc(f"{process.task}/smaps_rollup"):
            return _sum_sizes(rollup, b"Pss_Anon", b"SwapPss")
        return _sum_sizes(_read_proc(f"{process.task}/status"), b"RssAnon", b"VmSwap")

    def _shares_parents_memory(self, process: Process) -> bool:
        """True between vfork and exec."""
        try:
            return libc.syscall("kcmp", self._kcmp, process.task, process.parent, _KCMP_VM, 0, 0) == 0
        except OSError:
            return False


def _private_bytes(process: Process) -> int:
    return _sum_sizes(process.status, b"RssAnon", b"VmSwap")


def _lower_priority(uid: int, niceness: int) -> None:
    try:
        if os.getpriority(os.PRIO_USER, uid) < niceness:
            os.setpriority(os.PRIO_USER, uid, niceness)
    except OSError:
        pass  # all have ended, or some are lower already


class _SharedMemory:
    """Memory outside the processes' private pages: tmpfs files, System V objects and shared mappings."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._regions: dict[bytes, int] = {}

    def measure(self, processes: list[Process]) -> int:
        return self._disk.in_memory + _in_system_v() + self._in_mappings(processes)

    def _in_mappings(self, processes: list[Process]) -> int:
        """The kernel does not say how much of a shared anonymous region is in use, so all of it counts."""
        regions: dict[bytes, int] = {}
        mappings = 0
        for process in processes:
            maps = _read_proc(f"{process.task}/maps")
            mappings += maps.count(b"\n")
            for line in maps.split(b"\n") if b"/dev/zero (deleted)" in maps or b"[anon_shmem:" in maps else ():
                if line.endswith(b" /dev/zero (deleted)") or b" [anon_shmem:" in line:
                    addresses, _, offset, _, inode = line.split()[:5]
                    start, end = (int(address, 16) for address in addresses.split(b"-"))
                    known = regions.get(inode) or self._regions.get(inode, _SMALLEST_REGION)
                    regions[inode] = max(known, int(offset, 16) + end - start)
        self._regions = regions
        return sum(regions.values()) + mappings * _MAPPING_BYTES


def _in_system_v() -> int:
    total = 0
    for kind, weights in _SYSTEM_V_COLUMNS.items():
        heading, *rows = _read_proc(f"sysvipc/{kind}").splitlines() or [b""]
        for row in rows:
            cells = zip(heading.split(), row.split(), strict=False)
            total += _INODE_BYTES + sum(int(cell) * weights[name] for name, cell in cells if name in weights)
    return total


def _read_proc(path: str) -> bytes:
    """Empty if the process has gone."""
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def _sum_sizes(text: bytes, *names: bytes) -> int:
    """The sum in bytes of some lines of `status` or `smaps_rollup`."""
    rests = (text.partition(b"\n" + name + b":")[2] for name in names)
    return 1024 * sum(int(rest.split(maxsplit=1)[0]) for rest in rests if rest)


class Process:
    """One sample of /proc/PID. Raises ProcessLookupError if the process has gone."""

    def __init__(self, pid: int) -> None:
        fields = _read_proc(f"{pid}/stat").rpartition(b")")[2].split()  # the name may itself contain ) or spaces
        if not fields:
            raise ProcessLookupError
        self.key = pid, int(fields[19])  # with its start time, as pids are reused
        self.own_seconds = (int(fields[11]) + int(fields[12])) / _TICKS_PER_SECOND
        self.reaped_seconds = (int(fields[13]) + int(fields[14])) / _TICKS_PER_SECOND
        self.pid, self.parent, self.threads = pid, int(fields[1]), int(fields[17])
        self.is_runnable, self.is_stopped = fields[0] == b"R", fields[0] == b"T"
        self.task = pid
        self.status = _read_proc(f"{pid}/status")
        if b"\nVmRSS:" not in self.status and self.threads > 1:
            self._find_living_thread()

    def _find_living_thread(self) -> None:
        """A process whose first thread has ended shows its memory only under the others."""
        try:
            tasks = os.listdir(f"/proc/{self.pid}/task")
        except FileNotFoundError:
            return
        for task in tasks:
            if b"\nVmRSS:" in (status := _read_proc(f"{task}/status")):
                self.task, self.status = int(task), status
                return


def list_processes() -> Iterator[Process]:
    """Every process but PID 1, in the order of their pids."""
    for name in os.listdir("/proc"):
        if name.isdigit() and name != "1":
            try:
                yield Process(int(name))
            except ProcessLookupError:
                pass
