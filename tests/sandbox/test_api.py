import asyncio
import gc
import json
import os
import signal
import subprocess
import sys
import threading
import typing
from concurrent.futures import ThreadPoolExecutor

import pytest

import evalbot
from evalbot import AsyncSandbox, Sandbox, SandboxError, Stop
from evalbot.sandbox.settings import POLICIES
from tests.sandbox.processes import base_pid, in_session, processes_of
from tests.support import ROOT, wait_until


@pytest.mark.parametrize(
    ("code", "output", "value"),
    [
        ("1*100+1", "", "101"),
        ("x = 2; x * 3", "", "6"),
        ("None", "", "None"),
        ("print(1)", "1\n", None),
        ("x = 1", "", None),
        ("print('a'); 2", "a\n", "2"),
        ("", "", None),
    ],
)
def test_output_and_value(box, code, output, value):
    result = box.evaluate(code)
    assert (result.status, result.output, result.value) == ("ok", output, value)


def test_the_function():
    assert evalbot.evaluate("x + 1", {"x": 1}).data == 2
    assert evalbot.evaluate("while True: pass", time_limit=0.1).status == "timeout"


def test_json_is_strict(box):
    code = "[float('nan'), 10**5000, b'a', {(1,): {2}}, '\\ud800', 1j, datetime.date(2020, 1, 2)]"
    data = json.loads(json.dumps(box.evaluate(code).to_json(), allow_nan=False, ensure_ascii=False).encode())["data"]
    assert data == ["nan", hex(10**5000), "YQ==", [[[1], [2]]], "\\ud800", "1j", "2020-01-02"]


@pytest.mark.parametrize(
    "settings",
    [
        {"time_limit": 0},
        {"time_limit": float("nan")},
        {"memory_limit_mb": "9"},
        {"policy": "none"},
        {"modules": "numpy"},
        {"modules": ["no_such_module"]},
        {"host": {"f": 1}},
        {"host": {"f": asyncio.sleep}},
        {"prelude": "1 / 0"},
    ],
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))}|no_such_module"):
        Sandbox(**settings)


def test_a_module_outside_the_library_folders_is_granted_alone(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("answer = 42")
    (tmp_path / "token").write_text("secret")
    monkeypatch.syspath_prepend(tmp_path)
    with Sandbox(modules=["mine"], policy="kernel-only", warm=False) as box:
        assert box.evaluate("import mine; mine.answer").data == 42
        assert box.evaluate(f"open({str(tmp_path / 'token')!r})").status == "error"


def test_each_thread_gets_its_own_answer(box):
    with ThreadPoolExecutor(24) as threads:
        results = threads.map(lambda n: box.evaluate(f"print({n}); {n} * 2"), range(300))
        assert [(each.output, each.data) for each in results] == [(f"{n}\n", n * 2) for n in range(300)]


async def test_each_task_gets_its_own_answer():
    async with AsyncSandbox(max_states=8) as box:  # so that some wait for a thread
        results = await asyncio.gather(*(box.evaluate(f"{n} * 2") for n in range(200)))
    assert [each.data for each in results] == [n * 2 for n in range(200)]


async def test_cancelling_stops_the_evaluation():
    async with AsyncSandbox(time_limit=600) as box:
        task = asyncio.create_task(box.evaluate("while True: pass"))
        await asyncio.to_thread(wait_until, lambda: box.stats().running)
        task.cancel()
        await asyncio.to_thread(wait_until, lambda: not box.stats().running)


def test_callers_wait_their_turn_and_can_be_stopped_meanwhile():
    with Sandbox(max_running=1, time_limit=600) as box, ThreadPoolExecutor() as threads:
        first, second = Stop(), Stop()
        running = threads.submit(box.evaluate, "while True: pass", stop=first)
        wait_until(lambda: box.stats().running)
        stopped, patient = threads.submit(box.evaluate, "1", stop=second), threads.submit(box.evaluate, "2")
        wait_until(lambda: box.stats()[:2] == (1, 2))
        second.set()
        assert stopped.result().error == "KeyboardInterrupt: stopped"
        assert not patient.done()
        first.set()
        assert (running.result().status, patient.result().value) == ("error", "2")
        assert box.stats()[:2] == (0, 0)


def test_ctrl_c_while_waiting_loses_no_turn():
    def interrupt():
        wait_until(lambda: box.stats().waiting)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with Sandbox(max_running=1, time_limit=600) as box, ThreadPoolExecutor() as threads:
        running = threads.submit(box.evaluate, "time.sleep(600)", stop=(stop := Stop()))
        wait_until(lambda: box.stats().running)
        threading.Timer(0.2, interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            box.evaluate("1")
        stop.set()
        running.result()
        assert box.stats()[:2] == (0, 0)


@pytest.mark.parametrize("victim", ["keeper", "base", "spares"])
def test_it_rebuilds_what_was_killed(victim):
    with Sandbox() as box:
        wait_until(lambda: len(box._supervisor.base().spares) == 2)
        keeper, base = box._supervisor.base().origin.session, base_pid(box)
        victims = {"keeper": {keeper}, "base": {base}, "spares": set(processes_of(box)) - {keeper, base}}[victim]
        for pid in victims:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: set(in_session(keeper)) <= ({keeper, base} if victim == "spares" else set()))
        assert [box.evaluate("6 * 7").value for _ in range(4)] == ["42"] * 4


def test_a_child_stopped_from_outside_still_answers():
    with Sandbox() as box:
        wait_until(lambda: len(box._supervisor.base().spares) == 2)
        for spare in box._supervisor.base().spares.copy():
            spare.freeze()
        assert box.evaluate("6 * 7").value == "42"


def test_closing_leaves_nothing():
    gc.collect()
    descriptors, threads = set(os.listdir("/proc/self/fd")), set(threading.enumerate())
    with Sandbox() as box:
        session = box._supervisor.base().origin.session
        with box.session() as repl:
            repl.evaluate("x = 1")
        box.evaluate("1")
    assert not in_session(session)
    wait_until(lambda: set(threading.enumerate()) <= threads)
    assert len(os.listdir("/proc/self/fd")) <= len(descriptors)
    with pytest.raises(SandboxError, match="closed"):
        box.evaluate("1")


def test_a_sandbox_that_is_dropped_goes_away():
    box = Sandbox()
    session = box._supervisor.base().origin.session
    del box
    wait_until(lambda: not in_session(session))


def test_an_application_may_fork():
    program = """if True:
        import evalbot, os
        with evalbot.Sandbox() as box, box.session() as repl:
            repl.evaluate("x = 1")
            if child := os.fork():
                os.waitpid(child, 0)
            print(box.evaluate("6 * 7").value, repl.evaluate("x").status, flush=True)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "42 crashed\n42 ok\n", done.stderr


def test_running_out_of_descriptors_is_an_error_that_passes():
    program = """if True:
        import evalbot, os, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with evalbot.Sandbox() as box, box.session() as repl:
            repl.evaluate("x = 1")
            for free in range(8):
                held = []
                try:
                    while True: held.append(os.dup(0))
                except OSError:
                    for _ in range(free): os.close(held.pop())
                for evaluate in [box.evaluate, repl.evaluate] * 3:
                    try: assert evaluate("2").value == "2"
                    except evalbot.SandboxError: print("refused")
                for each in held: os.close(each)
            print(box.evaluate("6 * 7").value, repl.evaluate("x").value)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.endswith("refused\n42 1\n"), done.stderr


def test_status_and_policy_are_literal_types(tmp_path):
    assert typing.get_args(evalbot.Policy) == POLICIES
    pytest.importorskip("mypy")
    (program := tmp_path / "app.py").write_text(
        "import evalbot\nbox = evalbot.Sandbox(policy='strcit')\nif box.evaluate('1').status == 'timout': pass\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", tmp_path / "cache", program]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert "app.py:2: error" in said and "app.py:3: error: Non-overlapping" in said
