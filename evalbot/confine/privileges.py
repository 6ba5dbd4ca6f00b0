"""Giving things up: ids, capabilities and resources."""

import ctypes
import os
import resource

from evalbot.confine import libc

NOBODY = 65534

CAP_KILL, CAP_SETGID, CAP_SETUID, CAP_SYS_CHROOT, CAP_SYS_ADMIN = 5, 6, 7, 18, 21

_CAPABILITY_VERSION_3 = 0x20080522


def _header() -> object:
    return (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)


_Sets = ctypes.c_uint32 * 6  # effective, permitted and inheritable, each in two halves
drop_capabilities = libc.Call("capset", _header(), _Sets())


def held(*capabilities: int) -> bool:
    libc.call("capget", _header(), sets := _Sets())
    return all(sets[0] >> capability & 1 for capability in capabilities)


def become(uid: int, gid: int) -> None:
    os.setgroups([])
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)


def drop(keeping: int | None = None) -> None:
    """Give up every other capability, and the means to gain any by running a program."""
    libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    kept = 0 if keeping is None else 1 << keeping
    libc.call("capset", _header(), _Sets(kept, kept))


def limit(which: int, value: int) -> None:
    """Lower a resource limit for good. One that is lower already stays."""
    value = at_most(which, value)
    resource.setrlimit(which, (value, value))


def at_most(which: int, value: int) -> int:
    _, hard = resource.getrlimit(which)
    return value if hard == resource.RLIM_INFINITY else min(value, hard)


def volunteer_for_oom_killer() -> None:
    """When the host runs out of memory, this process and its descendants go first."""
    with open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
        file.write(b"1000")
