"""What the run's own /proc says about one of its processes."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def read(path: str) -> bytes:
    """Nothing if the process has gone."""
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def sizes(text: bytes, *names: bytes) -> int:
    """The sum in bytes of some lines of `status` or `smaps_rollup`."""
    rests = (text.partition(b"\n" + name + b":")[2] for name in names)
    return 1024 * sum(int(rest.split(maxsplit=1)[0]) for rest in rests if rest)


class Process:
    """Raises ProcessLookupError if it has gone."""

    def __init__(self, pid: int) -> None:
        fields = read(f"{pid}/stat").rpartition(b")")[2].split()  # the name before these may hold anything
        if not fields:
            raise ProcessLookupError
        self.key = pid, int(fields[19])  # with its start time, as ids are used again
        self.own_seconds = (int(fields[11]) + int(fields[12])) / _TICKS_PER_SECOND
        self.reaped_seconds = (int(fields[13]) + int(fields[14])) / _TICKS_PER_SECOND
        self.pid, self.parent, self.threads = pid, int(fields[1]), int(fields[17])
        self.is_busy = fields[0] == b"R"
        self.task = pid
        self.status = read(f"{pid}/status")
        if b"\nVmRSS:" not in self.status and self.threads > 1:
            self._find_living_thread()

    def _find_living_thread(self) -> None:
        """A process whose first thread has ended shows its memory only under the others."""
        try:
            tasks = os.listdir(f"/proc/{self.pid}/task")
        except FileNotFoundError:
            return
        for task in tasks:
            if b"\nVmRSS:" in (status := read(f"{task}/status")):
                self.task, self.status = int(task), status
                return


def processes() -> Iterator[Process]:
    """All but process 1, in the order of their ids."""
    for name in os.listdir("/proc"):
        if name.isdigit() and name != "1":
            try:
                yield Process(int(name))
            except ProcessLookupError:
                pass
