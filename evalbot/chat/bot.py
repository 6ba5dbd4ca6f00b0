"""Message in, reply out."""

import asyncio
import logging

from evalbot import AsyncSandbox, SandboxBusy, SandboxUnsupported, Stop
from evalbot.chat import repair
from evalbot.chat.commands import COMMANDS, EVALUATE, MORE, Action, Call, Request, describe, explain, parse
from evalbot.chat.limits import ChatLimits, Limiter, Refused
from evalbot.chat.messages import Message, Platform, Reply, ScopeKey
from evalbot.chat.replies import Answer, Pager, say
from evalbot.definitions import DefinitionsError, Store
from evalbot.service.rates import RateLimit, Recent

log = logging.getLogger(__name__)

NO_DEFINITIONS = ("no definitions",)  # the key of a scope that no command may change
SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")


class Bot:
    """One for the whole daemon, used from its event loop."""

    def __init__(self, box: AsyncSandbox, store: Store, limits: ChatLimits | None = None) -> None:
        self._box, self._store = box, store
        self._limiter = Limiter(limits or ChatLimits(), int(box.settings.max_running))
        self._pager = Pager()
        self._notices = RateLimit(1)  # a user is told each refusal once a minute, or the bot would flood too
        self._changed_nothing: Recent[object, bool] = Recent()  # messages whose edits may still change definitions
        self._unanswered: dict[Stop, Message] = {}

    @property
    def source_limit(self) -> int:
        """Bytes. A longer message is refused, so an adapter need keep only one byte more."""
        return self._box.settings.source_limit

    def wants(self, text: str, platform: Platform) -> bool:
        """Whether this is a command or `> code`. Cheap, so that an adapter need not start a task for chatter."""
        return parse(text, platform) is not None

    def menu(self) -> list[tuple[str, str]]:
        """Each command's name, without a prefix, and a line about it."""
        return [(command.names[0], command.summary) for command in COMMANDS]

    async def handle(self, message: Message) -> Reply | None:
        """The answer, or None for silence. Never raises. Cancelling it stops the evaluation.

        Start a task for each message, in the order of arrival: one user's messages are answered in that order, and
        whatever is past a rate or a queue's length is refused at once, so the tasks are bounded.
        """
        if message.candidate:
            request: Request | None = Request(EVALUATE, message.text, may_be_prose=True, candidate=True)
        else:
            request = parse(message.text, message.platform)
        if request is None:
            return None
        log.debug("%s asks for %s in %s", message.user, request.command.names[0], message.scope)
        stop = Stop()
        self._unanswered[stop] = message
        try:
            return await self._reply(request, message, stop)
        except asyncio.CancelledError:
            stop.set()
            raise
        except Exception:
            log.exception("could not answer %s in %s", message.user, message.scope)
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
        outcome = await self._box.call(self._store.move, old, new)
        if not outcome.ok:
            log.error("the definitions of %s stay where they are, and %s has none: %s", old, new, outcome.result.error)

    def wind_down(self) -> None:
        """Let running requests finish, and refuse the rest."""
        self._limiter.closed = True

    async def _reply(self, request: Request, message: Message, stop: Stop) -> Reply | None:
        argument = repair.unwrap(request.argument)
        if not argument and message.replied_to and request.command.parameter in ("CODE", "LAMBDA"):
            argument = _code_in(message.replied_to, message.platform)
        request = request._replace(argument=argument)
        if request.may_be_prose and not argument:
            return None
        try:
            async with self._limiter.admit(message) as arrived:
                if request.command is MORE:
                    return None if message.edited else self._pager.next(message)
                answer = await self._answer_once(request, message, stop, arrived)
        except Refused as refusal:
            quoting = _may_be_quotation(request, message) and not repair.opens_block(argument)
            if quoting or self._notices.take((message.user, str(refusal))):
                return None
            log.info("refused %s: %s", message.user, refusal)
            answer = say(str(refusal))
        return None if answer is None or stop.is_set() else self._pager.first(answer, message)

    async def _answer_once(self, request: Request, message: Message, stop: Stop, arrived: float) -> Answer | None:
        """Lets one message change the definitions once at most, however it is edited."""
        key = message.scope, message.id
        may_change = self._changed_nothing.pop(key) or not message.edited
        if request.command.changes and not may_change:
            return say("An edit changes no definitions: they are as they were. Please send a new message.")
        answer = await self._answer(request, message, stop, arrived)
        if message.id is not None and may_change and not (answer and answer.changed):
            self._changed_nothing.put(key, True)
        return answer

    async def _answer(self, request: Request, message: Message, stop: Stop, arrived: float) -> Answer | None:
        command, argument = request.command, request.argument
        if self._box.settings.source_error(message.text):
            return say(f"That is longer than the source limit of {self.source_limit} bytes.")
        if command.action is None:
            return explain(argument, message.platform)
        if not command.accepts(argument):
            return say(f"Usage: {command.usage(message.platform)}")
        if command.changes and message.scope is None:
            return say("There are no definitions here.")
        if command.for_moderators and not await message.is_moderator():
            return say(f"Only moderators may use {message.platform.prefixes[0]}{command.names[0]} here.")
        async with self._limiter.run(message, arrived, changes=command.changes):
            if stop.is_set():
                return None
            scope = self._store.scope(message.scope or NO_DEFINITIONS, message.persistent and bool(message.scope))
            answer = await self._box.call(_perform, command.action, Call(message, argument, scope, stop))
        if _was_quotation(request, message, answer):
            return None
        if skipped := scope.take_unreported():
            answer = answer._replace(notes=(*answer.notes, f"skipped {describe(skipped)}"))
        return answer


def _perform(action: Action, call: Call) -> Answer:
    try:
        return action(call)
    except (DefinitionsError, SandboxUnsupported) as error:
        return Answer(f"Refused: {error}")
    except SandboxBusy:
        return say("I have no room for more definitions just now. Please try again later.")


def _code_in(text: str, platform: Platform) -> str:
    """The code in the message that a bare command replies to. That message may itself be a command."""
    request = parse(text, platform)
    return repair.unwrap(request.argument if request else repair.without_colours(text))


def _may_be_quotation(request: Request, message: Message) -> bool:
    if request.candidate:
        return repair.is_prose(request.argument) or repair.is_one_word(request.argument)
    return request.may_be_prose and not message.private and repair.is_prose(request.argument)


def _was_quotation(request: Request, message: Message, answer: Answer) -> bool:
    if answer.error.startswith(SYNTAX_ERRORS):
        return request.candidate or _may_be_quotation(request, message)
    return answer.error.startswith("NameError") and _may_be_quotation(request, message)
