"""Threads, standard input and the working folder, as a script has them."""

import pytest

from evalbot import Sandbox

pytestmark = pytest.mark.quick


def test_threads_end_before_atexit_runs_even_after_an_error(box):
    code = "atexit.register(print, 'last'); threading.Timer(0.05, print, ['thread']).start(); 1 / 0"
    for result in box.evaluate(code), box.compile(code).run():
        assert (result.status, result.output) == ("error", "thread\nlast\n")


def test_a_thread_that_never_ends_is_a_timeout(box):
    assert box.evaluate("threading.Thread(target=threading.Event().wait).start()", time_limit=0.3).status == "timeout"


def test_one_thread_too_many_is_an_error(box):
    code = "while True: threading.Thread(target=time.sleep, args=[9], daemon=True).start()"
    assert box.evaluate(code).error.startswith("RuntimeError: can't start new thread")


def test_an_exception_in_a_thread_is_printed(box):
    result = box.evaluate("threading.Thread(target=lambda: 1 / 0, name='worker').start()")
    assert result.ok
    assert result.output.startswith("Exception in thread worker:\nTraceback (most recent call last):\n")
    assert 'File "<input>", line 1, in <lambda>' in result.output
    assert result.output.endswith("ZeroDivisionError: division by zero\n")


def test_to_thread_runs_beside_the_loop(box):
    code = """
event = threading.Event()
waiting = asyncio.create_task(asyncio.to_thread(event.wait))
await asyncio.sleep(0.01)
event.set()
await waiting"""
    assert box.evaluate(code).data is True


def test_each_thread_gets_its_own_answer():
    code = "list(concurrent.futures.ThreadPoolExecutor(4).map({}, map(str, range(200))))"
    with Sandbox(host={"echo": lambda text: text}, warm=False) as box, box.session(on_input=str) as repl:
        for result in box.evaluate(code.format("echo")), repl.evaluate(code.format("input")):
            assert result.data == [str(n) for n in range(200)]


def test_a_sessions_loop_works_after_a_line_is_undone(box):
    with box.session() as repl:
        assert repl.evaluate("q = asyncio.Queue(); t = asyncio.create_task(q.get()); await asyncio.to_thread(int)").ok
        assert repl.evaluate("await asyncio.to_thread(time.sleep, 9)", time_limit=0.3).status == "timeout"
        assert repl.evaluate("q.put_nowait(await asyncio.to_thread(abs, -1)); await t").data == 1


def test_a_seed_holds_after_a_line_is_undone():
    with Sandbox(modules=["colorsys"], warm=False) as box, box.session() as repl:  # so a fork runs Python's hooks
        expected = repl.evaluate("random.seed(1); random.Random(1).random()").data
        assert repl.evaluate("while True: random.random()", time_limit=0.3).status == "timeout"
        assert repl.evaluate("random.random()").data == expected


def test_a_prelude_may_await():
    with Sandbox(prelude="x = await asyncio.sleep(0, 1)", warm=False) as box:
        assert box.evaluate("await asyncio.to_thread(abs, x)").data == 1


def test_stdin(box):
    result = box.evaluate("n = input('n? '); print(n, list(sys.stdin)); input('more? ')", stdin="7\né\nlast")
    assert result.output == "n? 7 ['é\\n', 'last']\nmore? "
    assert result.error == "EOFError: EOF when reading a line"
    assert box.evaluate("sys.stdin.buffer.read()", stdin="é").data == "é".encode()


def test_a_module_in_the_folder_is_the_users_code(box):
    files = {"mine.py": b"def f():\n    return 1 / 0\n", "sneaky.py": b"import ctypes", "test.py": b"X = 1"}
    result = box.evaluate("import mine; mine.f()", files=files)
    assert 'File "/sandbox/mine.py", line 2, in f\n    return 1 / 0\n' in result.traceback
    assert result.files == {}
    assert box.evaluate("import sneaky", files=files).status == "rejected"
    assert box.evaluate("import test; test.X", files=files).data == 1


def test_the_source_of_a_class(box):
    assert box.evaluate("x = 1\nclass A:\n    y = 2\ninspect.getsource(A)").data == "class A:\n    y = 2\n"


def test_the_code_has_an_account(box):
    code = "import getpass; f = pathlib.Path('f'); f.touch(); getpass.getuser(), f.owner(), f.group()"
    assert box.evaluate(code).data == ("sandbox",) * 3
