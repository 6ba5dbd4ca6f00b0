"""The --chown trees as the keeper sees them, with the caller's own rights."""

from __future__ import annotations

import errno
import os
import stat

from evalbot.jail import files
from evalbot.jail.claims import Claims
from evalbot.jail.errors import Fault


class Busy(Fault):
    def __init__(self, path: str) -> None:
        super().__init__(f"--chown {path!r}: another run holds it, or a part of it")


class Tree:
    def __init__(self, given: str) -> None:
        self.given, self.path = given, os.path.realpath(given)
        self.place = self.open()

    def open(self) -> int:
        try:
            return files.open_without_links(self.given)
        except OSError as error:
            if error.errno == errno.ELOOP:
                raise self.fault(f"no symbolic link is followed; if you mean {self.path!r}, say so") from None
            raise self.fault(os.strerror(error.errno or 0)) from None

    def fault(self, reason: str) -> Fault:
        return Fault(f"--chown {self.given!r}: {reason}")


class Trees(list[Tree]):
    """Raises Busy if another run has a tree that overlaps one of these.

    A run claims its tops and only then looks above and below them, so of two that overlap at least one sees the other.
    """

    def __init__(self, paths: list[str], claims: Claims) -> None:
        self._claims = claims
        self._groups: dict[str, int] = {}
        try:
            for path in sorted(paths, key=os.path.realpath):
                if not self.hold(os.path.realpath(path)):
                    self._claim(path)
            for tree in self:
                self._survey(tree)
        except Busy:
            claims.release()
            for tree in self:
                os.close(tree.place)
            raise

    def hold(self, path: str) -> bool:
        return any(files.is_within(path, tree.path) for tree in self)

    def restore_groups(self) -> None:
        """The warden of an ordinary user can name one group of the caller's, so it has given everything to that."""
        others = set(os.getgroups()) - {os.getgid()}
        if others.isdisjoint(self._groups.values()):
            return
        for tree in self:
            top = os.fstat(tree.place)
            inherited = self._groups[files.identity(top)] if top.st_mode & stat.S_ISGID else None
            for place, status in files.walk(tree.place):
                group = self._groups.get(files.identity(status), inherited)
                if group in others and group != status.st_gid and status.st_uid == os.getuid():
                    files.change_owner(place, -1, group)

    def _claim(self, path: str) -> None:
        try:
            tree = Tree(path)
            self.append(tree)
            if tree.path == "/":
                raise tree.fault("the whole file system cannot be handed over")
            if not self._claims.take(files.identity(os.fstat(tree.place))):
                raise Busy(path)
        finally:  # also after a failure, which may only mean that a folder on the way is another run's for now
            for step in files.steps_to(os.path.realpath(path)):
                if os.path.exists(step) and self._claims.held_by_another(files.identity(os.stat(step))):
                    raise Busy(path)

    def _survey(self, tree: Tree) -> None:
        for _, status in files.walk(tree.place):
            name = files.identity(status)
            if self._claims.held_by_another(name):
                raise Busy(tree.given)
            self._groups[name] = status.st_gid
