"""The HTTP API, as openapi.yaml describes it: the bodies of requests, their handlers, and streamed replies."""

import asyncio
import json
import platform
from collections.abc import Callable, Coroutine
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from evalbot import AsyncSandbox, Result, SandboxError, Settings
from evalbot.adapters.web.access import AccessControl, Refusal
from evalbot.adapters.web.config import WebConfig
from evalbot.adapters.web.limits import Limiter
from evalbot.adapters.web.sessions import Emit, Session, Sessions
from evalbot.protocol.modules import ALIASES, automatic
from evalbot.service import metrics

T = TypeVar("T")

# The largest body, in source limits. JSON's escapes can triple the size of text, so this holds any allowed source.
BODY_LIMIT_IN_SOURCES = 4
# Enough for the largest body on a slow network, without letting a slow sender hold memory for long.
BODY_SECONDS = 30

STREAM_TYPE = "application/x-ndjson"
# Under the minute after which most proxies drop a silent connection.
HEARTBEAT_SECONDS = 15


class Evaluate(msgspec.Struct, forbid_unknown_fields=True):
    code: str
    session: str | None = None
    inputs: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.session is not None and self.inputs is not None:
            raise ValueError("`inputs` are for one-off evaluations, not sessions")


class Complete(msgspec.Struct, forbid_unknown_fields=True):
    session: str
    text: str


class Input(msgspec.Struct, forbid_unknown_fields=True):
    session: str
    text: str | None


class Interrupt(msgspec.Struct, forbid_unknown_fields=True):
    session: str


class Api:
    def __init__(self, config: WebConfig, box: AsyncSandbox, access: AccessControl) -> None:
        self._box, self._access = box, access
        self._limiter = Limiter(config.requests_per_minute, int(box.settings.max_running), box.settings.time_limit)
        self.sessions = Sessions(config, box, self._limiter)
        self.metrics = metrics.Metrics(box, lambda: self._limiter.scheduler.waiting, lambda: len(self.sessions))

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/api/eval", self._evaluate),
            web.post("/api/sessions", self._open_session),
            web.get("/api/sessions/{id}", self._check_session),
            web.delete("/api/sessions/{id}", self._close_session),
            web.post("/api/complete", self._complete),
            web.post("/api/input", self._input),
            web.post("/api/stop", self._stop),
            web.get("/api/info", self._info),
            web.get("/metrics", self._metrics),
        ]

    def _session(self, session_id: str) -> Session:
        """Counts the request against the session, not the address, so that one student cannot use up a class's rate."""
        session = self.sessions.find(session_id)
        self._limiter.count_request("requests in this session", session.id)
        return session

    async def _evaluate(self, request: web.Request) -> web.StreamResponse:
        body = await read_body(request, Evaluate)
        address = self._access.client(request)
        limit_unread = partial(self._limiter.limit_unread, address, request.transport)
        if body.session is None:
            result = await self._one_off(body, address)
        elif STREAM_TYPE in request.headers.get("Accept", ""):
            return await stream(request, partial(self._line, self._session(body.session), body.code), limit_unread)
        else:
            result = await self._line(self._session(body.session), body.code, None)
        reply = await self._encode(result, address)
        limit_unread()
        return web.Response(body=reply, content_type="application/json", charset="utf-8")

    async def _one_off(self, body: Evaluate, address: str) -> Result:
        self._limiter.count_request("evaluations from your address", address)
        arrived = monotonic()
        async with self._limiter.one_off_slot(address), self._limiter.run(address):
            waited = monotonic() - arrived
            result = await self._box.evaluate(body.code, body.inputs)
        self.metrics.count(result, waited)
        return result

    async def _line(self, session: Session, code: str, emit: Emit | None) -> Result:
        result, waited = await session.evaluate(code, emit)
        self.metrics.count(result, waited)
        return result

    async def _encode(self, result: Result, address: str) -> bytes:
        """A container can hold half a million items, so it is encoded in a thread, which takes one of the slots."""

        def encode() -> bytes:
            return msgspec.json.encode(result.to_json())  # `json` is some thirty times slower on floats

        if not isinstance(result.data, list | tuple | set | dict):
            return encode()
        async with self._limiter.run(address, resuming=True):
            return await self._box.call(encode)

    async def _open_session(self, request: web.Request) -> web.Response:
        address = self._access.client(request)
        self._limiter.count_request("new sessions from your address", address)
        return web.json_response({"id": self.sessions.open(address, self._access.replica_name(request)).id}, status=201)

    async def _check_session(self, request: web.Request) -> web.Response:
        return web.json_response({"id": self._session(request.match_info["id"]).id})

    async def _close_session(self, request: web.Request) -> web.Response:
        await self.sessions.close(self.sessions.find(request.match_info["id"]), "it was deleted")
        return web.Response(status=204)

    async def _complete(self, request: web.Request) -> web.Response:
        body = await read_body(request, Complete)
        return web.json_response({"completions": await self._session(body.session).complete(body.text)})

    async def _input(self, request: web.Request) -> web.Response:
        body = await read_body(request, Input)
        self._session(body.session).answer(body.text)
        return web.Response(status=204)

    async def _stop(self, request: web.Request) -> web.Response:
        # Never counted: a runaway line must be stoppable even past the rate limit.
        self.sessions.find((await read_body(request, Interrupt)).session).stop()
        return web.Response(status=204)

    async def _info(self, request: web.Request) -> web.Response:
        shown = ("modules", "time_limit", "memory_limit_mb", "output_limit", "source_limit")
        settings = {name: getattr(self._box.settings, name) for name in shown}
        imports = implied_imports(self._box.settings)
        return web.json_response({"python": platform.python_version(), "imports": imports, **settings})

    async def _metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=self.metrics.report(), headers={"Content-Type": metrics.CONTENT_TYPE})


async def read_body(request: web.Request, kind: type[T]) -> T:
    try:
        if (request.content_length or 0) > request.client_max_size:
            raise web.HTTPRequestEntityTooLarge(request.client_max_size, 0)
        async with asyncio.timeout(None if request.content.is_eof() else BODY_SECONDS):
            return msgspec.json.decode((await request.read()).decode("utf-8-sig"), type=kind)
    except web.HTTPRequestEntityTooLarge:
        raise Refusal(413, f"the body is over the limit of {request.client_max_size:,} bytes") from None
    except TimeoutError:
        raise Refusal(408, f"the body did not arrive in {BODY_SECONDS} seconds") from None
    except RecursionError:
        raise Refusal(400, "the body is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeError, web.RequestPayloadError, HttpProcessingError) as error:
        raise Refusal(400, f"the body is not the JSON that this request takes: {str(error)[:200]}") from None


async def stream(
    request: web.Request, evaluate: Callable[[Emit], Coroutine[Any, Any, Result]], limit_unread: Callable[[], None]
) -> web.StreamResponse:
    """Answer with a JSON event on each line, as they happen.

    The evaluation is a task of its own, so that a slow reader holds no slot. It is stopped if the reader disconnects.
    """
    events: list[dict[str, Any]] = []
    changed = asyncio.Event()

    def emit(event: dict[str, Any]) -> None:
        events.append(event)
        changed.set()

    line = asyncio.create_task(evaluate(emit))
    line.add_done_callback(lambda _: changed.set())
    try:
        await changed.wait()
        if not events:
            await line  # it never started, and its refusal can still be an HTTP status
        # The second header asks nginx not to hold events back.
        response = web.StreamResponse(headers={"Content-Type": STREAM_TYPE, "X-Accel-Buffering": "no"})
        await response.prepare(request)
        while not line.done():
            changed.clear()
            await response.write(drain(events))
            try:
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await changed.wait()
            except TimeoutError:
                emit({})
        emit(last_event(line))
        limit_unread()
        await response.write_eof(drain(events))
    except ConnectionError:
        pass
    finally:
        line.cancel()
    return response


def last_event(line: asyncio.Task[Result]) -> dict[str, Any]:
    try:
        return {"result": line.result().to_json()}
    except SandboxError as error:
        return {"error": str(Refusal.of_fault(error))}


def drain(events: list[dict[str, Any]]) -> bytes:
    text = "".join(f"{json.dumps(event)}\n" for event in events)
    events.clear()
    return text.encode()


def implied_imports(settings: Settings) -> dict[str, str]:
    """For each name that needs no import here, the statement that it needs elsewhere."""
    python = settings.interpreter()
    names = automatic(settings.policy, python.modules, python.required_modules) if settings.auto_import else ()
    imports = {name: f"import {name}" for name in names}
    aliases = {alias: module for alias, module in ALIASES.items() if module.partition(".")[0] in imports}
    return imports | {alias: f"import {module} as {alias}" for alias, module in aliases.items()}
