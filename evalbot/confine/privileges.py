"""Giving things up: ids, capabilities and resources."""

import ctypes
import os
import resource

from evalbot.confine import libc

NOBODY = 65534

CAP_KILL, CAP_SETGID, CAP_SETUID, CAP_SYS_ADMIN = 5, 6, 7, 21

_CAPABILITY_VERSION_3 = 0x20080522


def _exchange_capabilities(function: str) -> int:
    sets = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable, each in two halves
    libc.call(function, (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), sets)
    return int(sets[0])


def held(*capabilities: int) -> bool:
    effective = _exchange_capabilities("capget")
    return all(effective >> capability & 1 for capability in capabilities)


def become(uid: int, gid: int) -> None:
    os.setgroups([])
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)


def drop() -> None:
    """Give up every capability, and the means to gain any by running a program."""
    libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    _exchange_capabilities("capset")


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
