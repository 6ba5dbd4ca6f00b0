"""The daemon's two small HTTP servers: one for links, and one for health and metrics. Neither can evaluate anything.

Each runs until it is cancelled, and raises OSError if it cannot listen.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError

from evalbot.service.links import Address, Links, LinksConfig
from evalbot.service.metrics import CONTENT_TYPE, ChatMonitor

log = logging.getLogger(__name__)

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; sandbox",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
    "Cache-Control": "no-store",
    "Server": "evalbot",
}
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
# Each connection takes a descriptor that chat needs too, so they are few and do not last.
MAX_CONNECTIONS, CONNECTION_SECONDS = 256, 120
CHUNK_BYTES = 65536  # the most that is copied for a slow reader
SWEEP_SECONDS = 60


async def serve_links(config: LinksConfig, links: Links) -> None:
    async def fetch(request: web.Request) -> web.StreamResponse:
        if not (linked := links.get(request.match_info["token"])):
            return web.Response(status=404, text="There is no such link, or it has expired.\n")
        if not linked.name:
            headers = {"Content-Type": "text/plain; charset=utf-8"}
        elif linked.name.endswith(".png") and linked.content.startswith(PNG_SIGNATURE):
            headers = {"Content-Type": "image/png"}
        else:
            disposition = f'attachment; filename="{linked.name}"'
            headers = {"Content-Type": "application/octet-stream", "Content-Disposition": disposition}
        return web.Response(body=_chunks(linked.content), headers=headers)

    # Any folder may come before the token, so a proxy need not strip the path of `url`.
    async with _listening("links", config, [web.get("/{folder:(?:.*/)?}{token}", fetch)]):
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            links.drop_expired()


async def _chunks(content: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(content), CHUNK_BYTES):
        yield content[start : start + CHUNK_BYTES]


async def serve_monitoring(address: Address, monitor: ChatMonitor) -> None:
    async def metrics(request: web.Request) -> web.Response:
        return web.Response(body=monitor.report(), headers={"Content-Type": CONTENT_TYPE})

    routes = [health_route(monitor), web.get("/metrics", metrics)]
    async with _listening("health and metrics", address, routes):
        await asyncio.Future()


def health_route(monitor: ChatMonitor | None) -> web.RouteDef:
    async def health(request: web.Request) -> web.Response:
        problem = monitor.problem() if monitor and request.query.get("only") != "web" else None
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")

    return web.get("/healthz", health)


@asynccontextmanager
async def _listening(what: str, address: Address, routes: list[web.RouteDef]) -> AsyncIterator[None]:
    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(HEADERS)
        response.force_close()

    app = web.Application()
    app.add_routes(routes)
    app.on_response_prepare.append(add_headers)
    log.addFilter(is_our_fault)
    runner = web.AppRunner(app, access_log=None, logger=log, auto_decompress=False, shutdown_timeout=1)
    await runner.setup()
    assert runner.server
    try:
        protocol = partial(_Bounded, runner.server, {})
        listener = await asyncio.get_running_loop().create_server(protocol, address.host, address.port)
        try:
            log.info("serving %s on %s port %d", what, address.host, address.port)
            yield
        finally:
            listener.close()
    finally:
        await runner.cleanup()


class _Bounded(asyncio.Protocol):
    """Hands a new connection to the HTTP server. The oldest makes way for it, so idle ones cannot shut others out."""

    def __init__(
        self, server: Callable[[], asyncio.Protocol], deadlines: dict[asyncio.Transport, asyncio.TimerHandle]
    ) -> None:
        self._server, self._deadlines = server, deadlines

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        deadlines = self._deadlines
        for ended in [each for each in deadlines if each.is_closing() and not each.get_write_buffer_size()]:
            deadlines.pop(ended).cancel()
        if len(deadlines) >= MAX_CONNECTIONS:
            oldest = next(iter(deadlines))
            deadlines.pop(oldest).cancel()
            oldest.abort()
        deadlines[transport] = asyncio.get_running_loop().call_later(CONNECTION_SECONDS, transport.abort)
        protocol = self._server()
        transport.set_protocol(protocol)
        protocol.connection_made(transport)


def is_our_fault(record: logging.LogRecord) -> bool:
    """Filters out aiohttp's reports of broken HTTP, which quote it: they could flood the log or leak a secret path."""
    theirs = HttpProcessingError | web.RequestPayloadError | ConnectionError
    return not (record.exc_info and isinstance(record.exc_info[1], theirs))
