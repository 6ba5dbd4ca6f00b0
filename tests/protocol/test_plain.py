"""Everyday values cross the wall as their plain equivalents, each way."""

import pytest

from evalbot import Sandbox

SET_UP = """
import collections, dataclasses, datetime, enum, pathlib, types, uuid
Pair = collections.namedtuple("Pair", "x y")
class Colour(enum.Enum): RED = "red"
class Tier(enum.StrEnum): GOLD = "gold"
class Level(enum.IntEnum): ONE = 1
@dataclasses.dataclass
class Line: sku: str; tier: Tier; parts: Pair
class Zone(datetime.tzinfo):
    def utcoffset(self, _): return datetime.timedelta(hours=2)
class Moment(datetime.datetime): pass
"""
CASES = {
    "collections.Counter('aab')": "{'a': 2, 'b': 1}",
    "collections.defaultdict(list, {Tier.GOLD: [Level.ONE]})": "{'gold': [1]}",
    "collections.deque([Colour.RED]), range(2), {1: 2}.keys(), bytearray(b'x')": "(['red'], [0, 1], [1], b'x')",
    "Line('a', Tier.GOLD, Pair(1, 2))": "{'sku': 'a', 'tier': 'gold', 'parts': (1, 2)}",
    "uuid.UUID(int=5), frozenset({1}), {frozenset(): 1}": (
        "(UUID('00000000-0000-0000-0000-000000000005'), frozenset({1}), {frozenset(): 1})"
    ),
    "Moment(2020, 1, 2, tzinfo=Zone())": (
        "datetime.datetime(2020, 1, 2, 0, 0, tzinfo=datetime.timezone(datetime.timedelta(seconds=7200)))"
    ),
    "pathlib.PurePath('a/b'), types.SimpleNamespace(a=1)": "('a/b', {'a': 1})",
}
SCIENCE = {
    "np.float64(1.5), np.int32(2), np.bool_(True), np.str_('a'), np.longdouble(1)": "(1.5, 2, True, 'a', 1.0)",
    "np.arange(4).reshape(2, 2), np.datetime64('2020-01-02', 'ns')": (
        "([[0, 1], [2, 3]], datetime.datetime(2020, 1, 2, 0, 0))"
    ),
    "pd.DataFrame({'k': ['a', 'a'], 'n': [1, 2]}).groupby('k').sum()": "[{'k': 'a', 'n': 3}]",
    "pd.Series([1, 2]), pd.Series({'a': 1}), pd.NaT, pd.Timestamp('2020-01-02')": (
        "([1, 2], {'a': 1}, None, datetime.datetime(2020, 1, 2, 0, 0))"
    ),
}


def check_every_way(code, plain, set_up, **settings):
    exec(set_up, names := {"__name__": __name__})
    value, received = eval(code, names), []
    host = {"give": lambda: value, "take": received.append}
    with Sandbox(prelude=set_up, host=host, warm=False, time_limit=60, **settings) as box:
        assert repr(box.evaluate(code).data) == plain
        assert box.evaluate("x", {"x": value}).value == box.evaluate("give()").value == plain
        assert box.evaluate(f"take(({code}))").ok and repr(received) == f"[{plain}]"


@pytest.mark.parametrize(("code", "plain"), CASES.items())
def test_everyday_values(code, plain):
    check_every_way(code, plain, SET_UP)


@pytest.mark.parametrize(("code", "plain"), SCIENCE.items())
def test_numpy_and_pandas(code, plain):
    pytest.importorskip("pandas")
    check_every_way(code, plain, "import numpy as np, pandas as pd", modules=["numpy", "pandas"])


def test_pydantic(box):
    pydantic = pytest.importorskip("pydantic")
    order = pydantic.create_model("Order", at=(pydantic.AwareDatetime, ...))(at="2020-01-02T03:04:05Z")
    assert box.evaluate("at.isoformat()", order).data == "2020-01-02T03:04:05+00:00"
    assert box.evaluate("order['at']", {"order": order}).data == order.at


def test_any_column_name_is_taken(box):
    row = {"class": "gold", "unit price": 2, "\ufeffid": 7, "2nd": 1, "unit_cost": 3, "unit cost": 4}
    code = "class_, unit_price, id, _2nd, unit_cost, globals()['class']"
    assert box.evaluate(code, row).data == ("gold", 2, 7, 1, 3, "gold")


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("range(10**30)", "too large"),
        ("{dataclasses.make_dataclass('K', 'a', frozen=True)(1): 2}", "hashed"),
        ("{enum.Enum('E', 'a').a: 'x', 1: 'y'}", "same plain form"),
        ("x = collections.OrderedDict(); x[0] = x; x", "cyclic"),
    ],
)
def test_what_has_no_plain_form_says_why(box, code, reason):
    result = box.evaluate(code)
    assert result.ok and result.data is None and reason in result.data_error
