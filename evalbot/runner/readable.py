"""--read: show files that only the caller may read, without changing them.

The run gets public copies of the private files, in memory, laid over the originals. So nothing needs undoing after a
run, and any number of runs can read the same tree at once.
"""

from __future__ import annotations

import os
import stat

from evalbot.confine import namespaces
from evalbot.runner import files
from evalbot.runner.files import Given
from evalbot.runner.run import explain

_MAX_COPIED_BYTES = 2 << 30
_ANYONE_READS, _ANYONE_EXECUTES = 0o444, 0o111


def mount(given: Given, store: str, skipped: set[str]) -> None:
    """`store` is an unused path on a tmpfs. The `skipped` identities are left out, as other mounts cover them."""
    try:
        if not _copy(given, store, skipped, everything=False):
            namespaces.bind(given.fd, given.path)
        elif not os.path.isdir(store):
            namespaces.bind_path(store, given.path)
        elif not _overlay(store, given):
            _copy(given, whole := f"{store}-whole", skipped, everything=True)
            namespaces.bind_path(whole, given.path)
    except OSError as error:
        raise given.fault(explain(error)) from None


def _overlay(copies: str, given: Given) -> bool:
    """False if the kernel has no overlayfs, or refuses it for this tree, as it does for one that holds a mount."""
    os.makedirs(given.path, exist_ok=True)
    layers = f"lowerdir={copies}:/proc/self/fd/{given.fd}"
    try:
        namespaces.mount("overlay", given.path, "overlay", namespaces.MS_RDONLY, layers)
    except OSError:
        return False
    return True


def _is_private(status: os.stat_result) -> bool:
    owners = status.st_mode >> 6 & (stat.S_IROTH | stat.S_IXOTH)
    return status.st_mode & owners != owners


def _copy(given: Given, store: str, skipped: set[str], *, everything: bool) -> bool:
    """Copy the private files and folders, or everything. False if there was nothing to copy."""
    top = os.fstat(given.fd)
    if stat.S_ISREG(top.st_mode) and _is_private(top):
        _check_size(given, top.st_size)
        _copy_file(given.fd, store)
    elif stat.S_ISDIR(top.st_mode):
        os.close(os.open(".", os.O_RDONLY, dir_fd=given.fd))  # refuse a folder that the caller cannot read
        if everything or _is_private(top):
            os.mkdir(store)
        size = 0
        for folder, trail, status in files.scan(given.fd, skipped):
            if everything or _is_private(status):
                _check_size(given, size := size + status.st_size)
                _copy_entry(folder, trail[-1], status, "/".join([store, *trail]))
    return os.path.exists(store)


def _check_size(given: Given, size: int) -> None:
    if size > _MAX_COPIED_BYTES:
        raise given.fault("it has over 2 GiB of private files. Name a part of it, or make the large files public")


def _copy_entry(folder: int, name: str, status: os.stat_result, target: str) -> None:
    os.makedirs(target if stat.S_ISDIR(status.st_mode) else os.path.dirname(target), exist_ok=True)
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(name, dir_fd=folder), target)
    elif stat.S_ISREG(status.st_mode) and (fd := files.open_entry(folder, name)) is not None:
        try:
            _copy_file(fd, target)
        except PermissionError:
            pass  # the caller cannot read it either
        finally:
            os.close(fd)


def _copy_file(fd: int, target: str) -> None:
    status = os.fstat(fd)
    if not stat.S_ISREG(status.st_mode):
        return  # replaced since it was listed
    with open(f"/proc/self/fd/{fd}", "rb", buffering=0) as source, open(target, "xb", buffering=0) as copy:
        while os.sendfile(copy.fileno(), source.fileno(), None, 1 << 30):
            pass
    os.chmod(target, _ANYONE_READS | (_ANYONE_EXECUTES if status.st_mode & stat.S_IXUSR else 0))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))  # make and Python's bytecode cache compare times
