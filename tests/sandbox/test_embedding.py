import asyncio
import re
from decimal import Decimal

import pytest

from evalbot import AsyncSandbox, CompileError, HostError, Sandbox
from tests.support import ROOT


def price(sku, *, discount=0):
    if sku == "gone":
        raise HostError("no such product")
    return {"A1": Decimal("12.00")}[sku] - discount


@pytest.fixture(scope="module")
def shop():
    host = {"price": price, "leak": lambda: object(), "nested": lambda: box.evaluate("6 * 7").data}
    prelude = "def net(x): return round(x / decimal.Decimal('1.2'), 2)"
    with Sandbox(time_limit=1, prelude=prelude, host=host, max_host_calls=10, max_running=1) as box:
        yield box


def test_prelude_host_and_inputs(shop):
    assert shop.evaluate("net(price(sku, discount=6))", inputs={"sku": "A1"}).data == Decimal("5.00")


def test_a_host_exception_is_logged_and_not_shown(shop, caplog):
    result = shop.evaluate("price('secret' + '\\x1b\\n')")
    assert result.error == "HostError: price() failed"
    assert "KeyError" not in repr(result) and __file__ not in repr(result)
    assert "KeyError" in caplog.text and "\x1b" not in caplog.text


def test_a_host_error_is_shown_and_can_be_caught(shop):
    assert shop.evaluate("try: price('gone')\nexcept HostError as e: said = str(e)\nsaid").data == "no such product"


def test_only_plain_data_crosses(shop):
    assert "not plain data" in shop.evaluate("leak()").error
    assert "function is not plain data" in shop.evaluate("price(net)").error
    assert "object is not plain data" in shop.evaluate("x", {"x": object()}).error
    assert "not a Python name" in shop.evaluate("1", {7: 1}).error
    result = shop.evaluate("x = []; x.append(x); x")
    assert (result.value, result.data) == ("[[...]]", None) and "cyclic" in result.data_error


def test_calls_are_limited(shop):
    assert shop.evaluate("[price('A1') for _ in range(10)]").ok
    result = shop.evaluate("while True:\n try: price('A1')\n except BaseException: pass")
    assert (result.status, result.error) == ("rejected", "host call limit exceeded (10 calls)")


def test_a_host_function_may_evaluate(shop):
    assert shop.evaluate("nested()").data == 42


@pytest.mark.parametrize("code", ["1 +", "import socket", "x" * 70_000])
def test_compile_errors(shop, code):
    with pytest.raises(CompileError) as caught:
        shop.compile(code)
    assert str(caught.value) == caught.value.result.error


def test_run_uses_a_fresh_process(shop):
    program = shop.compile("net.calls = getattr(net, 'calls', 0) + n; net.calls")
    assert [program.run({"n": 1}).data for _ in range(3)] == [1, 1, 1]


def test_a_row_fails_alone(shop):
    program = shop.compile("assert 'seen' not in globals(); seen = 1; print(n, end=''); exec(code); n")
    codes = ["", "1/0", "", "while 1: pass", "", "bytes(10**10)", "print('x' * 10**5)", object(), "", "print('é')", ""]
    results = program.map({"n": n, "code": code} for n, code in enumerate(codes))
    statuses = ["ok", "error", "ok", "timeout", "ok", "memory", "output_limit", "rejected", "ok", "ok", "ok"]
    assert [each.status for each in results] == statuses
    assert [each.data for each in results if each.ok] == [0, 2, 4, 8, 9, 10]
    assert [each.output[:2] for each in results] == ["0", "1", "2", "3", "4", "5", "6x", "", "8", "9é", "10"]


def test_each_row_has_its_own_limits(shop):
    program = shop.compile("time.sleep(0.4); print('x' * 60_000); len([price('A1') for _ in range(9)])")
    assert [each.data for each in program.map([{}] * 4)] == [9] * 4


def test_a_row_is_not_blamed_for_an_earlier_rows_garbage(shop):
    program = shop.compile("cycle = [bytes(100 << 20)]; cycle.append(cycle); n")
    assert [each.data for each in program.map({"n": n} for n in range(6))] == list(range(6))


def test_many_rows_keep_their_order(shop):
    results = shop.compile("n * 2").map({"n": n} for n in range(3000))
    assert [each.data for each in results] == list(range(0, 6000, 2))
    assert shop.compile("1").map([]) == []


async def test_async_host_functions():
    async def double(n):
        await asyncio.sleep(n)
        return n * 2

    async with AsyncSandbox(host={"double": double}, time_limit=1) as box:
        program = await box.compile("double(n)")
        assert (await program.run({"n": 0.01})).data == 0.02
        assert [each.status for each in await program.map([{"n": 0}, {"n": 600}, {"n": "x"}])] == [
            "ok",
            "timeout",
            "error",
        ]


EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/embedding.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_manuals_examples(example):
    assert "assert " in example
    exec(example, {"__name__": "example"})
