"""Starting the keeper (guest/boot.py), with nothing of the host but one socket. It imports little, to start early."""

from __future__ import annotations

import _signal
import _socket
import marshal
import os
import sys

from evalbot.sandbox.errors import SandboxError
from evalbot.sandbox.handles import Socket, socket_pair
from evalbot.sandbox.settings import LONGEST_LOAD_SECONDS, Settings

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_NEEDED = ["msgpack", "RestrictedPython"]
_BOOT = """\
import marshal, posix, sys
posix.setsid()
from _frozen_importlib_external import spec_from_file_location
from _frozen_importlib import _load
_load(spec_from_file_location("evalbot", sys.argv.pop()))
settings = marshal.load(open(3, "rb", closefd=False))
from evalbot.guest import libraries
readable = libraries.adopt(settings["library_folders"], settings["module_files"])
from evalbot.guest import boot
boot.main(settings, readable)
"""
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",  # a stored definition must see its sets in the same order after a restart
    "PYTHONUTF8": "1",
    "LD_BIND_NOW": "1",  # or each child would look up the same symbols again
    "MIMALLOC_ARENA_RESERVE": "0",  # a free-threaded Python would reserve a gigabyte, which no limit could then bound
    "LC_ALL": "C",
    "TZ": "UTC",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
}


def spawn(settings: Settings) -> tuple[int, Socket]:
    """The keeper's id, which is also that of its process session, and the socket to it."""
    try:
        ours, theirs = socket_pair()
        message = marshal.dumps(settings.for_guest() | _libraries(settings.modules))
        pid = _spawn(theirs)
        del theirs
        ours.settimeout(LONGEST_LOAD_SECONDS)
        ours.sendall(message, _socket.MSG_NOSIGNAL)
        ours.setblocking(False)
        return pid, ours
    except OSError as error:
        raise SandboxError(f"no sandbox can be built: {error}") from error


def _spawn(socket: int) -> int:
    loader_path = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    return os.posix_spawn(
        sys.executable,
        [sys.executable, "-S", "-P", "-c", _BOOT, f"{_PACKAGE}/__init__.py"],
        _ENVIRONMENT | loader_path,
        file_actions=[
            (os.POSIX_SPAWN_DUP2, socket, 3),
            *[(os.POSIX_SPAWN_OPEN, standard, os.devnull, os.O_RDWR, 0) for standard in (0, 1, 2)],
        ],
        setsigmask=(),
        setsigdef=_signal.valid_signals(),
    )


def _libraries(modules: list[str]) -> dict[str, object]:
    """Where the guest finds what is installed. Nothing is imported here."""
    folders = [path for path in sys.path if path.endswith(("/site-packages", "/dist-packages"))]
    names = {name.partition(".")[0] for name in (*_NEEDED, *modules)} - sys.stdlib_module_names
    files = {name: file for name in names if (file := _file_of(name))}
    return {"library_folders": folders, "module_files": {**files, "evalbot": f"{_PACKAGE}/__init__.py"}}


def _file_of(name: str) -> str:
    for finder in sys.meta_path:
        spec = finder.find_spec(name, None)
        if spec is not None:
            return os.path.abspath(spec.origin) if spec.has_location and spec.origin else ""
    if name in _NEEDED:
        raise SandboxError(f"{name} is not installed")
    return ""
