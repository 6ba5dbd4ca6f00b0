"""Host functions that overlap, and what the guest is told about them."""

import asyncio
import functools
import threading

import pytest

from evalbot import AsyncSandbox, HostError, Sandbox
from evalbot.protocol.data import encode
from evalbot.protocol.messages import HostCall

GATHER = "await asyncio.gather(*(meet.aio(n) for n in range(8)))"


def test_plain_functions_overlap():
    barrier = threading.Barrier(8, timeout=20)
    with Sandbox(host={"meet": lambda n: [barrier.wait(), n][1]}, time_limit=30) as box:
        assert box.evaluate(GATHER).data == list(range(8))


async def test_async_functions_overlap_and_are_cancelled_at_the_end():
    barrier, cancelled = asyncio.Barrier(8), asyncio.Event()

    async def meet(n):
        await barrier.wait()
        return n

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async with AsyncSandbox(host={"meet": meet, "hang": hang}, time_limit=30) as box:
        assert (await box.evaluate(GATHER)).data == list(range(8))
        assert (await box.evaluate("await asyncio.wait_for(hang.aio(), 0.2)")).error == "TimeoutError"
        await asyncio.wait_for(cancelled.wait(), 20)


def look_up(sku: str, currency: str = "EUR", *, api_key: str = "k", where=object(), db=None) -> float:  # noqa: B008
    """The price of one product."""
    if sku == "gone":
        raise HostError("no such product")
    return 2.5


@pytest.fixture(scope="module")
def shop():
    with Sandbox(host={"price": functools.partial(look_up, db="postgres://secret")}, max_host_calls=20) as box:
        yield box


def test_each_call_fails_alone_and_all_are_counted(shop):
    code = "[str(each) for each in await asyncio.gather(price.aio('a'), price.aio('gone'), return_exceptions=True)]"
    assert shop.evaluate(code).data == ["2.5", "no such product"]
    assert shop.evaluate("await asyncio.gather(*map(price.aio, 'x' * 21))").status == "rejected"


@pytest.mark.parametrize("mistake", ["await price('a')", "await asyncio.gather(price('a'), price('b'))"])
def test_awaiting_the_plain_call_points_to_aio(shop, mistake):
    assert "price.aio(...)" in shop.evaluate(mistake).error
    assert "aio" not in shop.evaluate("await abs(1)").error


def test_help_shows_the_signature_and_no_secret(shop):
    shown = shop.evaluate("help(price)").output
    assert "price(sku: str, currency: str = 'EUR', *, api_key: str = ..., where=...) -> float" in shown
    assert "The price of one product." in shown and "postgres" not in shown


def test_a_call_that_outlives_its_line_says_so():
    release = threading.Event()
    with Sandbox(host={"wait": release.wait}) as box, box.session() as repl:
        assert repl.run("task = asyncio.create_task(wait.aio()); await asyncio.sleep(0.05)").ok
        assert "abandoned" in repl.run("await task").error
    release.set()


def test_only_the_calls_under_way_count_towards_the_limit_on_arguments():
    with Sandbox(host={"size": len}, time_limit=30) as box:
        assert box.evaluate("sum([await size.aio(bytes(10**6)) for _ in range(40)])").data == 40 * 10**6


def test_answers_that_are_never_fetched_do_not_pile_up():
    calls = []
    forged = b"".join(HostCall("tool", encode(([n], {})), n).pack() for n in range(1, 101))
    with Sandbox(host={"tool": calls.append}, policy="kernel-only", time_limit=30) as box:
        assert box.evaluate(f"import os, time; os.write(3, {forged}); time.sleep(1)").ok
        assert 0 < len(calls) <= 32
        assert len(box.evaluate("await asyncio.gather(*map(tool.aio, range(100)))").data) == 100
