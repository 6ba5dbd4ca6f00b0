"""Seeded property tests of what crosses the wall."""

import datetime
from decimal import Decimal
from fractions import Fraction

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalbot import Sandbox
from evalbot.protocol import data, frames
from evalbot.protocol.messages import Evaluate
from tests.sandbox.test_limits import forged_result

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)

zones = st.none() | st.just(datetime.timezone(datetime.timedelta(hours=2), "mine")) | st.timezones()
keys = st.one_of(
    st.none(),
    st.booleans(),
    st.integers() | st.integers(-(10**40), 10**40),
    st.floats(allow_nan=False),
    st.complex_numbers(allow_nan=False),
    st.text(st.characters()),
    st.binary(),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.dates(),
    st.times(timezones=zones),
    st.datetimes(timezones=zones),
    st.timedeltas(),
)
plain = st.recursive(
    keys,
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.sets(keys) | st.dictionaries(keys | st.tuples(keys), inner)
    ),
    max_leaves=10,
)


def spelling(value):
    """Equal only if the types, and such details as -0.0, a fold or a Decimal's zeros, are too."""
    match value:
        case list() | tuple():
            return type(value), [spelling(item) for item in value]
        case dict():
            return dict, spelling(list(value.items()))
        case set():
            return set, sorted(map(repr, value))
    return repr(value)


@seeded
@given(value=plain)
def test_data_goes_in_and_comes_back(box, value):
    assert spelling(box.evaluate("x", {"x": value}).data) == spelling(value)


@pytest.mark.parametrize("value", [-(2**63), 2**63, 2**64, -(10**100_000), "\ud800"], ids=range(5))
def test_edges(box, value):
    assert box.evaluate("x", {"x": value}).data == value


@seeded
@given(value=plain, noise=st.binary(max_size=8), place=st.integers(0, 200))
def test_damaged_data_is_data_or_an_error(value, noise, place):
    encoded = data.encode(value)
    try:
        decoded = data.decode(encoded[:place] + noise + encoded[place + len(noise) :])
    except data.DataError:
        return
    assert data.encode(decoded)


@seeded
@given(
    body=st.binary(max_size=40)
    | st.lists(st.none() | st.text() | st.sampled_from(["HostCall", "InputCall"])).map(msgpack.packb)
)
def test_any_bytes_are_a_message_or_an_error(body):
    try:
        message = frames.unpack_outward(body)
    except frames.ProtocolError:
        return
    assert not any(isinstance(each, list | dict) for each in vars(message).values())


def marker(kind, count):
    return msgpack.packb(msgpack.ExtType(data._CODES[kind], count.to_bytes(3)))


HOSTILE = {
    "deep": (marker(list, 1) * 100_000, "nested"),
    "a count with nothing behind it": (marker(list, 2**24 - 1), "malformed"),
    "too many values": (marker(list, 10**6) + b"\0" * 10**6, "malformed"),
    "too many bytes": (b"\0" * (5 << 20), "too large"),
    "colliding keys": (marker(set, 16_000) + b"".join(data.encode(n * (2**61 - 1)) for n in range(16_000)), "too slow"),
    "a vast fraction": (marker(Fraction, 2) + data.encode(3**400_000) + data.encode(5**400_000), "too large"),
    "a fraction as text": (marker(Fraction, 2) + data.encode("1e999999999") + b"\xc0", "malformed"),
    "a decimal from a vast int": (marker(Decimal, 1) + data.encode(3**400_000), "malformed"),
    "a path for a time zone": (marker(data.zoneinfo.ZoneInfo, 1) + data.encode("../../etc/passwd"), "time zone"),
    "a msgpack timestamp": (msgpack.packb(msgpack.Timestamp(1)), "malformed"),
}


@pytest.mark.parametrize(("encoded", "error"), HOSTILE.values(), ids=HOSTILE)
def test_hostile_data(encoded, error):
    with pytest.raises(data.DataError, match=error):
        data.decode(encoded)


def test_a_value_that_repeats_itself_is_refused_before_it_is_spelt_out():
    value = ["x"]
    for _ in range(90):
        value = [value, value]
    for each in value, ["x" * 10**6] * 10**5:
        with pytest.raises(data.DataError, match="too large"):
            data.encode(each)


@pytest.mark.parametrize(
    ("item", "cost"),
    [
        (1, 1),
        ("é", 1),
        ([], 10),
        ({"a": 1}, 12),
        ({1: 1}, 21),
        ({1}, 20),
        ("\ud800", 11),
        (datetime.date.min, 13),
        (Decimal(1), 11),
        (1 << 13_999, 11 + 1750),
        (Fraction(1 << 13_999, 3), 11 + 11 + 1750),
    ],
    ids=range(11),
)
def test_slow_items_count_for_more_coming_out(item, cost):
    most = (data.MAX_VALUES - 10) // cost
    assert data.decode(data.encode([item] * most)) == [item] * most
    with pytest.raises(data.DataError, match="too large"):
        data.decode(marker(list, most + 1) + data.encode(item) * (most + 1))


def test_the_budget_is_for_results_and_host_calls_but_not_for_what_goes_in():
    rows = [[]] * 100_000
    with Sandbox(host={"echo": lambda value: value, "fetch": lambda: rows}, warm=False) as box:
        assert box.evaluate("len(rows), len(fetch())", {"rows": rows}).data == (100_000, 100_000)
        result = box.evaluate("[1 << 13999] * 2200")
        assert (result.status, result.data) == ("ok", None)
        assert "too large" in result.data_error
        assert "too large" in box.evaluate("echo([[]] * 100_000)").error


def test_a_time_zone_is_read_once(monkeypatch):
    reads, zone = [], data.zoneinfo.ZoneInfo
    encoded = marker(list, 100) + data.encode(zone("Asia/Thimphu")) * 100
    monkeypatch.setattr(data.zoneinfo, "ZoneInfo", lambda name: reads.append(name) or zone(name))
    assert data.decode(encoded) == [zone("Asia/Thimphu")] * 100
    assert len(reads) <= 1


def test_data_that_was_not_asked_for_is_not_decoded(monkeypatch):
    code = forged_result(status="ok", value="forged", data=data.encode([1]))
    decoded = []
    monkeypatch.setattr(data, "decode", decoded.append)
    with Sandbox(policy="kernel-only", warm=False) as box:
        for wanted in False, True:
            assert box.send(Evaluate(code, wants_data=wanted)).value == "forged"
            assert len(decoded) == wanted
