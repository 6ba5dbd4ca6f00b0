"""What each command does. These block, so the Bot runs them in a thread."""

from collections.abc import Callable, Iterable
from typing import NamedTuple
from unicodedata import normalize

from evalbot import Result, Stop
from evalbot.chat.answers import Answer, Voice, from_result, lines, printed, read_as, say
from evalbot.chat.messages import Message
from evalbot.definitions import Outcome, Scope, Skipped

MEMORY_ONLY = "kept in memory only: log in to an account to make definitions last"
UNTIL_RESTART = "kept until the bot restarts"


class Call(NamedTuple):
    message: Message
    argument: str
    scope: Scope
    stop: Stop

    def ask(self, op: str) -> Result:
        request = {"op": op, "code": self.argument, "repair": True}
        return self.scope.ask(request | {"escaped_newlines": self.message.platform.escaped_newlines}, stop=self.stop)

    @property
    def signature(self) -> dict[str, str]:
        return {"author": self.message.name, "owner": self.message.owner or self.message.user}


Action = Callable[[Call], Answer]


def tool(op: str) -> Action:
    """The action that shows what one of the jail's ops answers."""
    return lambda call: from_result(call.ask(op))


def show_type(call: Call) -> Answer:
    result = call.ask("type")
    return from_result(result, result.type)


def define(call: Call) -> Answer:
    escaped_newlines = call.message.platform.escaped_newlines
    outcome = call.scope.define(
        call.argument, **call.signature, repair=True, escaped_newlines=escaped_newlines, stop=call.stop
    )
    if not (outcome.ok and outcome.entry):
        return from_result(outcome.result)
    notes: tuple[str, ...] = (outcome.entry.label,)
    if not call.scope.persistent:
        notes += (UNTIL_RESTART if call.message.persistent else MEMORY_ONLY,)
    text = lines(f"Defined {', '.join(outcome.names)}".rstrip(), printed(outcome.result))
    return Answer(text, notes=notes + read_as(outcome.result), changed=True)


def undefine(call: Call) -> Answer:
    outcome = call.scope.undefine(call.argument, **call.signature)
    text = f"Undefined {call.argument}"
    if outcome.used_by:
        text += f", but {', '.join(outcome.used_by)} still use{'s' * (len(outcome.used_by) == 1)} {call.argument}"
    return Answer(text, changed=True) if outcome.ok else from_result(outcome.result)


def undo(call: Call) -> Answer:
    return _taken_back(call.scope.undo(**call.signature))


def revert(call: Call) -> Answer:
    return _taken_back(call.scope.revert(int(call.argument.lstrip("#")), **call.signature))


def _taken_back(outcome: Outcome) -> Answer:
    if not (outcome.ok and outcome.entry):
        return from_result(outcome.result)
    names = f" ({', '.join(outcome.names)})" if outcome.names else ""
    broken = f". No longer loading: {describe(outcome.broken)}" if outcome.broken else ""
    return Answer(f"Took back {outcome.entry.label}{names}{broken}", changed=True)


def reset(call: Call) -> Answer:
    outcome = call.scope.reset()
    if not outcome.ok:
        return from_result(outcome.result)
    archived = " The old file is archived." if call.scope.persistent else ""
    return Answer(f"Reset: nothing is defined here now.{archived}", Voice.BOT, changed=True)


def list_names(call: Call) -> Answer:
    names, skipped = call.scope.names(), call.scope.skipped()
    call.scope.take_unreported()
    if not (names or skipped):
        return say("Nothing is defined here.")
    listed = f"{len(names)} name{'s' * (len(names) > 1)}: {', '.join(names)}" if names else ""
    return Answer(lines(listed, f"Skipped: {describe(skipped)}" if skipped else ""))


def show_source(call: Call) -> Answer:
    name = normalize("NFKC", call.argument)  # as Python reads identifiers
    entry, failure = call.scope.names().get(name), ""
    if entry is None:
        # An entry that no longer loads is the one that somebody most needs to read.
        skipped = [skipped for skipped in call.scope.skipped() if name in skipped.entry.binds]
        if not skipped:
            return Answer(f"Not defined here: {call.argument}")
        entry, failure = skipped[-1].entry, f", skipped ({skipped[-1].reason})"
    author = f" by {entry.author}" if entry.author else ""
    separator = "\n" if call.message.platform.multiline else " "
    return Answer(f"{entry.label.capitalize()}{author}{failure}:{separator}{entry.code.rstrip()}")


def describe(skipped: Iterable[Skipped]) -> str:
    return "; ".join(f"{entry.label}, {reason}" for entry, reason in skipped)
