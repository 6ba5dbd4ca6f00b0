"""The run's mount namespace: the host's files, with a /dev, a /proc and scratch folders of the run's own."""

from __future__ import annotations

import os
import stat

from evalbot.confine import namespaces
from evalbot.confine.namespaces import MS_NODEV, MS_NOEXEC, MS_NOSUID
from evalbot.runner import files
from evalbot.runner.chown import Tree, Trees
from evalbot.runner.run import Options

_DEVICES = "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"
_DEVICE_LINKS = {"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "ptmx": "pts/ptmx"}
_SCRATCH = "/tmp", "/var/tmp", "/run/lock", "/dev/shm"
_MAX_HOST_ENTRIES = 1000  # entries of the host's /tmp: each costs a mount, and any user can add more
_MAX_TERMINALS = 32  # pseudo-terminals come from a small pool that the whole host shares
_SCRATCH_SLACK = 1 << 20  # above the memory limit, so that filling a folder gives the verdict `memory`
_MAX_SCRATCH_BYTES = 1 << 40


class Mounts:
    """Sets up this process's new mount namespace, and enters the working directory."""

    def __init__(self, options: Options, trees: Trees, uid: int) -> None:
        self._uid = uid
        self._own_devices: set[int] = set()
        self.scratch: list[int] = []
        namespaces.make_mounts_private()
        umask = os.umask(0o022)
        start = _working_directory()
        # Open every source before a mount hides it. Trees are opened again, as a source must be in this namespace.
        tree_fds = {tree.path: _reopen(tree) for tree in trees}
        devices = {path: os.open(path, os.O_PATH) for path in _DEVICES if os.path.exists(path)}
        namespaces.mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, f"hidepid=2,gid={os.getgid()}")
        self._make_dev(devices)
        for path in {os.path.realpath(path) for path in _SCRATCH if os.path.isdir(path)}:
            self._make_scratch(path, min(options.memory + _SCRATCH_SLACK, _MAX_SCRATCH_BYTES), options.hidden)
        above_hidden = {prefix for path in options.hidden for prefix in files.prefixes(path)[:-1]}
        for path in sorted({*tree_fds, *above_hidden, *options.hidden}):  # parents first, so the deeper path wins
            if path in tree_fds:
                self._bind_tree(path, tree_fds[path])
            elif path in above_hidden and trees.contain(path) and os.path.isdir(path):
                _prevent_rename(path)
            if path in options.hidden and path not in _SCRATCH:
                self._hide(path, devices["/dev/null"])
        try:
            self._make_reachable(start)
            os.chdir(start)
        except OSError:
            os.chdir("/")
        os.umask(umask)

    def _mount_tmpfs(self, path: str, options: str = "mode=755") -> None:
        namespaces.mount("tmpfs", path, "tmpfs", MS_NOSUID | MS_NODEV, options)
        self._own_devices.add(os.stat(path).st_dev)

    def _make_dev(self, devices: dict[str, int]) -> None:
        self._mount_tmpfs("/dev")
        for path, fd in devices.items():
            namespaces.bind(fd, path)
        for name, target in _DEVICE_LINKS.items():
            os.symlink(target, f"/dev/{name}")
        os.mkdir("/dev/shm")
        os.mkdir("/dev/pts")
        namespaces.mount("devpts", "/dev/pts", "devpts", MS_NOSUID, f"ptmxmode=666,max={_MAX_TERMINALS}")

    def _make_scratch(self, path: str, size: int, hidden: list[str]) -> None:
        """Mount a tmpfs for the run's own files, and bind the host's public entries into it."""
        host = os.open(path, os.O_PATH)
        names = [] if path in hidden else _public_names(path)
        self._mount_tmpfs(path, f"mode=1777,size={size},nr_inodes={size // 1024 + _MAX_HOST_ENTRIES}")
        self.scratch.append(os.open(path, os.O_PATH))
        for name in names:
            try:
                _bind_entry(host, name, f"{path}/{name}")
            except FileNotFoundError:
                pass  # removed since it was listed

    def _bind_tree(self, path: str, fd: int) -> None:
        """A tree is a separate mount, so that no file can be linked or renamed into or out of it."""
        self._make_reachable(os.path.dirname(path))
        namespaces.bind(fd, path)
        namespaces.restrict_mounts(path, MS_NOSUID | MS_NODEV)

    def _hide(self, path: str, null: int) -> None:
        if os.path.isdir(path):
            self._mount_tmpfs(path)
        elif os.path.exists(path):
            namespaces.bind(null, path)

    def _make_reachable(self, folder: str) -> None:
        """Replace each folder on the path that the run could not enter with an empty one."""
        for prefix in files.prefixes(folder):
            if not os.path.exists(prefix) and os.stat(os.path.dirname(prefix)).st_dev in self._own_devices:
                os.mkdir(prefix)
            status = os.stat(prefix)
            if status.st_uid != self._uid and not status.st_mode & stat.S_IXOTH:
                self._mount_tmpfs(prefix)


def _working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return "/"


def _prevent_rename(folder: str) -> None:
    """Mount a folder on itself. Otherwise a run could rename it, and the next could read the hidden path beneath."""
    fd = os.open(folder, os.O_PATH)
    namespaces.bind(fd, folder)
    os.close(fd)


def _reopen(tree: Tree) -> int:
    fd = tree.open()
    if not os.path.sameopenfile(fd, tree.fd):
        raise tree.fault("it was moved while the run was starting")
    return fd


def _public_names(folder: str) -> list[str]:
    """The newest entries that have permissions for other users, leaving out sockets."""
    found = []
    for name in os.listdir(folder) if os.access(folder, os.R_OK) else []:
        try:
            status = os.lstat(f"{folder}/{name}")
        except OSError:
            continue
        if status.st_mode & stat.S_IRWXO and not stat.S_ISSOCK(status.st_mode):
            found.append((status.st_ctime, name))
    return [name for _, name in sorted(found)[-_MAX_HOST_ENTRIES:]]


def _bind_entry(folder: int, name: str, target: str) -> None:
    fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        if stat.S_ISLNK(os.fstat(fd).st_mode):
            os.symlink(os.readlink("", dir_fd=fd), target)
        else:
            namespaces.bind(fd, target)
    finally:
        os.close(fd)
