"""Where the bytes are kept: files that other processes may change too, memory, and the folder with its limits."""

from __future__ import annotations

import errno
import fcntl
import os
import re
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from evalbot.definitions.format import DefinitionsError, add_entry, parse

Stamp = tuple[int, ...]  # changes whenever the bytes do
EMPTY: Stamp = ()  # the stamp of an empty or missing file

MB = 2**20
LOCK_SECONDS = 120  # longer than any load, so a writer that holds the lock for this long is stuck
NAME_CHARACTERS = 140  # eCryptfs allows 143 bytes, and other file systems 255
BLOCK = 4096  # each archive counts as at least this, which bounds their number
RECOUNT_SECONDS = 10  # between scans for other processes' writes; 10,000 files are too many to scan each time

# Capitals are escaped too, since some file systems ignore case.
_UNSAFE = re.compile(rb"[^a-z0-9#_.-]")


class StorageFull(DefinitionsError):
    """A limit on all scopes together is reached, which the operator should hear of."""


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
        """Takes no lock. If it sees half of a write, the stamp will soon differ and the file is read again."""
        try:
            with open(self.path, "rb") as file:
                stamp = _stamp(os.fstat(file.fileno()))
                return stamp, file.read(limit)
        except FileNotFoundError:
            return EMPTY, b""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Exclude other threads and processes. If this created the file and it stays empty, it is removed."""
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
            stamp = _stamp(os.fstat(descriptor))  # before fsync, so that an edit during it is noticed
            os.fsync(descriptor)
            _sync_folder(self.path)  # every time: whoever made the file may have been killed before it did
        except BaseException:
            os.ftruncate(descriptor, offset + len(old))
            os.pwrite(descriptor, old, offset)
            raise
        return stamp

    def replace(self, data: bytes) -> None:
        """Replace the whole file, durably or not at all. Needs the lock, which passes to the new file."""
        path = os.path.realpath(self.path)
        with open(temporary := f"{path}~", "w+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
                os.fchmod(file.fileno(), stat.S_IMODE(os.fstat(self._locked).st_mode))
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
                os.rename(temporary, path)
            except BaseException:
                os.unlink(temporary)
                raise
            os.dup2(file.fileno(), self._locked, inheritable=False)
        _sync_folder(path)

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

    def __init__(self, key: tuple[str, bool]) -> None:
        self.key = key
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

    def replace(self, data: bytes) -> None:
        self.write(0, data)

    def close(self) -> None:
        """Empty it for good, so that a definition that is still running cannot fill it again. Never waits."""
        self._closed, self._content = True, (EMPTY, b"")


class Storage:
    """The files and Memory objects of many scopes, and the limits on them together. `folder` may be None."""

    def __init__(
        self, folder: str | os.PathLike[str] | None, scopes: int, disk_mb: float, archive_mb: float, memory_mb: float
    ) -> None:
        self._folder = None if folder is None else os.path.abspath(folder)
        self._scopes, self._disk_mb, self._archive_mb, self._memory_mb = scopes, disk_mb, archive_mb, memory_mb
        self._memories: dict[tuple[str, bool], Memory] = {}  # by name and `persistent`
        self._lock = threading.Lock()  # for `_memories`; never held during I/O
        self._writing = threading.Lock()  # for the counts below
        self._files = self._disk_bytes = 0
        self._recount_at = 0.0
        if self._folder:
            _make_folder(self._folder)

    def open(self, name: str, persistent: bool) -> File | Memory:
        if persistent and self._folder:
            return File(f"{self._folder}/{name}.py")
        with self._lock:
            return self._memories.get((name, persistent)) or Memory((name, persistent))

    def write(self, medium: File | Memory, offset: int, data: bytes) -> Stamp:
        """Like medium.write, but raises DefinitionsError if that would pass a limit."""
        old = medium.stamp()
        growth, is_new = offset + len(data) - size_of(old), old == EMPTY
        with self._writing:
            if time.monotonic() > self._recount_at or self._refusal(medium, growth, is_new):
                self._recount()
                if refusal := self._refusal(medium, growth, is_new):
                    raise StorageFull(refusal)
            stamp = medium.write(offset, data)
            if isinstance(medium, Memory):
                self._track(medium)
            else:
                self._files += is_new
                self._disk_bytes += growth
        return stamp

    def archive(self, medium: File | Memory, name: str) -> None:
        """Move a file to archive/NAME/, or empty a Memory. Needs its lock."""
        if isinstance(medium, Memory):
            medium.write(0, b"")
            self._track(medium)
            return
        archived = self._archived_bytes(name)
        if archived and archived + size_of(medium.stamp()) > self._archive_mb * MB:
            raise DefinitionsError(
                f"the archives of earlier resets are at their limit of {self._archive_mb:g} MB:"
                " ask whoever runs the bot to clear them"
            )
        _make_folder(folder := f"{self._folder}/archive/{name}")
        stem = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        path, count = f"{folder}/{stem}.py", 1
        while os.path.exists(path):
            count += 1
            path = f"{folder}/{stem}_{count}.py"
        medium.move_to(File(path))

    def move(self, old: File | Memory, new: File | Memory) -> None:
        """Append the entries of `new` to `old`, and put the result in the place of `new`. Needs both locks."""
        if old.stamp() == EMPTY:  # another process has moved it
            return
        document = parse(old.read(-1)[1])
        # An earlier move may have been killed after it had appended some of them.
        present = {(entry.owner, entry.time, entry.seed, entry.code) for entry in document.entries}
        additions = []
        for entry in parse(new.read(-1)[1]).entries:
            if entry.fault:
                raise DefinitionsError(entry.fault)
            if (entry.owner, entry.time, entry.seed, entry.code) not in present:
                additions.append(add_entry(document, entry))
                document = additions[-1].document
        if additions:
            old.write(additions[0].offset, b"".join(addition.data for addition in additions))
        if isinstance(old, File) and isinstance(new, File):
            old.move_to(new)
        elif isinstance(old, Memory) and isinstance(new, Memory):
            new.write(0, old.read(-1)[1])
            old.write(0, b"")
            self._track(new)
            self._track(old)

    def discard(self, memory: Memory) -> None:
        memory.close()
        self._track(memory)

    def _track(self, memory: Memory) -> None:
        """Hold on to a Memory for as long as it has content."""
        with self._lock:
            if memory.stamp() != EMPTY:
                self._memories[memory.key] = memory
            elif self._memories.get(memory.key) is memory:
                del self._memories[memory.key]

    def _refusal(self, medium: File | Memory, growth: int, is_new: bool) -> str | None:
        if is_new and self._files + len(self._memories) >= self._scopes:
            return f"{self._scopes} channels and chats have definitions already, which is the limit"
        if isinstance(medium, File):
            used, most, where = self._disk_bytes, self._disk_mb, "on disk"
        else:
            with self._lock:
                used = sum(size_of(memory.stamp()) for memory in self._memories.values())
            most, where = self._memory_mb, "in memory"
        if used + growth > most * MB:
            return f"all definitions together would pass their limit of {most:g} MB {where}"
        return None

    def _recount(self) -> None:
        if self._folder:
            sizes, archives = _sizes(self._folder), f"{self._folder}/archive"
            archived = sum(map(self._archived_bytes, os.listdir(archives))) if os.path.isdir(archives) else 0
            self._files, self._disk_bytes = len(sizes), sum(sizes) + archived
        self._recount_at = time.monotonic() + RECOUNT_SECONDS

    def _archived_bytes(self, name: str) -> int:
        return sum(max(size, BLOCK) for size in _sizes(f"{self._folder}/archive/{name}"))


def name_of(key: tuple[str, ...]) -> str:
    """A file name that no other key has. Stored files are found by it, so it must never change."""
    parts = (_UNSAFE.sub(_escape, part.encode("utf-8", "surrogatepass")) for part in key)
    name = re.sub(rb"^[.-]", _escape, b",".join(parts)).decode() or "%"  # not hidden, and not an option
    if len(name) > NAME_CHARACTERS:
        import hashlib  # slow to import, and pyeval has no use for it

        name = f"{name[: NAME_CHARACTERS - 65]}~{hashlib.sha256(name.encode()).hexdigest()}"
    return name


def _escape(match: re.Match[bytes]) -> bytes:
    return b"%%%02X" % match[0][0]


def size_of(stamp: Stamp) -> int:
    return stamp[0] if stamp else 0


def _make_folder(path: str) -> None:
    """Durably, and for this user alone, since private conversations are kept in it."""
    if not os.path.isdir(path):
        _make_folder(os.path.dirname(path))
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
        _sync_folder(path)


def _stamp(status: os.stat_result) -> Stamp:
    if not stat.S_ISREG(status.st_mode):
        return 0, status.st_ino  # a pipe, as in `-l <(...)`, can be read only once
    return (status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns) if status.st_size else EMPTY


def _sync_folder(path: str) -> None:
    """Make the directory entry of `path` durable."""
    try:
        descriptor = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY)
    except PermissionError:  # a folder that may be entered but not listed
        return
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sizes(folder: str) -> list[int]:
    sizes = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as items:
        for item in items:
            with suppress(FileNotFoundError):  # another process may be moving it
                if item.name.endswith(".py") and (size := item.stat().st_size):
                    sizes.append(size)
    return sizes
