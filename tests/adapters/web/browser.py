"""A visitor's steps in the page. Playwright's async API is used, since the other cannot share a run with asyncio."""

import pytest

expect = pytest.importorskip("playwright.async_api").expect

in_browser = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=30_000)

PHONE = {"viewport": {"width": 320, "height": 640}, "is_mobile": True, "has_touch": True}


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


def button(page, name):
    return page.get_by_role("button", name=name)


async def shows(page, code, value):
    await enter(page, code)
    await expect(last(page, ".value")).to_have_text(value)


async def paste(page, text):
    await page.context.grant_permissions(["clipboard-write"])
    await page.evaluate("text => navigator.clipboard.writeText(text)", text)
    await page.keyboard.press("Control+v")


async def press(page, *keys):
    for key in keys:
        await page.keyboard.press(key)


async def downloaded(page, control):
    async with page.expect_download() as download:
        await control.click()
    file = await download.value
    return file.suggested_filename, (await file.path()).read_bytes()


async def session_of(page):
    return await page.evaluate("JSON.parse(sessionStorage['evalbot.work']).session")


async def expire(page, server):
    assert server.request("DELETE", f"/api/sessions/{await session_of(page)}").status == 204
