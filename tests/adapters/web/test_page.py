"""The page, in headless Chromium. Playwright's async API is used, since the other cannot share a run with asyncio."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import pytest_asyncio

from tests.adapters.web.client import TOKEN
from tests.daemon import Server
from tests.support import need, wait_until

playwright_api = pytest.importorskip("playwright.async_api")
expect = playwright_api.expect

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=30_000)

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PHONE = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    path = need("chromium")
    async with playwright_api.async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path, args=[*OFFLINE, "--disable-gpu"])


@pytest_asyncio.fixture(loop_scope="module")
async def visit(browser):
    """Opens a page as a new visitor. An exception in it, or a breach of its policy, fails the test."""
    faults = []

    async def open_page(url, **options):
        page = await browser.new_page(**options)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(sent.url))
        await page.goto(url)
        return page

    yield open_page
    for context in browser.contexts:
        await context.close()
    assert not faults


@pytest_asyncio.fixture(loop_scope="module")
async def page(visit, server):
    page = await visit(server.url)
    yield page
    await page.locator("#reset").dispatch_event("click")
    await expect(page.locator(".entry")).to_have_count(0)


async def start(page, code):
    await page.keyboard.insert_text(code)
    await page.keyboard.press("Enter")


async def settle(page):
    await expect(page.locator("#stop")).to_be_disabled()


async def enter(page, *lines):
    for line in lines:
        await start(page, line)
        await settle(page)


def last(page, part):
    return page.locator(".entry").last.locator(part)


async def expire(page, server):
    session = await page.evaluate("JSON.parse(sessionStorage['evalbot.work']).session")
    assert server.request("DELETE", f"/api/sessions/{session}").status == 204


def descendants(process):
    children = [
        int(child) for file in Path(f"/proc/{process}/task").glob("*/children") for child in file.read_text().split()
    ]
    return children + [each for child in children for each in descendants(child)]


async def test_each_visitor_has_a_session(page, visit, server):
    await enter(page, "x = 6", "print('hi'); x * 7")
    await expect(last(page, ".output")).to_have_text("hi")
    await expect(last(page, ".value")).to_have_text("42")
    other = await visit(server.url)
    await enter(other, "x")
    await expect(last(other, ".message")).to_contain_text("NameError")
    await expire(other, server)


async def test_blocks_get_an_indent_and_a_hint(page):
    await enter(page, "def sign(n):")
    await expect(page.locator("#code")).to_have_value("def sign(n):\n    ")
    await expect(page.locator("#hint")).to_contain_text("def block")
    await enter(page, "if n < 0:", "return [")
    await expect(page.locator("#hint")).to_have_text("The [ is still open.")
    await enter(page, "-1]")
    await page.keyboard.type("else:")
    await enter(page, "", "return 1")
    assert (await page.input_value("#code")).endswith("\n    else:\n        return 1\n        ")
    await enter(page, "", "sign(-5), sign(5)")
    await expect(last(page, ".value")).to_have_text("([-1], 1)")
    await expect(page.locator(".entry")).to_have_count(2)
    await expect(page.locator("#hint")).to_be_empty()


async def test_lines_typed_ahead_run_in_order(page):
    await start(page, "time.sleep(1)")
    await page.keyboard.type("for n in (1, 2):\nprint(n)\n\nname = input()\nAda\nname\n")
    await expect(last(page, ".value")).to_have_text("'Ada'")
    await expect(page.locator(".output").nth(1)).to_have_text("1 2")


async def test_input_asks_in_place(page):
    await start(page, "print('Hi'); int(input('a? ')) + int(input('b? '))")
    for prompt, answer in ("a?", "20"), ("b?", "22"):
        await expect(last(page, ".output").get_by_label(prompt)).to_be_focused()
        await start(page, answer)
    await expect(last(page, ".value")).to_have_text("42")
    await expect(last(page, ".output")).to_have_text("Hi a? 20 b? 22")
    await expect(page.locator("#code")).to_be_focused()


@pytest.mark.parametrize(
    "text",
    [
        "def f(n):\r\n\tm = n + 1\r\n\r\n\treturn m\r\nf(2)\r\n",
        ">>> if True:\n...     x = 1\n...\n>>> x\n1\n>>> x + 2\n3",
    ],
    ids=["program", "tutorial"],
)
async def test_paste(page, text):
    await page.context.grant_permissions(["clipboard-write"])
    await page.evaluate("text => navigator.clipboard.writeText(text)", text)
    await page.keyboard.press("Control+v")
    await page.keyboard.press("Enter")
    await expect(last(page, ".value")).to_have_text("3")


async def test_history_completion_and_highlighting(page):
    code = page.locator("#code")
    await enter(page, "speed_a = 1", "speed_b = 2")
    await page.keyboard.type("spe")
    for key, text in ("Up", "speed_b = 2"), ("Up", "speed_a = 1"), ("Down", "speed_b = 2"), ("Down", "spe"):
        await page.keyboard.press(f"Arrow{key}")
        await expect(code).to_have_value(text)
    await page.keyboard.press("Tab")
    await expect(page.get_by_role("option")).to_have_text(["speed_a", "speed_b"])
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("Enter")
    await page.keyboard.type(" + math.facto")
    await page.keyboard.press("Tab")
    await expect(code).to_have_value("speed_b + math.factorial")
    await code.fill("len('if') if 1 else x.len  # if")
    for kind, texts in {"keyword": ["if", "else"], "string": ["'if'"], "builtin": ["len"], "comment": ["# if"]}.items():
        await expect(page.locator(f"#mirror .{kind}")).to_have_text(texts)


async def test_tab_leaves_an_empty_prompt(page):
    await page.keyboard.press("Tab")
    await expect(page.locator("#run")).to_be_focused()


@pytest.mark.parametrize("code", ["while True: pass\n", "input()"])
async def test_stop(page, code):
    await enter(page, "x = 1")
    for stop in lambda: page.click("#stop"), lambda: page.keyboard.press("Escape"):
        await start(page, f"x = 2\nprint('going', flush=True)\n{code}")
        await expect(last(page, ".output")).to_have_text("going")
        await stop()
        await expect(last(page, ".message")).to_contain_text("KeyboardInterrupt")
        await enter(page, "x")
        await expect(last(page, ".value")).to_have_text("1")


async def test_variables_outlive_an_endless_loop(visit):
    with Server("--time-limit", 2) as server:
        page = await visit(server.url)
        await enter(page, "x = 1", "while True: x += 1\n")
        await expect(last(page, ".message")).to_contain_text("time limit")
        await expect(last(page, ".note")).to_contain_text("variables are still there")
        await enter(page, "x")
        await expect(last(page, ".value")).to_have_text("1")
    await enter(page, "x + 1")
    await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    await expect(page.locator("#code")).to_have_value("x + 1")


@pytest.mark.parametrize("line", ["b = broken()", "b = 2 +* 3"])
async def test_errors_point_at_the_line(page, line):
    await enter(page, "def broken(): return 1 / 0\n", f"a = 1\n{line}\nc = 3")
    await expect(last(page, ".blamed")).to_have_text(line)
    await expect(last(page, ".traceback")).to_contain_text("line 2")


async def test_output_is_only_text(page):
    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    await enter(page, f"print('{markup}\\x1b[31m\\u202e'); raise ValueError('{markup}')")
    await expect(last(page, ".output")).to_have_text(f"{markup}\\x1b[31m\\u202e")
    await expect(last(page, ".message")).to_have_text(f"ValueError: {markup}")
    await expect(page.locator("#transcript").locator("img, b")).to_have_count(0)


async def test_the_saved_transcript_is_a_program(page, tmp_path):
    await enter(page, "x = 'é'", "1 / 0", "print('a\\rraise SystemExit(1)', end='') if x == 'é' else 0", "x * 2")
    await enter(page, "  y = math.pi\n  z = urllib.parse.quote(x)", "import math, re", "import json", "json.dumps(y)")
    async with page.expect_download() as download:
        await page.click("#save")
    file = await download.value
    await file.save_as(path := tmp_path / file.suggested_filename)
    assert path.suffix == ".py" and "# 1 / 0\n# ZeroDivisionError" in path.read_text()
    assert path.read_text().count("import json") == 1
    assert subprocess.check_output([sys.executable, path]) == b"a\rraise SystemExit(1)"


async def test_reset_forgets_and_can_be_taken_back(page):
    await enter(page, "x = 5")
    await page.click("#reset")
    await expect(page.locator(".entry")).to_have_count(0)
    await page.get_by_role("button", name="Undo").click()
    await enter(page, "x")
    await expect(last(page, ".value")).to_have_text("5")
    await page.click("#reset")
    await expect(page.locator(".entry")).to_have_count(0)
    await enter(page, "x")
    await expect(last(page, ".message")).to_contain_text("NameError")


async def test_a_reload_keeps_the_transcript_and_frees_a_waiting_input(page, server):
    await enter(page, "x = 5; x")
    await start(page, "x = input()")
    await expect(page.locator(".answer")).to_be_focused()
    await page.reload()
    await expect(page.locator(".value")).to_have_text("5")
    await expect(last(page, ".message")).to_contain_text("before this line finished")
    await enter(page, "x + 1")
    await expect(last(page, ".value")).to_have_text("6")


async def test_a_transcript_past_the_browsers_quota_keeps_its_code(page):
    await enter(page, "x = 1")
    await page.evaluate("sessionStorage.filler = 'x'.repeat(5 * 2**20 - 20_000)")
    await enter(page, "print('y' * 60_000)")
    await page.reload()
    await expect(page.locator(".entry .code")).to_have_text(["x = 1", "print('y' * 60_000)"])


@pytest.mark.parametrize("reload", [True, False])
async def test_an_expired_session_can_be_run_again(page, server, reload):
    await start(page, "name = input()")
    await start(page, "Ada")
    await enter(page, "size = len(name); 1 / 0")
    await expire(page, server)
    await page.keyboard.insert_text("name, size")
    await (page.reload() if reload else page.keyboard.press("Enter"))
    await expect(page.get_by_role("alert")).to_contain_text("session has expired")
    await page.get_by_role("button", name="Run the transcript again").click()
    await page.keyboard.press("Enter")
    await expect(last(page, ".value")).to_have_text("('Ada', 3)")
    await expect(page.locator(".entry")).to_have_count(3)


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


async def test_a_phone_can_run_every_example(visit, server):
    page = await visit(server.url, **PHONE)
    for index in range(6):
        await page.locator("#examples button").nth(index).tap()
        if "input(" in await last(page, ".code").inner_text():
            await page.fill(".answer", "Ada")
            await page.tap("#run")
        await settle(page)
        await expect(last(page, ".reply")).to_have_text(re.compile(r"\S"))
        await expect(page.locator(".error")).to_have_count(0)
        assert await page.evaluate("[...document.querySelectorAll('html, main')].every(e => e.scrollWidth <= 360)")
        await page.tap("#reset")
    wait_until(lambda: server.metric("evalbot_sessions") == 0)


async def test_the_theme_follows_the_system_until_it_is_switched(visit, server):
    page = await visit(server.url, color_scheme="dark")
    await expect(page.locator("body")).to_have_css("background-color", "rgb(18, 21, 28)")
    await page.click("#theme")
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


async def test_a_class_joins_by_a_link_that_leaks_nowhere(visit):
    with Server(token=TOKEN) as server:
        page, requests = await visit("about:blank"), []
        page.on("request", lambda request: requests.append(request))
        await page.goto(f"{server.url}#token={TOKEN}")
        await enter(page, "1 + 1")
        await expect(last(page, ".value")).to_have_text("2")
        assert page.url == server.url
        for request in requests:
            headers = await request.all_headers()
            headers.pop("authorization", None)
            assert TOKEN not in f"{request.url} {headers} {server.log}"

        page = await visit(server.url)
        await expect(page.locator("#token")).to_be_focused()
        await start(page, TOKEN)
        await expect(page.locator("#unlock")).to_be_hidden()
        await enter(page, "2 + 2")
        await expect(last(page, ".value")).to_have_text("4")


async def test_figures_are_inline(visit):
    with Server("--trust", "matplotlib", "--time-limit", 60) as server:
        page = await visit(server.url)
        assert server.request("GET", "/api/info").json["imports"]["plt"] == "import matplotlib.pyplot as plt"
        await page.get_by_role("button", name="A plot").click()
        await settle(page)
        await page.reload()
        assert await last(page, "img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 100
