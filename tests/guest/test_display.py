"""Values and their types as text."""

import ast
import random

import pytest

from evalbot import Sandbox
from evalbot.protocol.messages import Evaluate

LIMIT = 300


@pytest.fixture(scope="module")
def narrow_box():
    with Sandbox(output_limit=LIMIT) as box:
        yield box


@pytest.mark.parametrize(
    ("code", "start"),
    [
        ("10**5000", "1000000"),
        ("10**1000000", "1000000"),
        ("10**1000000 - 1", "9999999"),
        ("-(2**100_000_000)", "-3684665936"),
        ("[10**1000000]", "[1000000"),
        ("list(range(10**6))", "[0, 1, 2, "),
        ("'♥' * 10**7", "'♥♥♥"),
        ("b'\\0' * 10**8", "b'\\x00"),
        ("[['x' * 1000] * 1000] * 10**6", "[['xxx"),
        ("x = ()\nfor _ in range(100): x = (x, x)\n{1: x}", "{1: (((("),
        ("collections.deque(['x' * 1000] * 10**6)", "deque(['xxx"),
        ("class C:\n    def __repr__(self): return 'c' * 10**6\nC()", "cccc"),
    ],
)
def test_a_long_value_is_cut_and_marked(narrow_box, code, start):
    result = narrow_box.evaluate(code)
    assert (result.status, result.truncated) == ("ok", True)
    assert result.value.startswith(start)
    assert result.value.endswith("...")
    assert len(result.value.encode()) <= LIMIT


def test_an_integer_past_the_digit_limit_is_whole_if_it_fits(box):
    result = box.evaluate("10**5000")
    assert (result.value, result.truncated) == ("1" + "0" * 5000, False)


def test_first_digits_are_exact(narrow_box):
    rng = random.Random(2)
    for _ in range(20):
        number = rng.choice([f"{rng.randrange(2, 99)}**{rng.randrange(2000, 15000)}", "7 * 10**9000"])
        result = narrow_box.evaluate(f"n = {number} + {rng.randrange(-1, 2)}; print(str(n)[:250]); n")
        assert result.value[:250] == result.output.strip()


def literal(rng, depth=3):
    if not depth or rng.random() < 0.3:
        return rng.choice([None, True, -7, 2**70, 1.5, 2j, "it's", "é\n", b"\xff", ()])
    items = [literal(rng, depth - 1) for _ in range(rng.randrange(5))]
    return rng.choice([items, tuple(items), dict(enumerate(items)), set(range(len(items))), [len(items)] * 300])


def test_a_value_is_its_repr_or_the_start_of_it(narrow_box):
    rng = random.Random(3)
    for _ in range(200):
        text = repr(literal(rng))
        result = narrow_box.evaluate(text)
        assert result.truncated == (len(text.encode()) > LIMIT)
        assert text.startswith(result.value[:-3]) if result.truncated else result.value == text
        assert result.truncated or ast.literal_eval(result.value) == ast.literal_eval(text)


@pytest.mark.parametrize(
    "code",
    [
        "x = [1]; x.append(x); x = {1: x}; x[2] = x",
        "x = ([],); x[0].append(x)",
        "x = collections.deque([1], 5); x.append(x)",
        "x = collections.defaultdict(list, a=[1]); x['b'] = x",
        "x = [{1: 2}.items(), {1: 2}.keys(), frozenset([1]), frozenset(), set(), bytearray(b'a')]",
        "class L(list): pass\nclass I(int): pass\nx = L([I(1), enum.IntEnum('E', 'a').a, True])",
        "x = [collections.namedtuple('P', 'a')(1), collections.Counter('aab'), range(3)]",
    ],
)
def test_containers_read_as_python_writes_them(box, code):
    result = box.evaluate(f"{code}\nprint(repr(x)); x")
    assert result.value + "\n" == result.output


@pytest.mark.parametrize(
    ("code", "start", "truncated"),
    [
        ("map(str, itertools.count())", "<map: '0', '1', '2', ", True),
        ("itertools.count(5)", "<count: 5, 6, 7, ", True),
        ("zip('ab', range(9))", "<zip: ('a', 0), ('b', 1)>", False),
        ("iter(())", "<tuple_iterator: empty>", False),
        ("(x * x for x in range(3))", "<generator: 0, 1, 4>", False),
        ("map(print, [1])", "<map: None>", False),
        ("iter(['x' * 10**5])", "<list_iterator: 'xxx", True),
        ("(x for x in itertools.count() if x < 3)", "<generator: 0, 1, 2, ...>", True),
        ("(time.sleep(0.2) or x for x in itertools.count())", "<generator: 0, ", True),
        ("range(10**9)", "range(0, 1000000000)", False),
        ("io.StringIO('a')", "<_io.StringIO", False),
    ],
)
def test_an_iterator_shows_its_first_items(box, code, start, truncated):
    result = box.send(Evaluate(code, preview_iterators=True))
    assert result.value.startswith(start)
    assert not result.output
    assert result.truncated == truncated == ("..." in result.value)


def test_an_iterator_that_raises_is_an_error(box):
    assert box.send(Evaluate("(1 / x for x in [1, 0])", preview_iterators=True)).error.startswith("ZeroDivisionError")


def test_the_library_draws_nothing_from_an_iterator(box):
    assert box.evaluate("(1 / x for x in [0])").value.startswith("<generator object <genexpr> at")


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("1", "int"),
        ("None", "NoneType"),
        ("decimal.Decimal(1)", "Decimal"),
        ("[]", "list"),
        ("[1, 2]", "list[int]"),
        ("[None, 1, 'a']", "list[int | str | None]"),
        ("[1] * 50_000 + ['a']", "list[int | str]"),
        ("list(range(10**6))", "list[int]"),
        ("[[1] * 10**6] * 10**6", "list[list]"),
        ("{'a': [1.0], 'b': []}", "dict[str, list[float]]"),
        ("(1, 'a')", "tuple[int, str]"),
        ("tuple(range(50))", "tuple[int, ...]"),
        ("[(1, 'a'), (2, None)]", "list[tuple[int, str | None]]"),
        ("collections.Counter('ab')", "Counter[str]"),
        ("x = []; x.append(x); x", "list[list[list[list[list[list]]]]]"),
        ("class list: pass\nlist()", "list"),
    ],
)
def test_types(box, code, name):
    assert box.evaluate(code).type == name
