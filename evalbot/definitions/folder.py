"""The layout of a store's folder: a file for each scope, and archive/NAME/ for those that were reset."""

import hashlib
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from evalbot.definitions.media import File, make_folder

NAME_CHARACTERS = 140  # eCryptfs allows 143 bytes, and other file systems 255
BLOCK = 4096  # what even the smallest archive takes; without it their number would have no bound

# Capitals too, since some file systems ignore case; a first character that would hide a file or read as an option.
_UNSAFE = re.compile(rb"[^a-z0-9#_.-]")


def name_of(key: tuple[str, ...]) -> str:
    """A file name that no other key has. Stored files are found by it, so it must never change."""
    parts = (_UNSAFE.sub(_escape, part.encode("utf-8", "surrogatepass")) for part in key)
    name = re.sub(rb"^[.-]", _escape, b",".join(parts)).decode() or "%"
    if len(name) > NAME_CHARACTERS:
        name = f"{name[: NAME_CHARACTERS - 65]}~{hashlib.sha256(name.encode()).hexdigest()}"
    return name


def _escape(match: re.Match[bytes]) -> bytes:
    return b"%%%02X" % match[0][0]


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        make_folder(str(self._path))

    def file(self, name: str) -> File:
        return File(f"{self._path}/{name}.py")

    def new_archive(self, name: str) -> File:
        """A free place for a scope's old file. Needs that file's lock."""
        folder = self._path / "archive" / name
        make_folder(str(folder))
        stem = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        path, count = folder / f"{stem}.py", 1
        while path.exists():
            count += 1
            path = folder / f"{stem}_{count}.py"
        return File(str(path))

    def archived_bytes(self, name: str) -> int:
        return sum(max(size, BLOCK) for size in _sizes(self._path / "archive" / name))

    def usage(self) -> tuple[int, int]:
        """How many scopes have a file, and the bytes of those and of the archives."""
        sizes = _sizes(self._path)
        archives = self._path / "archive"
        archived = sum(map(self.archived_bytes, os.listdir(archives))) if archives.is_dir() else 0
        return len(sizes), sum(sizes) + archived


def _sizes(folder: Path) -> list[int]:
    sizes = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as items:
        for item in items:
            with suppress(FileNotFoundError):  # another process may be moving it
                if item.name.endswith(".py") and (size := item.stat().st_size):
                    sizes.append(size)
    return sizes
