"""Message in, reply out."""

import asyncio
import logging
import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial

from evalbot import AsyncSandbox, SandboxBusy, SandboxError, SandboxUnsupported, Stop
from evalbot.chat import repair
from evalbot.chat.commands import (
    ADDING,
    COMMANDS,
    EVALUATE,
    JOIN,
    MORE,
    PY,
    USING_NAMES,
    WITHOUT_LOADING,
    Call,
    Command,
    Rank,
    Request,
    compare,
    describe,
    explain,
    hidden_modules,
    parse,
)
from evalbot.chat.limits import ChatLimits, Limiter, Refused
from evalbot.chat.messages import Message, Platform, Reply, ScopeKey
from evalbot.chat.operating import Control, Operation, Order
from evalbot.chat.replies import Answer, Pager, refusal, say
from evalbot.definitions import DefinitionsError, Scope, Store
from evalbot.service.links import Links
from evalbot.service.rates import RateLimit, Recent

log = logging.getLogger(__name__)
request_log = logging.getLogger("evalbot.requests")

NO_DEFINITIONS = ("no definitions",)  # the key of a scope that no command may change
SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")


class Bot:
    """One for the whole daemon, used from its event loop."""

    def __init__(
        self, box: AsyncSandbox, store: Store, limits: ChatLimits | None = None, links: Links | None = None
    ) -> None:
        self.control: Control | None = None
        self.statuses: Counter[str] = Counter()  # of the requests so far
        self.on_request: Callable[[Message, str, float], None] = lambda message, status, seconds: None
        self._box, self._store = box, store
        self.limiter = Limiter(limits or ChatLimits(), int(box.settings.max_running))
        self._pager = Pager(links)
        self._notices = RateLimit(1)  # a user is told each refusal once a minute, or the bot would flood too
        self._changed_nothing: Recent[object, bool] = Recent()  # messages whose edits may still change definitions
        self._unanswered: dict[Stop, Message] = {}

    @property
    def source_limit(self) -> int:
        """Bytes. A longer message is refused, so an adapter need keep only one byte more."""
        return self._box.settings.source_limit

    def wants(self, text: str, platform: Platform, addressed: bool = False) -> bool:
        """Whether this is a command or code. Cheap, so that an adapter need not start a task for chatter."""
        return parse(text, platform, addressed) is not None

    def ignores(self, message: Message) -> bool:
        """Whether an admin has had its sender ignored everywhere."""
        network = message.network
        return bool(network and not message.is_admin and network.overrides.is_ignored(network.key, message.identities))

    def menu(self) -> list[tuple[str, str]]:
        """Each command's name, without a prefix, and a line about it. Those for admins are left out."""
        return [(command.names[0], command.summary) for command in COMMANDS if command.rank is not Rank.ADMINS]

    async def handle(self, message: Message) -> Reply | None:
        """The answer, or None for silence. Never raises. Cancelling it stops the evaluation.

        Start a task for each message, in the order of arrival: one user's messages are answered in that order, and
        whatever is past a rate or a queue's length is refused at once, so the tasks are bounded.
        """
        if message.candidate:
            request: Request | None = Request(EVALUATE, message.text, may_be_prose=True, candidate=True)
        else:
            request = parse(message.text, message.platform, message.addressed)
        if request is None or self.ignores(message) or await _is_ignored_in_channel(request, message):
            return None
        log.debug("%s asks for %s in %s", message.user, request.command.names[0], message.scope)
        stop = Stop()
        self._unanswered[stop] = message
        try:
            return await self._reply(_with_code(request, message), message, stop)
        except asyncio.CancelledError:
            stop.set()
            raise
        except Exception:
            log.exception("could not answer %s in %s", message.user, message.scope)
            self._record(request, message, "failed", 0)
            return self._pager.first(say("Something went wrong on my side. My log has the details."), message)
        finally:
            del self._unanswered[stop]

    def forget(self, scope: ScopeKey) -> None:
        """Drop a memory-only scope's definitions, unread pages and unanswered requests. No later message sees them."""
        self._store.forget(scope)
        self._pager.forget(scope)
        for stop, message in self._unanswered.items():
            if message.scope == scope:
                stop.set()

    async def move(self, old: ScopeKey, new: ScopeKey) -> None:
        """Carry a scope's definitions over to a new key. Harmless if repeated."""
        change = await self._box.call(self._store.move, old, new)
        if change.ok:
            log.info("any definitions of %s are now those of %s", old, new)
        else:
            log.error("the definitions of %s stay where they are, and %s has none: %s", old, new, change.result.error)

    def wind_down(self) -> None:
        """Let running requests finish, and refuse the rest."""
        self.limiter.closed = True

    async def _reply(self, request: Request, message: Message, stop: Stop) -> Reply | None:
        if request.may_be_prose and not request.argument:
            return None
        started, command = time.monotonic(), request.command
        try:
            # A flood must not keep a moderator from ending it.
            if message.refusal and not (command.operation and await command.rank.is_held(message)):
                raise Refused(message.refusal)
            async with self.limiter.admit(message) as arrived:
                if command is MORE:
                    self._record(request, message, "ok", 0)
                    return None if message.edited else self._pager.next(message)
                answer = await self._answer_once(request, message, stop, arrived)
        except Refused as refused:
            if _may_be_quotation(request, message) or self._notices.take((message.user, str(refused))):
                self._record(request, message, "refused", 0, logged=False)  # or a flood would fill the log
                return None
            log.info("refused %s: %s", message.user, refused)
            answer = refusal(str(refused))
        self._record(request, message, answer.status if answer else "unanswered", time.monotonic() - started)
        return None if answer is None or stop.is_set() else self._pager.first(answer, message)

    def _record(self, request: Request, message: Message, status: str, seconds: float, *, logged: bool = True) -> None:
        self.statuses[status] += 1
        self.on_request(message, status, seconds)
        if message.network and logged:
            place = f"{message.network.name} in private" if message.private else "/".join(message.scope or ())
            secret = message.private or request.command is JOIN  # which may have a password
            code = "" if secret else f" {request.argument[: self.source_limit]!r}"
            command = request.command.names[0] + (f" {request.python!r}" if request.python and not secret else "")
            details = place, message.name, message.user, command, code, status, seconds * 1000
            request_log.info("%s: %r (%s) %s%s: %s in %.0f ms", *details)

    async def _answer_once(self, request: Request, message: Message, stop: Stop, arrived: float) -> Answer | None:
        """Lets one message change the definitions once at most, however it is edited."""
        key = message.scope, message.id
        may_change = self._changed_nothing.pop(key) or not message.edited
        if request.command.changes and not may_change:
            return refusal("An edit changes no definitions: they are as they were. Please send a new message.")
        answer = await self._answer(request, message, stop, arrived)
        if message.id is not None and may_change and not (answer and answer.changed):
            self._changed_nothing.put(key, True)
        return answer

    async def _answer(self, request: Request, message: Message, stop: Stop, arrived: float) -> Answer | None:
        command, argument = request.command, request.argument
        if self._box.settings.source_error(message.text):
            return refusal(f"That is longer than the source limit of {self.source_limit} bytes.")
        if not await (rank := command.rank_in(message)).is_held(message):
            return refusal(f"Only {rank} may use {message.platform.prefixes[0]}{command.names[0]} here.")
        if (command.action or command.operation) and not command.accepts(argument):
            return refusal(f"Usage: {command.usage(message.platform)}")
        if command.operation:
            return await _operate(command.operation, Order(message, argument, self.control))
        if command.action is None:
            return explain(argument, message)
        if command.changes and message.scope is None:
            return refusal("There are no definitions here.")
        # Only the default Python may change the definitions.
        python = "default" if command.changes else request.python or message.settings.python or "default"
        try:
            box = self._box.sync.under(python)
        except ValueError as error:
            return Answer(f"Refused: {error}", status="refused")
        scope = self._store.scope(message.scope or NO_DEFINITIONS, message.persistent and bool(message.scope))
        if stop.is_set():  # the scope may have been forgotten, and this one is somebody else's
            return None
        scopes = [scope.under(name) for name in (box.pythons if command.action is compare else [python])]
        scope = scope.under(python)
        time_limit = message.settings.time_limit or self._box.settings.time_limit
        call = Call(message, argument, box, scope, stop, time_limit, request.transcript)
        for each in scopes if command.action not in WITHOUT_LOADING else ():
            arrived += await self._load(each, arrived, stop)
        async with self.limiter.changing(message, arrived) if command.action in ADDING else nullcontext():
            answer = await self.limiter.run(
                message.user,
                lambda attempt: self._box.call(_perform, command, call._replace(stop=attempt)),
                lambda answer: answer.changed,
                arrived,
                stop,
                len(scopes),
            )
        if stop.is_set():
            return None
        if _was_quotation(request, message, answer):
            return None
        if request.implied and _is_not_code(answer) and (repair.is_prose(argument) or repair.is_one_word(argument)):
            answer = answer._replace(notes=(*answer.notes, "I evaluate Python: say help for more"))
        if skipped := scope.take_unreported():
            answer = answer._replace(notes=(*answer.notes, f"skipped {describe(skipped)}"))
        return answer

    async def _load(self, scope: Scope, arrived: float, stop: Stop) -> float:
        """Returns the seconds that it took. They are charged to the scope, and not to whoever happened to ask first."""
        if scope.is_loaded():
            return 0
        started, key = time.monotonic(), (scope.name, scope.persistent)
        async with self.limiter.loading(key):
            if not scope.is_loaded():
                with suppress(SandboxError):  # the command meets it again, and reports it
                    await self.limiter.run(
                        key,
                        lambda attempt: self._box.call(partial(scope.load, stop=attempt)),
                        lambda result: result.ok,
                        arrived,
                        stop,
                    )
        return time.monotonic() - started


def _perform(command: Command, call: Call) -> Answer:
    assert command.action
    try:
        notes = hidden_modules(call) if command.action in USING_NAMES else ()
        answer = command.action(call)
        return answer._replace(notes=answer.notes + notes)
    except (DefinitionsError, SandboxUnsupported) as error:
        return Answer(f"Refused: {error}", status="refused")
    except SandboxBusy:
        return refusal("I have no room for more definitions just now. Please try again later.")


async def _operate(operation: Operation, order: Order) -> Answer:
    try:
        return await operation(order)
    except Refused as refused:
        return refusal(str(refused))
    except OSError as error:
        log.error("cannot save the overrides: %s", error)
        return refusal(f"Nothing changed, as I cannot save that: {error.strerror}.")


async def _is_ignored_in_channel(request: Request, message: Message) -> bool:
    network, scope = message.network, message.scope
    if not (network and scope and network.overrides.is_ignored(scope, message.identities)) or message.is_admin:
        return False
    # Moderators can always lift an ignore, even one that covers themselves.
    return not (request.command.operation and await message.is_moderator())


def _with_code(request: Request, message: Message) -> Request:
    """The request, with chat's wrapping taken off its argument."""
    text = request.argument
    if request.command is PY and (name := re.match(r"\s*([^\s`]+)", text)):
        request, text = request._replace(python=name[1]), text[name.end() :]
    if request.command.parameter.endswith(("CODE", "LAMBDA")):
        if not text.strip() and message.replied_to:
            text = _code_in(message.replied_to, message.platform)
        # After `>`, prose with some code in it is a quotation.
        if request.implied or not request.may_be_prose or text.lstrip().startswith("```"):
            text = repair.without_remarks(text)
    if message.platform.escaped_newlines:
        text = repair.with_prompts_on_lines(text)
    return request._replace(argument=repair.unwrap(text), transcript=repair.is_transcript(text))


def _code_in(text: str, platform: Platform) -> str:
    """The code in the message that a bare command replies to. That message may itself be a command."""
    request = parse(text, platform)
    return request.argument if request else repair.without_colours(text)


def _may_be_quotation(request: Request, message: Message) -> bool:
    if request.candidate:
        return repair.is_prose(request.argument) or repair.is_one_word(request.argument)
    return request.may_be_prose and not message.private and repair.is_prose(request.argument)


def _is_not_code(answer: Answer) -> bool:
    return answer.error.startswith((*SYNTAX_ERRORS, "NameError"))


def _was_quotation(request: Request, message: Message, answer: Answer) -> bool:
    if request.candidate and answer.error.startswith(SYNTAX_ERRORS):
        return True
    return _is_not_code(answer) and _may_be_quotation(request, message)
