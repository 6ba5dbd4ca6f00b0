"""File operations that an untrusted program cannot redirect: they follow no symbolic link and cross no mount point.

Each `fd` is an O_PATH descriptor.
"""

from __future__ import annotations

import ctypes
import errno
import os
import stat

from evalbot.confine import libc
from evalbot.runner.run import Fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container, Iterator

_OPENAT2 = 437  # the same on every architecture
_RESOLVE_NO_XDEV, _RESOLVE_NO_MAGICLINKS, _RESOLVE_NO_SYMLINKS = 1, 2, 4
_AT_FDCWD, _AT_EMPTY_PATH = -100, 0x1000
_STATX_BTIME = 0x800


class Given:
    """A path that the caller gave with `flag`, opened."""

    def __init__(self, flag: str, given: str) -> None:
        self._flag, self.given, self.path = flag, given, os.path.realpath(given)
        self.fd = self.open()

    def open(self) -> int:
        try:
            return open_without_links(self.given)
        except OSError as error:
            if error.errno == errno.ELOOP:
                raise self.fault(f"no symbolic link is followed; if you mean {self.path!r}, say so") from None
            raise self.fault(os.strerror(error.errno or 0)) from None

    def fault(self, reason: str) -> Fault:
        return Fault(f"{self._flag} {self.given!r}: {reason}")


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def prefixes(path: str) -> list[str]:
    """/a, /a/b and /a/b/c for /a/b/c."""
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(2, len(parts) + 1)]


def identity(status: os.stat_result) -> str:
    return f"file/{status.st_dev}/{status.st_ino}"


def identity_with_birth_time(fd: int) -> tuple[str, int, int]:
    """Inode numbers are reused, so add the birth time, if the file system records it."""
    buffer = (ctypes.c_int64 * 32)()
    libc.call("statx", fd, b"", _AT_EMPTY_PATH, _STATX_BTIME, buffer)
    return identity(os.fstat(fd)), buffer[10], buffer[11]


def change_owner(fd: int, uid: int, gid: int) -> None:
    libc.call("fchownat", fd, b"", uid, gid, _AT_EMPTY_PATH, label="chown")


def change_mode(fd: int, mode: int) -> None:
    os.chmod(f"/proc/self/fd/{fd}", mode)  # fchmod refuses an O_PATH descriptor


def open_without_links(path: str) -> int:
    """Only a link directly in /, such as /home on some hosts, is followed: no run can have created it."""
    if path.startswith("/"):
        first, slash, rest = path.lstrip("/").partition("/")
        path = os.path.realpath(f"/{first}") + slash + rest
    return _open(_AT_FDCWD, path, 0, _RESOLVE_NO_SYMLINKS)


def open_without_magic_links(folder: int, path: str) -> int:
    """Those in /proc would lead to this process's files, not to the run's."""
    return _open(folder, path, 0, _RESOLVE_NO_MAGICLINKS)


def list_folder(path: str) -> list[str]:
    """Empty if it has gone."""
    try:
        return os.listdir(path)
    except OSError:
        return []


def scan(top: int, skipped: Container[str] = ()) -> Iterator[tuple[int, list[str], os.stat_result]]:
    """For all beneath `top`, each folder before what it holds: its folder, the names that lead to it, and its status.

    It enters no mount point or unreadable folder, and leaves out the `skipped` identities with all beneath them. It
    goes back up through "..", so it needs only a few descriptors at any depth.
    """
    here = os.dup(top)
    try:
        pending, trail = [(identity(os.fstat(top)), _names(top))], [""]
        while pending:
            if not pending[-1][1]:
                del pending[-1], trail[-1]
                if pending:
                    here = _open_parent(here, pending[-1][0])
                continue
            name = trail[-1] = pending[-1][1].pop()
            try:
                status = os.lstat(name, dir_fd=here)
            except (FileNotFoundError, PermissionError):
                continue
            if skipped and identity(status) in skipped:
                continue
            yield here, trail, status
            if stat.S_ISDIR(status.st_mode) and (entry := open_entry(here, name)) is not None:
                try:
                    if names := _names(entry):
                        pending.append((identity(os.fstat(entry)), names))
                        trail.append("")
                        here, entry = entry, here
                finally:
                    os.close(entry)
    finally:
        os.close(here)


def walk(top: int, skipped: Container[str] = ()) -> Iterator[tuple[int, os.stat_result]]:
    """A descriptor and the status of `top` and of all that `scan` finds, but for mount points."""
    yield top, os.fstat(top)
    for folder, trail, _ in scan(top, skipped):
        if (entry := open_entry(folder, trail[-1])) is not None:
            try:
                yield entry, os.fstat(entry)
            finally:
                os.close(entry)


def _open(folder: int, path: str, flags: int, resolve: int) -> int:
    how = (ctypes.c_uint64 * 3)(os.O_PATH | os.O_CLOEXEC | flags, 0, resolve)
    return libc.syscall("open", _OPENAT2, folder, os.fsencode(path), how, ctypes.sizeof(how))


def open_entry(folder: int, name: str) -> int | None:
    """None if it has gone, or is a mount point."""
    try:
        return _open(folder, name, os.O_NOFOLLOW, _RESOLVE_NO_XDEV)
    except OSError as error:
        if error.errno in (errno.EXDEV, errno.ENOENT):
            return None
        raise


def _names(folder: int) -> list[str]:
    try:
        listing = os.open(".", os.O_RDONLY, dir_fd=folder)
    except (PermissionError, NotADirectoryError, FileNotFoundError):
        return []
    try:
        return os.listdir(listing)
    finally:
        os.close(listing)


def _open_parent(here: int, expected: str) -> int:
    parent = os.open("..", os.O_PATH, dir_fd=here)
    if identity(os.fstat(parent)) != expected:
        os.close(parent)
        raise Fault("a folder was moved while the jail was working in it")
    os.close(here)
    return parent
