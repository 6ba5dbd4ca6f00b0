"""The page in Chromium: typing, and what is shown."""

import re

import pytest

from tests.adapters.web.browser import (
    PHONE,
    button,
    enter,
    expect,
    expire,
    in_browser,
    last,
    paste,
    press,
    settle,
    shows,
    start,
)
from tests.adapters.web.client import TOKEN
from tests.daemon import Server
from tests.support import wait_until

pytestmark = in_browser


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
    await expect(page.locator(".output").first).to_have_text("1 2")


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
    await paste(page, text)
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
    await expect(page.locator("#code")).not_to_be_focused()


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
        await expire(page, server)
        await page.reload()
        await expect(page.locator(".note")).to_have_text("This line was undone.")


@pytest.mark.parametrize("line", ["b = broken()", "b = 2 +* 3", "import ctypes", "os.system('ls')"])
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
        assert await page.evaluate("[...document.querySelectorAll('body, main')].every(e => e.scrollWidth <= 320)")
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


async def test_an_old_link_does_not_lock_out_a_working_tab(visit):
    with Server(token=TOKEN) as server:
        page = await visit(f"{server.url}#token={TOKEN}")
        await enter(page, "x = 1")
        other = await page.context.new_page()
        await other.goto(f"{server.url}#token=the-token-of-last-week")
        await expect(other.get_by_role("alert")).to_contain_text("out of date")
        await shows(other, "2", "2")
        await page.reload()
        await shows(page, "x", "1")

        stranger = await visit(f"{server.url}#token=the-token-of-last-week")
        await expect(stranger.locator("#unlock")).to_contain_text("ask for a new one")
        await expect(stranger.locator("#unlock")).to_be_visible()


async def test_each_statement_of_a_tutorial_is_an_entry(page):
    await paste(
        page,
        "# In interactive mode\n>>> price = 100.50\n>>> price * 0.125\n12.5625\n>>> n  # not defined\n"
        "Traceback (most recent call last):\n  ...\nNameError: name 'n' is not defined\n"
        ">>> # the last value\n>>> price + _\n113.0625\n>>> name = input()\n"
        ">>> for i in 1, 2:\n...     print(i)\n...\n1\n2\n",
    )
    await press(page, "Enter")
    await expect(page.locator(".answer")).to_be_focused()
    await enter(page, "Ada")
    await expect(page.locator(".entry")).to_have_count(6)
    await expect(page.locator(".value")).to_have_text(["12.5625", "113.0625"])
    await expect(page.locator(".message")).to_contain_text(["NameError"])
    await expect(last(page, ".output")).to_have_text("1 2")


TYPED = {
    "def f():\n    if x:\n        a\n    b\n": "def f():\n    if x:\n        a\n    b\n    ",
    "def f():\n\tif x:\n\t\ta\n": "def f():\n    if x:\n        a\n        ",
    "if x:\n  a\nb": "if x:\n  a\n  b",
    "if x:  # why\na\nelif y:\nb\nelse:": "if x:  # why\n    a\nelif y:\n    b\nelse:",
    "def f():\ntry:\na\nexcept E:\nb\nelse:\nc\nfinally:": (
        "def f():\n    try:\n        a\n    except E:\n        b\n    else:\n        c\n    finally:"
    ),
    "try:\nif a:\nb\nelse:\nc\nfinally:": "try:\n    if a:\n        b\n    else:\n        c\nfinally:",
    "if x:\ns = '''a:\nelse:": "if x:\n    s = '''a:\nelse:",
    "@cache\nasync def f(a,\nb):\nx": "@cache\nasync def f(a,\n    b):\n    x",
    "x = 1 + \\\n2": "x = 1 + \\\n    2",
}


async def test_indentation(page):
    for keys, text in TYPED.items():
        for part in re.split("(\t)", keys):
            await (press(page, "Tab") if part == "\t" else page.keyboard.type(part))
        await expect(page.locator("#code")).to_have_value(text)
        await press(page, "Escape")
    await expect(page.locator(".entry")).to_have_count(0)


async def test_tab_moves_selected_lines(page):
    await page.keyboard.insert_text("a\nb")
    await press(page, "Control+a", "Tab", "Tab", "Shift+Tab")
    await expect(page.locator("#code")).to_have_value("    a\n    b")


async def test_unfinished_code_can_be_run_or_cancelled(page):
    await enter(page, 'print("hi"')
    await press(page, "Escape")
    await expect(page.locator("#code")).to_be_empty()
    await press(page, "ArrowUp", "Control+Enter")
    await expect(last(page, ".message")).to_contain_text("never closed")
    await enter(page, 'print("hi)')
    await expect(last(page, ".message")).to_contain_text("unterminated string")


async def test_completion_leaves_a_whole_name_alone(page):
    await page.keyboard.type("math.l")
    await press(page, "Tab")
    await expect(page.get_by_role("option", name="log10")).to_be_visible()
    await page.keyboard.type("og\n")
    await expect(last(page, ".value")).to_have_text("<built-in function log>")
    for text, whole in ('"abc".up', '"abc".upper'), ("from collections import Cou", "from collections import Counter"):
        await page.fill("#code", text)
        await press(page, "Tab")
        await expect(page.locator("#code")).to_have_value(whole)


async def test_stray_clicks_do_not_answer_input(visit, server):
    page = await visit(server.url, **PHONE)
    await enter(page, "old = 1")
    await start(page, "[input('a'), input('b')]")
    await page.fill(".answer", "1")
    await page.dblclick("#run", delay=100)
    await expect(page.get_by_label("b", exact=True)).to_be_focused()
    await page.tap("#older", force=True)
    await page.locator(".entry .code").first.click()
    await expect(page.locator(".answer")).to_be_focused()
    await shows(page, "2", "['1', '2']")
    await expect(page.locator("#code")).to_be_empty()
    await expire(page, server)


async def test_long_output_ends_in_view(page):
    await start(page, "print(*range(200), sep='\\n'); input(); print('You win!')")
    await enter(page, "go")
    await expect(page.get_by_text("You win!", exact=True)).to_be_in_viewport()
    height = (await last(page, ".output").bounding_box())["height"]
    await button(page, "Show all 202 lines").click()
    assert (await last(page, ".output").bounding_box())["height"] > 5 * height


async def test_one_can_scroll_up_while_a_loop_prints(page):
    await start(page, "for n in range(2000): print(n); time.sleep(0.02 * (n > 99))")
    await expect(last(page, ".output")).to_contain_text("110")
    await page.locator("main").evaluate("main => main.scrollTop = 0")
    lines = (await last(page, ".output").inner_text()).count("\n")
    await expect(last(page, ".output")).to_contain_text(f"{lines + 20}")
    assert await page.locator("main").evaluate("main => main.scrollTop") == 0
    await press(page, "Escape")


async def test_the_caret_and_the_hint_stay_in_view_in_tall_code(page):
    await enter(page, "if True:" + "\n    x = 1" * 80)
    await expect(page.locator("#mirror .line").last).to_be_in_viewport()
    await expect(page.locator("#hint")).to_be_in_viewport()
    await press(page, "Control+Home", "Shift+Enter")
    await expect(page.locator("#mirror .line").nth(1)).to_be_in_viewport()
    await expect(page.locator("#hint")).to_be_in_viewport()


@pytest.mark.science
async def test_figures_appear_where_they_are_shown(visit):
    with Server("--trust", "matplotlib", "--time-limit", 60) as server:
        page = await visit(server.url)
        await button(page, "A plot").click()
        await settle(page)
        await page.reload()
        assert await last(page, "img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 100
        await start(page, "plt.plot([1, 2]); plt.show(); input('ok? '); plt.plot([2, 1]); 1 / 0")
        await expect(last(page, ".figure + .output .answer")).to_be_focused()
        await enter(page, "yes")
        await expect(last(page, ".output + .figure + .error")).to_be_visible()
