"""Compiled rules: their prelude, their value, and `map`."""

import pickle
import random
from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal

import pytest

import evalbot
from evalbot import CompileError, Sandbox, Stop

pytestmark = pytest.mark.quick

PRELUDE = """
import collections, dataclasses, decimal, enum, functools, itertools, re
from heapq import heappush as push
rate = 0.2
def with_tax(p): return p * (1 + rate)
def total(xs): return sum(xs)
PRICES = {"a": 90, "b": 95, "nested": {"x": [1]}}
SEEN, BYTES, QUEUE = [], bytearray(1), collections.deque()
GROUPS, ORDER = collections.defaultdict(list), collections.OrderedDict(a=1, b=2)
WORD = re.compile(r"\\w+")
Point = collections.namedtuple("Point", "x y")
class Tier(enum.Enum): GOLD = 1
@dataclasses.dataclass
class Basket:
    items: list
    count: int = 0
    def add(self, n): self.count += n; return self.count
BASKET, numbers = Basket([]), itertools.count()
calls = 0
def counted():
    global calls
    calls += 1
    return calls
def remember(x, memory=[]): memory.append(x); return len(memory)
def make():
    n = 0
    def step():
        nonlocal n
        n += 1
        return n
    return step
step = make()
@functools.cache
def shared(key): return []
"""
CHANGES = [
    "PRICES['a'] -= 5; out = PRICES['a']",
    "PRICES['nested']['x'] += [n]; out = len(PRICES['nested']['x'])",
    "out = PRICES['a']; PRICES['a'] = float(out)",
    "out = list(PRICES); PRICES['z'] = PRICES.pop('nested', 0)",
    "SEEN.append(n); out = len(SEEN)",
    "alias = SEEN; alias += [n]; out = len(SEEN)",
    "push(SEEN, n); out = len(SEEN)",
    "BYTES[0] += 1; out = BYTES[0]",
    "QUEUE.append(n); out = len(QUEUE)",
    "GROUPS[n]; out = len(GROUPS)",
    "out = list(ORDER); ORDER.move_to_end('a')",
    "out = BASKET.add(n)",
    "BASKET.items.append(n); out = len(BASKET.items)",
    "Basket.count += 1; out = Basket.count",
    "out = hasattr(Tier.GOLD, 'seen'); Tier.GOLD.seen = True",
    "out = next(numbers)",
    "out = counted()",
    "out = remember(n)",
    "out = step()",
    "shared(0).append(n); out = len(shared(0))",
    "out = getattr(with_tax, 'n', 0); with_tax.n = n",
    "out = decimal.Decimal(1) / 3; decimal.getcontext().prec = 2 + n",
    "out = decimal.Decimal(1) / 3; decimal.setcontext(decimal.Context(prec=3))",
    "out = math.pi; math.pi = n",
    "import fractions; out = str(fractions.Fraction(1, 2)); fractions.Fraction.__str__ = lambda _: 'x'",
    "out = calendar.firstweekday(); calendar.setfirstweekday(6)",
    "import os; out = os.environ.get('X'); os.environ['X'] = 'x'",
    "import os; out = os.path.exists('a'); open('a', 'w').close()",
    "import warnings; warnings.warn('once'); out = 1",
    "out = random.random() == random.Random(1).random(); random.seed(1)",
]
PURE = [
    "out = with_tax(PRICES['a'] * n)",
    "out = 0\n    for each in range(n): out += each",
    "out = round(decimal.Decimal(n) / 3, 2)",
    "mine = {}; mine[n] = Point(n, Tier.GOLD.value); out = mine",
    "out = Basket([n]).add(2), WORD.findall('a b'), math.floor(n / 2)",
    "print(n); out = 1 / (n - 2)",
]


@pytest.fixture(scope="module")
def shop():
    with Sandbox(prelude=PRELUDE) as box:
        yield box


def seen(result):
    return result.status, result.value, result.output, result.error, result.files


def test_the_prelude_has_globals_of_its_own(shop):
    assert shop.compile("rate = 0.5; with_tax(100 * rate)").run().data == 60
    assert shop.compile("with_tax(100 * rate)").map([{"rate": 0.5}])[0].data == 60
    assert shop.evaluate("sum = 0; total([1, 2]), rate").data == (3, 0.2)
    with shop.session() as repl:
        assert repl.run("rate = 9; with_tax(10)").data == 12


@pytest.mark.parametrize("change", CHANGES)
def test_map_gives_what_run_gives(shop, change):
    program, rows = shop.compile(f"{change}\nout"), [{"n": n} for n in range(4)]
    assert program.run(rows[0]).ok
    assert [*map(seen, program.map(rows))] == [seen(program.run(row)) for row in rows]


@pytest.mark.parametrize("seed", range(30))
def test_map_gives_what_run_gives_for_any_mixture(shop, seed):
    chance = random.Random(seed)
    parts = chance.sample(CHANGES, chance.randint(0, 2)) + chance.sample(PURE, 2)
    program = shop.compile("".join(f"if kind == {kind}:\n    {part}\n" for kind, part in enumerate(parts)) + "out")
    rows = [{"kind": chance.randrange(len(parts)), "n": chance.randrange(4)} for _ in range(12)]
    assert [*map(seen, program.map(rows))] == [seen(program.run(row)) for row in rows]


@pytest.mark.parametrize("rule", PURE)
def test_rows_that_change_nothing_share_a_process(shop, rule, monkeypatch):
    program, taken, take = shop.compile(f"if True:\n    {rule}\nout"), [], shop._supervisor.take
    monkeypatch.setattr(shop._supervisor, "take", lambda *a: taken.append(1) or take(*a))
    assert len(program.map({"n": n % 5} for n in range(200))) == 200
    assert len(taken) < 5


def test_strict_rows_share_a_process_and_agree(monkeypatch):
    with Sandbox(policy="strict", prelude="PRICES = {'a': 90}\ndef price(k): return PRICES[k]") as box:
        changing = box.compile("PRICES['a'] = PRICES['a'] - 5\nif n: price('a')\nelse: 0")
        assert [each.data for each in changing.map([{"n": 1}] * 3)] == [85] * 3
        program, taken, take = box.compile("math.floor(price('a') * n)"), [], box._supervisor.take
        monkeypatch.setattr(box._supervisor, "take", lambda *a: taken.append(1) or take(*a))
        assert [each.data for each in program.map({"n": n} for n in range(50))] == list(range(0, 4500, 90))
        assert len(taken) < 5


@pytest.mark.parametrize(
    ("rule", "values"),
    [
        ("if n:\n    'yes'\nelse:\n    'no'", ["no", "yes"]),
        ("x = 1\nif n > 5: 0\nelif n:\n    if x: n + x\nelse:\n    y = 2", [None, 2]),
        ("match n:\n    case 0: 'zero'\n    case _: 'more'", ["zero", "more"]),
        ("try: 6 / n\nexcept ZeroDivisionError: 0\nfinally: 9", [0, 6]),
        ("with decimal.localcontext(prec=2): decimal.Decimal(n) / 3", [0, Decimal("0.33")]),
        ("for each in range(3): each", [None, None]),
    ],
)
def test_the_branch_that_ran_gives_the_value(shop, rule, values):
    program, rows = shop.compile(rule), [{"n": 0}, {"n": 1}]
    assert [program.run(row).data for row in rows] == [each.data for each in program.map(rows)] == values


def test_limits_for_one_call():
    with Sandbox(time_limit=0.2) as box, box.session() as repl:
        program = box.compile("time.sleep(n); n")
        assert box.evaluate("time.sleep(0.4)", time_limit=30).ok and box.evaluate("1", time_limit=600).ok
        assert program.run({"n": 0.4}, time_limit=30).ok and repl.run("time.sleep(0.4)", time_limit=30).ok
        assert program.map([{"n": 0.4}], time_limit=30)[0].ok
        assert box.evaluate("time.sleep(9)", time_limit=0.1).error == "time limit exceeded (0.1 s)"
        with pytest.raises(ValueError, match="time_limit"):
            box.evaluate("1", time_limit=0)


@pytest.mark.parametrize("rule", ["while n: pass\nn", "import os\nwhile n: pass\nn"], ids=["together", "alone"])
def test_a_total_limit_ends_a_map_and_names_the_rows_that_never_ran(shop, rule):
    done, cut, *rest = shop.compile(rule).map([{"n": 0}] + [{"n": 1}] * 100_000, time_limit=60, total_time_limit=3)
    assert (done.data, cut.status, cut.error) == (0, "timeout", "total time limit exceeded (3 s)")
    assert {each.error for each in rest} == {"total time limit exceeded (3 s), and this row was not run"}


def test_a_stopped_map_names_them_too(shop):
    (stop := Stop()).set()
    assert "not run" in shop.compile("1").map([{}], stop=stop)[0].error


def compile_in_a_worker(code):
    with Sandbox(warm=False) as box:
        return box.compile(code).run()


def test_errors_and_results_cross_a_process_pool():
    with ProcessPoolExecutor(1) as pool:
        assert pool.submit(compile_in_a_worker, "[6 * 7]").result().data == [42]
        error = pool.submit(compile_in_a_worker, "1 +").exception()
    assert isinstance(error, CompileError) and str(error) == error.result.error and "SyntaxError" in str(error)


@pytest.mark.parametrize("name", ["HostError", "SandboxBusy", "SandboxError", "SandboxUnsupported", "StateLost"])
def test_every_public_error_pickles(name, box):
    error = getattr(evalbot, name)("why")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy)) == (type(error), str(error))
    assert pickle.loads(pickle.dumps(box.stats())) == box.stats()
