"""Namespaces in which nothing exists but a few read-only paths."""

from __future__ import annotations

import os

from evalbot.confine import namespaces, privileges
from evalbot.confine.namespaces import MS_NODEV, MS_NOSUID, MS_RDONLY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_KINDS = namespaces.MOUNT | namespaces.PID | namespaces.NETWORK | namespaces.IPC | namespaces.HOST_NAME
_WORKS = b"+"
_SCAFFOLD = "/dev"  # any folder that always exists: mounting over it leaves no file on the host


def start_trial(paths: list[str]) -> Callable[[], str | None]:
    """Try `enter` in a throw-away fork. The function returned waits for it, and gives the step that was refused.

    There is no way back from a half-built namespace: Ubuntu grants one, and then confines whoever is in it.
    """
    reading, writing = os.pipe()
    if os.fork() == 0:
        try:
            os.open("self/statm", os.O_RDONLY, dir_fd=enter(paths))  # as the base state will
            os.write(writing, _WORKS)
        except OSError as error:
            os.write(writing, str(error.strerror).encode())
        finally:
            os._exit(0)
    os.close(writing)

    def refusal() -> str | None:
        report = os.read(reading, 4096)
        os.close(reading)
        return None if report == _WORKS else report.decode() or "the attempt was killed"

    return refusal


def enter(paths: list[str]) -> int:
    """Returns a descriptor of /proc, which is out of sight from then on."""
    mask = os.umask(0o022)
    if privileges.held(privileges.CAP_SYS_ADMIN):
        namespaces.unshare(_KINDS)
    else:
        uid, gid = os.geteuid(), os.getegid()
        namespaces.unshare(_KINDS | namespaces.USER)
        namespaces.map_own_ids(uid, gid, inside=privileges.NOBODY)
    namespaces.set_host_name("evalbot")
    namespaces.make_mounts_private()
    processes = os.open("/proc", os.O_PATH)
    outermost = [path for path in paths if not any(path.startswith(f"{other}/") for other in paths)]
    places = {path: os.open(path, os.O_PATH) for path in outermost}
    namespaces.mount("tmpfs", _SCAFFOLD, "tmpfs", options="mode=755")
    for path, place in places.items():
        namespaces.bind(place, _SCAFFOLD + path)
        os.close(place)
    namespaces.pivot_root(_SCAFFOLD)
    namespaces.restrict_mounts("/", MS_RDONLY | MS_NOSUID | MS_NODEV)
    os.umask(mask)
    return processes
