"""A busy or paused host loses no work, and no code is blamed for it."""

import asyncio
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from evalbot import AsyncSandbox, Sandbox, Stop
from evalbot.sandbox import state
from tests.sandbox.processes import base_pid, family
from tests.support import wait_until


async def test_cancelled_calls_that_have_not_started_do_nothing(monkeypatch):
    async with AsyncSandbox(time_limit=600) as box, box.session() as repl:
        await repl.evaluate("x = 42")
        keeper, taken = box.sync._supervisor.base().origin.session, []
        take = box.sync._supervisor.take
        monkeypatch.setattr(box.sync._supervisor, "take", lambda *a, **k: taken.append(1) or take(*a, **k))
        stop = Stop()
        running = [asyncio.create_task(box.evaluate("time.sleep(600)", stop=stop)) for _ in range(16)]
        await asyncio.to_thread(wait_until, lambda: len(taken) == 16)
        waiting = asyncio.gather(*(box.evaluate("time.sleep(600)") for _ in range(400)), return_exceptions=True)
        await asyncio.to_thread(wait_until, lambda: box.stats().waiting == 400)
        waiting.cancel()
        await asyncio.to_thread(wait_until, lambda: box.stats()[:2] == (16, 0))
        stop.set()
        await asyncio.gather(*running, waiting, return_exceptions=True)
        assert len(taken) == 16
        assert (await repl.evaluate("x")).data == 42
        assert box.sync._supervisor.base().origin.session == keeper


def test_a_base_state_that_falls_behind_is_waited_for(monkeypatch):
    """More orders wait than its socket holds."""
    monkeypatch.setattr("evalbot.sandbox.base_state.BaseState._wake", lambda self: None)
    with Sandbox(max_running=400, time_limit=60) as box, box.session() as repl, ThreadPoolExecutor(400) as threads:
        repl.evaluate("x = 42")
        base = box._supervisor.base()
        base.process.socket.setsockopt(1, 7, 1)  # the smallest SO_SNDBUF
        os.kill(pid := base_pid(box), signal.SIGSTOP)
        results = threads.map(box.evaluate, map(str, range(60)))
        wait_until(lambda: box.stats().running > 50)
        os.kill(pid, signal.SIGCONT)
        assert [each.data for each in results] == list(range(60))
        assert repl.evaluate("x").data == 42 and box._supervisor.base() is base


def test_a_base_state_stopped_from_outside_is_woken():
    with Sandbox(warm=False) as box:
        os.kill(base_pid(box), signal.SIGSTOP)
        assert box.evaluate("6 * 7").data == 42


def test_a_state_that_gets_no_processor_is_not_blamed(monkeypatch):
    """Stopped, it stands for one that is starved, for ten times as long as a hostile one would get."""
    monkeypatch.setattr(state, "_ANSWER_SECONDS", 0.2)
    with Sandbox(warm=False) as box, box.session() as repl:
        repl.evaluate("x = 42")
        parked, until = repl._processes.live, time.monotonic() + 2
        thaw, wake = parked.process.thaw, parked._wake
        parked.process.thaw = lambda: None
        parked._wake = lambda: time.monotonic() > until and wake()
        parked.probed_fork().kill()
        parked.process.thaw = thaw
        assert repl.evaluate("x").data == 42


PAUSED = """if True:
    import evalbot, sys, threading
    from evalbot.sandbox import state
    state._ANSWER_SECONDS = 0.5
    done = threading.Event()
    threading.Thread(target=lambda: (sys.stdin.read(), done.set())).start()
    with evalbot.Sandbox(time_limit=0.9) as box, box.session() as repl:
        repl.evaluate("x = 42")
        print("ready", flush=True)
        seen = set()
        while not done.is_set():
            for result in repl.evaluate("x"), box.evaluate("sum(range(50_000)) and 42"):
                seen.add(result.error or result.data)
    print(seen)
"""


@pytest.mark.parametrize("stopped", ["the supervisor", "every process"])
def test_a_pause_of_the_host_blames_no_code(stopped):
    def send(number):
        for pid in family(child.pid) if stopped == "every process" else [child.pid]:
            try:
                os.kill(pid, number)
            except ProcessLookupError:
                pass

    chance = random.Random(0)
    with subprocess.Popen([sys.executable, "-c", PAUSED], stdin=-1, stdout=-1, text=True) as child:
        assert child.stdout.readline() == "ready\n"
        for _ in range(10):
            time.sleep(chance.uniform(0.05, 0.1))
            send(signal.SIGSTOP)
            time.sleep(1.1)
            send(signal.SIGCONT)
        assert child.communicate()[0] == "{42}\n"


def test_async_calls_work_after_a_fork():
    program = """if True:
        import asyncio, evalbot, os
        box = evalbot.AsyncSandbox()
        repl = box.session()
        async def use():
            return (await box.evaluate("6 * 7")).value, (await repl.evaluate("x = 1")).status, box.stats().running
        asyncio.run(use())
        if child := os.fork():
            os.waitpid(child, 0)
        print(*asyncio.run(use()), flush=True)
        asyncio.run(box.close())
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert done.stdout == "42 crashed 0\n42 ok 0\n", done.stderr
