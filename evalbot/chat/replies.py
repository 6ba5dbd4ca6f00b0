"""A command's answer, and how it becomes a reply: escaped, cut to a page, and with the rest kept for @more."""

import enum
import re
import sys
import unicodedata
from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

from evalbot import Result
from evalbot.chat.messages import Message, Platform, Reply, ScopeKey
from evalbot.service.rates import Recent
from evalbot.text import visible

# How an error starts, by the result's status. An exception's line stands alone.
ERROR_PREFIXES = {"rejected": "Refused: "} | dict.fromkeys(
    ("timeout", "memory", "output_limit", "crashed"), "Stopped: "
)

# Memory for the pages that wait for @more: hundreds of the longest answers, or thousands of usual ones.
UNREAD_BYTES = 16 << 20
UNREAD_OVERHEAD = 2048  # counted for each entry, so that short ones are bounded in number too

LINE_BREAK = " ⏎ "
CUT = " …"
# Put before text that a bot could take for a command. A space would not do, since many bots strip it.
GUARD = "→ "
# On IRC any symbol may be some bot's prefix, and any word its name, so only what looks like a value has no GUARD.
_VALUE = re.compile(
    r"""
      \d | -[\d.]++(?!\w\w*[^\W\d]) | b?['"] | \( | <(?:class|function)\ | \w[\w.]*(?:[(\[]|$)
    | [\[{](?![\w\[\]{}^|-]*[^\W\d][\]}]?:\ [A-Za-z]|[\w-]+[\]}][:,]?\ [A-Za-z])  # not a nick in brackets
    | [A-Z]\w*(?:Error|Exception|Exit|Interrupt|Iteration):
    | Refused: | Stopped: | Falsified\ by | OK,\ passed
    """,
    re.VERBOSE,
)
_FLAG_HALVES = "".join(map(chr, range(0x1F1E6, 0x1F200)))  # regional indicators: each pair is a flag


class Voice(enum.Enum):
    """Who wrote an answer's text, which decides whether it needs GUARD and is shown as code."""

    BOT = enum.auto()  # only the bot's own words
    REPORT = enum.auto()  # starts with the bot's words, and quotes users
    PROGRAM = enum.auto()  # users chose every character


class Answer(NamedTuple):
    """What a command has to say, before it is fitted to a platform."""

    text: str
    voice: Voice = Voice.REPORT
    error: str = ""  # follows the text, but comes first if they do not fit one page
    notes: tuple[str, ...] = ()  # always on the first page
    images: tuple[bytes, ...] = ()
    changed: bool = False  # the command changed the definitions


def say(text: str) -> Answer:
    return Answer(text, Voice.BOT)


def lines(*parts: str | None) -> str:
    return "\n".join(filter(None, parts))


def printed(result: Result) -> str:
    return result.output.removesuffix("\n")


def read_as(result: Result) -> tuple[str, ...]:
    return (f"read as: {result.read_as}",) if result.read_as else ()


def from_result(result: Result, value: str | None = None) -> Answer:
    text = lines(printed(result), value or result.value)
    error = "" if result.ok else f"{ERROR_PREFIXES.get(result.status, '')}{result.error or result.status}"
    notes = read_as(result)
    if not (text.strip() or error.strip() or result.images):
        notes = ("blank output" if result.output or result.value is not None else "no output", *notes)
    return Answer(text, Voice.PROGRAM, error, notes, tuple(result.images))


class Pager:
    def __init__(self) -> None:
        self._unread: Recent[tuple[ScopeKey, str], str] = Recent(
            UNREAD_BYTES, lambda text: sys.getsizeof(text) + UNREAD_OVERHEAD
        )

    def first(self, answer: Answer, message: Message) -> Reply:
        platform = message.platform
        notes = _notes(answer, message)
        text = _escaped(lines(answer.text, answer.error), platform)
        if answer.error and platform.measure(GUARD + text + notes) > message.page_size:
            text = _escaped(lines(answer.error, answer.text), platform)
        if not text.strip():
            text, notes = notes.lstrip(), ""
        reply = self._page(text, notes, answer.voice, message)
        return Reply(reply.text, reply.code, answer.images) if answer.images and platform.images else reply

    def next(self, message: Message) -> Reply:
        if message.scope is not None and (rest := self._unread.pop((message.scope, message.user))):
            return self._page(rest, "", Voice.PROGRAM, message)
        return self.first(say("There is nothing more."), message)

    def forget(self, scope: ScopeKey) -> None:
        for key in [key for key in self._unread if key[0] == scope]:
            self._unread.pop(key)

    def _page(self, text: str, notes: str, voice: Voice, message: Message) -> Reply:
        platform, more = message.platform, ""
        page = _guarded(text, voice, platform) + notes
        if len(page) > message.page_size or platform.measure(page) > message.page_size:
            more = f" ({platform.prefixes[0]}more)" if message.scope is not None else ""
            end = _fit(text, message.page_size - platform.measure(GUARD + CUT + notes + more), platform.measure)
            page = _guarded(text[:end] + CUT, voice, platform) + notes
            if message.scope is not None and text[end:].strip():
                self._unread.put((message.scope, message.user), text[end:])
            else:
                more = ""
        return Reply(page + more, "" if voice is Voice.BOT else page)


def _escaped(text: str, platform: Platform) -> str:
    if platform.multiline:
        return visible(text, keep="\n\t")
    return visible(text, keep="\n").replace("\n", LINE_BREAK)


def _guarded(text: str, voice: Voice, platform: Platform) -> str:
    if voice is not Voice.PROGRAM:
        return text
    if not platform.multiline:
        return text if _VALUE.match(text) else GUARD + text
    # Here bots do not see each other's messages, so less is guarded. The guard gets its own line, to keep alignment.
    is_command = text.lstrip().startswith((*platform.prefixes, ">", "»", "!", ":t"))
    return f"{GUARD.strip()}\n{text}" if is_command else text


def _notes(answer: Answer, message: Message) -> str:
    platform, notes = message.platform, answer.notes
    if answer.images:
        count = f"{len(answer.images)} image{'s' if len(answer.images) > 1 else ''}"
        if not platform.images:
            notes = (f"{count}, which cannot be shown here", *notes)
        elif not (answer.text + answer.error).strip():
            notes = (count, *notes)
    if not notes:
        return ""
    text = _escaped("; ".join(notes), platform)
    end = _fit(text, message.page_size // 2, platform.measure)
    separator = "\n" if platform.multiline else " "
    return f"{separator}({text[:end]}{CUT if end < len(text) else ''})"


def _fit(text: str, room: int, measure: Callable[[str], int]) -> int:
    """How many characters of `text` fit, at least one, without separating a letter from its accent."""
    end = max(1, bisect_right(range(1, min(room, len(text)) + 1), room, key=lambda end: measure(text[:end])))
    if end == len(text):
        return end
    return next((cut for cut in range(end, max(end - 16, 0), -1) if not _joined(text[:cut], text[cut])), end)


def _joined(before: str, after: str) -> bool:
    if after in _FLAG_HALVES:
        return (len(before) - len(before.rstrip(_FLAG_HALVES))) % 2 == 1
    is_skin_tone = "\U0001f3fb" <= after <= "\U0001f3ff"
    return unicodedata.category(after).startswith("M") or is_skin_tone or "\u200d" in (before[-1], after)
