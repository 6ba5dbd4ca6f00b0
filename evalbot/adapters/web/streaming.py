"""A session's line as it happens: one JSON event to a line of the response."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from typing import Any

from aiohttp import web

from evalbot import Result, SandboxError
from evalbot.adapters.web.refusal import Refusal
from evalbot.adapters.web.visit import Tell

CONTENT_TYPE = "application/x-ndjson"
# Under the minute after which most proxies drop a silent connection.
HEARTBEAT_SECONDS = 15


async def stream(
    request: web.Request, evaluate: Callable[[Tell], Coroutine[Any, Any, Result]], make_room: Callable[[], None]
) -> web.StreamResponse:
    """The line runs in a task of its own, so that a slow reader holds no turn. If the reader goes, it is stopped."""
    events: list[dict[str, Any]] = []
    news = asyncio.Event()

    def tell(event: dict[str, Any]) -> None:
        events.append(event)
        news.set()

    line = asyncio.create_task(evaluate(tell))
    line.add_done_callback(lambda _: news.set())
    try:
        await news.wait()
        if not events:
            await line  # it never started, and its refusal can still be an HTTP status
        # The second header asks nginx not to hold events back.
        response = web.StreamResponse(headers={"Content-Type": CONTENT_TYPE, "X-Accel-Buffering": "no"})
        await response.prepare(request)
        while not line.done():
            news.clear()
            await response.write(drain(events))
            try:
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await news.wait()
            except TimeoutError:
                tell({})
        tell(ending(line))
        make_room()
        await response.write_eof(drain(events))
    except ConnectionError:
        pass
    finally:
        line.cancel()
    return response


def ending(line: asyncio.Task[Result]) -> dict[str, Any]:
    try:
        return {"result": line.result().to_json()}
    except SandboxError as error:
        return {"error": str(Refusal.of_fault(error))}


def drain(events: list[dict[str, Any]]) -> bytes:
    text = "".join(f"{json.dumps(event)}\n" for event in events)
    events.clear()
    return text.encode()
