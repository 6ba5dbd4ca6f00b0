"""The uid and gid of a run. Each run has its own, so none can touch another's processes or files."""

from __future__ import annotations

import os
import pwd
import sys

from evalbot.confine.privileges import NOBODY
from evalbot.runner.locks import Locks
from evalbot.runner.run import Fault

# The part of the subordinate range that runs use. Rootless containers own files under the low ids and the last few.
_POOL = slice(-4096, -96)
_SMALL_RANGE = 256
# For a root without subordinate ids: ranges that distributions leave unassigned. The second fits in a container.
_SPARE_RANGES = range(0x7000_0000, 0x7001_0000), range(60_928, 61_184)


class Ids:
    """The ids that this user's runs draw from."""

    def __init__(self) -> None:
        self.uids, self.gids = _pool("uid"), _pool("gid")
        self.uid = self.gid = -1

    def lock_one(self, locks: Locks) -> None:
        # A random start makes it unlikely that a run owns files which an earlier one left in a public folder.
        start = int.from_bytes(os.urandom(4))
        count = min(len(self.uids), len(self.gids))
        for step in range(count):
            index = (start + step) % count
            self.uid, self.gid = self.uids[index], self.gids[index]
            if locks.acquire(f"uid/{self.uid}"):
                return
        raise Fault(f"all {count} subordinate ids are in use by other runs")

    def map_for_chown(self, pid: int) -> None:
        """In the user namespace of `pid`, map the caller to root and the pool's ids to themselves."""
        stderr_read, stderr = os.pipe()
        with open(stderr_read, errors="replace") as pipe:
            try:
                children = [
                    _spawn_idmap("newuidmap", [pid, 0, os.getuid(), 1], self.uids, stderr),
                    _spawn_idmap("newgidmap", [pid, 0, os.getgid(), 1], self.gids, stderr),
                ]
            finally:
                os.close(stderr)
            message = " ".join(pipe.read().split())
        statuses = [os.waitpid(child, 0)[1] for child in children]
        if any(statuses):
            raise Fault(f"the subordinate ids cannot be used: {message}")

    def map_for_command(self, pid: int) -> None:
        """In the user namespace of `pid`, map the run's id to `nobody`, and nothing else."""
        for kind, number in ("uid", self.uid), ("gid", self.gid):
            with open(f"/proc/{pid}/{kind}_map", "wb", buffering=0) as file:
                file.write(f"{NOBODY} {number} 1".encode())


def problem() -> str | None:
    """Why this user cannot use the jail and how to mend it, found by trying. None if it works."""
    import subprocess

    trial = "import sys; from evalbot.cli.jail import main; sys.exit(main(['true']))"
    run = subprocess.run([sys.executable, "-P", "-c", trial], input="", capture_output=True, text=True)
    if run.returncode == 0:
        return None
    return run.stderr.strip().removeprefix("evalbot jail: ") or f"a trial run exited with status {run.returncode}"


def _spawn_idmap(name: str, own: list[int], pool: range, stderr: int) -> int:
    arguments = [name, *map(str, [*own, pool.start, pool.start, len(pool)])]
    try:
        return os.posix_spawnp(name, arguments, {}, file_actions=[(os.POSIX_SPAWN_DUP2, stderr, 2)])
    except FileNotFoundError:
        raise Fault(f"{name} is missing. Install it: sudo apt install uidmap") from None


def _pool(kind: str) -> range:
    ids = _subordinate(kind) or (os.geteuid() == 0 and _spare(kind))
    if not ids:
        raise Fault(
            f"{_user()} has no subordinate ids in /etc/sub{kind}. To get them, choose a range that nobody has there:"
            " sudo apt install uidmap &&"
            f" sudo usermod --add-subuids 1000000-1065535 --add-subgids 1000000-1065535 {_user()}"
        )
    return ids[_POOL] if len(ids) > _SMALL_RANGE else ids


def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def _subordinate(kind: str) -> range:
    """The user's longest range in /etc/subuid or /etc/subgid."""
    names = _user(), str(os.getuid())
    try:
        with open(f"/etc/sub{kind}", errors="replace") as file:
            rows = [line.strip().split(":") for line in file]
    except FileNotFoundError:
        rows = []
    own = [row[1:] for row in rows if len(row) == 3 and row[0] in names and all(map(str.isdecimal, row[1:]))]
    return max((range(int(start), int(start) + int(count)) for start, count in own), key=len, default=range(0))


def _spare(kind: str) -> range:
    with open(f"/proc/self/{kind}_map") as file:
        existing = [range(int(start), int(start) + int(count)) for start, _, count in map(str.split, file)]
    usable = (spare for spare in _SPARE_RANGES if any(spare[0] in ids and spare[-1] in ids for ids in existing))
    return next(usable, range(0))
