"""Where a scope's bytes are kept: in a file that other processes and editors may change too, or in memory."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from evalbot.definitions.outcomes import DefinitionsError

Stamp = tuple[int, ...]  # changes whenever the bytes do
EMPTY: Stamp = ()  # or missing

LOCK_SECONDS = 120  # a writer may hold the lock through a whole load; one that holds it longer has been stopped


class File:
    def __init__(self, path: str, mode: int = 0o600, missing_ok: bool = True) -> None:
        self.path = path
        self._missing_ok = missing_ok
        self._mode = mode
        self._locked = -1  # the descriptor of whichever thread holds the lock

    def stamp(self) -> Stamp:
        try:
            return _stamp(os.stat(self.path))
        except FileNotFoundError:
            if not self._missing_ok:
                raise
            return EMPTY

    def read(self, limit: int) -> tuple[Stamp, bytes]:
        """Takes no lock: at worst it sees an unfinished entry, under a stamp that is about to be stale."""
        try:
            with open(self.path, "rb") as file:
                stamp = _stamp(os.fstat(file.fileno()))
                return stamp, file.read(limit)
        except FileNotFoundError:
            return EMPTY, b""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Shut out other writers, be they threads or processes. A file made for this goes again if it stays empty."""
        descriptor, made = self._lock()
        self._locked = descriptor
        try:
            yield
        finally:
            with suppress(OSError):
                if made and os.fstat(descriptor).st_size == 0 and self._is_named(descriptor):
                    os.unlink(os.path.realpath(self.path))
            os.close(descriptor)

    def write(self, offset: int, data: bytes) -> Stamp:
        """Replace all from `offset` on, durably or not at all. Needs the lock."""
        descriptor = self._locked
        old = os.pread(descriptor, len(data), offset)
        try:
            written = 0
            while written < len(data):
                written += os.pwrite(descriptor, data[written:], offset + written)
            if old:
                os.ftruncate(descriptor, offset + len(data))
            stamp = _stamp(os.fstat(descriptor))  # before the slow part, so as not to hide an editor's save
            os.fsync(descriptor)
            _sync_folder(self.path)  # every time: whoever made the file may have been killed before it did
        except BaseException:
            os.ftruncate(descriptor, offset + len(old))
            os.pwrite(descriptor, old, offset)
            raise
        return stamp

    def move_to(self, other: File) -> None:
        """Needs the lock."""
        os.rename(self.path, other.path)
        _sync_folder(other.path)
        _sync_folder(self.path)

    def _is_named(self, descriptor: int) -> bool:
        return os.path.samestat(os.fstat(descriptor), os.stat(self.path))

    def _lock(self) -> tuple[int, bool]:
        deadline = time.monotonic() + LOCK_SECONDS
        while time.monotonic() < deadline:
            made = not os.path.exists(self.path)
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, self._mode)
            try:
                if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                    raise OSError(errno.EINVAL, "Not a regular file")
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if self._is_named(descriptor):  # else it was just moved or replaced
                    return descriptor, made
            except (BlockingIOError, FileNotFoundError):
                pass
            except BaseException:
                os.close(descriptor)
                raise
            os.close(descriptor)
            time.sleep(0.005)
        raise DefinitionsError(f"another writer has kept the definitions locked for {LOCK_SECONDS} s")


class Memory:
    """Behaves as a File that lasts until the process ends."""

    def __init__(self) -> None:
        self._content: tuple[Stamp, bytes] = EMPTY, b""
        self._changes = 0
        self._closed = False
        self._lock = threading.Lock()

    def stamp(self) -> Stamp:
        return self.read(-1)[0]

    def read(self, limit: int) -> tuple[Stamp, bytes]:
        return (EMPTY, b"") if self._closed else self._content

    def locked(self) -> threading.Lock:
        return self._lock

    def write(self, offset: int, data: bytes) -> Stamp:
        if self._closed:
            raise DefinitionsError("this conversation has ended")
        data = self._content[1][:offset] + data
        self._changes += 1
        self._content = (len(data), self._changes) if data else EMPTY, data
        return self.stamp()

    def close(self) -> None:
        """Empty it for good, so that a definition that is still running cannot fill it again. Never waits."""
        self._closed = True


def size_of(stamp: Stamp) -> int:
    return stamp[0] if stamp else 0


def make_folder(path: str) -> None:
    """Durably, and for this user alone, since private conversations are kept in it."""
    if not os.path.isdir(path):
        make_folder(os.path.dirname(path))
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
        _sync_folder(path)


def _stamp(status: os.stat_result) -> Stamp:
    if not stat.S_ISREG(status.st_mode):
        return 0, status.st_ino  # a pipe, as in `-l <(...)`, can be read only once
    return (status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns) if status.st_size else EMPTY


def _sync_folder(path: str) -> None:
    """Make the name of `path` last."""
    try:
        descriptor = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY)
    except PermissionError:  # a folder that may be entered but not listed
        return
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
