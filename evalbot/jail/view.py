"""The files that a run sees: the host's, with devices, processes and scratch space of its own."""

from __future__ import annotations

import os
import stat

from evalbot.jail import files
from evalbot.kernel import namespaces
from evalbot.kernel.namespaces import MS_NODEV, MS_NOEXEC, MS_NOSUID

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.jail.settings import Settings
    from evalbot.jail.trees import Tree, Trees

_DEVICES = "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"
_DEVICE_LINKS = {"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "ptmx": "pts/ptmx"}
_SCRATCH = "/tmp", "/var/tmp", "/run/lock", "/dev/shm"
_MOST_SHOWN = 1000  # each is a mount, and any user of the host can fill /tmp
_MOST_TERMINALS = 32  # the host has few, for everyone
_SCRATCH_SLACK = 1 << 20  # a full folder must be over the memory limit, so that the verdict says so
_LARGEST_SCRATCH = 1 << 40


class View:
    """Builds the view in this process's new mount namespace, and moves to the working directory."""

    def __init__(self, settings: Settings, trees: Trees, uid: int) -> None:
        self._uid = uid
        self._own_devices: set[int] = set()
        self.scratch: list[int] = []
        namespaces.make_mounts_private()
        umask = os.umask(0o022)
        start = _working_directory()
        # All is opened before anything is covered, and again here since a mount's source must be in its namespace.
        places = {tree.path: _reopen(tree) for tree in trees}
        devices = {path: os.open(path, os.O_PATH) for path in _DEVICES if os.path.exists(path)}
        namespaces.mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, f"hidepid=2,gid={os.getgid()}")
        self._make_dev(devices)
        for path in {os.path.realpath(path) for path in _SCRATCH if os.path.isdir(path)}:
            self._make_scratch(path, min(settings.memory + _SCRATCH_SLACK, _LARGEST_SCRATCH), settings.hidden)
        above_hidden = {step for path in settings.hidden for step in files.steps_to(path)[:-1]}
        for path in sorted({*places, *above_hidden, *settings.hidden}):  # the deeper of two has the last word
            if path in places:
                self._show_tree(path, places[path])
            elif path in above_hidden and trees.hold(path) and os.path.isdir(path):
                _pin(path)
            if path in settings.hidden and path not in _SCRATCH:
                self._hide(path, devices["/dev/null"])
        try:
            self._open_the_way(start)
            os.chdir(start)
        except OSError:
            os.chdir("/")
        os.umask(umask)

    def _cover(self, path: str, options: str = "mode=755") -> None:
        namespaces.mount("tmpfs", path, "tmpfs", MS_NOSUID | MS_NODEV, options)
        self._own_devices.add(os.stat(path).st_dev)

    def _make_dev(self, devices: dict[str, int]) -> None:
        self._cover("/dev")
        for path, place in devices.items():
            namespaces.bind(place, path)
        for name, target in _DEVICE_LINKS.items():
            os.symlink(target, f"/dev/{name}")
        os.mkdir("/dev/shm")
        os.mkdir("/dev/pts")
        namespaces.mount("devpts", "/dev/pts", "devpts", MS_NOSUID, f"ptmxmode=666,max={_MOST_TERMINALS}")

    def _make_scratch(self, path: str, size: int, hidden: list[str]) -> None:
        """What the run adds to the folder ends with it. What the host has there in public stays in sight."""
        host = os.open(path, os.O_PATH)
        names = [] if path in hidden else _public_names(path)
        self._cover(path, f"mode=1777,size={size},nr_inodes={size // 1024 + _MOST_SHOWN}")
        self.scratch.append(os.open(path, os.O_PATH))
        for name in names:
            try:
                _show_entry(host, name, f"{path}/{name}")
            except FileNotFoundError:
                pass  # removed since it was listed

    def _show_tree(self, path: str, place: int) -> None:
        """As a mount of its own, so that no file can be linked or moved between the tree and anywhere else."""
        self._open_the_way(os.path.dirname(path))
        namespaces.bind(place, path)
        namespaces.restrict_mounts(path, MS_NOSUID | MS_NODEV)

    def _hide(self, path: str, null: int) -> None:
        if os.path.isdir(path):
            self._cover(path)
        elif os.path.exists(path):
            namespaces.bind(null, path)

    def _open_the_way(self, folder: str) -> None:
        """Let the run pass to `folder`. One on the way that it could not enter is replaced by an empty one."""
        for step in files.steps_to(folder):
            if not os.path.exists(step) and os.stat(os.path.dirname(step)).st_dev in self._own_devices:
                os.mkdir(step)
            status = os.stat(step)
            if status.st_uid != self._uid and not status.st_mode & stat.S_IXOTH:
                self._cover(step)


def _working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return "/"


def _pin(folder: str) -> None:
    """A mount point cannot be renamed. Else a run could move what is hidden beneath it, for the next run to read."""
    place = os.open(folder, os.O_PATH)
    namespaces.bind(place, folder)
    os.close(place)


def _reopen(tree: Tree) -> int:
    place = tree.open()
    if not os.path.sameopenfile(place, tree.place):
        raise tree.fault("it was moved while the run was starting")
    return place


def _public_names(folder: str) -> list[str]:
    """The newest of what anyone may use in a folder."""
    found = []
    for name in os.listdir(folder) if os.access(folder, os.R_OK) else []:
        try:
            status = os.lstat(f"{folder}/{name}")
        except OSError:
            continue
        if status.st_mode & stat.S_IRWXO and not stat.S_ISSOCK(status.st_mode):
            found.append((status.st_ctime, name))
    return [name for _, name in sorted(found)[-_MOST_SHOWN:]]


def _show_entry(folder: int, name: str, target: str) -> None:
    place = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        if stat.S_ISLNK(os.fstat(place).st_mode):
            os.symlink(os.readlink("", dir_fd=place), target)
        else:
            namespaces.bind(place, target)
    finally:
        os.close(place)
