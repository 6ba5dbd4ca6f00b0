"""--disk: measures all that a run has written, in its scratch space, its trees and its redirected output.

An ordinary user can set no quota, so the trees are walked. Their file systems' free space only says when to walk
again, since others write there too.
"""

from __future__ import annotations

import ctypes
import os
import stat
import time

from evalbot.confine import libc
from evalbot.runner import files
from evalbot.runner.chown import Trees
from evalbot.runner.run import UNLIMITED, Fault, Options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_TMPFS_MAGIC = 0x01021994
_INODE_BYTES = 1024  # roughly what a file on a tmpfs costs in kernel memory
_PAUSE_PER_COST = 20  # between walks that are not urgent
_LONG_WALK_SECONDS = 0.02  # the run is stopped for a longer walk, as nothing measures its memory meanwhile
_OUTPUTS = 1, 2


class Usage:
    def __init__(self, size: int = 0, count: int = 0) -> None:
        self.size, self.count = size, count

    def __add__(self, other: Usage) -> Usage:
        return Usage(self.size + other.size, self.count + other.count)

    def beyond(self, other: Usage) -> Usage:
        return Usage(max(self.size - other.size, 0), max(self.count - other.count, 0))

    def __bool__(self) -> bool:
        return bool(self.size or self.count)


class Disk:
    """`limit_passed` names the limit once the run has passed one. `in_memory` is the bytes on a tmpfs."""

    def __init__(self, options: Options, scratch: int, trees: Trees, uid: int) -> None:
        self.limit_passed = ""
        self.in_memory = 0
        self._options, self._scratch, self._trees, self._uid = options, scratch, trees, uid
        self._limit = Usage(options.disk, options.file_count)
        self._file_systems = {os.fstat(tree.fd).st_dev: tree.fd for tree in trees}
        self._on_tmpfs = {device for device, fd in self._file_systems.items() if _is_tmpfs(fd)}
        self._room = self._half_of_free_space()
        self._streams = {files.identity(os.fstat(fd)): fd for fd in _OUTPUTS if stat.S_ISREG(os.fstat(fd).st_mode)}
        self._scratch_at_start, self._streams_at_start = _used(scratch), self._in_streams()
        self._used = {device: _used(fd) for device, fd in self._file_systems.items()}
        self._has_changed = False
        self._trees_at_start, self._tmpfs_at_start = self._walk_trees()
        self._full_at_start = self._full_files
        self._in_trees, self._in_tmpfs_trees = Usage(), 0
        self._suspected = Usage()  # the trees' last exact growth, plus all that their file systems have lost since

    def measure(self, stop_the_run: Callable[[], None]) -> None:
        """It may stop the run, which the caller must then resume."""
        for device, fd in self._file_systems.items():
            before, now = self._used[device], _used(fd)
            self._used[device] = now
            self._suspected += now.beyond(before)
            self._has_changed |= vars(now) != vars(before)
        is_urgent = bool(self._suspected.beyond(self._allowed_in_trees()))
        if is_urgent or (self._has_changed and time.monotonic() > self._next_walk):
            is_exact = is_urgent or self._walk_seconds > _LONG_WALK_SECONDS
            if is_exact:
                stop_the_run()  # a moving run could keep its files ahead of the walk
            try:
                self._measure_trees()
                if is_exact:
                    self._suspected = self._in_trees
            except (Fault, OSError):
                pass  # the run moved a folder; the next sample tries again
        self._judge()

    def finish(self) -> None:
        """Call once every process has been reaped."""
        self._measure_trees()
        self._judge()

    def has_full_file(self) -> bool:
        """Whether the run has left a file at the size limit of -f. Call it after finish."""
        in_scratch = [status for _, _, status in files.scan(self._scratch)]
        return not self._full_at_start.issuperset(self._full_files | self._full_among(in_scratch))

    def remove_excess(self, originals: set[tuple[str, int, int]]) -> None:
        """Remove the run's newest files until the trees are within the limit, as a quota would have refused them.

        If any of the `originals` is gone, nothing is removed: a new file may be the only copy of its contents.
        """
        excess = self._in_trees.beyond(self._allowed_in_trees())
        missing, new = set(originals), []
        for tree in self._trees if excess else []:
            for fd, status in self._trees.walk(tree):
                missing.discard(key := files.identity_with_birth_time(fd))
                if key not in originals and status.st_uid == self._uid and not stat.S_ISDIR(status.st_mode):
                    new.append((key[1:], status.st_ctime_ns, key[0], _size(status) // status.st_nlink))
        unwanted = set()
        new.sort()
        while excess and new and not missing:
            *_, name, size = new.pop()
            unwanted.add(name)
            excess = excess.beyond(Usage(size, 1))
        for tree in self._trees if unwanted else []:
            for folder, trail, status in files.scan(tree.fd, self._trees.read_only):
                if files.identity(status) in unwanted:
                    os.unlink(trail[-1], dir_fd=folder)

    def _judge(self) -> None:
        in_scratch = _used(self._scratch).beyond(self._scratch_at_start)
        self.in_memory = in_scratch.size + in_scratch.count * _INODE_BYTES + self._in_tmpfs_trees
        excess = (self._outside_trees() + self._in_trees).beyond(self._limit)
        if excess.size:
            self.limit_passed = f"the disk limit of {self._limit.size:,} bytes (--disk)"
        elif excess.count:
            self.limit_passed = f"the disk limit of {self._limit.count:,} files (--disk)"
        elif self._in_trees.beyond(self._room):
            self.limit_passed = "the disk limit of half the space that was free (--disk)"

    def _half_of_free_space(self) -> Usage:
        """What one run may take, however high its limit, so that its report and the next run still fit."""
        spaces = [os.fstatvfs(fd) for fd in self._file_systems.values() if self._options.disk != UNLIMITED]
        return Usage(
            min((space.f_bavail * space.f_frsize // 2 for space in spaces if space.f_blocks), default=UNLIMITED),
            min((space.f_favail // 2 for space in spaces if space.f_files), default=UNLIMITED),
        )

    def _allowed_in_trees(self) -> Usage:
        left = self._limit.beyond(self._outside_trees())
        return Usage(min(left.size, self._room.size), min(left.count, self._room.count))

    def _outside_trees(self) -> Usage:
        return _used(self._scratch).beyond(self._scratch_at_start) + self._in_streams().beyond(self._streams_at_start)

    def _in_streams(self) -> Usage:
        return Usage(sum(_size(os.fstat(fd)) for fd in self._streams.values()))

    def _measure_trees(self) -> None:
        usage, on_tmpfs = self._walk_trees()
        self._in_trees = usage.beyond(self._trees_at_start)
        self._in_tmpfs_trees = max(on_tmpfs - self._tmpfs_at_start, 0)
        self._has_changed = False

    def _walk_trees(self) -> tuple[Usage, int]:
        """What the trees hold, and how many of those bytes are on a tmpfs."""
        started = time.monotonic()
        entries, streams = [*self._deleted_but_open(), *self._entries()], [*map(os.fstat, self._streams.values())]
        sizes = {(status.st_dev, status.st_ino): _size(status) for status in entries}
        for stream in streams:
            sizes.pop((stream.st_dev, stream.st_ino), None)  # counted apart
        self._full_files = self._full_among(entries + streams)
        self._walk_seconds = time.monotonic() - started
        self._next_walk = started + self._walk_seconds * _PAUSE_PER_COST
        on_tmpfs = sum(size for (device, _), size in sizes.items() if device in self._on_tmpfs)
        return Usage(sum(sizes.values()), len(entries)), on_tmpfs

    def _entries(self) -> Iterator[os.stat_result]:
        for tree in self._trees:
            yield os.fstat(tree.fd)
            yield from (status for _, _, status in files.scan(tree.fd, self._trees.read_only))

    def _deleted_but_open(self) -> Iterator[os.stat_result]:
        for pid in os.listdir("/proc") if self._trees else []:
            for name in files.list_folder(f"/proc/{pid}/fd") if pid.isdigit() and pid != "1" else []:
                try:
                    status = os.stat(f"/proc/{pid}/fd/{name}")
                except OSError:
                    continue
                if status.st_nlink == 0 and status.st_dev in self._file_systems:
                    yield status

    def _full_among(self, entries: list[os.stat_result]) -> set[tuple[str, int]]:
        full = [status for status in entries if status.st_size == self._options.file_size > 0]
        return {(files.identity(status), status.st_mtime_ns) for status in full if stat.S_ISREG(status.st_mode)}


def _size(status: os.stat_result) -> int:
    return status.st_blocks * 512


def _used(fd: int) -> Usage:
    """Of the whole file system."""
    space = os.fstatvfs(fd)
    return Usage((space.f_blocks - space.f_bfree) * space.f_frsize, space.f_files - space.f_ffree)


def _is_tmpfs(fd: int) -> bool:
    buffer = (ctypes.c_long * 32)()
    libc.call("fstatfs", fd, buffer)
    return bool(buffer[0] == _TMPFS_MAGIC)
