"""The web server and its static files, for `evalbot serve` and the daemon's `web:` section alike."""

import asyncio
import json
import logging
from functools import partial
from pathlib import Path

import yaml
from aiohttp import web
from aiohttp.typedefs import Handler

from evalbot import AsyncSandbox, SandboxError
from evalbot.adapters.web.access import AccessControl, Refusal
from evalbot.adapters.web.api import Api
from evalbot.adapters.web.config import WebConfig
from evalbot.adapters.web.limits import ConnectionLimit
from evalbot.service.listeners import health_route, is_our_fault
from evalbot.service.metrics import ChatMonitor
from evalbot.service.rates import Recent

log = logging.getLogger(__name__)

HERE = Path(__file__).parent
CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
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
# Longer than a balancer's idle timeout, so that we never close a connection that it is about to use.
KEEPALIVE_SECONDS = 75
# A class arrives all at once, and each browser opens several connections.
BACKLOG = 1024


async def serve(config: WebConfig, box: AsyncSandbox, chat: ChatMonitor | None, stopping: asyncio.Event) -> None:
    """Raises OSError if it cannot listen."""
    access = AccessControl(config)
    api = Api(config, box, access)
    api.metrics.chat = chat
    runner = web.AppRunner(
        application(api, access),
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
    expiry = asyncio.create_task(api.sessions.expire_idle())
    try:
        protocol = partial(ConnectionLimit, runner.server, access, Recent())
        listener = await asyncio.get_running_loop().create_server(protocol, config.host, config.port, backlog=BACKLOG)
        try:
            announce(config, listener.sockets[0].getsockname()[1])
            await stopping.wait()
        finally:
            listener.close()
    finally:
        expiry.cancel()
        await api.sessions.close_all()
        await runner.cleanup()


def application(api: Api, access: AccessControl) -> web.Application:
    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            access.check_site(request)
            if request.match_info.route not in open_routes:
                access.check_token(request)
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

    app = web.Application(middlewares=[admit])
    app.add_routes([*static_routes(), health_route(api.metrics.chat)])
    open_routes = set(app.router.routes())
    app.add_routes(api.routes())
    app.on_response_prepare.append(add_headers)
    return app


def static_routes() -> list[web.RouteDef]:
    """What needs no token, as the health check does not: the page's files and the API's schema.

    The files are read once, here, so no request's path is ever used to open a file.
    """
    schema = json.dumps(yaml.safe_load((HERE / "openapi.yaml").read_bytes()), indent=1).encode()
    files = [file for file in (HERE / "static").iterdir() if file.suffix in CONTENT_TYPES]
    return [
        web.get("/openapi.json", constant(schema, "application/json")),
        *(web.get(path_of(file), constant(file.read_bytes(), CONTENT_TYPES[file.suffix])) for file in files),
    ]


def path_of(file: Path) -> str:
    return "/" if file.name == "index.html" else f"/static/{file.name}"


def constant(body: bytes, content_type: str) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    return handle


def announce(config: WebConfig, port: int) -> None:
    url = f"http://[{config.host}]:{port}/" if ":" in config.host else f"http://{config.host}:{port}/"
    log.info("serving on %s%s", url, " (a link that lets people in ends in #token=TOKEN)" if config.token else "")
