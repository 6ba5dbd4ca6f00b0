"""Namespaces in which nothing exists but a few read-only paths."""

import os

from evalbot.kernel import namespaces, privileges
from evalbot.kernel.namespaces import MS_NODEV, MS_NOSUID, MS_RDONLY

_KINDS = namespaces.MOUNT | namespaces.PID | namespaces.NETWORK | namespaces.IPC | namespaces.HOST_NAME
_SCAFFOLD = "/dev"  # any folder that always exists: mounting over it leaves no file on the host


def enter(paths: list[str]) -> bool:
    """False if the host refuses, at whichever step: Ubuntu grants a user namespace, and then nothing in it."""
    mask = os.umask(0o022)
    try:
        _build(paths)
    except OSError:
        return False
    finally:
        os.umask(mask)
    namespaces.restrict_mounts("/", MS_RDONLY | MS_NOSUID | MS_NODEV)
    return True


def _build(paths: list[str]) -> None:
    if privileges.held(privileges.CAP_SYS_ADMIN):
        namespaces.unshare(_KINDS)
    else:
        uid, gid = os.geteuid(), os.getegid()
        namespaces.unshare(_KINDS | namespaces.USER)
        namespaces.map_own_ids(uid, gid, inside=privileges.NOBODY)
    namespaces.set_host_name("evalbot")
    namespaces.make_mounts_private()
    outermost = [path for path in paths if not any(path.startswith(f"{other}/") for other in paths)]
    places = {path: os.open(path, os.O_PATH) for path in outermost}
    try:
        namespaces.mount("tmpfs", _SCAFFOLD, "tmpfs", options="mode=755")
        for path, place in places.items():
            namespaces.bind(place, _SCAFFOLD + path)
    finally:
        for place in places.values():
            os.close(place)
    namespaces.pivot_root(_SCAFFOLD)
