"""Memory that a run holds outside its processes' private pages. It stays in use even while no page of it is mapped."""

from __future__ import annotations

import ctypes
import os

from evalbot.jail import files, procfs
from evalbot.jail.errors import Fault
from evalbot.kernel import libc

_TMPFS_MAGIC = 0x01021994
# What the kernel spends on keeping each of these, roughly.
_INODE_BYTES, _MAPPING_BYTES, _SYSTEM_V_ITEM_BYTES = 1024, 256, 64
_SYSTEM_V_COLUMNS = {
    "shm": {b"rss": 1, b"swap": 1},
    "msg": {b"cbytes": 1, b"qnum": _SYSTEM_V_ITEM_BYTES},
    "sem": {b"nsems": _SYSTEM_V_ITEM_BYTES},
}
# A region may be filled and mostly unmapped between two looks. This keeps the number of such regions small.
_SMALLEST_REGION = 256 * 1024


class SharedMemory:
    def __init__(self, scratch: list[int], trees: list[int]) -> None:
        self._scratch = scratch
        self._trees = [_TreeInMemory(tree) for tree in trees if _is_tmpfs(tree)]
        self._regions: dict[bytes, int] = {}
        self._scratch_at_start = self._in_scratch()

    def measure(self, processes: list[procfs.Process]) -> int:
        in_files = self._in_scratch() - self._scratch_at_start + sum(tree.growth() for tree in self._trees)
        return in_files + _in_system_v() + self._in_mappings(processes)

    def _in_scratch(self) -> int:
        return sum(
            (usage.f_blocks - usage.f_bfree) * usage.f_frsize + (usage.f_files - usage.f_ffree) * _INODE_BYTES
            for usage in map(os.fstatvfs, self._scratch)
        )

    def _in_mappings(self, processes: list[procfs.Process]) -> int:
        """The kernel does not say how much of a shared anonymous region is in use, so all of it counts."""
        regions: dict[bytes, int] = {}
        mappings = 0
        for process in processes:
            maps = procfs.read(f"{process.task}/maps")
            mappings += maps.count(b"\n")
            for line in maps.split(b"\n") if b"/dev/zero (deleted)" in maps or b"[anon_shmem:" in maps else ():
                if line.endswith(b" /dev/zero (deleted)") or b" [anon_shmem:" in line:
                    addresses, _, offset, _, inode = line.split()[:5]
                    start, end = (int(address, 16) for address in addresses.split(b"-"))
                    known = regions.get(inode) or self._regions.get(inode, _SMALLEST_REGION)
                    regions[inode] = max(known, int(offset, 16) + end - start)
        self._regions = regions
        return sum(regions.values()) + mappings * _MAPPING_BYTES


class _TreeInMemory:
    """A --chown tree on a tmpfs. Others may write to that too, so its free space only says when to look again."""

    def __init__(self, place: int) -> None:
        self._place = place
        self._free = os.fstatvfs(place).f_bfree
        self._at_start = self._size = self._measure()

    def growth(self) -> int:
        if (free := os.fstatvfs(self._place).f_bfree) != self._free:
            try:
                self._size, self._free = self._measure(), free
            except (Fault, OSError):
                pass  # the run moved a folder; the next look tries again
        return max(self._size - self._at_start, 0)

    def _measure(self) -> int:
        return 512 * sum({status.st_ino: status.st_blocks for _, status in files.walk(self._place)}.values())


def _is_tmpfs(place: int) -> bool:
    facts = (ctypes.c_long * 32)()
    libc.call("fstatfs", place, facts)
    return bool(facts[0] == _TMPFS_MAGIC)


def _in_system_v() -> int:
    total = 0
    for kind, weights in _SYSTEM_V_COLUMNS.items():
        heading, *rows = procfs.read(f"sysvipc/{kind}").splitlines() or [b""]
        for row in rows:
            cells = zip(heading.split(), row.split(), strict=False)
            total += _INODE_BYTES + sum(int(cell) * weights[name] for name, cell in cells if name in weights)
    return total
