"""The run's mount namespace: its view of the host, its --chown trees, and its own /dev, /proc and scratch space."""

from __future__ import annotations

import os
import stat

from evalbot.confine import namespaces
from evalbot.confine.namespaces import MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY
from evalbot.runner import files, readable
from evalbot.runner.chown import Trees
from evalbot.runner.files import Given
from evalbot.runner.run import Options
from evalbot.runner.view import View

_DEVICES = "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"
_DEVICE_LINKS = {"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "ptmx": "pts/ptmx"}
_SCRATCH = "/tmp", "/var/tmp", "/run/lock"
_SCAFFOLD = "/dev"  # any folder that always exists: mounting over it leaves no file on the host
_NEW_ROOT = f"{_SCAFFOLD}/root"
_READ_ONLY = MS_RDONLY | MS_NOSUID | MS_NODEV
_MAX_HOST_ENTRIES = 1000  # entries of the host's /tmp: each costs a mount, and any user can add more
_MAX_TERMINALS = 32  # pseudo-terminals come from a small pool that the whole host shares
# Room above the limits, so that a run which fills its scratch space is seen to pass one before its writes fail.
_SPARE_BYTES, _SPARE_FILES = 16 << 20, 5000
_MAX_SCRATCH_BYTES, _MAX_SCRATCH_FILES = 1 << 40, 1 << 30


class Mounts:
    """Gives this process's new mount namespace a new root, and enters the working directory.

    Only the scratch space and the trees can be written. `scratch` is a descriptor of the former's file system.
    """

    def __init__(self, options: Options, trees: Trees, uid: int) -> None:
        self._uid, self._trees = uid, trees
        self._own_devices: set[int] = set()
        namespaces.make_mounts_private()
        umask = os.umask(0o022)
        self._view = view = View(options, trees)
        # Open every source before a mount hides it. Trees are opened again, as a source must be in this namespace.
        self._tree_fds = {tree.path: _reopen(tree) for tree in trees}
        self._scratch_paths = {os.path.realpath(path) for path in _SCRATCH if os.path.isdir(path)}
        shown = [*view.public, *(self._scratch_paths if options.public_files else [])]
        self._scratch_paths.add("/dev/shm")
        self._public = {path: os.open(path, os.O_PATH) for path in shown}
        self._devices = {path: os.open(path, os.O_PATH) for path in _DEVICES if os.path.exists(path)}
        old_root = os.open("/", os.O_PATH)

        self._make_scaffold(options)
        os.chroot(_NEW_ROOT)  # so that paths mean what they will to the run, while the sources stay mounted
        self._fill_root()
        os.chdir(old_root)
        os.chroot(".")
        namespaces.pivot_root(_NEW_ROOT)
        try:
            os.chdir(view.start)
        except OSError:
            pass  # it starts in /
        os.umask(umask)

    def _make_scaffold(self, options: Options) -> None:
        """The new root, and beside it, out of the run's sight, the scratch space and the copies that --read makes."""
        self._mount_tmpfs(_SCAFFOLD)
        self._scaffold = os.open(_SCAFFOLD, os.O_PATH)
        os.mkdir(_NEW_ROOT)
        if (root := self._public.pop("/", None)) is None:
            self._mount_tmpfs(_NEW_ROOT)
            for name in "proc", "dev":
                os.mkdir(f"{_NEW_ROOT}/{name}")
        else:
            namespaces.bind(root, _NEW_ROOT)
            namespaces.restrict_mounts(_NEW_ROOT, _READ_ONLY)
        hidden_pids = f"hidepid=2,gid={os.getgid()}"
        namespaces.mount("proc", f"{_NEW_ROOT}/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, hidden_pids)
        size = min(min(options.memory, options.disk) + _SPARE_BYTES, _MAX_SCRATCH_BYTES)
        count = min(options.file_count + _SPARE_FILES, _MAX_SCRATCH_FILES)
        os.mkdir(scratch := f"{_SCAFFOLD}/scratch")
        self._mount_tmpfs(scratch, f"mode=755,size={size},nr_inodes={count}")
        self.scratch = os.open(scratch, os.O_PATH)

    def _fill_root(self) -> None:
        view = self._view
        self._make_dev()
        reads = {given.path: given for given in view.readable}
        protected = {prefix for path in (*view.hidden, *reads) for prefix in files.prefixes(path)[:-1]}
        paths = {*self._scratch_paths, *self._public, *self._tree_fds, *reads, *protected, *view.hidden}
        for path in sorted(paths):  # parents first, so the deeper path wins
            if path in self._tree_fds:
                self._bind_tree(path)
            elif path in reads:
                self._bind_readable(reads[path])
            elif path in self._scratch_paths:
                self._make_scratch(path)
            elif path in self._public:
                self._make_reachable(os.path.dirname(path))
                _bind_read_only(self._public[path], path)
            elif path in protected and self._trees.contain(path) and os.path.isdir(path):
                _prevent_rename(path)
            if path in view.hidden and path not in self._scratch_paths:
                self._hide(path)
        for path, target in view.links.items():
            if self._try_to_reach(os.path.dirname(path)) and self._can_create(path):
                os.symlink(target, path)
        self._try_to_reach(view.start)

    def _mount_tmpfs(self, path: str, options: str = "mode=755") -> None:
        namespaces.mount("tmpfs", path, "tmpfs", MS_NOSUID | MS_NODEV, options)
        self._own_devices.add(os.stat(path).st_dev)

    def _make_dev(self) -> None:
        self._mount_tmpfs("/dev")
        for path, fd in self._devices.items():
            namespaces.bind(fd, path)
        for name, target in _DEVICE_LINKS.items():
            os.symlink(target, f"/dev/{name}")
        os.mkdir("/dev/pts")
        namespaces.mount("devpts", "/dev/pts", "devpts", MS_NOSUID, f"ptmxmode=666,max={_MAX_TERMINALS}")

    def _make_scratch(self, path: str) -> None:
        """Mount a folder for the run's own files. If the host's folder is in view, bind its public entries into it."""
        os.mkdir(folder := f"/proc/self/fd/{self.scratch}/{path.replace('/', '-')}")
        os.chmod(folder, 0o1777)
        self._make_reachable(os.path.dirname(path))
        namespaces.bind_path(folder, path)
        if path in self._public and path not in self._view.hidden:
            for name in _public_names(f"/proc/self/fd/{self._public[path]}"):
                try:
                    _bind_entry(self._public[path], name, f"{path}/{name}")
                except FileNotFoundError:
                    pass  # removed since it was listed

    def _bind_tree(self, path: str) -> None:
        """A tree is a separate mount, so that no file can be linked or renamed into or out of it."""
        self._make_reachable(os.path.dirname(path))
        _bind_read_only(self._tree_fds[path], path)
        namespaces.allow_writing(path)  # but not to the mounts in it, which --disk does not measure

    def _bind_readable(self, given: Given) -> None:
        self._make_reachable(os.path.dirname(given.path))
        trees = {files.identity(os.fstat(fd)) for fd in self._tree_fds.values()}
        readable.mount(given, f"/proc/self/fd/{self._scaffold}/{given.fd}", trees)
        namespaces.restrict_mounts(given.path, _READ_ONLY)

    def _hide(self, path: str) -> None:
        if os.path.isdir(path):
            self._mount_tmpfs(path)
        elif os.path.exists(path):
            namespaces.bind(self._devices["/dev/null"], path)

    def _can_create(self, path: str) -> bool:
        return not os.path.lexists(path) and os.stat(os.path.dirname(path)).st_dev in self._own_devices

    def _make_reachable(self, folder: str) -> None:
        """Replace each folder on the path that the run could not enter with an empty one."""
        for prefix in files.prefixes(folder):
            if self._can_create(prefix):
                os.mkdir(prefix)
            status = os.stat(prefix)
            if status.st_uid != self._uid and not status.st_mode & stat.S_IXOTH:
                self._mount_tmpfs(prefix)

    def _try_to_reach(self, folder: str) -> bool:
        try:
            self._make_reachable(folder)
        except OSError:
            return False
        return True


def _bind_read_only(fd: int, path: str) -> None:
    namespaces.bind(fd, path)
    namespaces.restrict_mounts(path, _READ_ONLY)


def _prevent_rename(folder: str) -> None:
    """Mount a folder on itself. Otherwise a run could rename it, and so expose or replace the path beneath."""
    namespaces.bind_path(folder, folder)


def _reopen(tree: Given) -> int:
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
            _bind_read_only(fd, target)
    finally:
        os.close(fd)
