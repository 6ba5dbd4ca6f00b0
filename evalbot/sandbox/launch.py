"""Starts the keeper (confine/keeper.py), with nothing of the host but one socket. It imports little, to start early."""

from __future__ import annotations

import _signal
import os

from evalbot.sandbox.descriptors import Socket, socket_pair
from evalbot.sandbox.errors import SandboxError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.sandbox.settings import Settings

_BOOT = """\
import posix, sys
posix.setsid()
from _frozen_importlib_external import spec_from_file_location
from _frozen_importlib import _load
_load(spec_from_file_location("evalbot", sys.argv[1].partition("=")[2]))
from evalbot.confine import libraries
view = libraries.adopt(sys.argv[1:])
del sys.argv[1:]
from evalbot.confine import keeper
keeper.main(view)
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
    """The keeper's id, which is also that of its process session, and the socket on which it awaits Start."""
    python = settings.interpreter()
    flags = "-SP" if python.is_ours else "-SPB"  # nothing is written into another installation, not even bytecode
    places = [f"{name}={path}" for name, path in python.places]
    loader_path = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    try:
        ours, theirs = socket_pair()
        pid = os.posix_spawn(
            python.executable,
            [python.executable, flags, "-c", _BOOT, *places, *python.site_folders],
            _ENVIRONMENT | loader_path,
            file_actions=[
                (os.POSIX_SPAWN_DUP2, theirs, 3),
                *[(os.POSIX_SPAWN_OPEN, standard, os.devnull, os.O_RDWR, 0) for standard in (0, 1, 2)],
            ],
            setsigmask=(),
            setsigdef=_signal.valid_signals(),
        )
    except OSError as error:
        raise SandboxError(f"no sandbox can be built: {error}") from error
    return pid, ours
