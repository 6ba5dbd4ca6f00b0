"""Run a command as an ordinary user, changing no account on the machine.

Under root, the user exists only in a private mount namespace, in which the interpreter, the virtual environment and the
checkout can be reached at their usual paths. Under anyone else, the user is whoever runs the tests.
"""

import os
import sys
import tempfile
from pathlib import Path

from evalbot.confine import namespaces

IS_ROOT = os.getuid() == 0
UID, GID = (54321, 54321) if IS_ROOT else (os.getuid(), os.getgid())
SECOND_GROUP = 54322
SUBORDINATE_IDS = range(700_000_000, 700_065_536)


def as_ordinary_user(*command, subordinate_ids=False):
    """The arguments for subprocess. The command keeps the process id, environment and descriptors that it is given."""
    words = [str(word) for word in command]
    return [sys.executable, "-P", __file__, str(int(subordinate_ids)), *words] if IS_ROOT else words


def _open_the_way(paths):
    """Replace each folder that bars the way to `paths` with one that holds only them."""
    places = {path: os.open(path, os.O_PATH) for path in sorted(paths)}
    for path, place in places.items():
        for folder in reversed(path.parents):
            if folder.exists() and not folder.stat().st_mode & 0o001:
                namespaces.mount("tmpfs", str(folder), "tmpfs", options="mode=755")
        if not path.exists():
            namespaces.bind(place, str(path))


def _replace(path, text):
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(text)
        file.flush()
        os.chmod(file.name, 0o644)
        namespaces.bind(file.fileno(), path)


def _become_and_run(subordinate_ids, command):
    namespaces.unshare(namespaces.MOUNT)
    namespaces.make_mounts_private()
    umask = os.umask(0o022)
    _replace("/etc/passwd", f"ordinary:x:{UID}:{GID}::/nonexistent:/bin/sh\n" + Path("/etc/passwd").read_text())
    for path in "/etc/subuid", "/etc/subgid":
        _replace(path, f"ordinary:{SUBORDINATE_IDS.start}:{len(SUBORDINATE_IDS)}\n" if subordinate_ids else "")
    needed = [Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parent.parent]
    _open_the_way({*needed, *(path.resolve() for path in needed)})
    os.umask(umask)
    os.setgroups([SECOND_GROUP])
    os.setresgid(GID, GID, GID)
    os.setresuid(UID, UID, UID)
    os.execvp(command[0], command)


if __name__ == "__main__":
    _become_and_run(sys.argv[1] == "1", sys.argv[2:])
