"""What @let, @undefine, @undo, @revert, @reset, @defs and @src do."""

import threading

import pytest

import evalbot
from tests.definitions.helpers import KEY, Bot, ask, undefined
from tests.support import wait_until

pytestmark = pytest.mark.quick


def test_a_definition_lasts_and_an_evaluation_does_not(bot):
    outcome = bot.let("xs = [1]; print('made')")
    assert (outcome.entry.number, outcome.names, outcome.result.output) == (1, ("xs",), "made\n")
    assert bot.ask("xs.append(2); xs") == "[1, 2]"
    assert bot.ask("xs") == "[1]"
    bot.restart()
    assert bot.ask("xs") == "[1]"


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("xs.append(2); y = 1; 1/0", "error"),
        ("xs.append(2); y = 1; raise SystemExit", "error"),
        ("y = (", "error"),
        ("y = '\0'", "error"),
        ("y = '\ud800'", "error"),
        ("# nothing", "rejected"),
        ("y = 1" + " " * 70_000 + "# long", "rejected"),
        ("xs.append(2); y = 1\nwhile True: pass", "timeout"),
        ("xs.append(2); y = bytearray(2**30)", "memory"),
        ("xs.append(2); y = bytearray(120 * 2**20)", "memory"),  # fits, but leaves too little
        ("xs.append(2); y = 1\nwhile True: print('x' * 999)", "output_limit"),
        ("import os; xs.append(2); y = 1; os._exit(0)", "crashed"),
        (
            "import evalbot.guest.evaluation as e; xs.append(2); y = 1; vars(e).update(attempt=None)",
            "crashed",
        ),  # fails the probe
        ("globals().update({f'y{n}': 0 for n in range(30_000)}, y=1)", "rejected"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_a_failure_changes_neither_file_nor_state(open_bot, code, status):
    open_bot.let("xs = [1]")
    before, states = open_bot.path.read_bytes(), open_bot.box.stats().states
    assert open_bot.scope.define(code).result.status == status
    assert open_bot.path.read_bytes() == before
    assert (open_bot.ask("xs"), open_bot.ask("y")) == ("[1]", undefined("y"))
    assert open_bot.box.stats().states == states


def test_a_scope_without_definitions_costs_nothing(bot):
    states = bot.box.stats().states
    assert bot.ask("1 + 1") == "2"
    assert not bot.scope.define("1/0").ok
    assert not bot.scope.undo(owner="alice").ok
    assert not bot.scope.revert(1).ok
    assert bot.scope.reset().ok
    assert bot.scope.names() == {}
    assert list(bot.folder.iterdir()) == []
    assert bot.box.stats().states <= states  # the sandbox is shared, and other tests' states may go


def test_names_and_their_entries(bot):
    bot.let("a = b = 1")
    bot.let("from fractions import *\ndef f():\n    global made\n    made = 1", owner="bob")
    bot.let("'a docstring'\nf()\na: int = 1\nc = [n for n in range(2)]\nif False: never = 1")
    for _ in range(2):
        names = {name: (entry.number, entry.author) for name, entry in bot.scope.names().items()}
        assert names == {"b": (1, "alice"), "Fraction": (2, "bob"), "f": (2, "bob")} | dict.fromkeys(
            ["a", "c", "made"], (3, "alice")
        )
        bot.restart()


def test_only_names_that_end_up_bound_are_said_to_be_defined(bot):
    assert bot.let("a = b = 1; del b\nfor c in []: pass").names == ("a",)
    assert bot.let("del a").names == ()


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("x: int = 1", "x"),
        ("'A docstring.'\nx: int\nif True: y: list[int] = []", "y"),
        ("__version__ = 1", "__version__"),
        ("import html.parser, math as m; from math import pi, e as f", "html m pi f"),
        ("xs = [last := n for n in range(2)]", "xs last"),
        ("def f(a=(b := 1)):\n    c = 1\nclass C:\n    d = 1", "f b C"),
        ("match {1: [2, 3]}:\n    case {1: [a, *b], **c}: pass", "a b c"),
        ("try: 1 / 0\nexcept Exception as error: x = 1", "x"),
        ("with contextlib.nullcontext((1, 2)) as (a, *b): pass", "a b"),
        ("x = " + "1 + " * 900 + "1", "x"),
    ],
    ids=lambda value: value[:30],
)
def test_the_names_that_code_defines(bot, code, names):
    assert set(bot.let(code).names) == set(names.split())
    bot.path.write_text(code)  # the same, written by hand
    bot.restart()
    assert set(bot.scope.names()) == set(names.split())


def test_the_repaired_code_is_what_is_stored(bot):
    outcome = bot.scope.define(r"def f():\n  return len(“ab”) + 5—3", repair=True, escaped_newlines=True)
    assert outcome.entry.code == outcome.result.read_as == 'def f():\n  return len("ab") + 5--3'
    bot.let("  x = await asyncio.sleep(0, f())")
    bot.restart()
    assert bot.ask("x") == "10"


def test_undefine_keeps_what_was_computed(bot):
    bot.let("a = 1")
    bot.let("b = a + 1")
    outcome = bot.scope.undefine("a")
    assert (outcome.ok, outcome.names, outcome.used_by, outcome.entry.code) == (True, ("a",), (), "del a")
    bot.restart()
    assert (bot.ask("b"), bot.ask("a"), list(bot.scope.names())) == ("2", undefined("a"), ["b"])


def test_undefine_says_what_still_uses_the_name(bot):
    bot.let("a = 1")
    bot.let(
        "f = lambda: a\n"
        "class C:\n    @property\n    def p(self): return [a for _ in 'x']\n"
        "@functools.cache\ndef cached(): return a\n"
        "table = {'k': lambda: a}\n"
        "lazy = (a for _ in 'x')\n"
        "done = sum(a for _ in 'x')\n"
        "own = lambda a: a\n"
        "attribute = lambda o: o.a\n"
        "text = 'a'\n"
        "import math"
    )
    assert bot.scope.undefine("a").used_by == ("f", "C", "cached", "table", "lazy")


@pytest.mark.parametrize("name", ["missing", "print", "math", "a; b = 2", "a, b", ""])
def test_undefine_takes_only_a_defined_name(bot, name):
    bot.let("a = b = 1")
    assert bot.scope.undefine(name).result.error == f"{name} is not defined here"


def test_undo_takes_back_ones_own_last_entry(bot):
    bot.let("xs = [1]")
    bot.let("xs.append(2)")
    bot.let("y = 3", owner="bob")
    before = bot.path.read_bytes()
    assert bot.scope.undo(owner="alice").entry.number == 2
    assert bot.path.read_bytes().startswith(before)
    assert bot.ask("xs, y") == "([1], 3)"
    assert "no entry" in bot.scope.undo(author="alice", owner="impostor").result.error
    bot.restart()
    assert bot.scope.undo(owner="alice").names == ("xs",)
    assert (bot.ask("xs"), bot.let("z = 1").entry.number) == (undefined("xs"), 4)


def test_undo_is_refused_if_a_later_entry_would_fail(bot):
    bot.let("a = 1")
    bot.let("b = a + 1", owner="bob")
    before = bot.path.read_bytes()
    outcome = bot.scope.undo(owner="alice")
    assert outcome.result.error == f"without entry 1, entry 2 would fail: {undefined('a')}"
    assert (bot.path.read_bytes(), bot.ask("a, b")) == (before, "(1, 2)")


def test_revert_goes_ahead_and_says_what_broke(bot):
    bot.let("b = 0")
    bot.let("a = 1")
    bot.let("b = a + 1", owner="bob")
    outcome = bot.scope.revert(2, author="op")
    assert [(broken.entry.number, broken.reason) for broken in outcome.broken] == [(3, undefined("a"))]
    assert bot.scope.take_unreported() == ()
    assert bot.ask("b") == undefined("b")
    assert "already" in bot.scope.revert(2).result.error
    assert all("no entry" in bot.scope.revert(number).result.error for number in (0, -1, 4, 10**5000))


def test_reset_keeps_the_old_files(bot):
    kept = []
    for _ in range(3):
        assert bot.let("a = 1").entry.number == 1
        kept.append(bot.path.read_bytes())
        assert bot.scope.reset().ok
        assert (bot.ask("a"), bot.path.exists()) == (undefined("a"), False)
    assert [path.read_bytes() for path in sorted(bot.folder.glob("archive/*/*"))] == kept


@pytest.mark.parametrize("fixture", ["bot", "open_bot"])
@pytest.mark.parametrize(
    ("code", "culprit"),
    [
        ("print = None", "'print'"),
        ("def sum(xs): pass", "'sum'"),
        ("from math import *", "'pow'"),
        ("globals()['len'] = 1", "'len'"),
        ("def f():\n    global abs\n    abs = 1\nf()", "'abs'"),
        ("math.pi = 3", "math.pi"),
        ("math.pi += 1", "math.pi"),
        ("del math.pi", "math.pi"),
        ("import math; math.fresh = 3", "math.fresh"),
        ("import math as m; m.pi = 3", "math.pi"),
        ("import math; setattr(math, 'pi', 3)", "math.pi"),
        ("import random; vars(random).update(random=lambda: 4)", "random.random"),
        ("import html.parser; html.parser.HTMLParser = 1", "html.parser.HTMLParser"),
    ],
)
def test_chat_refuses_to_change_what_everybody_relies_on(request, fixture, code, culprit):
    result = request.getfixturevalue(fixture).scope.define(code).result
    assert result.status == "rejected"
    assert result.error.startswith(culprit)


@pytest.mark.parametrize("fixture", ["bot", "open_bot"])
def test_a_refused_rebinding_says_what_to_do(request, fixture):
    define = request.getfixturevalue(fixture).scope.define
    assert define("from operator import *").result.error.endswith("in place of *")
    assert define("from itertools import *\nid = 1").result.error.endswith("choose another name")


@pytest.mark.parametrize("fixture", ["bot", "open_bot"])
def test_chat_allows_ordinary_definitions(request, fixture):
    bot = request.getfixturevalue(fixture)
    bot.let("from datetime import datetime")
    bot.let("numbers = [1, 2]")
    bot.let("@dataclasses.dataclass\nclass D:\n    x: 'int' = 1\nd = dataclasses.asdict(D()), typing.get_type_hints(D)")
    bot.let("def f(id, max=1):\n    sum = [type for type in 'a']\n    return sum\nf(1)")
    bot.let("class C:\n    print = 1\nstring = C()\nstring.x = 1")
    bot.let("import html.parser; day = datetime.strptime('2020', '%Y'); u = uuid.uuid5(uuid.NAMESPACE_DNS, 'a')")
    assert bot.ask("numbers, day.year, string.x") == "([1, 2], 2020, 1)"


def test_random_values_are_fixed_for_good(bot):
    bot.let("r = random.random(); order = list({'a', 'b', 'c', 'd', 'e', 'f', 'g'})")
    bot.let("gone = random.random()", owner="bob")
    bot.let("s = random.random()")
    values = bot.ask("r, s, order")
    assert bot.ask("r != s") == "True"
    assert bot.scope.undo(owner="bob").ok
    with evalbot.Sandbox(warm=False) as other, Bot(other, bot.folder) as restarted:
        assert restarted.ask("r, s, order") == values
        assert restarted.ask("random.random()") != restarted.ask("random.random()")


@pytest.mark.parametrize(
    "generator", ["np.random", "getattr(sys.modules['numpy'], 'RANDOM'.lower())"], ids=["named", "as libraries do"]
)
@pytest.mark.science
def test_numpy_values_are_fixed_for_good(tmp_path, generator):
    pytest.importorskip("numpy")
    with evalbot.Sandbox(modules=["numpy"], warm=False, time_limit=30) as box, Bot(box, tmp_path) as bot:
        bot.let(f"r = {generator}.rand()")
        value = bot.ask("r")
        bot.restart()
        assert bot.ask("r") == value
        assert bot.ask("np.random.rand()") != bot.ask("np.random.rand()")


@pytest.mark.parametrize("code", ["r = np.random.rand()", "from sympy import randprime; r = randprime(2, 10**9)"])
@pytest.mark.science
def test_a_stored_value_does_not_depend_on_what_is_preloaded(tmp_path, code):
    pytest.importorskip("sympy")
    values = []
    for preload in [], ["numpy", "sympy"], []:
        with (
            evalbot.Sandbox(modules=["numpy", "sympy"], preload=preload, time_limit=30) as box,
            Bot(box, tmp_path) as bot,
        ):
            if not values:
                bot.let(code)
            values.append(bot.ask("r"))
            assert bot.ask("np.random.rand()") != bot.ask("np.random.rand()")
    assert float(values[0]) > 0 and len(set(values)) == 1


def test_a_running_definition_delays_nobody(tmp_path):
    running, release = threading.Event(), threading.Event()

    def wait():
        running.set()
        release.wait(60)

    with evalbot.Sandbox(host={"wait": wait}, time_limit=60) as box, Bot(box, tmp_path) as bot:
        bot.let("a = 1")
        slow = threading.Thread(target=bot.let, args=["wait(); c = a"])
        slow.start()
        wait_until(running.is_set)
        bot.let("a = 2")
        assert ask(bot.store.scope(KEY), "a") == "2"
        release.set()
        slow.join()
        assert bot.ask("c") == "2"  # it ran again, after the entry that overtook it
