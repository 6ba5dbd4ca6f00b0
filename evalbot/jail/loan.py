"""Lend the --chown trees to a run, and take them back. This runs in the warden, where the caller's ids are 0."""

from __future__ import annotations

import os
import stat

from evalbot.jail import files
from evalbot.jail.errors import explain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.jail.ids import Ids
    from evalbot.jail.trees import Tree, Trees

_SET_ID = stat.S_ISUID | stat.S_ISGID


class Loan:
    """No process of the run may be alive while either method runs."""

    def __init__(self, trees: Trees, ids: Ids, *, caller_is_root: bool) -> None:
        self._trees, self._ids, self._caller_is_root = trees, ids, caller_is_root
        self._before: dict[object, tuple[int, int, int]] = {}  # owner, group and mode of what was lent
        self._links: dict[str, int] = {}

    def lend(self) -> None:
        """Call take_back afterwards, even if this fails."""
        for tree in self._trees:
            if refusal := self._refusal(os.fstat(tree.place)):
                raise tree.fault(refusal)
        for tree in self._trees:
            self._try_top(tree)
        for tree in self._trees:
            try:
                for place, status in files.walk(tree.place):
                    if status.st_uid != self._ids.uid or files.lasting_identity(place) not in self._before:
                        self._lend(place, status)
            except OSError as error:
                raise tree.fault(f"something in it cannot change owner ({explain(error)})") from None

    def take_back(self) -> None:
        """Goes on past a failure, and raises the first at the end."""
        failures = []
        for tree in self._trees:
            if top := self._before.get(files.lasting_identity(tree.place)):
                failures += [tree.fault(f"not all was handed back ({why})") for why in self._take_tree(tree, top)[:1]]
        if failures:
            raise failures[0]

    def _refusal(self, status: os.stat_result) -> str | None:
        if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
            return "it is a device"
        is_left_over = status.st_uid in self._ids.uids  # by a run that a power cut ended, say
        if status.st_uid != 0 and not self._caller_is_root and not is_left_over:
            return "it is not yours"
        if not stat.S_ISDIR(status.st_mode) and status.st_nlink > 1 and status.st_nlink != self._links_within(status):
            return "it has a hard link elsewhere"
        return None

    def _links_within(self, status: os.stat_result) -> int:
        """Counted when first asked for, as few trees have a file with two names."""
        if not self._links:
            for tree in self._trees:
                for _, other in files.walk(tree.place):
                    name = files.identity(other)
                    self._links[name] = self._links.get(name, 0) + 1
        return self._links.get(files.identity(status), 0)

    def _try_top(self, tree: Tree) -> None:
        """Some file systems refuse a change of owner, and some pretend to make it."""
        try:
            self._lend(tree.place, os.fstat(tree.place))
            reason = None if os.fstat(tree.place).st_uid == self._ids.uid else "chown has no effect"
        except OSError as error:
            reason = explain(error)
        if reason:
            raise tree.fault(f"its file system cannot change owners ({reason}); use a writable, local one")

    def _lend(self, place: int, status: os.stat_result) -> None:
        if self._refusal(status):
            return
        try:
            files.change_owner(place, self._ids.uid, self._ids.gid)
        except PermissionError:
            if self._caller_is_root:
                raise
            files.change_owner(place, -1, 0)  # the warden has no power over a file in a group that it cannot name
            files.change_owner(place, self._ids.uid, self._ids.gid)
        has_owner = self._caller_is_root and status.st_uid not in self._ids.uids
        uid, gid = (status.st_uid, status.st_gid) if has_owner else (0, 0)
        # Only now, since on an overlay the change of owner makes a new file.
        self._before[files.lasting_identity(place)] = uid, gid, status.st_mode

    def _take_tree(self, tree: Tree, top: tuple[int, int, int]) -> list[str]:
        """What is new goes to the owner of the top. The top goes last, so that its owner shows when all is done."""
        uid, gid, mode = top
        failures = []
        try:
            for place, status in files.walk(tree.place):
                if place != tree.place:
                    try:
                        self._take(place, status, *self._before.get(files.lasting_identity(place), (uid, gid, 0)))
                    except OSError as error:
                        failures.append(explain(error))
            if stat.S_ISDIR(mode) and os.fstat(tree.place).st_mode != mode:
                files.change_mode(tree.place, mode)  # it is the caller's door to all the rest
            self._take(tree.place, os.fstat(tree.place), uid, gid, mode)
        except Exception as error:
            failures.append(explain(error))
        return failures

    def _take(self, place: int, status: os.stat_result, uid: int, gid: int, mode_before: int) -> None:
        if status.st_uid != self._ids.uid:
            return
        # On a folder that had it, setgid only passes the group on.
        kept = mode_before & stat.S_ISGID if stat.S_ISDIR(mode_before) and stat.S_ISDIR(status.st_mode) else 0
        if status.st_mode & _SET_ID != kept:
            files.change_mode(place, status.st_mode & ~_SET_ID | kept)
        files.change_owner(place, uid, gid)  # which also removes file capabilities
