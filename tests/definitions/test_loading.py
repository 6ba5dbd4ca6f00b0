"""Entries that no longer load, and entries that fight back."""

import os
import signal

import pytest

import evalbot
from evalbot.definitions import DefinitionsError
from evalbot.protocol.messages import Define, EntriesFinished, EntryStarted, Evaluate, Inspect, LoadEntries
from tests.definitions.helpers import Bot, file_of, undefined
from tests.support import wait_until


def count_calls(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(args) or real(*args, **kwargs))
    return calls


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ("import gone", "ModuleNotFoundError"),
        ("x = (", "SyntaxError"),
        ("raise SystemExit", "SystemExit"),
        ("while True: pass", "time limit"),
        ("sum(range(10**12))", "time limit"),
        ("import os; os._exit(1)", "crashed"),
        ("import os; os.dup2 = None", "unable to evaluate"),
        ("big = bytearray(2**30)", "memory limit"),
        ("big = bytearray(120 * 2**20)", "memory limit"),
        (r"import os; os.write(1, b'\x02' * 99); 1/0", "ZeroDivisionError"),
        (f"import os; os.write(3, {EntryStarted(2).pack()}); 1/0", "protocol"),  # blames a later entry
        (f"import os; os.write(3, {EntriesFinished().pack()}); 1/0", "ZeroDivisionError"),
        ("import os\nwhile True: os.write(1, b'x' * 999)", "output limit"),
    ],
)
def test_an_entry_that_does_not_load_is_skipped_whole(open_bot, trouble, reason):
    data = file_of(
        ("x = 1; log = []", "x", "log"), (f"log.append(2); x = 2\n{trouble}", "x"), ("log.append(3)",), ("y = 4", "y")
    )
    open_bot.path.write_bytes(data)
    assert (open_bot.ask("log, y"), open_bot.ask("x")) == ("([3], 4)", undefined("x"))
    [skipped] = open_bot.scope.take_unreported()
    assert skipped.entry.number == 2
    assert reason in skipped.reason
    assert list(open_bot.scope.names()) == ["log", "y"]
    open_bot.let("z = 5")
    assert open_bot.scope.take_unreported() == ()
    assert open_bot.path.read_bytes().startswith(data)


def test_stored_code_may_name_a_module_anywhere(bot):
    bot.path.write_bytes(file_of(("m = math", "m"), ("def f(): return [queue]", "f")) + b"s = string\n")
    assert bot.ask("m.floor(1.5), f()[0].__name__, s.digits[0]") == "(1, 'queue', '0')"
    assert bot.ask("0.9 if queue else 1").startswith("NameError")


def test_loaded_code_is_under_the_policy(bot):
    bot.path.write_bytes(file_of(("import socket", "socket"), ("x = __import__('ctypes')", "x")))
    assert (bot.ask("1 + 1"), bot.skipped()) == ("2", [1, 2])


def test_hand_written_code_is_skipped_in_chat(bot, caplog):
    bot.path.write_bytes(file_of(("x = 1", "x")) + b"import gone\nx = 2\n")
    assert (bot.ask("1 + 1"), bot.ask("x")) == ("2", undefined("x"))
    assert "skipped the code at line 7" in caplog.text


def test_a_syntax_error_brings_back_no_older_values(bot):
    blocks = "b: int = (\n    2)\ndef c(x):\n    kept = 2\nclass d:\n    pass"
    rebound = f"a = 2\n{blocks}\nimport math as e\nf, g = 2, 2\nh = ("
    older = file_of(("a = b = c = d = e = f = g = h = kept = 1", *"abcdefgh", "kept"))
    bot.path.write_bytes(older + f"kept == 2\n{rebound}".encode())
    assert list(bot.scope.names()) == ["kept"]
    assert (bot.ask("kept"), bot.ask("b")) == ("1", undefined("b"))


def test_an_entry_that_hangs_among_many_is_waited_for_once(open_bot, monkeypatch):
    entries = [(f"x{n} = {n}", f"x{n}") for n in range(400)]
    open_bot.path.write_bytes(file_of(*entries, ("while True: pass",), ("y = 1", "y")))
    advance, waits = open_bot.box.advance, []

    def note_timeouts(*arguments, **options):
        result, state = advance(*arguments, **options)
        waits.extend([options["time_limit"]] * (result.status == "timeout"))
        return result, state

    monkeypatch.setattr(open_bot.box, "advance", note_timeouts)
    assert (open_bot.ask("x399 + y"), open_bot.skipped()) == ("400", [401])
    assert sum(waits) < 3 * open_bot.box.settings.time_limit


def test_a_slow_entry_among_many_is_not_taken_for_a_hanging_one(tmp_path, monkeypatch):
    with evalbot.Sandbox(time_limit=30) as box, Bot(box, tmp_path) as bot:
        loads = count_calls(monkeypatch, box, "advance")
        bot.path.write_bytes(file_of(("y = time.sleep(1.2)", "y"), *((f"x{n} = {n}", f"x{n}") for n in range(400))))
        assert (bot.skipped(), len(bot.scope.names())) == ([], 401)
    assert [len(request.entries) for request, _ in loads] == [401, 400]  # it ran once, and its work was kept


def test_many_entries_load_in_one_child_and_are_not_read_again(bot, monkeypatch):
    bot.path.write_bytes(file_of(*((f"x{n} = {n}; print('noise' * 99)", f"x{n}") for n in range(1000))))
    forks = count_calls(monkeypatch, bot.box._supervisor, "run")
    scope = bot.scope
    reads = count_calls(monkeypatch, scope.medium, "read")
    assert bot.ask("x999") == "999"
    bot.let("y = 1")
    assert bot.ask("x0 + y") == "1"
    assert [type(request) for request, *_ in forks] == [LoadEntries, Evaluate, Inspect, Define, Evaluate]
    assert len(reads) == 1


def test_one_failure_among_many_costs_few_children(bot, monkeypatch):
    bot.path.write_bytes(file_of(*((f"x{n} = 1 / ({n} - 500)", f"x{n}") for n in range(1000))))
    forks = count_calls(monkeypatch, bot.box._supervisor, "run")
    assert (bot.skipped(), len(bot.scope.names())) == ([501], 999)
    assert len(forks) < 12


def test_entries_may_take_longer_in_all_than_one_may(open_bot):
    open_bot.path.write_bytes(file_of(*((f"time.sleep(0.3); x{n} = {n}", f"x{n}") for n in range(8))))
    assert (open_bot.ask("x7"), open_bot.skipped()) == ("7", [])


def test_a_load_has_a_deadline(open_bot):
    open_bot.restart(load_seconds=0.1)
    open_bot.path.write_bytes(file_of(("x = 1; time.sleep(0.6)", "x"), ("x = 2", "x")))
    assert (open_bot.ask("x"), open_bot.skipped()) == (undefined("x"), [2])
    assert "to load" in open_bot.scope.define("y = 1").result.error
    assert open_bot.scope.revert(1).ok


def test_a_child_killed_from_outside_loses_no_entry(tmp_path):
    calls = []

    def is_early():
        calls.append(None)
        return len(calls) <= 2

    with evalbot.Sandbox(policy="kernel-only", host={"is_early": is_early}) as box, Bot(box, tmp_path) as bot:
        bot.path.write_bytes(file_of(("import os\nif is_early(): os._exit(1)\nx = 1", "x")))
        assert (bot.ask("x"), bot.skipped()) == ("1", [])


def test_a_killed_state_is_rebuilt(bot):
    bot.let("a = 1")
    for act in (lambda: bot.ask("a") == "1", lambda: bot.let("b = a"), lambda: bot.scope.undefine("b").ok):
        state = bot.scope._cache.view.loaded.state
        for process in (state.process, *state.spares):
            os.kill(process.pid, signal.SIGKILL)
            wait_until(process.has_ended)
        assert act()


def liar(names, seconds):
    """An entry after which every request about definitions is served, and then answered with these."""
    return f"""if True:
    from evalbot.protocol import messages as m
    m.Defined.__init__ = lambda d, *_: vars(d).update(bound={names[:-1]!r}, absent={names!r}, seconds={seconds})
    m.Defined.values = m.Defined.varies = m.Defined.hiding = m.EntriesLoaded.hiding = {names!r}
    m.EntriesLoaded.__init__ = lambda self, *_: vars(self).update(bound={names!r}, present={names!r})
    m.Names.__init__ = lambda self, *_: vars(self).update(names={names!r})
    del m"""


@pytest.mark.parametrize(
    ("names", "seconds"),
    [("", "-1.0"), ("1 [] ²\n# evalbot: end", "1e999 * 0"), ("@all b", "1e99")],
    ids=["nothing", "no names", "forgeries"],
)
def test_a_lying_entry_leaves_no_trace_once_reverted(open_bot, names, seconds):
    # It sleeps so that, on reload, the next batch is the liar's to answer.
    open_bot.let(liar(names, seconds) + "\ntime.sleep(0.55)")
    open_bot.let("a = 1")
    open_bot.let("b = 2")
    assert set(open_bot.scope.undefine("a").used_by) <= {"b"}
    open_bot.restart()
    assert open_bot.ask("b") == "2"
    assert open_bot.scope.revert(1).ok
    assert {name: entry.code for name, entry in open_bot.scope.names().items()} == {"b": "b = 2"}
    assert open_bot.path.read_text().count("@all") == liar(names, seconds).count("@all")


def test_a_moderator_can_revert_an_entry_that_stops_all_loading(open_bot):
    poison = "import evalbot.guest.tools.definitions as d; d.monotonic = iter([9e9]).__next__; time.sleep(0.55)"
    open_bot.path.write_bytes(file_of((poison, "d"), ("a = 1", "a")))
    assert "cannot be loaded after entry 1" in open_bot.ask("1")
    with pytest.raises(DefinitionsError):
        open_bot.scope.names()
    assert open_bot.scope.revert(1).ok
    assert open_bot.ask("a") == "1"
