"""The HTTP API, as openapi.yaml describes it: the bodies of requests, and their handlers."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web

from evalbot import AsyncSandbox, Result, Settings
from evalbot.adapters.web import bodies, snekbox
from evalbot.adapters.web.access import AccessControl, Refusal
from evalbot.adapters.web.bodies import Pieces
from evalbot.adapters.web.config import WebConfig
from evalbot.adapters.web.limits import Limiter
from evalbot.adapters.web.lines import Line
from evalbot.adapters.web.sessions import Session, Sessions
from evalbot.protocol import messages
from evalbot.protocol.modules import ALIASES, automatic
from evalbot.service import metrics

STREAM_TYPE = "application/x-ndjson"
# Bytes of a transcript, with its output. A long lesson makes a hundredth of this.
MAX_TRANSCRIPT = 4 << 20

LineId = Annotated[str, msgspec.Meta(min_length=1, max_length=64)]
SeedNumber = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]  # numpy takes no more


class Evaluate(msgspec.Struct, forbid_unknown_fields=True):
    code: str
    inputs: dict[str, Any] | None = None
    files: dict[str, msgspec.Raw] | None = None
    stdin: str = ""
    time_limit: Annotated[float, msgspec.Meta(gt=0)] | None = None
    python: str | None = None
    session: str | None = None
    whole: bool = False
    line: LineId | None = None
    after: int = 0

    def __post_init__(self) -> None:
        if self.line is not None and self.session is None:
            raise ValueError("`line` needs a `session`")


class Open(msgspec.Struct, forbid_unknown_fields=True):
    python: str | None = None
    seed: SeedNumber | None = None


class Complete(msgspec.Struct, forbid_unknown_fields=True):
    session: str
    text: str


class Input(msgspec.Struct, forbid_unknown_fields=True):
    session: str
    text: str | None
    event: int | None = None


class Interrupt(msgspec.Struct, forbid_unknown_fields=True):
    session: str
    line: LineId | None = None


class Entry(msgspec.Struct, forbid_unknown_fields=True):
    code: str
    status: Literal["ok", "error", "rejected", "undone"]
    output: str = ""
    answers: list[str | None] = []
    value: str | None = None
    error: str | None = None
    traceback: str | None = None
    exited: bool = False
    abridged: bool = False
    figures: bool = False


class Transcript(msgspec.Struct, forbid_unknown_fields=True):
    entries: list[Entry]
    seed: SeedNumber | None = None
    python: str | None = None
    files: dict[str, msgspec.Raw] = {}


class Api:
    def __init__(self, config: WebConfig, box: AsyncSandbox, access: AccessControl) -> None:
        self._box, self._access = box, access
        self._limiter = Limiter(config.requests_per_minute, int(box.settings.max_running), box.settings.time_limit)
        self._bodies = bodies.BodyReader(box.settings)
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
            web.post("/api/script", self._script),
            web.get("/api/info", self._info),
            web.post("/eval", self._snekbox),
            web.get("/metrics", self._metrics),
        ]

    def _python(self, name: str | None) -> AsyncSandbox:
        try:
            return self._box if name is None else self._box.under(name[:100])
        except ValueError as error:
            raise Refusal(400, str(error)) from None

    def _session(self, session_id: str) -> Session:
        """Counts the request against the session, not the address, so that one student cannot use up a class's rate."""
        session = self.sessions.find(session_id)
        self._limiter.count_request("requests in this session", session.id)
        return session

    async def _evaluate(self, request: web.Request) -> web.StreamResponse:
        address = self._access.client(request)
        async with self._bodies.read_large(request, Evaluate, address) as body:
            if (body.time_limit or 0) > (most := self._box.settings.time_limit):
                raise Refusal(400, f"`time_limit` is over this server's limit of {most:g} seconds")
            if body.session is None:
                reply = await self._evaluate_once(address, body)
            else:
                line = await self._submit(request, address, self._session(body.session), body)
        if body.session is not None:
            with line.read():
                if wants_stream(request):
                    return await self._stream(request, address, line.events(body.after))
                reply = await line.result()
        return await self._reply(request, address, reply)

    async def _evaluate_once(self, address: str, body: Evaluate) -> Pieces:
        run = partial(self._python(body.python).evaluate, body.code, **await take_options(body))
        return await self._report(address, bodies.encode_result, *await self._one_off(address, run))

    async def _one_off(self, address: str, run: Callable[[], Awaitable[Result]]) -> tuple[Result, float]:
        """The result, and how long it waited for a slot."""
        self._limiter.count_request("evaluations from your address", address)
        arrived = monotonic()
        async with self._limiter.one_off_slot(address), self._limiter.run(address):
            waited = monotonic() - arrived
            return await run(), waited

    async def _submit(self, request: web.Request, address: str, session: Session, body: Evaluate) -> Line:
        options = await take_options(body)
        if body.python is not None:
            session.choose(self._python(body.python))
        new = Line(body.line, body.code, body.whole, options, wants_stream(request), session.event_numbers)
        line = session.submit(new, partial(self._report, address, bodies.encode_result))
        if line is new:
            line.release_body = self._bodies.hand_on(request)
        return line

    async def _report(self, address: str, encode: Callable[[Result], Pieces], result: Result, waited: float) -> Pieces:
        """Count it and encode it. A large one is encoded in a thread, which takes one of the slots."""
        self.metrics.count(result, waited)
        if not bodies.is_heavy(result):
            return encode(result)
        async with self._limiter.run(address, resuming=True):
            return await self._box.call(encode, result)

    async def _reply(self, request: web.Request, address: str, reply: Pieces) -> web.StreamResponse:
        if (size := bodies.size_of(reply)) <= bodies.SMALL_REPLY_BYTES:
            return web.Response(body=b"".join(reply), content_type="application/json", charset="utf-8")
        response = web.StreamResponse(headers={"Content-Type": "application/json; charset=utf-8"})
        response.content_length = size
        with suppress(ConnectionError):
            await self._write(request, address, response, reply)
        return response

    async def _stream(self, request: web.Request, address: str, events: AsyncIterator[Pieces]) -> web.StreamResponse:
        """The line runs in a task of its own, so a slow reader holds no slot."""
        # The second header asks nginx not to hold events back.
        response = web.StreamResponse(headers={"Content-Type": STREAM_TYPE, "X-Accel-Buffering": "no"})
        with suppress(ConnectionError):
            async for batch in events:
                await self._write(request, address, response, batch)
        return response

    async def _write(self, request: web.Request, address: str, response: web.StreamResponse, pieces: Pieces) -> None:
        with self._limiter.replying(address, request.transport, bodies.size_of(pieces)):
            await response.prepare(request)
            await bodies.write(response, pieces)

    async def _snekbox(self, request: web.Request) -> web.StreamResponse:
        if request.content_type != "application/json":
            raise Refusal(415, "the body must be JSON, sent as `Content-Type: application/json`")
        address = self._access.client(request)
        async with self._bodies.read_large(request, snekbox.Job, address) as job:
            box = self._python(job.python)
            if error := box.settings.source_error("".join(job.arguments)):
                raise Refusal(400, f"`args`: {error}")
            files = await bodies.decode_files((file.path, file.content) for file in job.files)
            result, waited = await self._one_off(
                address, partial(box.send, messages.RunScript(job.arguments), files=files)
            )
            reply = await self._report(address, snekbox.encode_reply, result, waited)
        return await self._reply(request, address, reply)

    async def _script(self, request: web.Request) -> web.StreamResponse:
        address = self._access.client(request)
        async with self._bodies.read_large(request, Transcript, address) as body:
            if len(msgspec.json.encode(body.entries)) > MAX_TRANSCRIPT:
                raise Refusal(413, f"the transcript is over the limit of {MAX_TRANSCRIPT:,} bytes")
            box, files = self._python(body.python), await bodies.decode_files(body.files.items())
            export = partial(messages.Export, msgspec.to_builtins(body.entries), body.seed, list(files))
            result, _ = await self._one_off(address, partial(box.send, export(check=True), files=files))
            if not result.ok:  # the entries together may pass a limit that each kept to
                result, _ = await self._one_off(address, partial(box.send, export(check=False)))
        if not result.ok:
            raise Refusal(422, f"the file could not be made: {result.error}")
        reply = bodies.encode({"script": result.data.text, "notes": result.data.notes.splitlines()})
        return await self._reply(request, address, reply)

    async def _open_session(self, request: web.Request) -> web.Response:
        address = self._access.client(request)
        self._limiter.count_request("new sessions from your address", address)
        body = await self._bodies.read(request, Open) if request.body_exists else Open()
        session = self.sessions.open(address, self._access.replica_name(request), self._python(body.python), body.seed)
        return web.json_response({"id": session.id}, status=201)

    async def _check_session(self, request: web.Request) -> web.Response:
        return web.json_response({"id": self._session(request.match_info["id"]).id})

    async def _close_session(self, request: web.Request) -> web.Response:
        await self.sessions.close(self.sessions.find(request.match_info["id"]), "it was deleted")
        return web.Response(status=204)

    async def _complete(self, request: web.Request) -> web.Response:
        body = await self._bodies.read(request, Complete)
        return web.json_response({"completions": await self._session(body.session).complete(body.text)})

    async def _input(self, request: web.Request) -> web.Response:
        body = await self._bodies.read(request, Input)
        self._session(body.session).answer(body.text, body.event)
        return web.Response(status=204)

    async def _stop(self, request: web.Request) -> web.Response:
        # Never counted: a runaway line must be stoppable even past the rate limit.
        body = await self._bodies.read(request, Interrupt)
        self.sessions.find(body.session).stop(body.line)
        return web.Response(status=204)

    async def _info(self, request: web.Request) -> web.Response:
        box, settings = self._box, self._box.settings
        shown = ("modules", "time_limit", "memory_limit_mb", "output_limit", "source_limit")
        info = {"python": box.version, "pythons": box.pythons, "imports": implied_imports(settings)}
        limits = {name: getattr(settings, name) for name in shown} | {"files_limit": settings.scratch_limit}
        return web.json_response(info | limits)

    async def _metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=self.metrics.report(), headers={"Content-Type": metrics.CONTENT_TYPE})


def wants_stream(request: web.Request) -> bool:
    return STREAM_TYPE in request.headers.get("Accept", "")


async def take_options(body: Evaluate) -> dict[str, Any]:
    """The keywords for the library. They are taken out of `body`, which then no longer holds the request's bytes."""
    options = {"inputs": body.inputs, "stdin": body.stdin, "time_limit": body.time_limit}
    files, body.files, body.inputs, body.stdin = body.files or {}, None, None, ""
    return options | {"files": await bodies.decode_files(files.items())}


def implied_imports(settings: Settings) -> dict[str, str]:
    """For each name that needs no import here, the statement that it needs elsewhere."""
    python = settings.interpreter()
    names = automatic(settings.policy, python.modules, python.required_modules) if settings.auto_import else ()
    imports = {name: f"import {name}" for name in names}
    aliases = {alias: module for alias, module in ALIASES.items() if module.partition(".")[0] in imports}
    return imports | {alias: f"import {module} as {alias}" for alias, module in aliases.items()}
