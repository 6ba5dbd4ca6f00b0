"""Scratch folders in the host's temporary folder: their quota, and their removal.

A file counts by its apparent size, so holes are paid for and a mapping cannot add to it. The broker approves each write
that it is asked about. A guest can get round that, by descriptors 0 to 3 or by racing its own threads, so every file
that may still be open is also measured: before each change, and at each tick.
"""

from __future__ import annotations

import _thread
import errno
import fcntl
import os
import stat

from evalbot.confine import processes
from evalbot.confine.broker_paths import error
from evalbot.protocol.messages import MAX_SCRATCH_INODES

TYPE_CHECKING = False
if TYPE_CHECKING:
    Inode = tuple[int, int]

BLOCK_BYTES = 4096

_MAX_WATCHED = 200  # more than a session and its checkpoint have descriptors. Only bare mappings can reach it
_MAX_REMOVALS = 8
_PLACES = "/tmp", "/var/tmp", "/dev/shm"
_PREFIX = "evalbot-scratch-"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def inode_of(status: os.stat_result) -> Inode:
    return status.st_dev, status.st_ino


class Quota:
    """What one scratch folder holds."""

    def __init__(self, limit: int) -> None:
        self.limit, self.bytes, self.names = limit, 0, 0
        self.watched: dict[Inode, int] = {}  # our own descriptors, of files that were opened for writing or deleted
        self._sizes: dict[Inode, int] = {}  # as measured, or as approved if that is more
        self._deleted = 0

    @property
    def inodes(self) -> int:
        return self.names + self._deleted

    def size_of(self, inode: Inode) -> int:
        return self._sizes.get(inode, 0)

    def check_room_for_name(self) -> None:
        self.measure()
        if self.inodes >= MAX_SCRATCH_INODES or self.bytes > self.limit:
            raise error(errno.ENOSPC)

    def reserve(self, inode: Inode, size: int) -> None:
        if size > self.size_of(inode):
            if not self._fits(inode, size):
                raise error(errno.ENOSPC)
            self._record(inode, size)

    def truncate(self, inode: Inode, size: int) -> None:
        """For a watched file."""
        self.reserve(inode, size)
        os.ftruncate(self.watched[inode], size)
        self._record(inode, size)

    def note_folder(self, path: str) -> None:
        """After it has gained a name. On some file systems a folder never shrinks."""
        status = os.stat(path)
        self._record(inode_of(status), max(status.st_size // BLOCK_BYTES - 1, 0) * BLOCK_BYTES)

    def note_removal(self, status: os.stat_result) -> None:
        """After a name has gone. A file must be watched by then."""
        self.names -= 1
        if stat.S_ISDIR(status.st_mode):
            self._record(inode_of(status), 0)
        self.measure()

    def watch(self, path: str) -> Inode:
        self.measure()
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and inode_of(status) not in self.watched:
            if len(self.watched) >= _MAX_WATCHED:
                raise error(errno.EMFILE)
            try:
                descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
            except PermissionError:
                os.chmod(path, 0o600)
                try:
                    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
                finally:
                    os.chmod(path, stat.S_IMODE(status.st_mode))
            self.watched[inode_of(status)] = descriptor
        return inode_of(status)

    def measure(self) -> None:
        """Undo any growth that was not approved and does not fit, and stop watching files that have been closed."""
        self._deleted = 0
        for inode, descriptor in list(self.watched.items()):
            closed = _is_only_descriptor(descriptor)  # first, so that the size is final
            status = os.fstat(descriptor)
            size = status.st_size
            if closed and not status.st_nlink:
                os.ftruncate(descriptor, size := 0)  # on overlayfs, a mapping may yet hold it
            elif size > self.size_of(inode) and not self._fits(inode, size):
                _kill_writers(inode)
                os.ftruncate(descriptor, size := self.size_of(inode))
            self._record(inode, size if closed else max(size, self.size_of(inode)))
            if closed:
                os.close(self.watched.pop(inode))
            else:
                self._deleted += not status.st_nlink

    def close(self) -> None:
        while self.watched:
            os.close(self.watched.popitem()[1])

    def _fits(self, inode: Inode, size: int) -> bool:
        return self.bytes - self.size_of(inode) + size <= self.limit

    def _record(self, inode: Inode, size: int) -> None:
        self.bytes += size - self._sizes.pop(inode, 0)
        if size:
            self._sizes[inode] = size


def _is_only_descriptor(descriptor: int) -> bool:
    """The kernel grants a write lease only then. On a file system without leases, a file counts as open for good."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except OSError:
        return False
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return True


def _kill_writers(inode: Inode) -> None:
    """Code that has redirected its output to this file can get no ENOSPC, and must not lose what it wrote unawares."""
    session = os.getsid(0)
    for pid in processes.members(session) - {os.getpid()}:
        for descriptor in range(4):
            try:
                if inode_of(os.stat(f"/proc/{pid}/fd/{descriptor}")) == inode:
                    processes.signal_member(pid, session)
            except OSError:
                continue


class Storage:
    """One broker's private folder. It stays locked while the broker lives, which tells it from a stale one."""

    def __init__(self) -> None:
        place = next((path for path in _PLACES if os.access(path, os.W_OK | os.X_OK)), None)
        if place is None:
            raise OSError(f"without namespaces, one of {', '.join(_PLACES)} must be writable. Mount a tmpfs at /tmp")
        self.place = os.path.realpath(place)
        self._removals: list[_thread.LockType] = []  # each is held until its thread is done
        while True:  # until no other broker's sweep comes between the making and the locking
            self.path = f"{self.place}/{_PREFIX}{os.urandom(8).hex()}"
            os.mkdir(self.path, 0o700)
            if (lock := _lock(self.path)) is not None:
                self._lock = lock
                return

    def discard(self, path: str) -> None:
        """Remove a folder in a thread, since that may wait for the disk. Only a backlog holds the broker up."""
        self._removals = [running for running in self._removals if running.locked()]
        if len(self._removals) >= _MAX_REMOVALS:
            self._removals.pop(0).acquire()
        (running := _thread.allocate_lock()).acquire()

        def work() -> None:
            try:
                remove(path)
            finally:
                running.release()

        try:
            _thread.start_new_thread(work, ())
        except RuntimeError:  # the host has no room for a thread
            work()
        self._removals.append(running)

    def close(self) -> None:
        for running in self._removals:
            running.acquire()
        remove(self.path)

    def sweep(self) -> None:
        """Remove what this user's killed brokers have left."""
        try:
            names = os.listdir(self.place)
        except PermissionError:
            return
        for path in (f"{self.place}/{name}" for name in names if name.startswith(_PREFIX)):
            if (lock := _lock(path)) is not None:
                remove(path)
                os.close(lock)


def _lock(path: str) -> int | None:
    """None if the folder is in use, is another user's, or has gone."""
    try:
        descriptor = os.open(path, _FOLDER)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.lstat(path).st_uid == os.geteuid():
            return descriptor
    except (BlockingIOError, FileNotFoundError):
        pass
    os.close(descriptor)
    return None


def remove(path: str) -> None:
    """Remove a tree of any depth and modes. What cannot be removed is left for a later sweep."""
    here = None
    try:
        here = os.open(path, _FOLDER)
        levels = [os.listdir(here)]  # the last name in each is the folder that was entered
        while levels != [[]]:
            if not levels[-1]:
                levels.pop()
                here = _move(here, "..")
                os.rmdir(levels[-1].pop(), dir_fd=here)
            elif stat.S_ISDIR(os.lstat(name := levels[-1][-1], dir_fd=here).st_mode):
                os.chmod(name, 0o700, dir_fd=here)
                here = _move(here, name)
                levels.append(os.listdir(here))
            else:
                os.unlink(levels[-1].pop(), dir_fd=here)
        os.rmdir(path)
    except OSError:
        return
    finally:
        if here is not None:
            os.close(here)


def _move(here: int, name: str) -> int:
    there = os.open(name, _FOLDER, dir_fd=here)
    os.close(here)
    return there
