"""Namespaces in which nothing exists but the libraries, and copies of that root with a scratch folder in each."""

from __future__ import annotations

import os

from evalbot.confine import namespaces, privileges
from evalbot.confine.namespaces import MS_BIND, MS_NOATIME, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY, MS_REC
from evalbot.protocol.messages import MAX_SCRATCH_INODES, WORKING_FOLDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.confine.libraries import View

_KINDS = namespaces.MOUNT | namespaces.PID | namespaces.NETWORK | namespaces.IPC | namespaces.HOST_NAME
_SCAFFOLD = "/dev"  # any folder that always exists: mounting over it leaves no file on the host
_SCRATCH_MOUNT = "/dev/shm"  # in the empty root. It is detached again once its two folders are in place
_SCRATCH_FLAGS = MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOATIME
_SCRATCH_FOLDERS = {"/tmp": 0o1777, WORKING_FOLDER: 0o777}


class EmptyRoot:
    """Making one moves this process into it. There is no way back, even from a failure."""

    def __init__(self, view: View) -> None:
        if privileges.held(privileges.CAP_SYS_ADMIN):
            namespaces.unshare(_KINDS)
        else:
            uid, gid = os.geteuid(), os.getegid()
            namespaces.unshare(_KINDS | namespaces.USER)
            namespaces.map_own_ids(uid, gid, inside=privileges.NOBODY)
        namespaces.set_host_name("evalbot")
        namespaces.make_mounts_private()
        self.proc = os.open("/proc", os.O_PATH)  # which is out of sight from now on
        _mount_view(view)
        namespaces.pivot_root(_SCAFFOLD)
        namespaces.restrict_mounts("/", MS_RDONLY | MS_NOSUID)
        self.namespace = self._own_namespace()

    def make_scratch(self, size: int) -> list[int]:
        """A new mount namespace with a tmpfs of its own. Gives descriptors of it, its root and its working folder."""
        namespaces.unshare(namespaces.MOUNT)
        try:
            options = f"size={size},nr_inodes={MAX_SCRATCH_INODES}"
            namespaces.mount("tmpfs", _SCRATCH_MOUNT, "tmpfs", _SCRATCH_FLAGS, options)
            for folder, mode in _SCRATCH_FOLDERS.items():
                os.mkdir(inner := _SCRATCH_MOUNT + folder)
                os.chmod(inner, mode)
                for name in os.listdir(folder):  # libraries that are installed there
                    namespaces.bind_path(f"{folder}/{name}", f"{inner}/{name}")
                namespaces.mount(inner, folder, flags=MS_BIND | MS_REC)
            namespaces.unmount(_SCRATCH_MOUNT)
            return [self._own_namespace(), os.open("/", os.O_RDONLY), os.open(WORKING_FOLDER, os.O_PATH)]
        finally:
            namespaces.enter(self.namespace)

    def seal_scratch(self, namespace: int) -> None:
        """Make its tmpfs read-only for whoever still holds it. Raises OSError if a file is open for writing."""
        namespaces.enter(namespace)
        try:
            namespaces.mount("", WORKING_FOLDER, flags=namespaces.MS_REMOUNT | MS_RDONLY | _SCRATCH_FLAGS)
        finally:
            namespaces.enter(self.namespace)

    def _own_namespace(self) -> int:
        return os.open("self/ns/mnt", os.O_RDONLY, dir_fd=self.proc)


def _mount_view(view: View) -> None:
    """Outer paths come first. A mount is needed only where a path differs from its folder."""
    changes = [path for path in sorted(view.shown + view.hidden) if view.shows(path) != view.shows(_folder_of(path))]
    places = {path: os.open(path, os.O_PATH) for path in (*changes, os.devnull)}
    namespaces.mount("tmpfs", _SCAFFOLD, "tmpfs", options="mode=755")
    for folder in *_SCRATCH_FOLDERS, _SCRATCH_MOUNT:
        os.makedirs(_SCAFFOLD + folder)
    for path in changes:
        if view.shows(path):
            namespaces.bind(places[path], _SCAFFOLD + path)
        elif not os.path.islink(path):
            namespaces.mount("tmpfs", _SCAFFOLD + path, "tmpfs", options="mode=755")
    namespaces.restrict_mounts(_SCAFFOLD, MS_NODEV)
    namespaces.bind(places[os.devnull], _SCAFFOLD + os.devnull)
    for place in places.values():
        os.close(place)


def _folder_of(path: str) -> str:
    return path.rpartition("/")[0]
