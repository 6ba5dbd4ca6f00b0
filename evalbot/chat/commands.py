"""The commands: what each does, the table of them, how a message names one, and the help written from the table.

To add one, write a function from a Call to an Answer and give it a row in COMMANDS. These functions block, so the Bot
runs them in a thread. The commands that need no sandbox are in operating.py.
"""

import enum
import logging
import re
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple
from unicodedata import normalize

from evalbot import Result, Sandbox, SandboxBusy, SandboxError, Stop
from evalbot.chat import operating
from evalbot.chat.messages import Message, Platform
from evalbot.chat.repair import is_one_word, without_colours
from evalbot.chat.replies import Answer, Voice, count, from_result, lines, printed, read_as, say
from evalbot.definitions import Change, Entry, Scope, Skipped
from evalbot.protocol.messages import CheckProperty, Evaluate, ShowDoc, ShowType, Snippet, TimeSnippet, Timing

log = logging.getLogger(__name__)

MEMORY_ONLY = "kept in memory only: log in to an account to make definitions last"
UNTIL_RESTART = "kept until the bot restarts"
MANUAL = "https://docs.python.org/"
_MANUAL_PATH = re.compile(r"3\.\d{1,2}/(?:library|reference)/\w[\w.-]{0,40}\.html#[\w.-]{1,60}", re.ASCII)
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]+")
NAMES_IN_NOTE = 5
NOISE = 1.05  # a smaller ratio of two timings does not repeat from one run to the next


class Call(NamedTuple):
    message: Message
    argument: str
    box: Sandbox  # that of the Python to use
    scope: Scope  # under the same Python
    stop: Stop
    time_limit: float
    transcript: bool = False

    def ask(self, kind: type[Snippet], **fields: Any) -> Result:
        request = kind(self.argument, repair=True, escaped_newlines=self.message.platform.escaped_newlines, **fields)
        return self.scope.ask(request, stop=self.stop, time_limit=self.time_limit)

    @property
    def signature(self) -> dict[str, Any]:
        return {"author": self.message.name, "owner": self.message.owner or self.message.user}


Action = Callable[[Call], Answer]


def evaluate(call: Call) -> Answer:
    result = call.ask(Evaluate, preview_iterators=True, wants_files=True, transcript=call.transcript)
    return from_result(result, call.argument)


def compare(call: Call) -> Answer:
    """Evaluates under each Python at once, and groups those that agree."""

    def under(python: str) -> tuple[str, tuple[Skipped, ...]]:
        scope = call.scope.under(python)
        try:
            result = call._replace(scope=scope).ask(Evaluate, preview_iterators=True, transcript=call.transcript)
        except SandboxError as error:
            log.error("Python %s: %s", python, error)  # which may name the host's paths
            return "(too busy)" if isinstance(error, SandboxBusy) else "(a fault on my side)", ()
        answer = from_result(result)
        notes = (*answer.notes, *[count(len(answer.images), "image")] * bool(answer.images))
        return lines(answer.text, answer.error, *(f"({note})" for note in notes)), scope.take_unreported()

    pythons = call.box.pythons
    with ThreadPoolExecutor(len(pythons)) as threads:
        outcomes = dict(zip(pythons, threads.map(under, pythons), strict=True))
    groups: dict[str, list[str]] = {}
    for python, (text, _) in outcomes.items():
        groups.setdefault(_ADDRESS.sub("0x", text), []).append(python)
    in_blocks = call.message.platform.multiline and any("\n" in text for text in groups)
    colon, separator = (":\n", "\n") if in_blocks else (": ", "; ")
    text = separator.join(f"{', '.join(group)}{colon}{outcomes[group[0]][0]}" for group in groups.values())
    notes = (f"{python} skipped {describe(skipped)}" for python, (_, skipped) in outcomes.items() if skipped)
    return Answer(text, notes=tuple(notes))


def show_version(call: Call) -> Answer:
    box, prefix = call.box, call.message.platform.prefixes[0]
    others = [python for python in box.pythons if box.under(python) is not box]
    offer = f" Also on offer, by {prefix}py and {prefix}compare: {', '.join(others)}." if others else ""
    return say(f"Python {box.version}.{offer} Added modules: {', '.join(box.modules) or 'none'}.")


def show_type(call: Call) -> Answer:
    result = call.ask(ShowType, signatures=True)
    return from_result(result, call.argument, result.type)


def show_doc(call: Call) -> Answer:
    result = call.ask(ShowDoc)
    path = (result.data.path or "") if result.ok else ""
    # The jail names the place, and users' code runs there, so only a place in the manual becomes a link.
    return from_result(result, call.argument)._replace(link=MANUAL + path if _MANUAL_PATH.fullmatch(path) else "")


def check(call: Call) -> Answer:
    return from_result(call.ask(CheckProperty), call.argument)


def time_snippets(call: Call) -> Answer:
    """Two sides take turns, twice if they are quick, so that a busy moment does not decide. They share the limit."""
    started, patience = time.monotonic(), min(1.0, call.time_limit / 5)
    best: dict[int, Timing] = {}
    for side in 0, 1, 0, 1:
        spent = time.monotonic() - started if best else 0
        if best and (best[0].sides == 1 or (side in best and spent > patience)):
            break
        rest = call._replace(time_limit=max(round(call.time_limit - spent, 1), patience) if best else call.time_limit)
        result = rest.ask(TimeSnippet, side=side, seconds=patience)
        if not result.ok:
            return from_result(result, call.argument)
        best[side] = min(result.data, best.get(side, result.data), key=lambda timing: timing.seconds)
    first, *others = (max(timing.seconds, 1e-12) for timing in best.values())
    text = f"{_duration(first)} per loop ({count(best[0].loops, 'loop')}, best of {best[0].rounds})"
    for second in others:
        ratio = max(first, second) / min(first, second)
        verdict = f"the {'first' if first < second else 'second'} is {ratio:,.1f}x faster"
        text = f"{_duration(first)} vs {_duration(second)} per loop: {verdict if ratio > NOISE else 'about the same'}"
    return Answer(text, notes=read_as(result))


def _duration(seconds: float) -> str:
    for unit, scale in (("ns", 1e9), ("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def define(call: Call) -> Answer:
    escaped_newlines = call.message.platform.escaped_newlines
    change = call.scope.define(
        call.argument,
        **call.signature,
        repair=True,
        escaped_newlines=escaped_newlines,
        alone=call.message.private,
        stop=call.stop,
        time_limit=call.time_limit,
    )
    if not (change.ok and change.entry):
        return from_result(change.result, call.argument)
    notes: tuple[str, ...] = (change.entry.label, *_displaced(change))
    if varies := change.entry.varies:
        notes += (f"{_some(varies)} may depend on the clock or entropy, and change at a reload",)
    if change.hiding:
        notes += (f"hides the module {_some(change.hiding)}",)
    if (own := call.message.settings.python) and call.box.under(own) is not call.box:
        notes += (f"checked under {call.box.pythons[0]}",)
    if not call.scope.persistent:
        notes += (UNTIL_RESTART if call.message.persistent else MEMORY_ONLY,)
    text = lines(f"Defined {', '.join(change.names)}".rstrip(), printed(change.result))
    return Answer(text, notes=notes + read_as(change.result), changed=True)


def undefine(call: Call) -> Answer:
    change = call.scope.undefine(call.argument, **call.signature, alone=call.message.private)
    text = f"Undefined {call.argument}"
    if change.used_by:
        text += f", but {', '.join(change.used_by)} still use{'s' * (len(change.used_by) == 1)} {call.argument}"
    return Answer(text, notes=_displaced(change), changed=True) if change.ok else from_result(change.result)


def undo(call: Call) -> Answer:
    return _taken_back(call.scope.undo(**call.signature, stop=call.stop), call)


def revert(call: Call) -> Answer:
    return _taken_back(call.scope.revert(int(call.argument.lstrip("#")), **call.signature, stop=call.stop), call)


def _taken_back(change: Change, call: Call) -> Answer:
    if not (change.ok and change.entry):
        return from_result(change.result)
    names = f" ({', '.join(change.names)})" if change.names else ""
    broken = f". No longer loading: {describe(change.broken)}" if change.broken else ""
    notes = [f"it was {_whose(change.entry)}"] * (change.entry.owner != call.signature["owner"])
    notes += [f"changes the value of {_some(change.altered)}"] * bool(change.altered)
    return Answer(f"Took back {change.entry.label}{names}{broken}", notes=tuple(notes), changed=True)


def _displaced(change: Change) -> tuple[str, ...]:
    """What it did to other people's names."""
    groups: dict[str, list[str]] = {}
    for name, entry in change.displaced:
        verb = "replaces" if change.entry and name in change.entry.binds and name in change.names else "removes"
        groups.setdefault(f"{verb} {_whose(entry)}", []).append(name)
    return tuple(f"{what} {_some(names)}" for what, names in groups.items())


def hidden_modules(call: Call) -> tuple[str, ...]:
    """A note on each name in the code that looks like a module, but is somebody's definition."""
    hiding = call.scope.hiding(call.argument, repair=True, escaped_newlines=call.message.platform.escaped_newlines)
    return tuple(f"{name} is {_whose(entry)}, from {entry.label}, and not the module" for name, entry in hiding.items())


def _whose(entry: Entry) -> str:
    return f"{entry.author or 'the operator'}'s"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:NAMES_IN_NOTE]) + f" and {len(names) - NAMES_IN_NOTE} more" * (len(names) > NAMES_IN_NOTE)


def reset(call: Call) -> Answer:
    change = call.scope.reset()
    if not change.ok:
        return from_result(change.result)
    archived = " The old file is archived." if call.scope.persistent else ""
    return Answer(f"Reset: nothing is defined here now.{archived}", Voice.BOT, changed=True)


def list_names(call: Call) -> Answer:
    names, skipped = call.scope.names(), call.scope.skipped()
    call.scope.take_unreported()
    if not (names or skipped):
        return say("Nothing is defined here.")
    listed = f"{count(len(names), 'name')}: {', '.join(names)}" if names else ""
    return Answer(lines(listed, f"Skipped: {describe(skipped)}" if skipped else ""))


def show_source(call: Call) -> Answer:
    name = normalize("NFKC", call.argument)  # as Python reads identifiers
    entry, failure = call.scope.names().get(name), ""
    if entry is None:
        # Show an entry that no longer loads too, so that somebody can mend it.
        skipped = [skipped for skipped in call.scope.skipped() if name in skipped.entry.binds]
        if not skipped:
            return Answer(f"Not defined here: {call.argument}")
        entry, failure = skipped[-1].entry, f", skipped ({skipped[-1].reason})"
    author = f" by {entry.author}" if entry.author else ""
    separator = "\n" if call.message.platform.multiline else " "
    return Answer(f"{entry.label.capitalize()}{author}{failure}:{separator}{entry.code.rstrip()}")


def describe(skipped: Iterable[Skipped]) -> str:
    return "; ".join(f"{each.entry.label}, {each.reason}" for each in skipped)


ADDING = (define, undefine)  # the actions that add an entry
USING_NAMES = (evaluate, compare, show_type, show_doc, check, time_snippets, define)
WITHOUT_LOADING = (revert, reset, show_version)  # the first two must work on definitions that no longer load


class Rank(enum.Enum):
    """Who may use a command. The values are those of a channel's `let` setting, and admins."""

    EVERYONE = "everyone"
    ACCOUNTS = "accounts"
    MODERATORS = "moderators"
    ADMINS = "admins"

    async def is_held(self, message: Message) -> bool:
        if self is Rank.EVERYONE or message.is_admin or (self is Rank.ACCOUNTS and message.has_account):
            return True
        return self is not Rank.ADMINS and await message.is_moderator()

    def __str__(self) -> str:
        return "users who are logged in to an account" if self is Rank.ACCOUNTS else self.value


@dataclass(frozen=True)
class Command:
    names: tuple[str, ...]
    parameter: str  # as help shows it
    summary: str
    action: Action | None = None  # None for those that the Bot answers without the sandbox
    changes: bool = False
    rank: Rank = Rank.EVERYONE
    operation: operating.Operation | None = None

    def rank_in(self, message: Message) -> Rank:
        """A channel's `let` setting covers all that adds an entry. Anyone may take back their own."""
        return Rank(message.settings.let) if self.action in ADDING else self.rank

    def accepts(self, argument: str) -> bool:
        if self.parameter == "N":
            return bool(re.fullmatch(r"#?[0-9]{1,9}", argument))
        if self.parameter.startswith("["):
            return True
        # A stray argument is refused, or `@undo 3` would take back an entry other than 3.
        return bool(argument) if self.parameter else not (argument and self.changes)

    def usage(self, platform: Platform) -> str:
        return f"{platform.prefixes[0]}{self.names[0]} {self.parameter}".rstrip()


def _operation(operation: operating.Operation, parameter: str, summary: str, rank: Rank) -> Command:
    return Command((operation.__name__,), parameter, f"{summary} ({rank})", rank=rank, operation=operation)


JOIN = _operation(operating.join, "CHANNEL", "serve a channel", Rank.ADMINS)
EVALUATE = Command(("eval", "run"), "CODE", "evaluate Python; nothing that it changes lasts", evaluate)
PY = Command(("py",), "NAME CODE", "evaluate under the Python of that name", evaluate)
TYPE = Command(("type",), "CODE", "show a value's type, or a function's signature", show_type)
MORE = Command(("more",), "", "show the next page of your last cut reply")
HELP = Command(("help",), "", "list the commands, or explain one")
COMMANDS = (
    EVALUATE,
    Command(("let", "define"), "CODE", "evaluate and, if that succeeds, keep it here", define, changes=True),
    Command(("undefine",), "NAME", "remove a defined name", undefine, changes=True),
    Command(("undo",), "", "take back your last entry", undo, changes=True),
    Command(("defs",), "", "list the names defined here", list_names),
    Command(("src",), "NAME", "show a name's entry, with its number and author", show_source),
    TYPE,
    Command(("doc",), "NAME", "show a signature, a summary and a link to the manual", show_doc),
    Command(("timeit",), "CODE", "time a snippet, or compare A ;; B; SETUP ;;; may come first", time_snippets),
    Command(("check",), "LAMBDA", "try a property on generated arguments", check),
    PY,
    Command(("compare",), "CODE", "evaluate under each Python, and group those that agree", compare),
    Command(("version",), "", "show the Pythons on offer and the added modules", show_version),
    MORE,
    Command(("revert",), "N", "take back entry N (moderators)", revert, changes=True, rank=Rank.MODERATORS),
    Command(("reset",), "", "start afresh here (moderators)", reset, changes=True, rank=Rank.MODERATORS),
    _operation(operating.ignore, "[WHO [DURATION]]", "stop answering a user, or list them", Rank.MODERATORS),
    _operation(operating.unignore, "[WHO]", "answer a user again", Rank.MODERATORS),
    JOIN,
    _operation(operating.part, "CHANNEL", "stop serving a channel", Rank.ADMINS),
    _operation(operating.reload, "", "read the configuration again", Rank.ADMINS),
    _operation(operating.status, "", "show the networks and the load", Rank.ADMINS),
    HELP,
)
_BY_NAME = {name: command for command in COMMANDS for name in command.names}

# The space tells `> x` from faces such as >_< and >:(. A pasted prompt is left on, for repair.unwrap.
_QUOTED = re.compile(r">(?:\s|(?=`))|(?=>>>\s|»>\s)")
_UNSPACED = re.compile(r""">(?:[^\W_]|['"(\[{])""")
_HELP = re.compile(r"help(?: +([^\s(=]\w*))?[.!?]*", re.IGNORECASE)
_FIRST_WORD = re.compile(r"\S([A-Za-z]{1,16})(?=[\s`]|$)")


class Request(NamedTuple):
    command: Command
    argument: str
    may_be_prose: bool = False  # it came by `>`, which people also quote with
    candidate: bool = False  # it may not be code at all, so a syntax error gets no reply
    implied: bool = False  # it had no prefix, and was only addressed to the bot
    python: str | None = None  # the one that it names
    transcript: bool = False  # it was pasted from Python's prompt


def parse(text: str, platform: Platform, addressed: bool = False) -> Request | None:
    text = without_colours(text)
    request = _parse_code(text, platform) or _parse_command(text, platform)
    if request or not addressed or not (text := text.strip()):
        return request
    if asks_help := _HELP.fullmatch(text):
        return Request(HELP, asks_help[1] or "")
    # An unknown command may be another bot's, and a face is no request. A decorator has a second line.
    if text[0] in f"{platform.prefixes}>/:!?@" and "\n" not in text.replace("\\n", "\n"):
        return None
    return Request(EVALUATE, text, may_be_prose=True, implied=True)


def _parse_code(text: str, platform: Platform) -> Request | None:
    if platform.code_prefix != ">":
        code = text.removeprefix(platform.code_prefix)
        return Request(EVALUATE, code) if code != text and code.strip() and not code[0].isalpha() else None
    if quoted := _QUOTED.match(text):
        argument = text[quoted.end() :]
        return Request(EVALUATE, argument, may_be_prose=True) if argument.strip() else None
    if _UNSPACED.match(text) and not is_one_word(text[1:]):  # >1+1, but not >9000
        return Request(EVALUATE, text[1:], may_be_prose=True, candidate=True)
    word = _FIRST_WORD.match(text)
    return Request(TYPE, text[word.end() :]) if word and word[0] == ":t" else None


def _parse_command(text: str, platform: Platform) -> Request | None:
    word = _FIRST_WORD.match(text)
    command = _BY_NAME.get(word[1].lower()) if word and text[0] in platform.prefixes else None
    return Request(command, text[word.end() :]) if word and command else None


def explain(topic: str, message: Message) -> Answer:
    platform = message.platform
    prefix = platform.prefixes[0]
    if command := _BY_NAME.get(topic.lstrip(platform.prefixes).lower()):
        others = [prefix + name for name in command.names[1:]]
        others += [f"{platform.code_prefix} CODE"] * (command is EVALUATE)
        others += [":t CODE"] * (command is TYPE and platform.code_prefix == ">")
        also = f" Also: {', '.join(others)}" if others else ""
        return say(f"Use {command.usage(platform)} to {command.summary}.{also}")
    opening = f"I evaluate Python: say {platform.code_prefix} 1 + 1"
    commands = [each for each in COMMANDS if each is not HELP and (message.is_admin or each.rank is not Rank.ADMINS)]
    if platform.multiline and message.page_lines is None:
        rows = "\n".join(f"{command.usage(platform)} - {command.summary}" for command in (*commands, HELP))
        return say(f"{opening}\n{rows}\nBackticks round code keep it as you typed it.")
    names = " ".join(prefix + command.names[0] for command in commands)
    newlines = r" Write \n for a line break." if platform.escaped_newlines else ""
    return say(f"{opening}. Commands: {names}, {prefix}help COMMAND.{newlines}")
