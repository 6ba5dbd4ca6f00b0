"""The page in Chromium: work that must not be lost, and files."""

import re
import subprocess
import sys

import pytest

from tests.adapters.web.browser import (
    button,
    downloaded,
    enter,
    expect,
    expire,
    in_browser,
    last,
    press,
    settle,
    shows,
    start,
)
from tests.daemon import Server
from tests.support import bare_python

pytestmark = in_browser

AGAIN = "Run the transcript again"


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
    await button(page, AGAIN).click()
    await page.keyboard.press("Enter")
    await expect(last(page, ".value")).to_have_text("('Ada', 3)")
    await expect(page.locator(".entry")).to_have_count(3)


async def test_undo_brings_back_everything_that_reset_took(page):
    await enter(page, "x = 5")
    await page.keyboard.type("unsent")
    await page.dblclick("#reset")
    await page.click("#reset")
    await expect(page.locator(".entry")).to_have_count(0)
    await expect(page.locator("#code")).to_be_empty()
    await page.reload()
    await enter(page, "y = 1; x")
    await expect(last(page, ".message")).to_contain_text("NameError")
    await button(page, "Undo").click()
    await expect(page.locator("#code")).to_have_value("unsent")
    await page.fill("#code", "")
    await shows(page, "x + y", "6")
    await expect(button(page, "Undo")).to_have_count(0)


async def test_undo_is_on_offer_until_the_student_has_started_anew(page):
    await enter(page, "x = 5")
    await page.click("#reset")
    await page.keyboard.type("1\n" * 10)
    await expect(page.locator(".value")).to_have_count(10)
    await expect(button(page, "Undo")).to_be_visible()
    await enter(page, "2")
    await expect(button(page, "Undo")).to_have_count(0)


async def test_a_dismissed_offer_is_still_there(page, server):
    await enter(page, "x = 5")
    await expire(page, server)
    await page.reload()
    await button(page, "Dismiss").click()
    await expect(page.get_by_role("alert")).to_have_count(0)
    await enter(page, "y = 2")
    await page.reload()
    await button(page, AGAIN).click()
    await shows(page, "x * y", "10")
    await expect(button(page, AGAIN)).to_have_count(0)


async def test_history_keeps_edits(page):
    code = page.locator("#code")
    await enter(page, "a = 1", "b = 2")
    await page.keyboard.type("new")
    await press(page, "ArrowUp", "3", "ArrowDown", "ArrowDown")
    await expect(code).to_have_value("new")
    await press(page, "ArrowUp")
    await expect(code).to_have_value("b = 23")
    await press(page, "ArrowUp", "Enter")
    await settle(page)
    await page.reload()
    for text in "a = 1", "b = 23", "new", "b = 2":
        await press(page, "ArrowUp")
        await expect(code).to_have_value(text)


async def test_a_reload_goes_on_with_a_line_and_its_half_typed_answer(page):
    await start(page, "print('hi'); input('name? ')")
    await expect(page.locator(".answer")).to_be_focused()
    await page.keyboard.type("Ad")
    await page.reload()
    await expect(page.locator(".answer")).to_have_value("Ad")
    await shows(page, "a", "'Ada'")
    await expect(last(page, ".output")).to_have_text("hi name? Ada")


async def test_a_reload_goes_on_running_the_transcript_again(page, server):
    await enter(page, "log = ['a']", "time.sleep(1.5); log.append('b')", "log.append('c')")
    await expire(page, server)
    await page.reload()
    await button(page, AGAIN).click()
    await expect(page.locator(".entry.running")).to_contain_text("sleep")
    await page.reload()
    await shows(page, "log", "['a', 'b', 'c']")


async def test_running_again_keeps_the_seed_and_says_what_differs(page, server):
    await enter(page, "secret = random.randint(1, 10**6); secret", "time.time()")
    secret, moment = await page.locator(".value").all_inner_texts()
    await start(page, "while int(input()) != secret: print('no')")
    await page.keyboard.type(f"0\n{secret}\n")
    await settle(page)
    await expire(page, server)
    await page.reload()
    await button(page, AGAIN).click()
    await shows(page, "secret", secret)
    await expect(page.locator(".entry", has=page.locator(".again:visible"))).to_have_text(
        [re.compile(f"time..{moment}")]
    )
    await page.click("#reset")
    await enter(page, "random.randint(1, 10**6)")
    await expect(last(page, ".value")).not_to_have_text(secret)


async def test_the_saved_file_gives_the_same_results_and_says_where_it_cannot(page):
    await enter(page, "random.random()", "print('é'); 1 / 0", "_ * 2")
    values = await page.locator(".value").all_inner_texts()
    name, script = await downloaded(page, page.locator("#save"))
    printed = subprocess.run([sys.executable, "-I"], input=script, capture_output=True, check=True).stdout
    assert (name, printed.decode().split()) == ("session.py", [values[0], "é", values[1]])
    await expect(page.get_by_role("alert")).to_have_count(0)

    await enter(page, "time.time()")
    _, script = await downloaded(page, page.locator("#save"))
    await expect(page.get_by_role("alert")).to_contain_text("time.time(): this gave another result")
    assert b"# Note: this gave another result" in script


async def test_files_go_in_and_come_out(page, server):
    await expect(page.locator("#upload")).to_be_visible()
    drop = """() => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["é,1"], "<b>.csv"));
        dataTransfer.items.add(new File([], "empty"));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    await page.evaluate(drop)
    await expect(last(page, ".upload")).to_contain_text("<b>.csv (4 B), empty (0 B)")
    await page.set_input_files("#files", {"name": "big", "mimeType": "text/csv", "buffer": bytes(range(256)) * 8000})
    await expect(last(page, ".upload")).to_contain_text("big")
    await shows(page, "open('out.txt', 'w').write(open('<b>.csv').read() * 2); os.path.getsize('big')", "2048000")
    await expire(page, server)
    await page.reload()
    assert await downloaded(page, button(page, "Download out.txt (8 B)")) == ("out.txt", "é,1é,1".encode())
    await button(page, AGAIN).click()
    await expect(page.get_by_role("alert")).to_contain_text("could not keep big")
    await shows(page, "sorted(os.listdir())", "['<b>.csv', 'empty', 'out.txt']")


async def test_the_python_can_be_picked(visit, config):
    with Server("--config", config(f"sandbox: {{pythons: {{new: {bare_python('3.15')}}}}}")) as server:
        page = await visit(server.url)
        await enter(page, "minor = sys.version_info.minor")
        await page.select_option("#python", "new")
        await page.reload()
        await expect(page.locator("#python")).to_have_value("new")
        await button(page, AGAIN).click()
        await shows(page, "minor", "15")
