import pytest
import pytest_asyncio

from tests.daemon import Server
from tests.support import need

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
LOCAL = "http://127.0.0.1:", "data:", "blob:"


@pytest.fixture(scope="package")
def server():
    """Default settings, but for a time limit so long that only a stop can end a loop within a test."""
    with Server("--time-limit", 120) as running:
        yield running


@pytest.fixture
def session(server):
    session = server.session()
    yield session
    server.request("DELETE", f"/api/sessions/{session}")


@pytest.fixture
def config(tmp_path):
    def write(text):
        (path := tmp_path / "config.yaml").write_text(text)
        return path

    return write


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    path = need("chromium")
    async with pytest.importorskip("playwright.async_api").async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path, args=[*OFFLINE, "--disable-gpu"])


@pytest_asyncio.fixture(loop_scope="module")
async def visit(browser):
    """Opens a page as a new visitor. An exception in it, or a breach of its policy, fails the test."""
    faults = []

    async def open_page(url, **options):
        page = await (await browser.new_context(**options)).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on(
            "request",
            lambda sent: sent.url.startswith(LOCAL) or faults.append(sent.url),
        )
        await page.goto(url)
        return page

    yield open_page
    for context in browser.contexts:
        await context.close()
    assert not faults


@pytest_asyncio.fixture(loop_scope="module")
async def page(visit, server):
    from tests.adapters.web.browser import session_of

    page = await visit(server.url)
    yield page
    if session := await session_of(page):
        server.request("DELETE", f"/api/sessions/{session}")
