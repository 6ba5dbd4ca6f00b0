"""Steady load, faults under load, steady load again, strangers, SIGKILL, and overload. A broken promise raises."""

import asyncio
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from evalbot.confine import namespaces
from tests.adapters.irc.servers import Ngircd
from tests.adapters.web.client import Client
from tests.daemon import Daemon
from tests.sandbox.processes import family, pss_mb, stat_of
from tests.soak import strangers
from tests.soak.faults import Faults
from tests.soak.overload import overload
from tests.soak.users import User
from tests.support import free_port, wait_until

USERS = 10
CHANNELS = [f"#c{number}" for number in range(50)]
TIME_LIMIT = 2  # enough for any honest request on a busy machine
SANDBOX = {
    "time_limit": TIME_LIMIT,
    "memory_limit_mb": 64,
    "max_running": 16,
    "state_memory_mb": 256,
    "modules": ["ctypes"],
}
# What may differ between two quiet moments: definitions are added, and a state's spare child may be missing, or may
# have touched more or fewer pages while it waited. A process takes up to six descriptors, and up to 32 unused scratch
# folders are kept, with three each.
SLACK = {
    "daemon MB": 15,
    "sandbox MB": 2.5 * len(CHANNELS),
    "descriptors": 8 * 6 + 32 * 3,
    "processes": 8,
    "temporary files": 0,
}


def mount_small_disk(folder):
    """In a mount namespace of this process's own."""
    uid, gid = os.getuid(), os.getgid()
    namespaces.unshare(namespaces.MOUNT | (namespaces.USER if uid else 0))
    if uid:
        namespaces.map_own_ids(uid, gid, inside=uid)
    namespaces.make_mounts_private()
    folder.mkdir()
    namespaces.mount("tmpfs", str(folder), "tmpfs", options="size=8m")


def holdings(daemon, users, temporary):
    for user in users:
        user.check_definitions()
        for channel in user.channels:
            user.ask(channel, "> 1")
    time.sleep(1)
    pid = daemon.process.pid
    _, keeper, *_ = everyone = family(pid)
    memory = round(int(stat_of(pid)[21]) * os.sysconf("SC_PAGE_SIZE") / 2**20), round(pss_mb(keeper))
    counts = len(os.listdir(f"/proc/{pid}/fd")), len(everyone), len(os.listdir(temporary))
    return dict(zip(SLACK, memory + counts, strict=True))


def load(name, users, requests, faults=None):
    started, before = time.monotonic(), sum(user.tally.total() for user in users)
    with ThreadPoolExecutor(USERS) as threads:
        work = [threads.submit(user.work, requests // USERS, faults) for user in users]
        if faults:
            faults.inject(lambda: all(each.done() for each in work))
            for each in work:
                each.result()
            # A user who had finished before the server went has yet to notice.
            assert all(threads.map(User.reconnected, users))
        for each in work:
            each.result()
    made = sum(user.tally.total() for user in users) - before
    print(f"{name}: {made:,} requests in {time.monotonic() - started:.0f} s", flush=True)


def soak(evaluations, folder):
    disk, temporary = folder / "disk", folder / "temporary"
    mount_small_disk(disk)
    temporary.mkdir()
    sections = {
        "definitions": str(disk),
        "sandbox": SANDBOX | strangers.BEFORE,
        "definition_limits": {"load_seconds": 6 * TIME_LIMIT},
    }
    with (
        Ngircd() as server,
        Daemon(
            server.network(channels=[*strangers.CHANNELS, *CHANNELS]),
            environment={"TMPDIR": str(temporary)},
            **sections,
        ) as daemon,
    ):
        users = [User(number, server.port, CHANNELS[number::USERS]) for number in range(USERS)]
        faults = Faults(daemon, server, disk)
        load("warming up", users, evaluations // 20)
        print("holding", first := holdings(daemon, users, temporary))
        for name, share, injected in ("steady", 9, None), ("with faults", 7, faults), ("recovered", 3, None):
            load(name, users, evaluations * share // 20, injected)
            print("holding", now := holdings(daemon, users, temporary))
            assert all(now[what] <= first[what] + SLACK[what] for what in SLACK), (first, now)

        waits = strangers.Strangers(daemon, server.port, TIME_LIMIT).run()
        print("waits:", {name: f"{seconds * 1000:.0f} ms" for name, seconds in waits.items()})
        # These only show that nobody waited for a stranger's code. The benchmarks have the figures.
        assert waits.pop(strangers.FORTY_HANG) < 40 * TIME_LIMIT / 4
        assert max(waits.values()) < TIME_LIMIT

        daemon.process.kill()
        daemon.process.wait()
        daemon.start()
        daemon.wait_for(f"joined {CHANNELS[-1]}")
        holdings(daemon, users, temporary)
        assert daemon.stop() == 0
    print("faults:", dict(faults.tally))
    print("replies:", dict(sum((user.tally for user in users), Counter())))
    print("Every acknowledged definition was there after SIGKILL and a restart.")

    with Daemon(sandbox=SANDBOX, web={"port": (port := free_port()), "requests_per_minute": 0}) as daemon:
        wait_until(Client(port).is_up, 90)
        asyncio.run(overload(port, SANDBOX, family(daemon.process.pid)[1], seconds=min(20, 3 + evaluations / 5000)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        try:
            soak(int(sys.argv[1]) if sys.argv[1:] else 100_000, Path(name))
        finally:
            namespaces.unmount(f"{name}/disk")
