"""Namespaces and mounts."""

import ctypes
import fcntl
import os
import struct
from _socket import AF_INET, SOCK_DGRAM, socket

from evalbot.confine import libc

MOUNT = 0x00020000
CGROUP = 0x02000000
HOST_NAME = 0x04000000
IPC = 0x08000000
USER = 0x10000000
PID = 0x20000000
NETWORK = 0x40000000

MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC = 1, 2, 4, 8
MS_REMOUNT, MS_NOATIME = 1 << 5, 1 << 10
MS_BIND, MS_REC, MS_PRIVATE = 1 << 12, 1 << 14, 1 << 18

_MNT_DETACH = 2
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_MOUNT_SETATTR = 442  # the same on every architecture
_AT_FDCWD, _AT_RECURSIVE = -100, 0x8000


def unshare(kinds: int) -> None:
    """Enter new namespaces. A new PID namespace holds this process's children, not the process itself."""
    libc.call("unshare", kinds)


def enter(mount_namespace: int) -> None:
    libc.call("setns", mount_namespace, MOUNT)


def map_own_ids(uid: int, gid: int, *, inside: int) -> None:
    """In a new user namespace, give the ids that this process had outside the number `inside`."""
    for name, text in ("setgroups", "deny"), ("uid_map", f"{inside} {uid} 1"), ("gid_map", f"{inside} {gid} 1"):
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text.encode())


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    source_, target_, kind_, options_ = map(os.fsencode, (source, target, kind, options))
    libc.call("mount", source_, target_, kind_, flags, options_, label=f"mount {target}")


def unmount(path: str) -> None:
    libc.call("umount2", os.fsencode(path), _MNT_DETACH)


def make_mounts_private() -> None:
    """Keep what is mounted in this namespace from spreading to the host's."""
    mount("none", "/", flags=MS_REC | MS_PRIVATE)


def bind(place: int, target: str) -> None:
    """Show the file or folder that is open as `place` at `target`, which is made if it is missing."""
    bind_path(f"/proc/self/fd/{place}", target)


def bind_path(source: str, target: str) -> None:
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.mknod(target)
    mount(source, target, flags=MS_BIND | MS_REC)


def restrict_mounts(path: str, flags: int) -> None:
    """Add MS_RDONLY, MS_NOSUID, MS_NODEV or MS_NOEXEC to the mount at `path` and to all beneath it."""
    _change_mount(path, _AT_RECURSIVE, added=flags)


def allow_writing(path: str) -> None:
    """Take MS_RDONLY from the mount at `path` alone."""
    _change_mount(path, 0, removed=MS_RDONLY)


def _change_mount(path: str, how: int, added: int = 0, removed: int = 0) -> None:
    attributes = (ctypes.c_uint64 * 4)(added, removed)
    size = ctypes.sizeof(attributes)
    libc.syscall("mount_setattr", _MOUNT_SETATTR, _AT_FDCWD, os.fsencode(path), how, attributes, size)


def pivot_root(root: str) -> None:
    """Make the mount at `root` the whole file system, and let go of the old one."""
    os.chdir(root)
    libc.call("pivot_root", b".", b".")
    unmount(".")
    os.chdir("/")


def set_host_name(name: str) -> None:
    libc.call("sethostname", name.encode(), len(name))


def bring_up_loopback() -> None:
    """Let the namespace's processes reach each other at 127.0.0.1, which is not the host's."""
    handle = socket(AF_INET, SOCK_DGRAM)
    fcntl.ioctl(handle.fileno(), _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    handle.close()
