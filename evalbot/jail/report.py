"""The --report file. Its place may be the run's to write in, so whatever is found there afterwards makes way."""

from __future__ import annotations

import json
import os
import stat

from evalbot.jail import files
from evalbot.jail.errors import Fault, explain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.jail.outcome import Outcome

_DESCRIPTOR_FOLDERS = "/dev/fd", "/proc/self/fd"
_STANDARD_NAMES = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}


class Report:
    def __init__(self, given: str, trees: list[str]) -> None:
        self._given = given
        folder, self._name = os.path.split(_STANDARD_NAMES.get(given, given))
        self._folder = os.path.realpath(folder)
        self._stream = None
        try:
            if folder in _DESCRIPTOR_FOLDERS:
                if not (self._name.isdecimal() and os.get_inheritable(int(self._name))):
                    raise self._fault("it is not open")  # or it is one of the jail's own
                self._stream = int(self._name)
            elif self._folder == "/dev":  # no run can plant a link there
                self._stream = os.open(given, os.O_WRONLY | os.O_NOCTTY)
            else:
                self._check(folder, [os.path.realpath(tree) for tree in trees])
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

    def _check(self, folder: str, trees: list[str]) -> None:
        """Fail now rather than after the run, and leave no earlier report to be mistaken for this one's."""
        for step in files.steps_to(os.path.join(os.getcwd(), folder) if folder[:1] != "/" else folder):
            is_lent = any(files.is_within(os.path.realpath(os.path.dirname(step)), tree) for tree in trees)
            if is_lent and os.path.islink(step):
                raise self._fault(f"{step!r} is a symbolic link that the command could change")
        if os.path.isdir(self._given) and not os.path.islink(self._given):
            raise self._fault("it is a folder")
        os.stat(self._folder)
        self._replace(b"")
        os.unlink(self._given)

    def _replace(self, text: bytes) -> None:
        folder = os.open("/", os.O_PATH)
        for name in filter(None, self._folder.split("/")):
            folder = _enter(folder, name)
        _make_way(folder, self._name)  # first, so that a run that fills the disk cannot keep a forgery there
        draft = _unique_name()
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
                file.write(text)
            os.rename(draft, self._name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            _make_way(folder, draft)
            os.close(folder)


def _make_way(folder: int, name: str) -> None:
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
    """Step into a folder that was there before the run, making it again if the run took it away."""
    if not _is_folder(folder, name):
        _make_way(folder, name)
        os.mkdir(name, dir_fd=folder)
    inner = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    os.close(folder)
    return inner
