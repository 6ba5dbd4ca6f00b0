"""--chown: lock each tree, make the run its owner, and restore the owners afterwards.

A tree is a path given to --chown (its top) and everything beneath it, but for what is given to --read.
"""

from __future__ import annotations

import os
import stat

from evalbot.runner import files
from evalbot.runner.files import Given
from evalbot.runner.ids import Ids
from evalbot.runner.locks import Locks
from evalbot.runner.run import Fault, explain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_SET_ID = stat.S_ISUID | stat.S_ISGID


class Busy(Fault):
    def __init__(self, path: str) -> None:
        super().__init__(f"--chown {path!r}: another run holds it, or a part of it")


class Trees(list[Given]):
    """Opens and locks the trees, in the monitor. Raises Busy if another run has a tree that overlaps one of them.

    A run locks its tops first, and then looks for other runs' locks above and below them. So when two runs overlap,
    at least one sees the other.
    """

    def __init__(self, paths: list[str], readable: list[str], locks: Locks) -> None:
        self._readable = [os.path.realpath(path) for path in readable]
        self.read_only = {files.identity(os.lstat(path)) for path in readable if os.path.lexists(path)}
        self._locks = locks
        self._groups: dict[str, int] = {}
        try:
            for path in sorted(paths, key=os.path.realpath):
                if not self.contain(os.path.realpath(path)):
                    self._lock(path)
            for tree in self:
                self._scan(tree)
        except Busy:
            locks.release()
            for tree in self:
                os.close(tree.fd)
            raise

    def contain(self, path: str) -> bool:
        """Whether the deepest of the paths given to --chown and --read that holds `path` is a tree."""
        tops = [tree.path for tree in self]
        return max((top for top in tops + self._readable if files.is_within(path, top)), key=len, default="") in tops

    def walk(self, tree: Given) -> Iterator[tuple[int, os.stat_result]]:
        return files.walk(tree.fd, self.read_only)

    def restore_groups(self) -> None:
        """An ordinary user's chown process has only the main group mapped, so it gave every file to that group."""
        others = set(os.getgroups()) - {os.getgid()}
        if others.isdisjoint(self._groups.values()):
            return
        for tree in self:
            top = os.fstat(tree.fd)
            inherited = self._groups[files.identity(top)] if top.st_mode & stat.S_ISGID else None
            for fd, status in self.walk(tree):
                group = self._groups.get(files.identity(status), inherited)
                if group in others and group != status.st_gid and status.st_uid == os.getuid():
                    files.change_owner(fd, -1, group)

    def _lock(self, path: str) -> None:
        try:
            tree = Given("--chown", path)
            self.append(tree)
            if tree.path == "/":
                raise tree.fault("the whole file system cannot be handed over")
            if tree.path in self._readable:
                raise tree.fault("it is also given with --read")
            if not self._locks.acquire(files.identity(os.fstat(tree.fd))):
                raise Busy(path)
        finally:  # also after a failure, whose cause may be that another run owns a parent folder for now
            for prefix in files.prefixes(os.path.realpath(path)):
                if os.path.exists(prefix) and self._locks.held_by_another(files.identity(os.stat(prefix))):
                    raise Busy(path)

    def _scan(self, tree: Given) -> None:
        """Look for another run's lock beneath the top, and record each file's group for restore_groups."""
        for _, status in files.walk(tree.fd):
            name = files.identity(status)
            if self._locks.held_by_another(name):
                raise Busy(tree.given)
            self._groups[name] = status.st_gid


class Ownership:
    """Changes the trees' owners, in the chown process. There, an ordinary caller's uid and gid are 0.

    No process of the run may be alive during give_to_run or restore.
    """

    def __init__(self, trees: Trees, ids: Ids, *, caller_is_root: bool) -> None:
        self._trees, self._ids, self._caller_is_root = trees, ids, caller_is_root
        self._before: dict[tuple[str, int, int], tuple[int, int, int]] = {}  # the original owner, group and mode
        self._links: dict[str, int] = {}

    def give_to_run(self) -> None:
        """Call restore afterwards, even if this fails."""
        for tree in self._trees:
            if refusal := self._refusal(os.fstat(tree.fd)):
                raise tree.fault(refusal)
        for tree in self._trees:
            self._give_top(tree)
        for tree in self._trees:
            try:
                for fd, status in self._trees.walk(tree):
                    if status.st_uid != self._ids.uid or files.identity_with_birth_time(fd) not in self._before:
                        self._give(fd, status)
            except OSError as error:
                raise tree.fault(f"something in it cannot change owner ({explain(error)})") from None

    def originals(self) -> set[tuple[str, int, int]]:
        """The identity, with its birth time, of each file that the run was given."""
        return set(self._before)

    def restore(self) -> None:
        """Continues after a failure, and raises the first at the end."""
        failures = []
        for tree in self._trees:
            if top := self._before.get(files.identity_with_birth_time(tree.fd)):
                reasons = self._restore_tree(tree, top)
                failures += [tree.fault(f"not all was handed back ({reason})") for reason in reasons[:1]]
        if failures:
            raise failures[0]

    def _refusal(self, status: os.stat_result) -> str | None:
        if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
            return "it is a device"
        if stat.S_ISSOCK(status.st_mode) and status.st_uid not in self._ids.uids:
            return "it is a socket"
        is_left_over = status.st_uid in self._ids.uids  # from a run that never finished, as after a power cut
        if status.st_uid != 0 and not self._caller_is_root and not is_left_over:
            return "it is not yours"
        if not stat.S_ISDIR(status.st_mode) and status.st_nlink > 1 and status.st_nlink != self._links_within(status):
            return "it has a hard link elsewhere"
        return None

    def _links_within(self, status: os.stat_result) -> int:
        """How many of a file's hard links are in the trees. Counted on first use, as few trees have any."""
        if not self._links:
            for tree in self._trees:
                for _, other in self._trees.walk(tree):
                    name = files.identity(other)
                    self._links[name] = self._links.get(name, 0) + 1
        return self._links.get(files.identity(status), 0)

    def _give_top(self, tree: Given) -> None:
        """Some file systems refuse a change of owner, and some silently ignore it."""
        try:
            self._give(tree.fd, os.fstat(tree.fd))
            reason = None if os.fstat(tree.fd).st_uid == self._ids.uid else "chown has no effect"
        except OSError as error:
            reason = explain(error)
        if reason:
            raise tree.fault(f"its file system cannot change owners ({reason}); use a writable, local one")

    def _give(self, fd: int, status: os.stat_result) -> None:
        if self._refusal(status):
            return
        try:
            files.change_owner(fd, self._ids.uid, self._ids.gid)
        except PermissionError:
            if self._caller_is_root:
                raise
            files.change_owner(fd, -1, 0)  # CAP_CHOWN does not apply to a file whose group is not mapped
            files.change_owner(fd, self._ids.uid, self._ids.gid)
        has_owner = self._caller_is_root and status.st_uid not in self._ids.uids
        uid, gid = (status.st_uid, status.st_gid) if has_owner else (0, 0)
        # Recorded after the chown, which on overlayfs copies the file and so changes its identity.
        self._before[files.identity_with_birth_time(fd)] = uid, gid, status.st_mode

    def _restore_tree(self, tree: Given, top: tuple[int, int, int]) -> list[str]:
        """New files go to the top's owner. The top is restored last, so its owner shows that the work is done."""
        uid, gid, mode = top
        failures = []
        try:
            for fd, status in self._trees.walk(tree):
                if fd != tree.fd:
                    try:
                        before = self._before.get(files.identity_with_birth_time(fd), (uid, gid, 0))
                        self._restore_file(fd, status, *before)
                    except OSError as error:
                        failures.append(explain(error))
            if stat.S_ISDIR(mode) and os.fstat(tree.fd).st_mode != mode:
                files.change_mode(tree.fd, mode)  # or the run could lock the caller out of the whole tree
            self._restore_file(tree.fd, os.fstat(tree.fd), uid, gid, mode)
        except Exception as error:
            failures.append(explain(error))
        return failures

    def _restore_file(self, fd: int, status: os.stat_result, uid: int, gid: int, mode_before: int) -> None:
        if status.st_uid != self._ids.uid:
            return
        # Clear setuid and setgid. A folder that had setgid keeps it, as there it only sets new files' group.
        kept = mode_before & stat.S_ISGID if stat.S_ISDIR(mode_before) and stat.S_ISDIR(status.st_mode) else 0
        if status.st_mode & _SET_ID != kept:
            files.change_mode(fd, status.st_mode & ~_SET_ID | kept)
        files.change_owner(fd, uid, gid)  # which also removes file capabilities
