"""A name that is bound to plain data keeps its value, and the others are said not to."""

from pathlib import Path

import pytest

from evalbot.definitions.format import parse
from tests.definitions.helpers import KEY, Bot, ask


def after_each_reload(bot, expression):
    """Its value as it is, after somebody's undo of an earlier entry, and after a restart."""
    values = [bot.ask(expression)]
    assert bot.scope.undo(owner="bob").ok
    values.append(bot.ask(expression))
    bot.restart()
    return [*values, bot.ask(expression)]


@pytest.mark.parametrize(
    "code",
    [
        "x = uuid.uuid4()",
        "x = time.time()",
        "x = datetime.datetime.now()",
        "x = secrets.token_hex()",
        "from datetime import *; x = datetime.now(timezone.utc), datetime.now().time(), date.today()",
        "x = datetime.datetime.now(zoneinfo.ZoneInfo('Asia/Tokyo')) - datetime.timedelta(1), time.gmtime()",
        "x = random.Random().random(), random.SystemRandom().getrandbits(20_000).bit_count(), id(object())",
        "x = {'k': [os.urandom(9), {time.perf_counter_ns()}], (1,): frozenset(), 'é\\n': bytearray(os.urandom(2))}",
        "x = decimal.Decimal(time.time()), fractions.Fraction(time.time()), -time.time() * 1j, -math.inf, math.nan",
        "x = collections.Counter(secrets.token_hex()), collections.deque([time.time()], 3), range(time.time_ns())",
        "import time; x = getattr(time, 'ti' + 'me')()",
        "exec('x = uuid.uuid4().int')",
        "x = next(map(os.urandom, [8]))",
        "x = [abs(n) for n in range(50_000)][-1] + time.time()",
        "x = await asyncio.sleep(0, time.time())",
        "UUID = 0; x = [uuid.uuid4()]",
    ],
)
def test_plain_data_keeps_its_value(bot, code):
    bot.let("earlier = 1", owner="bob")
    assert bot.let(code).entry.varies == ()
    first, *later = after_each_reload(bot, "x")
    assert later == [first, first]
    assert "Error" not in first


@pytest.mark.parametrize(
    "entries",
    [
        ["def stamp(): return time.time()", "x = stamp()"],
        ["from time import time as clock", "x = clock()"],
        ["x = []", "x.append(uuid.uuid4())", "x.append(1)", "x += [time.time()]"],
        ["x = {}", "def note(): x[len(x)] = time.time()", "note()", "note()"],
        ["a = x = [time.time()]", "a.append(1)"],
        ["x = {'k': [time.time()]}; inner = x['k']", "inner.append(1)"],
        ["rng = random.Random()", "x = rng.random()"],
        ["a = [1]; b = [2]", *(f"c{n} = secrets.choice([a, b])" for n in range(9)), "x = a, b, c0, c4, c8"],
    ],
    ids=lambda entries: entries[1],
)
def test_it_does_so_however_the_value_came_about(bot, entries):
    bot.let("earlier = 1", owner="bob")
    for code in entries:
        bot.let(code)
    first, *later = after_each_reload(bot, "x")
    assert later == [first, first]
    assert "Error" not in first


@pytest.mark.parametrize(
    ("code", "varies"),
    [
        ("rng = random.Random(); n = 1", ("rng",)),
        ("class C: made = time.time()", ("C",)),
        ("def f(t=time.time()): return t", ("f",)),
        ("ids = [uuid.uuid4() for _ in range(5000)]", ("ids",)),
        ("box.when = time.time()", ("box",)),
        ("t = time.time() + box.offset", ()),
        ("rng = random.Random(1)", ()),
        ("def f(): return time.time()", ()),
        ("@functools.cache\ndef f(): return time.time()", ()),
        ("import logging, sqlite3; from uuid import uuid4; u = uuid4(); o = sqlite3", ()),
        ("o = await asyncio.sleep(0.01, object())", ()),
        ("o = object(); day = datetime.date(2020, 1, 1).strftime('%Y'); time.sleep(0)", ()),
    ],
)
def test_a_value_that_cannot_be_kept_is_named(bot, code, varies):
    bot.let("box = types.SimpleNamespace(offset=1)")
    assert bot.let(code).entry.varies == varies


def test_nothing_is_stored_for_code_that_gives_the_same_each_time(bot):
    assert bot.let("a = [random.random(), math.pi]").entry.values == ""


def test_undo_is_refused_if_it_would_change_anothers_value(bot):
    bot.let("a = 1")
    bot.let("a = 2", owner="bob")
    bot.let("b = a * 10")
    assert bot.scope.undo(owner="bob").result.error == "without entry 2, b from entry 3 would change its value"
    assert bot.ask("b") == "20"
    assert (bot.scope.revert(2).altered, bot.ask("b")) == (("b",), "10")


def test_editing_an_entry_drops_its_stored_values(bot):
    bot.let("t = time.time()")
    bot.path.write_text(bot.path.read_text().replace("t = time.time()\n", "t = 5\n"))
    assert bot.ask("t") == "5"


def test_a_stored_value_is_never_run_as_code(bot):
    kept = bot.let("t = time.time()").entry.values
    bot.path.write_text(bot.path.read_text().replace(kept, "t = len([])"))
    assert (bot.ask("type(t)"), bot.skipped()) == ("<class 'float'>", [])


def test_values_move_with_their_chat(box, tmp_path):
    with Bot(box, tmp_path) as bot:
        bot.store.scope(("old",)).define("a = 1")
        bot.let("u = uuid.uuid4()")
        value = bot.ask("u")
        assert bot.store.move(("old",), KEY).ok
        assert ask(bot.scope, "u") == value
        assert [entry.code for entry in parse(bot.path.read_bytes()).entries] == ["a = 1", "u = uuid.uuid4()"]


def test_stored_values_of_every_kind_still_open(bot):
    """Never edit this sample or what is expected of it: users have such files."""
    bot.path.write_bytes(Path(__file__).with_name("format-1-values.txt").read_bytes())
    assert bot.skipped() == []
    for entry in parse(bot.path.read_bytes()).entries:
        name, _, text = entry.values.partition(" = ")
        imports = "from collections import *; from decimal import Decimal; from fractions import Fraction"
        imports += "; from time import struct_time; from uuid import UUID; import datetime, zoneinfo"
        assert bot.ask(f"{imports}\nrepr({name}) == repr({text})") == "True"
