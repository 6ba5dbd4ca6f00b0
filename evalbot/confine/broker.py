"""The broker: on a host without namespaces, the keeper makes each guest's calls about files for it.

It copies a call's paths out of the guest, maps them (broker_paths.py), checks the quota (broker_storage.py), makes the
call itself, and copies the answer back. A guest's threads can change its memory and its descriptors at any moment, so
nothing is read twice, and only writes to an open descriptor are left to the kernel.
"""

from __future__ import annotations

import _signal
import ctypes
import errno
import os
import stat
import struct
from time import monotonic

from evalbot.confine import libc, seccomp
from evalbot.confine.broker_paths import PATH_MAX, WRITABLE, Tree, error, is_within
from evalbot.confine.broker_storage import BLOCK_BYTES, Quota, Storage, inode_of, remove
from evalbot.protocol.messages import LIBRARIES_ONLY, MAX_SCRATCH_INODES, WORKING_FOLDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.confine.libraries import View

_MEASURE_SECONDS = 0.05

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_REMOVEDIR, _AT_EMPTY_PATH = -100, 0x100, 0x200, 0x1000
_RENAME_NOREPLACE, _PROT_EXEC, _MAP_ANONYMOUS = 1, 4, 0x20
_O_TMPFILE = os.O_TMPFILE & ~os.O_DIRECTORY
_OPEN_FLAGS = os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_APPEND | os.O_DIRECTORY  # those that are passed on
_OPENDIR = os.O_RDONLY | os.O_NONBLOCK | os.O_DIRECTORY
_MODE_BITS = 0o1777  # never set-user-ID or set-group-ID
_IOV_MAX = 1024
_FSTAT = seccomp.number_of("fstat")  # libc has no function of that name before glibc 2.33
_STAT_BYTES = 144 if os.uname().machine in ("x86_64", "ppc64le", "s390x") else 128
_STATFS = struct.Struct("7q8x3q32x")  # type, block size, blocks (all, free, usable), inodes (all, free), name, fragment
_TMPFS, _ST_VALID = 0x01021994, 0x20

# Each call's method of Request, the names of its arguments, and the flags that it implies.
_Table = dict[str, tuple[str, str, *tuple[int, ...]]]
_PATH_CALLS: _Table = {
    "open": ("open", "path flags mode"),
    "openat": ("open", "at path flags mode"),
    "creat": ("open", "path mode", os.O_WRONLY | os.O_CREAT | os.O_TRUNC),
    "stat": ("stat", "path buffer"),
    "lstat": ("stat", "path buffer", _AT_SYMLINK_NOFOLLOW),
    "newfstatat": ("stat", "at path buffer flags"),
    "statfs": ("statfs", "path buffer"),
    "fstatfs": ("statfs", "at buffer"),
    "access": ("access", "path mode"),
    "faccessat": ("access", "at path mode"),
    "faccessat2": ("access", "at path mode flags"),
    "readlink": ("readlink", "path buffer size"),
    "readlinkat": ("readlink", "at path buffer size"),
    "getcwd": ("getcwd", "buffer size"),
    "chdir": ("chdir", "path"),
    "fchdir": ("chdir", "at"),
    "mkdir": ("mkdir", "path mode"),
    "mkdirat": ("mkdir", "at path mode"),
    "rmdir": ("unlink", "path", _AT_REMOVEDIR),
    "unlink": ("unlink", "path"),
    "unlinkat": ("unlink", "at path flags"),
    "rename": ("rename", "path new_path"),
    "renameat": ("rename", "at path new_at new_path"),
    "renameat2": ("rename", "at path new_at new_path flags"),
    "link": ("link", "path new_path"),
    "linkat": ("link", "at path new_at new_path"),
    "chmod": ("chmod", "path mode"),
    "fchmod": ("chmod", "at mode"),
    "fchmodat": ("chmod", "at path mode"),
    "utimensat": ("utime", "at path buffer flags"),
    "truncate": ("truncate", "path size"),
    "ftruncate": ("ftruncate", "at size"),
}
_WRITES: _Table = {
    "write": ("write", "at buffer size"),
    "pwrite64": ("write", "at buffer size offset"),
    "writev": ("writev", "at buffer size"),
}
_MAPPINGS: _Table = {"mmap": ("map_code", "buffer size mode flags at")}
_C_INTS = "at", "new_at", "flags", "mode"

# Every other call that takes a path or can make a file grow is missing from the base state's filter.
RULES: list[seccomp.Rule] = [
    (seccomp.ASK_SUPERVISOR, " ".join(_PATH_CALLS)),
    (seccomp.ASK_SUPERVISOR, " ".join(_WRITES), seccomp.above(0, 3)),  # output and replies stay quick
    (seccomp.ASK_SUPERVISOR, "mmap", seccomp.masked(2, _PROT_EXEC, _PROT_EXEC)),
    (seccomp.fail(errno.ENOSYS), "statx"),  # this error sends libc back to newfstatat
]


class Folder:
    """One evaluation's or one session's files. It has no `root` on the host until it is first opened or written."""

    def __init__(self, place: str | None, limit: int) -> None:
        self.place = place
        self.root: str | None = None
        self.cwd = WORKING_FOLDER
        self.quota = Quota(limit)


class Broker:
    def __init__(self, view: View, storage: Storage, limit: int) -> None:
        self._view, self._storage, self._limit = view, storage, limit
        self._folders = {LIBRARIES_ONLY: Folder(None, 0)}
        self._watching: set[Quota] = set()
        self._next_measure = 0.0

    def start(self) -> None:
        """After the base state's fork, so that it neither inherits this nor waits for it."""
        os.umask(0)
        _signal.signal(_signal.SIGIO, _signal.SIG_IGN)  # sent if something on the host opens a leased file
        _signal.signal(
            _signal.SIGTERM, _signal.SIG_IGN
        )  # a service manager sends it to all; the base state's end is ours
        self._calls = {seccomp.number_of(name): entry for name, entry in (_PATH_CALLS | _WRITES | _MAPPINGS).items()}
        self._tree = Tree(self._view, f"{self._storage.path}/skeleton")
        self._tree.build_skeleton()

    def answer(self, call: seccomp.Call, folder_id: int) -> None:
        if folder_id not in self._folders:
            self._folders[folder_id] = Folder(f"{self._storage.path}/{folder_id}", self._limit)
        folder = self._folders[folder_id]
        method, names, *flags = self._calls.get(call.number, ("refuse", ""))
        arguments = {"flags": flags[0]} if flags else {}
        for name, word in zip(names.split(), call.arguments, strict=False):
            arguments[name] = ctypes.c_int(word).value if name in _C_INTS else word
        request = Request(call, self._tree, folder)
        try:
            getattr(request, method)(**arguments)
        except OSError as failure:
            call.fail(failure.errno or errno.EIO)
        except OverflowError:
            call.fail(errno.EINVAL)
        finally:
            request.close()
        if folder.quota.watched:
            self._watching.add(folder.quota)

    def usage(self, folder_id: int) -> tuple[int, int]:
        """The bytes and the inodes that a folder holds, with deleted files that are still open."""
        quota = self._folders.get(folder_id, self._folders[LIBRARIES_ONLY]).quota
        _try_to_measure(quota)
        return quota.bytes, quota.inodes

    def drop(self, folder_id: int) -> None:
        """Its id must not be used again."""
        if (folder := self._folders.pop(folder_id, None)) and folder.root:
            folder.quota.close()
            self._storage.discard(folder.root)

    def tick(self) -> float | None:
        """Measure the open files, if that is due. Returns the milliseconds until the next time, if any are open."""
        now = monotonic()
        if now >= self._next_measure:
            for quota in self._watching:
                _try_to_measure(quota)
            self._watching = {quota for quota in self._watching if quota.watched}
            self._next_measure = now + max(_MEASURE_SECONDS, 5 * (monotonic() - now))  # leave most time to the calls
        return (self._next_measure - now) * 1000 if self._watching else None

    def close(self) -> None:
        self._storage.close()


def _try_to_measure(quota: Quota) -> None:
    try:
        quota.measure()
    except OSError:
        pass  # the broker serves every guest, so it must go on. This guest's next change will meet the fault


class Request:
    """One call. `path`, `new_path` and `buffer` are addresses in the caller, and `at` is one of its descriptors."""

    def __init__(self, call: seccomp.Call, tree: Tree, folder: Folder) -> None:
        self._call, self._tree, self._folder, self._quota = call, tree, folder, folder.quota
        self._opened: list[int] = []
        self._memory: int | None = None

    def close(self) -> None:
        for descriptor in self._opened:
            os.close(descriptor)

    def refuse(self) -> None:
        raise error(errno.EPERM)

    def open(self, path: int, flags: int, mode: int, at: int = _AT_FDCWD) -> None:
        if flags & _O_TMPFILE:
            raise error(errno.EOPNOTSUPP)
        if flags & os.O_PATH or flags & os.O_ACCMODE == os.O_ACCMODE:
            raise error(errno.EINVAL)
        only_lists = flags & ~os.O_CLOEXEC == _OPENDIR  # as each import does, for which a stand-in is enough
        name, host = self._find(at, path, follow=not flags & os.O_NOFOLLOW, to_use=not only_lists)
        is_new = bool(flags & os.O_CREAT) and not os.path.lexists(host)
        writes = is_new or bool(flags & (os.O_ACCMODE | os.O_TRUNC))
        if writes and name != os.devnull:
            self._check_writable(name)
            if flags & os.O_TRUNC and not is_new and not os.access(host, os.W_OK):
                os.stat(host)
                raise error(errno.EACCES)
        if is_new:
            self._quota.check_room_for_name()
            mode = self._masked(mode)
        # O_NONBLOCK, in case a library holds a FIFO.
        descriptor = self._own(os.open(host, flags & _OPEN_FLAGS | os.O_NOFOLLOW | os.O_NONBLOCK, mode & _MODE_BITS))
        if is_new:
            self._note_name(host)
        if name != os.devnull:
            if stat.S_IFMT(os.fstat(descriptor).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
                raise error(errno.EACCES)
            if writes:
                inode = self._quota.watch(host)
                if flags & os.O_TRUNC and not is_new:
                    self._truncate(inode, 0)
        os.set_blocking(descriptor, not flags & os.O_NONBLOCK)
        self._call.return_descriptor(descriptor, flags & os.O_CLOEXEC)

    def stat(self, path: int, buffer: int, at: int = _AT_FDCWD, flags: int = 0) -> None:
        text = self._text(path) if path or not flags & _AT_EMPTY_PATH else ""
        if not text and flags & _AT_EMPTY_PATH and at != _AT_FDCWD:  # how some versions of libc make an fstat
            target = self._descriptor(at)
        else:
            text = text or "." * bool(flags & _AT_EMPTY_PATH)
            _, host = self._resolve(at, text, follow=not flags & _AT_SYMLINK_NOFOLLOW)
            target = self._own(os.open(host, os.O_PATH | os.O_NOFOLLOW))
        status = ctypes.create_string_buffer(_STAT_BYTES)
        libc.syscall("fstat", _FSTAT, target, status)
        self._put(buffer, status.raw)
        self._call.succeed()

    def statfs(self, buffer: int, path: int | None = None, at: int = _AT_FDCWD) -> None:
        """Every path reports the quota. The host's disks are not the guest's business."""
        self._descriptor(at) if path is None else os.stat(self._find(at, path)[1])
        quota = self._quota
        quota.measure()
        free = max(quota.limit - quota.bytes, 0) // BLOCK_BYTES
        counts = quota.limit // BLOCK_BYTES, free, free, MAX_SCRATCH_INODES, MAX_SCRATCH_INODES - quota.inodes
        self._put(buffer, _STATFS.pack(_TMPFS, BLOCK_BYTES, *counts, 255, BLOCK_BYTES, _ST_VALID))
        self._call.succeed()

    def access(self, path: int, mode: int, at: int = _AT_FDCWD, flags: int = 0) -> None:
        name, host = self._find(at, path, follow=not flags & _AT_SYMLINK_NOFOLLOW)
        if not stat.S_ISLNK(os.lstat(host).st_mode):
            if mode & os.W_OK and name != os.devnull:
                self._check_writable(name)
            libc.call("access", os.fsencode(host), mode)
        self._call.succeed()

    def readlink(self, path: int, buffer: int, size: int, at: int = _AT_FDCWD) -> None:
        target = os.fsencode(os.readlink(self._find(at, path, follow=False)[1]))[:size]
        self._put(buffer, target)
        self._call.succeed(len(target))

    def getcwd(self, buffer: int, size: int) -> None:
        if not os.path.isdir(self._tree.locate(self._folder.cwd, self._folder.root)):
            raise error(errno.ENOENT)
        if len(cwd := os.fsencode(self._folder.cwd) + b"\0") > size:
            raise error(errno.ERANGE)
        self._put(buffer, cwd)
        self._call.succeed(len(cwd))

    def chdir(self, path: int | None = None, at: int = _AT_FDCWD) -> None:
        if path is None:
            self._descriptor(at)
        name, host = self._resolve(at, "." if path is None else self._text(path))
        os.stat(f"{host}/.")
        if not self._folder.place:
            raise error(errno.EPERM)  # that folder is shared
        self._folder.cwd = name
        self._call.succeed()

    def mkdir(self, path: int, mode: int, at: int = _AT_FDCWD) -> None:
        host = self._find_new(at, path)
        os.mkdir(host, self._masked(mode))
        self._note_name(host)
        self._call.succeed()

    def link(self, path: int, new_path: int, at: int = _AT_FDCWD, new_at: int = _AT_FDCWD) -> None:
        _, host = self._find_entry(at, path)
        os.link(host, new_host := self._find_new(new_at, new_path))
        self._note_name(new_host)
        self._call.succeed()

    def unlink(self, path: int, at: int = _AT_FDCWD, flags: int = 0) -> None:
        _, host = self._find_entry(at, path)
        status = os.stat(host)
        self._quota.watch(host)
        os.rmdir(host) if flags & _AT_REMOVEDIR else os.unlink(host)
        self._quota.note_removal(status)
        self._call.succeed()

    def rename(self, path: int, new_path: int, at: int = _AT_FDCWD, new_at: int = _AT_FDCWD, flags: int = 0) -> None:
        if flags & ~_RENAME_NOREPLACE:
            raise error(errno.EINVAL)
        (name, host), (new_name, new_host) = self._find_entry(at, path), self._find_entry(new_at, new_path)
        moved, replaced = os.stat(host), os.stat(new_host) if os.path.lexists(new_host) else None
        if replaced and flags:
            raise error(errno.EEXIST)
        if replaced:
            self._quota.watch(new_host)
        elif self._quota.bytes > self._quota.limit:  # the new name may make its folder grow
            raise error(errno.ENOSPC)
        os.rename(host, new_host)
        if replaced and not os.path.samestat(moved, replaced):
            self._quota.note_removal(replaced)
        self._quota.note_folder(os.path.dirname(new_host.rstrip("/")))
        if is_within(self._folder.cwd, name):
            self._folder.cwd = new_name + self._folder.cwd.removeprefix(name)
        self._call.succeed()

    def chmod(self, mode: int, path: int | None = None, at: int = _AT_FDCWD) -> None:
        os.chmod(self._find_own(at, path), mode & _MODE_BITS)
        self._call.succeed()

    def utime(self, at: int, path: int, buffer: int, flags: int) -> None:
        times = self._get(buffer, 32) if buffer else None
        libc.call("utimensat", _AT_FDCWD, os.fsencode(self._find_own(at, path or None)), times, 0)
        self._call.succeed()

    def truncate(self, path: int, size: int) -> None:
        host = self._find_own(_AT_FDCWD, path)
        self._own(os.open(host, os.O_WRONLY | os.O_NONBLOCK))  # it must be a file that may be written
        self._truncate(self._quota.watch(host), size)
        self._call.succeed()

    def ftruncate(self, at: int, size: int) -> None:
        self._quota.measure()
        inode = inode_of(os.fstat(self._descriptor(at)))
        if inode not in self._quota.watched or not self._position_and_flags(at)[1] & os.O_ACCMODE:
            raise error(errno.EINVAL)
        self._truncate(inode, size)
        self._call.succeed()

    def write(self, at: int, buffer: int, size: int, offset: int | None = None) -> None:
        """This check gives honest code its ENOSPC. Quota.measure deals with a guest that changes `at` after it."""
        self._quota.measure()
        if size and self._quota.watched and (inode := inode_of(os.fstat(self._descriptor(at)))) in self._quota.watched:
            position, flags = self._position_and_flags(at)
            if flags & os.O_APPEND:
                offset = self._quota.size_of(inode)
            if flags & os.O_ACCMODE:
                self._quota.reserve(inode, (position if offset is None else offset) + size)
        self._call.allow()

    def writev(self, at: int, buffer: int, size: int) -> None:
        if size > _IOV_MAX:
            raise error(errno.EINVAL)
        self.write(at, 0, sum(memoryview(self._get(buffer, 16 * size)).cast("Q")[1::2]))

    def map_code(self, at: int, flags: int, **_: int) -> None:
        """As on a noexec mount, no extension module loads from scratch. This serves the policy, and is no wall."""
        if not flags & _MAP_ANONYMOUS and self._is_own(self._descriptor(at)):
            raise error(errno.EPERM)
        self._call.allow()

    # Paths. Each is found as a pair: the guest's name for it, and the host's.

    def _find(self, at: int, path: int, *, follow: bool = True, to_use: bool = False) -> tuple[str, str]:
        return self._resolve(at, self._text(path), follow=follow, to_use=to_use)

    def _resolve(self, at: int, text: str, *, follow: bool = True, to_use: bool = False) -> tuple[str, str]:
        if not text:
            raise error(errno.ENOENT)
        tree, folder = self._tree, self._folder
        if not text.startswith("/"):
            text = f"{folder.cwd if at == _AT_FDCWD else self._name_of(self._descriptor(at))}/{text}"
        name = tree.resolve(text, folder.root, follow=follow)
        if to_use and folder.place and not folder.root and tree.is_scratch(name):
            try:
                tree.furnish(folder.place)
            except OSError:
                remove(folder.place)
                raise
            folder.root = folder.place
        # The kernel has rules of its own for a path that ends like a folder's.
        ending = "/." if text.rstrip("/").endswith(("/.", "/..")) else "/" * text.endswith("/")
        return name, tree.locate(name, folder.root) + ending

    def _find_entry(self, at: int, path: int) -> tuple[str, str]:
        """A name that the guest may remove or replace."""
        name, host = self._find(at, path, follow=False, to_use=True)
        self._check_writable(name)
        if name in WRITABLE:
            raise error(errno.EBUSY)
        return name, host

    def _find_new(self, at: int, path: int) -> str:
        name, host = self._find(at, path, follow=False, to_use=True)
        if os.path.lexists(host):
            raise error(errno.EEXIST)
        self._check_writable(name)
        self._quota.check_room_for_name()
        return host

    def _find_own(self, at: int, path: int | None) -> str:
        """What the guest may change, by its path or else as the descriptor `at`."""
        if path is not None:
            name, host = self._find(at, path, to_use=True)
            self._check_writable(name)
            return host
        if not self._is_own(descriptor := self._descriptor(at)):
            raise error(errno.EROFS)
        return f"/proc/self/fd/{descriptor}"

    def _is_own(self, descriptor: int) -> bool:
        root = self._folder.root
        return root is not None and is_within(os.readlink(f"/proc/self/fd/{descriptor}"), root)

    def _name_of(self, descriptor: int) -> str:
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise error(errno.ENOTDIR)
        return self._tree.name_of(os.readlink(f"/proc/self/fd/{descriptor}"), self._folder.root)

    def _check_writable(self, name: str) -> None:
        if not (self._folder.place and self._tree.is_scratch(name)):
            raise error(errno.EROFS)

    def _note_name(self, host: str) -> None:
        self._quota.names += 1
        self._quota.note_folder(os.path.dirname(host.rstrip("/")))

    def _truncate(self, inode: tuple[int, int], size: int) -> None:
        if inode not in self._quota.watched or size >> 63:
            raise error(errno.EINVAL)
        self._quota.truncate(inode, size)

    # The caller.

    def _own(self, descriptor: int) -> int:
        self._opened.append(descriptor)
        return descriptor

    def _open_in_proc(self, name: str, flags: int) -> int:
        descriptor = self._own(os.open(f"/proc/{self._call.thread}/{name}", flags))
        if not self._call.is_waiting():  # its id may have passed to another process
            raise error(errno.ESRCH)
        return descriptor

    def _descriptor(self, number: int) -> int:
        """Our own handle on what the caller has open, which it cannot swap for another."""
        try:
            return self._open_in_proc(f"fd/{number}", os.O_PATH)
        except FileNotFoundError:
            raise error(errno.EBADF) from None

    def _position_and_flags(self, number: int) -> tuple[int, int]:
        _, position, _, flags, *_ = os.read(self._open_in_proc(f"fdinfo/{number}", os.O_RDONLY), 128).split()
        return int(position), int(flags, 8)

    def _masked(self, mode: int) -> int:
        status = os.read(self._open_in_proc("status", os.O_RDONLY), 256)
        umask = status.partition(b"\nUmask:")[2][:5]  # missing if the caller is dying
        return mode & _MODE_BITS & ~int(umask or b"0", 8)

    def _in_memory(self) -> int:
        if self._memory is None:
            self._memory = self._open_in_proc("mem", os.O_RDWR)
        return self._memory

    def _read(self, address: int, size: int) -> bytes:
        """As much as is mapped."""
        memory = self._in_memory()
        try:
            return os.pread(memory, size, address)
        except (OSError, OverflowError):
            raise error(errno.EFAULT) from None

    def _get(self, address: int, size: int) -> bytes:
        if len(data := self._read(address, size)) < size:
            raise error(errno.EFAULT)
        return data

    def _text(self, address: int) -> str:
        text, end, _ = self._read(address, PATH_MAX).partition(b"\0")
        if not end:
            raise error(errno.ENAMETOOLONG if len(text) == PATH_MAX else errno.EFAULT)
        return os.fsdecode(text)

    def _put(self, address: int, data: bytes) -> None:
        memory = self._in_memory()
        try:
            if self._call.is_waiting() and os.pwrite(memory, data, address) == len(data):
                return
        except (OSError, OverflowError):
            pass
        raise error(errno.EFAULT)
