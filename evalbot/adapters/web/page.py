"""What anyone may fetch without the token: the page's files, the API's schema and the health check."""

import json
from pathlib import Path

import yaml
from aiohttp import web
from aiohttp.typedefs import Handler

HERE = Path(__file__).parent
CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def routes() -> list[web.RouteDef]:
    """The files are few and small, so they are read once, and no request's path ever names a file."""
    schema = json.dumps(yaml.safe_load((HERE / "openapi.yaml").read_bytes()), indent=1).encode()
    files = [file for file in (HERE / "static").iterdir() if file.suffix in CONTENT_TYPES]
    return [
        web.get("/healthz", constant(b"ok\n", "text/plain")),
        web.get("/openapi.json", constant(schema, "application/json")),
        *(web.get(path_of(file), constant(file.read_bytes(), CONTENT_TYPES[file.suffix])) for file in files),
    ]


def path_of(file: Path) -> str:
    return "/" if file.name == "index.html" else f"/static/{file.name}"


def constant(body: bytes, content_type: str) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    return handle
