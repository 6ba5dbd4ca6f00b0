"""Runs the web server, for `evalbot serve` and the daemon's `web:` section alike."""

import asyncio
import logging
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from evalbot import AsyncSandbox, SandboxError
from evalbot.adapters.web import page
from evalbot.adapters.web.api import Api
from evalbot.adapters.web.bodies import BODY_LIMIT_IN_SOURCES
from evalbot.adapters.web.config import WebConfig
from evalbot.adapters.web.connections import Doorway
from evalbot.adapters.web.gate import Gate
from evalbot.adapters.web.refusal import Refusal
from evalbot.rates import Recent

log = logging.getLogger(__name__)

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "evalbot",
}
# Longer than a balancer's own wait, so that it is never this end that closes a connection about to be used.
KEEPALIVE_SECONDS = 75
# A class arrives all at once, and each browser opens several connections.
BACKLOG = 1024


async def serve(config: WebConfig, box: AsyncSandbox, stopping: asyncio.Event) -> None:
    """Raises OSError if it cannot listen."""
    gate = Gate(config)
    api = Api(config, box, gate)
    runner = web.AppRunner(
        application(api, gate, BODY_LIMIT_IN_SOURCES * box.settings.source_limit),
        handler_cancellation=True,  # a dropped connection stops its evaluation
        access_log=None,  # paths hold session ids
        logger=log,
        auto_decompress=False,
        keepalive_timeout=KEEPALIVE_SECONDS,
        shutdown_timeout=box.settings.time_limit + 1,
    )
    log.addFilter(is_our_fault)
    await runner.setup()
    assert runner.server
    expiry = asyncio.create_task(api.visits.expire_idle())
    try:
        doorway = partial(Doorway, runner.server, gate, Recent())
        listener = await asyncio.get_running_loop().create_server(doorway, config.host, config.port, backlog=BACKLOG)
        try:
            announce(config, listener.sockets[0].getsockname()[1])
            await stopping.wait()
        finally:
            listener.close()
    finally:
        expiry.cancel()
        api.visits.close_all()
        await runner.cleanup()


def application(api: Api, gate: Gate, body_limit: int) -> web.Application:
    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            gate.check_site(request)
            if request.match_info.route not in open_routes:
                gate.check_token(request)
            return await handler(request)
        except Refusal as error:
            refusal = error
        except SandboxError as error:
            refusal = Refusal.of_fault(error)
        except web.HTTPClientError as error:
            refusal = Refusal(error.status, f"{error.reason.lower()}: /openapi.json lists the requests")
            refusal.headers |= {name: value for name, value in error.headers.items() if name == "Allow"}
        api.metrics.refusals.labels(refusal.status).inc()
        return web.json_response({"error": str(refusal)}, status=refusal.status, headers=refusal.headers)

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(HEADERS)

    app = web.Application(middlewares=[admit], client_max_size=body_limit)
    app.add_routes(page.routes())
    open_routes = set(app.router.routes())
    app.add_routes(api.routes())
    app.on_response_prepare.append(add_headers)
    return app


def is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs broken HTTP with the bytes that it got. A stranger could fill the log, and a friend leak an id."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))


def announce(config: WebConfig, port: int) -> None:
    url = f"http://[{config.host}]:{port}/" if ":" in config.host else f"http://{config.host}:{port}/"
    log.info("serving on %s%s", url, " (a link that lets people in ends in #token=TOKEN)" if config.token else "")
