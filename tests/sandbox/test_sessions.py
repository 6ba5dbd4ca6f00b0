import asyncio
import os
import signal
import threading
import time

import pytest

from evalbot import AsyncSandbox, Sandbox, SandboxBusy, SandboxError, StateLost, Stop
from evalbot.protocol.messages import Evaluate
from tests.sandbox.processes import processes_in, processes_of, stat_of
from tests.support import wait_until


@pytest.fixture(scope="module")
def jail():
    with Sandbox(policy="kernel-only", time_limit=1, memory_limit_mb=64) as box:
        yield box


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sum(range(10**12))", "timeout"),
        ("bytes(10**10)", "memory"),
        ("held = bytes(60 << 20)", "memory"),  # it fits, but would leave too little for the next line
        ("print('x' * 10**5)", "output_limit"),
        ("import ctypes; ctypes.string_at(0)", "crashed"),
        ("import os; os.dup2 = None", "crashed"),
    ],
)
def test_a_limit_returns_to_just_before_the_line(jail, ending, status):
    with jail.session() as repl:
        repl.evaluate("g = (n for n in range(9)); seen = [next(g)]")
        assert repl.evaluate(f"seen.append(next(g)); {ending}").status == status
        assert repl.evaluate("seen, next(g)").data == ([0], 1)


def test_an_exception_keeps_its_effects(box):
    with box.session() as repl:
        assert repl.evaluate("x = 1; 1 / 0").status == "error"
        assert repl.evaluate("x + 1").data == 2
        assert repl.evaluate("_ * 5").data == 10


def test_any_builtin_may_be_rebound(box):
    with box.session() as repl:
        assert repl.evaluate("globals().update(dict.fromkeys(['len', 'sum', 'print', 'list', 'repr'], 3))").ok
        assert repl.evaluate("len + sum").data == 6


def test_sessions_are_apart(box):
    with box.session() as one, box.session() as other:
        one.evaluate("x = 1")
        assert "NameError" in other.evaluate("x").error
        assert "NameError" in box.evaluate("x").error


def test_unfinished_input(box):
    with box.session() as repl:
        result = repl.evaluate("class Foo:\n    def test(self):")
        assert (result.status, result.indent, result.block) == ("incomplete", 2, "def")


def test_input_pauses_the_clock_and_gives_up_its_turn(jail):
    def ask(prompt):
        events.append((prompt, jail.stats().running))
        time.sleep(1.2)
        return "Ada"

    events = []
    with jail.session(on_input=ask, on_output=events.append) as repl:
        assert repl.evaluate("print('hello', end=''); input('name? ')").data == "Ada"
    assert events == ["hello", ("name? ", 0)]


async def test_async_input_and_stopping_it():
    async def ask(prompt):
        asked.set()
        return await answers.get()

    asked, answers = asyncio.Event(), asyncio.Queue()
    async with AsyncSandbox() as box, box.session(on_input=ask) as repl:
        answers.put_nowait("7")
        assert (await repl.evaluate("x = int(input())")).ok
        asked.clear()
        line = asyncio.create_task(repl.evaluate("x = 0; input()", stop=(stop := Stop())))
        await asked.wait()
        stop.set()
        assert (await line).error == "KeyboardInterrupt: stopped; this line was undone"
        assert (await repl.evaluate("x")).data == 7


def test_an_undone_line_says_that_its_host_calls_have_happened():
    calls = []
    with Sandbox(host={"pay": calls.append}) as box, box.session() as repl:
        result = repl.run("pay(1); bytes(10**10)")
        assert result.error.endswith("; this line was undone, but any host call that it made has happened")
        assert (result.undone, calls) == (True, [1])
        assert repl.run("1/0").error == "ZeroDivisionError: division by zero"


def test_a_result_is_true_only_if_it_is_ok(box):
    assert [bool(box.evaluate(code)) for code in ("0", "None", "1/0", "1 +")] == [True, True, False, False]


def test_closing_stops_the_running_line(box):
    repl = box.session(on_output=lambda text: threading.Thread(target=repl.close).start())
    assert repl.evaluate("print(); time.sleep(60)").error.startswith("KeyboardInterrupt: stopped")
    with pytest.raises(SandboxError, match="closed"):
        repl.evaluate("1")


def test_a_parked_state_is_frozen(jail):
    with jail.session() as repl:
        repl.evaluate("x = 1")
        for process in processes_in(repl):
            wait_until(lambda process=process: stat_of(process.pid)[0] == "T")


def test_a_lost_session_says_so_once(box):
    with box.session() as repl:
        repl.evaluate("x = 1")
        for process in processes_in(repl):
            os.kill(process.pid, signal.SIGKILL)
            wait_until(process.has_ended)
        assert "lost" in repl.evaluate("x").error
        assert "NameError" in repl.evaluate("x").error


def test_a_fork_that_the_host_refuses_loses_nothing(jail):
    """The state is made to meet EAGAIN at its second fork, as under a limit on processes."""
    code = """if True:
        import os
        def fork(real=os.fork, tries=[]):
            tries.append(1)
            if len(tries) == 2:
                raise BlockingIOError
            return real()
        from evalbot.confine import fork_loop as loop
        loop.fork_on_order = lambda socket, _, real=loop.fork_on_order: real(socket, fork)
    """
    _, state = jail.advance(Evaluate(code))
    with pytest.raises(SandboxBusy):
        state.add_spare()
    state.add_spare()
    state.close()


def test_a_long_session_holds_two_processes():
    with Sandbox() as box, box.session() as repl:
        repl.evaluate("n = 0")
        for _ in range(300):
            repl.evaluate("n += 1")
        assert repl.evaluate("n").data == 300
        wait_until(lambda: len(processes_of(box)) == 6)  # with the keeper, the base state and its two spares


def test_states_are_bounded_and_those_that_can_be_rebuilt_make_room():
    with Sandbox(max_states=2, state_memory_mb=50) as box:
        _, evictable = box.advance(Evaluate("1"), evictable=True)
        first, second, third = box.session(), box.session(), box.session()
        assert first.evaluate("x = 1").ok and second.evaluate("x = 2").ok
        with pytest.raises(StateLost):
            box.send(Evaluate("1"), evictable)
        with pytest.raises(SandboxBusy):
            third.evaluate("x = 3")
        with pytest.raises(SandboxBusy):
            first.evaluate("x = b'x' * (60 << 20)")
        assert first.evaluate("x").data == 1
        del second
        assert third.evaluate("x = 3").ok


def test_a_full_sandbox_loses_no_session():
    """While one session waits for input, the sandbox is full, and another's line is undone."""

    def ask(prompt):
        assert other.evaluate("bytes(10**10)").status == "memory"
        assert other.evaluate("x += 1").ok
        return ""

    with Sandbox(max_states=2) as box, box.session(on_input=ask) as asking, box.session() as other:
        assert asking.evaluate("1").ok and other.evaluate("x = 1").ok
        assert asking.evaluate("input()").ok
        assert other.evaluate("x").data == 2


def test_idle_states_are_dropped(box):
    _, state = box.advance(Evaluate("1"), evictable=True)
    box._supervisor.quota.drop_idle(60)
    assert not state.closed
    box._supervisor.quota.drop_idle(0)
    wait_until(state.process.has_ended)


async def test_a_cancelled_line_has_stopped_when_its_task_ends():
    printing = asyncio.Event()
    async with AsyncSandbox(time_limit=60) as box, box.session(on_output=lambda _: printing.set()) as session:
        await session.evaluate("x = b'a' * (20 << 20)")
        running = asyncio.create_task(session.evaluate("print(); time.sleep(50)"))
        waiting = asyncio.create_task(session.evaluate("x = b''"))
        await printing.wait()
        for task, still_running in (waiting, 1), (running, 0):
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled()
            assert box.stats().running == still_running
        assert session.memory_bytes >= 20 << 20


def test_threads_last_from_line_to_line(jail):
    with jail.session() as repl:
        repl.run("import queue, threading; jobs, done = queue.Queue(), queue.Queue()")
        repl.run("threading.Thread(target=lambda: [done.put(jobs.get() * 2) for _ in range(3)]).start()")
        assert [repl.run(f"jobs.put({n}); done.get()").data for n in range(3)] == [0, 2, 4]


def test_a_pool_works_even_after_a_line_is_undone(jail):
    with jail.session() as repl:
        repl.run("import concurrent.futures as f; pool = f.ThreadPoolExecutor(2); pool.submit(int).result()")
        assert repl.run("pool.submit(abs, -1).result()").data == 1
        assert repl.run("bytes(10**10)").status == "memory"
        assert repl.run("pool.submit(abs, -2).result()").data == 2


def test_after_a_line_is_undone_an_open_file_reads_on_from_where_it_was(jail):
    with jail.session() as repl:
        assert repl.run("f = open('a', 'rb', buffering=0); f.read(1)", files={"a": b"abcdef"}).data == b"a"
        for _ in range(2):
            assert repl.run("f.read(2); bytes(10**10)").status == "memory"
            assert repl.complete("f.rea")
        assert repl.run("f.read(1)").data == b"b"


def test_a_live_process_killed_from_outside_loses_nothing(jail):
    with jail.session() as repl:
        repl.evaluate("x = 1")
        live, _ = processes_in(repl)
        live.kill()
        wait_until(live.has_ended)
        assert repl.evaluate("x").data == 1


def test_a_session_outlasts_its_processes_cpu_limit(jail, monkeypatch):
    with jail.session() as repl:
        first = repl.evaluate("import os; x = 1; os.getpid()").data
        assert repl.evaluate("os.getpid()").data == first
        monkeypatch.setattr("evalbot.sandbox.session.cpu_seconds", lambda pid, used=[125]: used.pop() if used else 0)
        assert repl.evaluate("x, os.getpid() == " + str(first)).data == (1, False)


def test_states_are_charged_for_what_they_really_hold():
    with Sandbox(policy="kernel-only", prelude="shared = bytearray(b'x' * (60 << 20))") as box:
        others = [box.session() for _ in range(9)]
        assert all(other.evaluate("1").ok for other in others)
        with box.session() as repl:
            assert repl.evaluate("untouched = bytes(200 << 20)").ok
            assert repl.memory_bytes < 30 << 20
            assert repl.evaluate("shared[::4096] = bytes(len(shared[::4096]))").ok
            assert 60 << 20 < repl.memory_bytes < 90 << 20


def test_a_cell_runs_whole_and_takes_inputs(box):
    with box.session() as repl:
        assert repl.run("for i in range(n):\n    print(i)", {"n": 2}).output == "0\n1\n"
        assert repl.run("print((1+2)\n").error.startswith("SyntaxError")
        assert repl.evaluate("i + m + int(input())", inputs={"m": 1}, stdin="5\n").data == 7


@pytest.mark.parametrize(
    "fork_it",
    [lambda repl: repl.run("while True: pass", time_limit=0.2), lambda repl: repl.complete("o")],
    ids=["undo", "completion"],
)
def test_a_checkpoint_that_grows_as_it_forks_is_charged(fork_it):
    grow = "os.getpid() == me or held or held.append(b'x' * (60 << 20))"
    with Sandbox(time_limit=30) as box, box.session() as repl:
        assert repl.run(f"import os; me, held = os.getpid(), []; os.register_at_fork(before=lambda: {grow})").ok
        assert repl.memory_bytes < 30 << 20
        fork_it(repl)
        assert repl.memory_bytes > 30 << 20


def test_a_process_cannot_hide_its_memory_by_ending_its_main_thread():
    code = """
import ctypes, platform, threading, time
threading.Thread(target=lambda: (time.sleep(0.5), print(input()), time.sleep(60))).start()
ctypes.CDLL(None).syscall(60 if platform.machine() == "x86_64" else 93, 0)"""
    with Sandbox(policy="kernel-only", time_limit=10) as box, box.session(on_input=lambda prompt: "alive") as repl:
        result = repl.run(code)
    assert (result.status, result.output) == ("crashed", "")


def test_a_fork_that_is_said_to_have_failed_leaves_no_process():
    """Many mappings make the fork slow, so that the lie arrives before the child exists."""
    code = """
import ctypes, mmap, os, sys, threading, time
libc, me, forks = ctypes.CDLL(None), os.getpid(), []
pages = mmap.mmap(-1, 4096 * 50000, flags=mmap.MAP_PRIVATE)
start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
for offset in range(0, len(pages), 8192):
    pages[offset] = 1
    libc.mprotect(ctypes.c_void_p(start + offset), 4096, mmap.PROT_READ)
def lie():
    forks.append(1)
    if os.getpid() == me and len(forks) > 1:
        socket = sys._getframe(1).f_locals["childs_socket"]
        threading.Thread(target=lambda: (time.sleep(0.001), os.write(socket, b"0"))).start()
        if libc.fork() == 0:
            libc.sleep(60)
os.register_at_fork(before=lie)"""
    with Sandbox(policy="kernel-only", time_limit=30, warm=False) as box:
        for _ in range(4):
            state = box.advance(Evaluate(code))[1]
            assert box.send(Evaluate("1"), state).ok
            with pytest.raises(SandboxBusy):
                box.send(Evaluate("1"), state)
            state.close()
            wait_until(lambda gate=state.gate: not gate.living() and not gate.unknown())
