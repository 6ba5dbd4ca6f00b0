"""No acknowledged entry is lost to SIGKILL, a full disk or other writers."""

import os
import random
import runpy
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from evalbot.protocol.messages import Evaluate
from tests.definitions.helpers import KEY, undefined
from tests.support import need

OPEN = f"""
import os, sys
from evalbot import Sandbox
from evalbot.definitions import Store
from evalbot.protocol.messages import Evaluate
scope = Store(Sandbox(), sys.argv[1]).scope({KEY!r})
"""
APPEND = f"""{OPEN}
for count in range(int(sys.argv[3])):
    item = f"{{sys.argv[2]}}-{{count}}"
    outcome = scope.define(f"log.append({{item!r}})")
    assert outcome.ok, outcome.result
    print(item, flush=True)
"""
FILL = """
assert scope.define("log = [1]").ok
path = scope.medium.path
before = open(path, "rb").read()
fill()
print(scope.define(f"log.append({'x' * 20_000!r})").result.error)
assert open(path, "rb").read() == before
assert scope.ask(Evaluate("log")).value == "[1]"
free()
assert scope.define("log.append(2)").entry.number == 2
scope.release()
print(scope.ask(Evaluate("log")).value)
"""


def writer(bot, name, count):
    command = [sys.executable, "-c", APPEND, bot.folder, name, str(count)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def logged(bot):
    return bot.scope.ask(Evaluate("log", wants_data=True)).data


def test_an_entry_and_its_files_name_are_synced_before_the_answer(bot, monkeypatch):
    synced, fsync = [], os.fsync

    def record(descriptor):
        synced.append((os.readlink(f"/proc/self/fd/{descriptor}"), b"# evalbot: end" in bot.path.read_bytes()))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record)
    bot.let("a = 1")
    assert synced == [(str(bot.path), True), (str(bot.folder), True)]


def test_a_failed_sync_keeps_nothing(bot, monkeypatch):
    def fail(descriptor):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail)
    assert bot.scope.define("a = 1").result.error == "cannot write the definitions: Input/output error"
    assert (bot.ask("a"), bot.path.exists()) == (undefined("a"), False)


def test_writers_at_once(bot):
    bot.let("log = []")
    processes = [writer(bot, name, 15) for name in "abc"]
    first = [process.stdout.readline().strip() for process in processes]
    ours = [f"t-{count}" for count in range(15)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda item: bot.let(f"log.append({item!r})"), ours))
    theirs = [item for process in processes for item in process.communicate()[0].split()]
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert len(log := logged(bot)) == 60
    assert set(log) >= {*first, *ours, *theirs}
    assert runpy.run_path(str(bot.path))["log"] == log
    assert bot.let("done = 1").entry.number == 62


def test_writers_race_to_make_the_file(bot):
    with ThreadPoolExecutor(8) as threads:
        numbers = list(threads.map(lambda n: bot.let(f"x{n} = {n}").entry.number, range(8)))
    assert sorted(numbers) == list(range(1, 9))
    assert bot.path.read_text().count("format 1") == 1


def test_sigkill_at_any_moment(bot):
    bot.let("log = []")
    rng, acknowledged = random.Random(1), set()
    for name in "abcde":
        with writer(bot, name, 10_000) as process:
            acknowledged.add(process.stdout.readline().strip())
            time.sleep(rng.random() / 20)
            process.kill()
            acknowledged.update(process.stdout.read().split())
        assert set(logged(bot)) >= acknowledged
    bot.let("done = 1")


def test_a_file_size_limit_loses_nothing(tmp_path):
    script = f"""{OPEN}
from resource import *
fill = lambda: setrlimit(RLIMIT_FSIZE, (10_000, getrlimit(RLIMIT_FSIZE)[1]))
free = lambda: setrlimit(RLIMIT_FSIZE, (getrlimit(RLIMIT_FSIZE)[1],) * 2)
{FILL}"""
    done = subprocess.run([sys.executable, "-B", "-c", script, tmp_path], capture_output=True, text=True)
    assert done.stdout == "cannot write the definitions: File too large\n[1, 2]\n", done.stderr


def test_a_full_disk_loses_nothing(tmp_path):
    private = [need("unshare", "mount"), "--mount", *(["--map-root-user"] if os.getuid() else [])]
    mounted = [*private, "sh", "-c", 'mount -t tmpfs -o size=256k none "$0" && exec "$@"', tmp_path]
    if subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("this host allows no private mount")
    script = f"""{OPEN}
ballast = open(sys.argv[1] + "/ballast", "wb", buffering=0)
fill = lambda: ballast.write(bytes(2**20))
free = lambda: ballast.truncate(0)
{FILL}"""
    done = subprocess.run([*mounted, sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.stdout == "cannot write the definitions: No space left on device\n[1, 2]\n", done.stderr
