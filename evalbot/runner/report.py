"""The --report file. The run may be able to write to its path, so whatever is there afterwards is replaced."""

from __future__ import annotations

import fcntl
import json
import os
import stat

from evalbot.runner import files
from evalbot.runner.run import Fault, Outcome, explain

_DESCRIPTOR_FOLDERS = "/dev/fd", "/proc/self/fd"
_STANDARD_NAMES = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}


class Report:
    def __init__(self, given: str, trees: list[str]) -> None:
        self._given = given
        folder, self._name = os.path.split(_STANDARD_NAMES.get(given, given))
        self._trees = [os.path.realpath(tree) for tree in trees]
        self._stream = None
        try:
            if folder in _DESCRIPTOR_FOLDERS:
                self._stream = self._inherited_stream()
                return
            os.stat(os.path.join(folder, "."))  # refuse a non-folder now; _enter would replace it
            self._folder = self._resolve(folder, "/" if os.path.isabs(folder) else os.getcwd())
            if self._folder == "/dev":  # no run can create a link there
                self._stream = os.open(given, os.O_WRONLY | os.O_NOCTTY)
            else:
                self._clear()
        except OSError as error:
            raise self._fault(error.strerror or explain(error)) from None

    def write(self, outcome: Outcome) -> None:
        text = json.dumps(vars(outcome)).encode() + b"\n"
        try:
            if self._stream is None:
                self._replace(text)
            else:
                os.write(self._stream, text)
        except OSError as error:
            raise self._fault(explain(error)) from None

    def _fault(self, reason: str) -> Fault:
        return Fault(f"--report {self._given!r}: {reason}")

    def _inherited_stream(self) -> int:
        is_open = self._name.isdecimal() and os.path.exists(f"/proc/self/fd/{self._name}")
        if not (is_open and os.get_inheritable(int(self._name))):
            raise self._fault("it is not open")  # a descriptor that is not inheritable is the runner's own
        if fcntl.fcntl(int(self._name), fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise self._fault("it is not open for writing")
        return int(self._name)

    def _resolve(self, folder: str, start: str) -> str:
        """As realpath does, but through no link in a --chown tree, since an earlier run may have made it."""
        path = "/" if os.path.isabs(folder) else start
        for name in folder.split("/"):
            step = os.path.normpath(os.path.join(path, name))
            if not os.path.islink(step):
                path = step
            elif any(files.is_within(path, tree) for tree in self._trees):
                raise self._fault(f"{step!r} is a symbolic link that the command could change")
            else:
                path = self._resolve(os.readlink(step), path)
        return path

    def _clear(self) -> None:
        """Fail now rather than after the run, and leave no earlier report to be mistaken for this one's."""
        if os.path.isdir(self._given) and not os.path.islink(self._given):
            raise self._fault("it is a folder")
        self._replace(b"")
        folder = self._open_folder()
        _free_name(folder, self._name)
        os.close(folder)

    def _open_folder(self) -> int:
        folder = os.open("/", os.O_PATH)
        for name in filter(None, self._folder.split("/")):
            folder = _enter(folder, name)
        return folder

    def _replace(self, text: bytes) -> None:
        folder = self._open_folder()
        _free_name(folder, self._name)  # first, so that a forged report goes even if the run has filled the disk
        temporary = _unique_name()
        try:
            with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
                file.write(text)
            os.rename(temporary, self._name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            _free_name(folder, temporary)
            os.close(folder)


def _free_name(folder: int, name: str) -> None:
    try:
        os.unlink(name, dir_fd=folder)
    except IsADirectoryError:
        os.rename(name, _unique_name(), src_dir_fd=folder, dst_dir_fd=folder)
    except FileNotFoundError:
        pass


def _unique_name() -> str:
    return f".evalbot-{os.urandom(8).hex()}"


def _is_folder(folder: int, name: str) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode)
    except FileNotFoundError:
        return False


def _enter(folder: int, name: str) -> int:
    """Open a subfolder and close `folder`. If the run removed or replaced the subfolder, create it again."""
    if not _is_folder(folder, name):
        _free_name(folder, name)
        os.mkdir(name, dir_fd=folder)
    inner = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    os.close(folder)
    return inner
