"""The page in Chromium, when the network or the server fails."""

import os
import re
import signal
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import pytest_asyncio

from tests.adapters.web.browser import (
    button,
    downloaded,
    enter,
    expect,
    expire,
    in_browser,
    last,
    press,
    session_of,
    shows,
    start,
)
from tests.adapters.web.client import TOKEN
from tests.adapters.web.cluster import cluster
from tests.adapters.web.relay import Relay
from tests.daemon import Server

pytestmark = in_browser


@contextmanager
def route(behind_haproxy):
    """A relay, the link that leads through it, and the servers behind it."""
    with ExitStack() as stack:
        if behind_haproxy:
            front, *servers = stack.enter_context(cluster())
        else:
            servers = [front := stack.enter_context(Server("--time-limit", 120, token=TOKEN))]
        relay = stack.enter_context(Relay(front.port))
        yield relay, f"{relay.url}#token={TOKEN}", servers


@pytest.fixture(scope="module", params=[False, True], ids=["direct", "haproxy"])
def network(request):
    with route(request.param) as parts:
        yield parts


@pytest_asyncio.fixture(loop_scope="module")
async def far_page(visit, network):
    relay, link, _ = network
    relay.delay, relay.is_down, relay.lost = 0, False, 0
    page = await visit(link)
    await enter(page, "total = 12")
    return page


@contextmanager
def frozen(servers):
    try:
        for server in servers:
            server.process.send_signal(signal.SIGSTOP)
        yield
    finally:
        for server in servers:
            server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("stay_down", [False, True])
async def test_a_line_whose_reply_is_lost_runs_once(far_page, network, stay_down):
    page, relay = far_page, network[0]
    relay.lose_reply_to(b"+= 1000", stay_down=stay_down)
    await start(page, "total += 1000; print('added')")
    if stay_down:
        await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        await expect(page.locator("#code")).to_be_empty()
        relay.is_down = False
    await expect(last(page, ".output")).to_have_text("added")
    await shows(page, "total", "1012")
    await expect(page.get_by_role("alert")).to_have_count(0)
    assert relay.lost == 1


async def test_answers_outlast_a_cut_and_count_once(far_page, network):
    page, relay = far_page, network[0]
    await start(page, "[input('a? '), input('b? ')]")
    await page.locator(".answer").press_sequentially("ha")
    relay.cut()
    await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    relay.lose_reply_to(b"half")
    await start(page, "lf")
    relay.is_down = False
    await expect(page.get_by_label("b?")).to_be_focused()
    await shows(page, "two", "['half', 'two']")
    await expect(last(page, ".output")).to_have_text("a? half b? two")


async def test_a_line_that_is_stopped_on_its_way_never_runs(far_page, network):
    page, relay = far_page, network[0]
    relay.cut()
    await start(page, "total = 0")
    await page.click("#stop")
    await expect(page.get_by_role("alert")).to_contain_text("will be stopped")
    _, script = await downloaded(page, page.locator("#save"))
    assert b"total = 12" in script and b"cannot be reached" in script
    relay.is_down = False
    await expect(last(page, ".message")).to_contain_text("KeyboardInterrupt")
    await shows(page, "total", "12")


async def test_typing_never_waits_for_the_server(far_page, network):
    page, network[0].delay = far_page, 0.25
    await page.keyboard.type("1\ndef f():\nn = 0\nfor i in 1, 2, 3:\nn += i\n")
    await press(page, "Backspace")
    await page.keyboard.type("return n\n\nf()\n")
    await expect(last(page, ".value")).to_have_text("6")


async def test_a_frozen_server_is_reported_and_reset_does_not_wait_for_it(far_page, network):
    page, (_, _, servers) = far_page, network
    await start(page, "print('going'); time.sleep(100)")
    await expect(last(page, ".output")).to_have_text("going")
    with frozen(servers):
        await expect(page.get_by_role("alert")).to_contain_text(re.compile("not answering|cannot be reached"))
        await page.click("#stop")
        await expect(page.get_by_role("alert")).to_contain_text("will be stopped")
        await page.click("#reset")
        await expect(page.locator(".entry")).to_have_count(0)
        await page.keyboard.type("new = 1\nnew + ")
    await shows(page, "1", "2")
    await expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize("behind_haproxy", [False, True], ids=["direct", "haproxy"])
async def test_a_server_that_stops_in_mid_line_is_named_as_the_cause(visit, behind_haproxy):
    with route(behind_haproxy) as (_, link, servers):
        page = await visit(link)
        await enter(page, "x = 1")
        await start(page, "print('going'); time.sleep(100)")
        await expect(last(page, ".output")).to_have_text("going")
        server = servers[(await session_of(page)).startswith("b.")]
        server.stop()
        await expect(last(page, ".message")).to_contain_text("the server stopped")
        await expect(page.locator("#transcript")).not_to_contain_text(re.compile("still there|KeyboardInterrupt"))
        await button(page, "Run the transcript again").click()
        if not behind_haproxy:
            await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
            server.start()
        await shows(page, "x", "1")
        await expect(page.get_by_role("alert")).to_have_count(0)


async def test_a_session_that_expires_during_input_says_so_and_keeps_the_answer(page, server):
    await start(page, "input()")
    await page.locator(".answer").press_sequentially("half")
    await expire(page, server)
    await expect(last(page, ".message")).to_contain_text("session has expired")
    await expect(page.locator(".note")).to_have_count(0)
    await expect(page.locator("#code")).to_have_value("half")


def descendants(process):
    children = [
        int(child) for file in Path(f"/proc/{process}/task").glob("*/children") for child in file.read_text().split()
    ]
    return children + [each for child in children for each in descendants(child)]


async def test_a_lost_process_can_be_run_again(visit):
    with Server() as server:
        page = await visit(server.url)
        await enter(page, "x = 5")
        for process in descendants(server.process.pid):
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        await enter(page, "x")
        await page.get_by_role("button", name="Run the transcript again").click()
        await enter(page, "x + 1")
        await expect(last(page, ".value")).to_have_text("6")
