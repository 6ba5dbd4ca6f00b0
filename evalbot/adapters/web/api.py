"""The handlers under /api."""

import platform
from collections.abc import Iterable
from functools import partial
from time import monotonic

from aiohttp import web

from evalbot import AsyncSandbox, Result
from evalbot.adapters.web import bodies, streaming
from evalbot.adapters.web.config import WebConfig
from evalbot.adapters.web.gate import Gate
from evalbot.adapters.web.metrics import Metrics
from evalbot.adapters.web.refusal import Refusal
from evalbot.adapters.web.replies import Replies
from evalbot.adapters.web.turns import Turns
from evalbot.adapters.web.visit import Tell, Visit
from evalbot.adapters.web.visits import Visits
from evalbot.rates import RateLimit
from evalbot.wire.modules import ALIASES, STANDARD


class Api:
    def __init__(self, config: WebConfig, box: AsyncSandbox, gate: Gate) -> None:
        self._box, self._gate = box, gate
        self._per_minute = config.requests_per_minute
        self._rates = RateLimit(self._per_minute)
        self._turns = Turns(int(box.settings.max_running), box.settings.time_limit)
        self._replies = Replies(box, self._turns)
        self.visits = Visits(config, box, self._turns)
        self.metrics = Metrics(box, self._turns, self.visits)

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
            web.get("/metrics", self.metrics.report),
        ]

    def _count(self, what: str, whose: str) -> None:
        """Each session has an allowance of its own, so that one student cannot spend the class's."""
        if self._per_minute and (wait := self._rates.take((what, whose))):
            raise Refusal(429, f"too many {what}: the limit is {self._per_minute} a minute", wait)

    def _visit(self, session_id: str) -> Visit:
        visit = self.visits.find(session_id)
        self._count("requests in this session", visit.id)
        return visit

    async def _evaluate(self, request: web.Request) -> web.StreamResponse:
        body = await bodies.read(request, bodies.Evaluate)
        address = self._gate.client(request)
        make_room = partial(self._replies.make_room, request, address)
        if body.session is None:
            result = await self._one_off(body, address)
        elif streaming.CONTENT_TYPE in request.headers.get("Accept", ""):
            return await streaming.stream(request, partial(self._line, self._visit(body.session), body.code), make_room)
        else:
            result = await self._line(self._visit(body.session), body.code, None)
        reply = await self._replies.spell(result, address)
        make_room()
        return web.Response(body=reply, content_type="application/json", charset="utf-8")

    async def _one_off(self, body: bodies.Evaluate, address: str) -> Result:
        self._count("evaluations from your address", address)
        arrived = monotonic()
        async with self._turns.among_one_offs(address), self._turns.to_run(address):
            waited = monotonic() - arrived
            result = await self._box.evaluate(body.code, body.inputs)
        self.metrics.count(result, waited)
        return result

    async def _line(self, visit: Visit, code: str, tell: Tell | None) -> Result:
        result, waited = await visit.evaluate(code, tell)
        self.metrics.count(result, waited)
        return result

    async def _open_session(self, request: web.Request) -> web.Response:
        address = self._gate.client(request)
        self._count("new sessions from your address", address)
        return web.json_response({"id": self.visits.open(address, self._gate.replica_name(request)).id}, status=201)

    async def _check_session(self, request: web.Request) -> web.Response:
        return web.json_response({"id": self._visit(request.match_info["id"]).id})

    async def _close_session(self, request: web.Request) -> web.Response:
        self.visits.close(self.visits.find(request.match_info["id"]), "it was deleted")
        return web.Response(status=204)

    async def _complete(self, request: web.Request) -> web.Response:
        body = await bodies.read(request, bodies.Complete)
        return web.json_response({"completions": await self._visit(body.session).complete(body.text)})

    async def _input(self, request: web.Request) -> web.Response:
        body = await bodies.read(request, bodies.Input)
        self._visit(body.session).answer(body.text)
        return web.Response(status=204)

    async def _stop(self, request: web.Request) -> web.Response:
        # Never counted: a runaway line must be stoppable even past the rate limit.
        self.visits.find((await bodies.read(request, bodies.Interrupt)).session).stop()
        return web.Response(status=204)

    async def _info(self, request: web.Request) -> web.Response:
        shown = ("modules", "time_limit", "memory_limit_mb", "output_limit", "source_limit")
        settings = {name: getattr(self._box.settings, name) for name in shown}
        imports = implied_imports(self._box.settings.modules)
        return web.json_response({"python": platform.python_version(), "imports": imports, **settings})


def implied_imports(added: Iterable[str]) -> dict[str, str]:
    """For each name that needs no import here, the statement that it needs elsewhere."""
    imports = {name: f"import {name}" for name in (*STANDARD, *added)}
    aliases = {alias: module for alias, module in ALIASES.items() if module.partition(".")[0] in imports}
    return imports | {alias: f"import {module} as {alias}" for alias, module in aliases.items()}
