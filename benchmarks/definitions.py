"""What a large file of definitions costs, and what strangers can make others wait."""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks import peers
from benchmarks.measure import Goals, medians, ms, table
from benchmarks.workloads import HELD_OUT
from evalbot import Sandbox, Settings
from evalbot.definitions import Store, open_file
from evalbot.protocol.messages import Evaluate
from tests.adapters.irc.servers import Ngircd
from tests.daemon import Daemon
from tests.soak.strangers import BEFORE, CHANNELS, FORTY_HANG, Strangers

COUNT = 5000


def definitions(goals: Goals) -> None:
    def ask(scope):
        def call(code):
            assert scope.ask(Evaluate(code)).ok

        return call

    def load(_):
        scope = open_file(box, path)
        assert scope.ask(Evaluate(f"f{COUNT - 1}(1)")).value == str(COUNT)
        scope.release()

    def load_for_chat(_):
        store = Store(box, folder)
        assert store.scope(("full",)).ask(Evaluate("f0(1)")).value == "1"
        store.close()

    with Sandbox() as box, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        store = Store(box, folder)
        full, empty = store.scope(("full",)), store.scope(("empty",))
        seconds = []
        for n in range(COUNT):
            started = time.perf_counter()
            assert full.define(f"def f{n}(x):\n    return x + {n}", author="someone").ok
            seconds.append(time.perf_counter() - started)
        (path,) = folder.rglob("*.py")
        replies = medians({"full": ask(full), "empty": ask(empty)}, HELD_OUT, 20)
        loads = medians(
            {
                "chat": load_for_chat,
                "file": load,
                "pyeval": lambda _: peers.pyeval("f1(1)", "-l", path),
                "python": lambda _: peers.output_of(sys.executable, path),
            },
            [None],
            7,
        )
    table(
        ["definitions", "time"],
        [
            ["a reply with none", ms(replies["empty"])],
            [f"a reply with {COUNT:,}", ms(replies["full"])],
            ["one more, on disk, after 50", ms(sorted(seconds[:100])[50])],
            [f"one more, on disk, after {COUNT - 50:,}", ms(sorted(seconds[-100:])[50])],
            [f"loading {COUNT:,} for a channel", ms(loads["chat"])],
            [f"cold `pyeval -l` with {COUNT:,}", ms(loads["pyeval"])],
            ["`python FILE`", ms(loads["python"])],
        ],
    )
    goals.at_most(f"a reply with {COUNT:,} definitions: its time with none", replies["full"] / replies["empty"], 1.5)
    slowest = max(loads["chat"], loads["file"], loads["pyeval"])
    goals.at_most("loading them", slowest * 1000, round(3000 * loads["python"] + 100), " ms")


def strangers(goals: Goals) -> None:
    """On IRC, with the default limits."""
    with Ngircd() as server, Daemon(server.network(channels=CHANNELS), sandbox=BEFORE) as daemon:
        daemon.wait_for(f"joined {CHANNELS[-1]}")
        waits = Strangers(daemon, server.port, Settings().time_limit).run()
    table(["the longest wait of", "time"], [[name, ms(seconds)] for name, seconds in waits.items()])
    for name, seconds in waits.items():
        goals.at_most(name, seconds * 1000, 5000 if name == FORTY_HANG else 250, " ms")
