"""Nobody can stall, fill or spoil the definitions that they share with others."""

import itertools
import threading

import pytest

import evalbot
from evalbot.definitions import loading
from evalbot.definitions.format import compacted, parse
from evalbot.definitions.storage import File
from evalbot.protocol.messages import LoadEntries
from tests.definitions.helpers import KEY, Bot, ask, file_of, undefined
from tests.definitions.test_format import SAMPLE, SAVED_AS
from tests.support import wait_until

KB = 1 / 1024


class Host:
    """Lets entries count their runs, and behave otherwise from some moment on."""

    def __init__(self):
        self.runs, self.is_later = [], False
        self.gate = threading.Event()
        self.gate.set()

    def ran(self, name):
        self.runs.append(name)
        self.gate.wait(60)

    def later(self):
        return self.is_later


@pytest.fixture
def host():
    return Host()


@pytest.fixture
def hosted(host, tmp_path):
    with evalbot.Sandbox(host={"ran": host.ran, "later": host.later}, time_limit=30) as box, Bot(box, tmp_path) as bot:
        yield bot


def record_loads(monkeypatch, box):
    """Gains the limit of each entry that times out."""
    advance, waits = box.advance, []

    def noting(request, *arguments, **options):
        started = []
        if isinstance(request, LoadEntries):
            listen = options["on_progress"]
            options["on_progress"] = lambda message: (started.append(message), listen(message))
        result, state = advance(request, *arguments, **options)
        if result.status == "timeout":
            waits.append(request.limits[started[-1].index])
        return result, state

    monkeypatch.setattr(box, "advance", noting)
    return waits


@pytest.mark.parametrize("hang", ["time.sleep(99)", "sum(range(10**12))"])
@pytest.mark.parametrize("nicks", [1, 40])
def test_entries_that_hang_on_reload_cost_little_and_only_once(hosted, host, monkeypatch, hang, nicks):
    for n in range(40):
        hosted.let(f"p{n} = later() and {hang}", owner=f"mallory{n % nicks}")
        hosted.let(f"a{n} = {n}")
    made = sum(entry.seconds for entry in hosted.scope.names().values())
    host.is_later = True
    hosted.restart(live_scopes=1)
    waits = record_loads(monkeypatch, hosted.box)
    assert list(hosted.scope.names()) == [f"a{n}" for n in range(40)]
    assert len(waits) == 40
    assert sum(waits) < 2.5 + loading.SLOWDOWN * made
    hosted.let("b = a39")
    assert hosted.store.scope(("another",)).define("c = 1").ok  # which evicts the first
    assert (hosted.ask("b"), hosted.scope.undo(owner="alice").ok, len(waits)) == ("39", True, 40)


def test_an_older_file_waits_for_an_authors_hanging_entries_once(open_bot, monkeypatch):
    open_bot.path.write_bytes(file_of(*[("time.sleep(99)",)] * 10, ("a = 1", "a")))
    waits = record_loads(monkeypatch, open_bot.box)
    assert open_bot.ask("a") == "1"
    assert waits == [2] + [loading.LEAST_GRACE_SECONDS] * 9


def test_an_entry_inherits_the_time_of_one_that_worked_for_it(hosted):
    hosted.let("@functools.cache\ndef slow(): return time.sleep(1)")
    hosted.let("a = slow()", owner="bob")
    hosted.let("b = slow()")
    assert hosted.scope.undo(owner="bob").ok
    hosted.restart()
    assert (hosted.ask("b"), hosted.skipped()) == ("None", [])


def test_an_author_has_a_share_of_the_time_to_load(open_bot):
    open_bot.restart(load_seconds=6)
    changes = [open_bot.scope.define("time.sleep(0.5)", owner="mallory") for _ in range(5)]
    assert changes[0].ok
    assert "your share of 2.0 s" in changes[-1].result.error
    open_bot.let("time.sleep(0.5)")
    assert open_bot.scope.define("time.sleep(0.5)", owner="mallory", alone=True).ok


@pytest.mark.parametrize(
    "code",
    [
        "globals()['\\U00020000' * 90000 + '_0'] = 0",
        "globals().update({f'name{n}': 0 for n in range(5000)})",
        "t = time.time(); s = 'x' * 10**6",
        "t = time.time(); s = '\\\\' * 6000",
    ],
)
def test_an_entrys_size_is_bounded_by_its_code(bot, code):
    bot.let("a = 1")
    bot.scope.define(code, owner="mallory")
    assert bot.path.stat().st_size < 18_000


def test_an_author_has_a_share_of_the_file_and_gets_back_what_is_undone(bot):
    bot.restart(file_mb=300 * KB)
    bot.let("u = uuid.uuid4()")
    value, large = bot.ask("u"), f"big = {'x' * 40_000!r}"
    for _ in range(2):
        bot.let(large, owner="mallory")
    assert "your share" in bot.scope.define(large, owner="mallory").result.error
    bot.let(large, owner="bob")
    for number in range(5, 25):
        assert bot.scope.undo(owner="mallory").ok
        assert bot.let(large, owner="mallory").entry.number == number
        assert bot.path.stat().st_size <= 300 * 1024
    assert (list(bot.folder.iterdir()), bot.path.stat().st_mode & 0o777) == ([bot.path], 0o600)
    bot.restart()
    assert (bot.ask("u"), bot.skipped()) == (value, [])


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize(
    "more",
    [
        b"",
        b"# evalbot: entry 8 is taken back\n",
        b"x = 1\n# evalbot: entry 9 {}\ny = 1\n# evalbot: end\nz = 1\n# evalbot: entry 9 is taken back\nw = 1\n",
        b"# evalbot: entry 9 {}\nx = 1\n# evalbot: entry 8 is taken back\nby_hand = 2\n",
    ],
)
def test_compacting_drops_only_what_was_taken_back(save, more):
    before, after = parse(data := save(SAMPLE + more)), parse(smaller := compacted(data))
    assert [entry._replace(line=0) for entry in after.entries] == [entry._replace(line=0) for entry in before.entries]
    assert (after.last_number, after.taken_back) == (before.last_number, ())
    assert b"tea" not in smaller


def test_undoing_the_newest_entries_runs_no_slow_one_again(hosted, host):
    for n in range(3):
        hosted.let(f"a{n} = ran({n}); time.sleep(0.3)")
    hosted.let("quick = 1")
    for _ in range(2):
        host.runs.clear()
        assert hosted.scope.undo(owner="alice").ok
        assert host.runs == []
        hosted.restart()
        assert hosted.ask("a1") == "None"
    assert hosted.ask("a2").startswith(undefined("a2"))


def test_a_refused_undo_stops_at_the_first_entry_that_fails(hosted, host):
    hosted.let("a = 1", owner="bob")
    hosted.let("b = a")
    hosted.let("ran('later')")
    assert not hosted.scope.undo(owner="bob").ok
    assert host.runs == ["later"]


@pytest.mark.parametrize("command", [lambda scope: scope.undo(owner="bob"), lambda scope: scope.revert(1)])
def test_a_rebuild_holds_up_nobody(hosted, host, command):
    hosted.let("gone = 1", owner="bob")
    hosted.let("a = ran('a') or 1")
    states, changes = hosted.box.stats().states, []
    host.gate.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "LEAST_GRACE_SECONDS", 60)  # the gate stands for an entry that was always slow
        thread = threading.Thread(target=lambda: changes.append(command(hosted.scope)))
        thread.start()
        wait_until(lambda: len(host.runs) == 2)
        hosted.let("b = a + 1")
        assert hosted.ask("gone + b") == "3"
        host.gate.set()
        thread.join()
    assert (changes[0].ok, hosted.ask("b"), list(hosted.scope.names()), len(host.runs)) == (True, "2", ["a", "b"], 2)
    hosted.scope.release()
    assert hosted.box.stats().states < states


@pytest.mark.parametrize(
    ("code", "hidden"),
    [
        ("math.sqrt(4)", ["math"]),
        ("root(4)", ["math"]),
        ("math.pi ;; numbers", ["math", "numbers"]),
        ("'math', other.math, cmath.pi, json.dumps(1)", []),
        ("import math; math.pi", []),
        ("math +", []),
    ],
)
def test_the_definitions_that_hide_a_module(bot, code, hidden):
    assert bot.let("import cmath as math, json; numbers = other = [1]", owner="mallory").hiding == ("math", "numbers")
    bot.let("def root(x): return math.sqrt(x)")
    for _ in range(2):
        assert {name: entry.author for name, entry in bot.scope.hiding(code).items()} == dict.fromkeys(
            hidden, "mallory"
        )
        bot.restart()


def test_whose_names_a_change_displaces(bot):
    bot.let("a = b = c = 1")
    bot.let("own = 1", owner="bob")
    changes = bot.let("a = own = 2", owner="bob"), bot.let("del b", owner="bob"), bot.scope.undefine("c", owner="bob")
    assert [[(name, entry.author) for name, entry in change.displaced] for change in changes] == [
        [(name, "alice")] for name in "abc"
    ]


def test_a_move_that_is_cut_short_at_any_byte_can_be_repeated(bot, monkeypatch):
    bot.let("log = []")
    for n in range(2):
        assert bot.store.scope(("new",)).define(f"x{n} = {n}").ok
    new = bot.folder / "new.py"
    old_data, new_data = bot.path.read_bytes(), new.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(File, "move_to", lambda *_: None)
        bot.store.move(KEY, ("new",))
    whole = bot.path.read_bytes()
    for size in itertools.chain(range(len(old_data), len(whole), 7), [len(whole)]):
        bot.path.write_bytes(whole[:size])
        new.write_bytes(new_data)
        assert bot.store.move(KEY, ("new",)).ok
        assert [entry.code for entry in parse(new.read_bytes()).entries] == ["log = []", "x0 = 0", "x1 = 1"]
    assert ask(bot.store.scope(("new",)), "x1") == "1"
