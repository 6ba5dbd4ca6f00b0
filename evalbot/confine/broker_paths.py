"""The tree that the broker shows a guest, and where each of its paths is on the host.

A guest's path is resolved here, name by name, so the kernel is never left a `..` or a symbolic link to follow. Only
libraries hold links: a guest can make none.
"""

from __future__ import annotations

import errno
import os
import stat

from evalbot.confine.libraries import View
from evalbot.protocol.messages import WORKING_FOLDER

WRITABLE = WORKING_FOLDER, "/tmp"
PATH_MAX = 4096

_FAR_FUTURE = 2**32  # reading leaves such an access time alone, so it cannot carry a message
_MAX_LINKS, _MAX_NAMES = 40, 1024  # one guest's path must not keep the others waiting


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


class Tree:
    """Libraries are where they are on the host. The folders above them are empty stand-ins, kept in `skeleton`."""

    def __init__(self, view: View, skeleton: str) -> None:
        self.skeleton = skeleton
        real = {path: os.path.realpath(path) for path in (*view.shown, os.devnull)}
        # A library folder as wide as /tmp would show every guest's files.
        real = {name: path for name, path in real.items() if not any(is_within(x, path) for x in (skeleton, *WRITABLE))}
        hidden = [os.path.realpath(path) for path in view.hidden]
        self._libraries = View([*real.values()], hidden)
        # Other names for the libraries, such as /lib for /usr/lib. They lead on as links do, but look like the target.
        self._aliases = {
            alias: path
            for name, path in real.items()
            for alias in (name, os.path.join(os.path.realpath(os.path.dirname(name)), os.path.basename(name)))
            if alias != path
        }
        holes = [path for path in hidden if self._libraries.shows(os.path.dirname(path))]
        self._stand_ins: set[str] = set()
        for path in *WRITABLE, *holes, *real.values(), *self._aliases:
            while path not in self._stand_ins:
                self._stand_ins.add(path)
                path = os.path.dirname(path)

    def build_skeleton(self) -> None:
        for path in sorted(self._stand_ins):
            self._make_stand_in(self.skeleton, path)
        for path in self._stand_ins:
            os.utime(self.skeleton + path, (_FAR_FUTURE, 0))

    def furnish(self, scratch: str) -> None:
        """Make a new scratch folder's writable folders. /tmp lists the libraries that are installed in it."""
        os.mkdir(scratch, 0o700)
        for path in *WRITABLE, *(path for path in self._stand_ins if os.path.dirname(path) == "/tmp"):
            self._make_stand_in(scratch, path)

    def _make_stand_in(self, root: str, path: str) -> None:
        if path in WRITABLE or os.path.isdir(path):
            os.mkdir(root + path, 0o755)
        else:
            os.close(os.open(root + path, os.O_CREAT, 0o444))

    def is_scratch(self, path: str) -> bool:
        top = "/".join(path.split("/", 3)[:3])
        return path in WRITABLE or (top.rpartition("/")[0] in WRITABLE and top not in self._stand_ins)

    def locate(self, path: str, scratch: str | None) -> str:
        """Where a resolved path is on the host. With no `scratch`, the writable folders are empty stand-ins."""
        if self.is_scratch(path):
            return (scratch or self.skeleton) + path
        if self._libraries.shows(path):
            return path
        if path in self._stand_ins:
            return self.skeleton + path
        raise error(errno.ENOENT)

    def name_of(self, host: str, scratch: str | None) -> str:
        """The guest's name for a path of the host."""
        for root in scratch, self.skeleton:
            if root and is_within(host, root):
                return host.removeprefix(root) or "/"
        if self._libraries.shows(host):
            return host
        raise error(errno.ENOENT)

    def resolve(self, path: str, scratch: str | None, *, follow: bool) -> str:
        """An absolute path without its dots and links. Its last name need not exist, and is followed if `follow`."""
        done, pending, links = "/", path.split("/")[::-1], 0
        if len(path) > PATH_MAX or len(pending) > _MAX_NAMES:
            raise error(errno.ENAMETOOLONG)
        while pending:
            name = pending.pop()
            if name == "..":
                os.stat(self.locate(done, scratch) + "/.")  # it must be a folder
                done = os.path.dirname(done)
            elif name not in ("", "."):
                step = f"{done.rstrip('/')}/{name}"
                target = self._aliases.get(step) or ((follow or pending) and self._link_at(step, any(pending)))
                if not target:
                    done = step
                    continue
                if (links := links + 1) > _MAX_LINKS:
                    raise error(errno.ELOOP)
                done = "/" if target.startswith("/") else done
                pending += target.split("/")[::-1]
        return done

    def _link_at(self, path: str, must_exist: bool) -> str | None:
        if self.is_scratch(path) or self.locate(path, None) != path:
            return None
        try:
            return os.readlink(path) if stat.S_ISLNK(os.lstat(path).st_mode) else None
        except FileNotFoundError:
            if must_exist:
                raise
            return None
