"""The files that pyeval puts in the working folder, and those that it writes out. A guest chose their names."""

from __future__ import annotations

import os
import sys

from evalbot.cli.streams import write
from evalbot.text import visible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot import Result


def read(paths: list[str], limit: int) -> dict[str, bytes]:
    """One beneath the current folder keeps its path, and any other goes by its name. Raises ValueError."""
    files: dict[str, bytes] = {}
    for path in paths:
        name = os.path.relpath(path or ".")
        name = os.path.basename(name) if name.startswith("../") or os.path.isabs(path) else name
        if name in files:
            raise ValueError(f"--file: two files are called {name!r}")
        try:
            with open(path, "rb") as file:
                files[name] = file.read(limit + 1)  # the sandbox refuses so much
        except OSError as error:
            raise ValueError(f"--file {path!r}: {error.strerror}") from None
    return files


def save(result: Result, images_folder: str | None, files_folder: str | None, *, quiet: bool) -> bool:
    """Whether all that was asked for is saved."""
    if result.images and images_folder is None and not quiet:
        write(sys.stderr, "pyeval: the code drew a figure; --save-images DIR keeps it\n")
    if result.files and files_folder is None and not quiet:
        write(sys.stderr, "pyeval: the code made files; --save-files DIR keeps them\n")
    wanted = [(images_folder, "figure.png", image, 1) for image in result.images]
    wanted += [(files_folder, path, content, 0) for path, content in result.files.items()]
    saved = True
    for folder, path, content, number in wanted:
        try:
            if folder is not None:
                write(sys.stderr, f"saved {_create(folder, path, content, number)}\n")
        except OSError as error:
            write(sys.stderr, f"pyeval: cannot save {visible(path)}: {error.strerror}\n")
            saved = False
    return saved


def _create(folder: str, path: str, content: bytes, number: int) -> str:
    """Overwrites nothing, follows no link, and makes no hidden file: tools run those unasked, as .git/hooks."""
    *parents, name = ["_" * (part[0] in ".-") + visible(part) for part in path.split("/")]
    stem, extension = os.path.splitext(name)
    os.makedirs(folder, exist_ok=True)
    for parent in parents:
        if os.path.islink(folder := os.path.join(folder, parent)):
            raise NotADirectoryError(0, f"{folder} is a symbolic link")
        os.makedirs(folder, exist_ok=True)
    while os.path.lexists(target := os.path.join(folder, f"{stem}-{number}{extension}" if number else name)):
        number += 1
    with open(target, "xb") as file:
        file.write(content)
    return target
