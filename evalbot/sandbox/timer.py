"""Time limits that blame no process for the host's slowness."""

from __future__ import annotations

import os
from time import monotonic, process_time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

_TICK = 0.1  # the longest that the supervisor sleeps without looking at the clock
_PAUSE = 0.4  # to wake this much later than asked, the supervisor must itself have been stopped
_LEAST_SHARE = 1 / 30  # of the wall clock, so that even waiting for a starved process ends


class Timer:
    """Counts by the wall clock, but not while the host is paused, as by SIGSTOP or a laptop's sleep."""

    def __init__(self, seconds: float) -> None:
        self.limit, self.used = seconds, 0.0
        self._tick = min(_TICK, seconds / 4)
        self._worked: float | None = None  # this process's CPU time at the last look, if that came after a sleep
        self.inner: Timer | None = None  # a limit on a part of the work; this timer expires with it
        self.skip()

    def skip(self) -> None:
        """Do not count the time since the last look."""
        self._looked = monotonic()

    def sleep_ms(self) -> float:
        """How long to poll for before looking again."""
        sleep = max(0, min(self.limit - self.used, self._tick)) * 1000
        return min(sleep, self.inner.sleep_ms()) if self.inner else sleep

    def expired(self, *, was_polling: bool = True) -> bool:
        looked, self._looked = self._looked, monotonic()
        passed, worked = self._looked - looked, self._worked
        self._worked = process_time() if passed >= self._tick else None
        if was_polling and passed > self._tick + _PAUSE:
            # Other threads may have held it up, and then this process used the processor meanwhile.
            passed = min(passed, self._tick + (self._worked - worked if self._worked and worked else 0))
        self.used += self._charge(passed)
        return self.used >= self.limit or bool(self.inner and self.inner.expired(was_polling=was_polling))

    def _charge(self, passed: float) -> float:
        return passed


class OwnTimer(Timer):
    """Counts only the time that some processes spend computing or asleep, and not their wait for a processor."""

    def __init__(self, seconds: float, pids: Callable[[], Iterable[int]]) -> None:
        super().__init__(seconds)
        self._pids = pids
        self._used: dict[int, float] = {}

    def _charge(self, passed: float) -> float:
        if passed < self._tick / 2:  # too short to be worth a look at /proc
            return passed
        usage = {pid: seen for pid in self._pids() if (seen := _usage(pid))}
        computed = sum(used - self._used.get(pid, used) for pid, (_, used) in usage.items())
        self._used = {pid: used for pid, (_, used) in usage.items()}
        if all(asleep for asleep, _ in usage.values()):
            return passed
        return max(computed, passed * _LEAST_SHARE)


def _usage(pid: int) -> tuple[bool, float] | None:
    """Whether it is asleep by its own choice, and its CPU seconds."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read().rpartition(b") ")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return fields[0] in b"SZ", (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def cpu_seconds(pid: int) -> float:
    return (_usage(pid) or (True, 0.0))[1]
