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
    from collections.abc import Iterator

_OPENAT2 = 437  # the same on every architecture
_RESOLVE_NO_XDEV, _RESOLVE_NO_SYMLINKS = 1, 4
_AT_FDCWD, _AT_EMPTY_PATH = -100, 0x1000
_STATX_BTIME = 0x800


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


def walk(top: int) -> Iterator[tuple[int, os.stat_result]]:
    """A descriptor and the status of `top` and of all beneath it, each folder before what it holds.

    It skips mount points and the contents of unreadable folders. It goes back up through "..", so it needs only a few
    descriptors at any depth.
    """
    yield top, os.fstat(top)
    here = os.dup(top)
    try:
        pending = [(identity(os.fstat(top)), _names(top))]
        while pending:
            if not pending[-1][1]:
                pending.pop()
                if pending:
                    here = _open_parent(here, pending[-1][0])
            elif (entry := _open_entry(here, pending[-1][1].pop())) is not None:
                try:
                    status = os.fstat(entry)
                    yield entry, status
                    if stat.S_ISDIR(status.st_mode) and (names := _names(entry)):
                        pending.append((identity(status), names))
                        here, entry = entry, here
                finally:
                    os.close(entry)
    finally:
        os.close(here)


def _open(folder: int, path: str, flags: int, resolve: int) -> int:
    how = (ctypes.c_uint64 * 3)(os.O_PATH | os.O_CLOEXEC | flags, 0, resolve)
    return libc.syscall("open", _OPENAT2, folder, os.fsencode(path), how, ctypes.sizeof(how))


def _open_entry(folder: int, name: str) -> int | None:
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
