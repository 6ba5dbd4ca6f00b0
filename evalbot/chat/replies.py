"""A command's answer, and how it becomes a reply: escaped, cut to a page, and with the rest kept for @more."""

import enum
import re
import sys
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

import regex

from evalbot import Result
from evalbot.chat.messages import File, Message, Platform, Reply, ScopeKey
from evalbot.service.links import Links
from evalbot.service.rates import Recent
from evalbot.text import visible

# How an error starts, by the result's status. An exception's line stands alone.
ERROR_PREFIXES = {"rejected": "Refused: "} | dict.fromkeys(
    ("timeout", "memory", "output_limit", "crashed"), "Stopped: "
)

# Memory for the pages that wait for @more: hundreds of the longest answers, or thousands of usual ones.
UNREAD_BYTES = 16 << 20
UNREAD_OVERHEAD = 2048  # counted for each entry, so that short ones are bounded in number too

# For one reply. Each file is a message on Telegram, which lets 20 a minute into a group.
MAX_FILES, MAX_FILES_MB = 4, 8
# People trust what the bot sends, so a file of any other kind is named .txt, and a click cannot run it.
_PLAIN_KIND = re.compile(r"(?i).*\.(txt|md|log|[ct]sv|jsonl?|toml|yaml|png|jpe?g|gif|webp|wav|pdf|xlsx|parquet|db|zip)")

LINE_BREAK = " ⏎ "
CUT = " …"
# Put before text that a bot could take for a command. A space would not do, since many bots strip it.
GUARD = "→ "
# On IRC any symbol may be some bot's prefix, and any word its name, so only what looks like a value has no GUARD.
_VALUE = re.compile(
    r"""
      \d | -[\d.]++(?!\w\w*[^\W\d]) | b?['"] | \( | <(?:(?:class|function)\ |generator:) | \w[\w.]*(?:[(\[]|$)
    | [\[{](?![\w\[\]{}^|-]*[^\W\d][\]}]?:\ [A-Za-z]|[\w-]+[\]}][:,]?\ [A-Za-z])  # not a nick in brackets
    | [A-Z]\w*(?:Error|Exception|Exit|Interrupt|Iteration):
    | Refused: | Stopped: | Falsified\ by | OK,\ passed
    """,
    re.VERBOSE,
)
# What a page never ends inside: an escape such as \x1b, or a grapheme.
_UNIT = regex.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8}|[\\nrt'])|\X")
_FRAME = re.compile(r'^[ |]+File "([^"\n]*)", line (\d{1,9})', re.MULTILINE)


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
    changed: bool = False  # the command changed the definitions or the overrides
    status: str = "ok"  # for the log and the metrics
    traceback: str = ""  # shown in place of the error, where replies have lines
    line: int | None = None  # of the error; shown where they have not
    files: tuple[File, ...] = ()
    link: str = ""  # the bot's own, with which the first page ends


def say(text: str) -> Answer:
    return Answer(text, Voice.BOT)


def refusal(text: str) -> Answer:
    return Answer(text, Voice.BOT, status="refused")


def lines(*parts: str | None) -> str:
    return "\n".join(filter(None, parts))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def printed(result: Result) -> str:
    return result.output.removesuffix("\n")


def read_as(result: Result) -> tuple[str, ...]:
    return (f"read as: {result.read_as}",) if result.read_as else ()


def from_result(result: Result, code: str = "", value: str | None = None) -> Answer:
    text = lines(printed(result), value or result.value)
    error = "" if result.ok else f"{ERROR_PREFIXES.get(result.status, '')}{result.error or result.status}"
    files, notes = _attachments(result.files)
    notes += read_as(result)
    if not (text.strip() or error.strip() or result.images or result.files):
        notes = ("blank output" if result.output or result.value is not None else "no output", *notes)
    answer = Answer(text, Voice.PROGRAM, error, notes, tuple(result.images), status=result.status, files=files)
    return _located(answer, result.traceback, code) if result.status == "error" and result.traceback else answer


def _located(answer: Answer, traceback: str, code: str) -> Answer:
    """Adds the traceback and the line's number, unless the code is one line and they would only repeat it."""
    frames = _FRAME.findall(traceback)
    # The last traceback starts in the code that was sent. Other frames may be in definitions.
    outermost = _FRAME.search(traceback, max(0, traceback.rfind("Traceback (most recent call last)")))
    own = [int(number) for filename, number in frames if outermost and filename == outermost[1]]
    is_one_line = max(own, default=1) == 1 and "\n" not in code and ("\\n" not in code or code in traceback)
    if is_one_line and len(frames) < 2 and traceback.startswith("Traceback") and traceback.count("Traceback") == 1:
        return answer
    if not frames:
        return answer
    return answer._replace(traceback=traceback.rstrip(), line=own[-1] if own and not is_one_line else None)


def _attachments(made: Mapping[str, bytes]) -> tuple[tuple[File, ...], tuple[str, ...]]:
    """The files to pass on, and a note about the rest."""
    files: list[File] = []
    room = MAX_FILES_MB << 20
    for path, content in sorted(made.items()):
        if 0 < len(content) <= room and len(files) < MAX_FILES:
            files.append(File(_safe_name(path), content))
            room -= len(content)
    reason = f"I pass on {MAX_FILES} of {MAX_FILES_MB} MB in all, and none that is empty"
    left_out = len(made) - len(files)
    return tuple(files), (f"{count(left_out, 'file')} left out: {reason}",) if left_out else ()


def _safe_name(path: str) -> str:
    plain = unicodedata.normalize("NFKD", PurePosixPath(path).name).encode("ascii", "ignore").decode()
    name = re.sub(r"[^\w.-]", "_", plain)[-60:].lstrip(".-") or "file"
    return name if _PLAIN_KIND.fullmatch(name) else f"{name}.txt"


class Pager:
    def __init__(self, links: Links | None = None) -> None:
        self._links = links
        self._unread: Recent[tuple[ScopeKey, str], str] = Recent(
            UNREAD_BYTES, lambda text: sys.getsizeof(text) + UNREAD_OVERHEAD
        )

    def first(self, answer: Answer, message: Message) -> Reply:
        platform = message.platform
        links = self._links if platform.links else None
        notes = _notes(answer, message, can_show=platform.files or bool(links))
        details = platform.multiline and answer.traceback
        error = answer.error + (f" (line {answer.line})" if answer.line and not details else "")
        text = _escaped(lines(answer.text, details or error), platform)
        link = f"{_separator(platform)}{answer.link}" if answer.link else ""
        if links and (answer.images or answer.files):
            link = f" {_publish(links, answer, message.user, with_text=False)}"
            if not _fits(_guarded(text, answer.voice, platform) + notes + link, message):
                link = f" {_publish(links, answer, message.user, with_text=True)}"
        elif links and not link and not _fits(_guarded(text, answer.voice, platform) + notes, message):
            link = f" {_publish(links, answer, message.user, with_text=True)}"
        if error and not _fits(_guarded(text, answer.voice, platform) + notes + link, message):
            text = _escaped(lines(answer.error if details else error, answer.text, details or None), platform)
        if not text.strip():
            text, notes = notes.lstrip(), ""
        page, ending = self._page(text, notes, link, answer.voice, message)
        images, files = (answer.images, answer.files) if platform.files else ((), ())
        return Reply(page + ending, "" if answer.voice is Voice.BOT else page, images, files, answer.changed)

    def next(self, message: Message) -> Reply:
        if message.scope is not None and (rest := self._unread.pop((message.scope, message.user))):
            page, ending = self._page(rest, "", "", Voice.PROGRAM, message)
            return Reply(page + ending, page)
        return self.first(say("There is nothing more."), message)

    def forget(self, scope: ScopeKey) -> None:
        for key in [key for key in self._unread if key[0] == scope]:
            self._unread.pop(key)

    def _page(self, text: str, notes: str, link: str, voice: Voice, message: Message) -> tuple[str, str]:
        """The page, and the bot's own words that follow it."""
        platform = message.platform
        page = _guarded(text, voice, platform) + notes
        if _fits(page + link, message):
            return page, link
        more = f" ({platform.prefixes[0]}more)" if message.scope is not None else ""
        shown = text
        if message.page_lines:
            others = (_guarded(text, voice, platform) + notes + link).count("\n") - text.count("\n")
            shown = "\n".join(text.split("\n")[: max(1, message.page_lines - others)])
        end = _fit(shown, message.page_size - platform.measure(GUARD + CUT + notes + more + link), platform.measure)
        rest = text[end + 1 :] if text[end : end + 1] in (" ", "\n") else text[end:]
        if message.scope is not None and rest.strip():
            self._unread.put((message.scope, message.user), rest)
        else:
            more = ""
        return _guarded(text[:end] + CUT, voice, platform) + notes, more + link


def _publish(links: Links, answer: Answer, user: str, *, with_text: bool) -> str:
    """One link: to the only attachment, or else to a text that lists them, after the whole answer if it is wanted."""
    files = [*(File(f"figure-{n}.png", image) for n, image in enumerate(answer.images, 1)), *answer.files]
    listed = [(name, links.add(content, user, name)) for name, content in files]
    if len(listed) == 1 and not with_text:
        return listed[0][1]
    text = lines(answer.text, answer.traceback or answer.error) if with_text else ""
    page = "\n\n".join(filter(None, [visible(text, keep="\n\t"), lines(*map(": ".join, listed))]))
    return links.add(f"{page}\n".encode(), user)


def _fits(page: str, message: Message) -> bool:
    short = len(page) <= message.page_size and message.platform.measure(page) <= message.page_size
    return short and (message.page_lines is None or page.count("\n") < message.page_lines)


def _separator(platform: Platform) -> str:
    return "\n" if platform.multiline else " "


def _escaped(text: str, platform: Platform) -> str:
    if platform.multiline:
        return visible(text, keep="\n\t").expandtabs()  # Telegram would turn a tab into one space
    return visible(text, keep="\n").replace("\n", LINE_BREAK)


def _guarded(text: str, voice: Voice, platform: Platform) -> str:
    if voice is not Voice.PROGRAM:
        return text
    if not platform.multiline:
        return text if _VALUE.match(text) else GUARD + text
    # Here bots do not see each other's messages, so less is guarded. The guard gets its own line, to keep alignment.
    is_command = text.lstrip().startswith((*platform.prefixes, "/", ">", "»", "!", ":t"))
    return f"{GUARD.strip()}\n{text}" if is_command else text


def _notes(answer: Answer, message: Message, *, can_show: bool) -> str:
    platform, notes = message.platform, answer.notes
    kinds = {"image": len(answer.images), "file": len(answer.files)}
    if attached := " and ".join(count(number, kind) for kind, number in kinds.items() if number):
        if not can_show:
            notes = (f"{attached}, which cannot be shown here", *notes)
        elif not (platform.files and (answer.text + answer.error).strip()):
            notes = (attached, *notes)
    if not notes:
        return ""
    text = _escaped("; ".join(notes).replace("\n", LINE_BREAK), platform)
    end = _fit(text, message.page_size * 2 // 5, platform.measure)
    return f"{_separator(platform)}({text[:end]}{CUT if end < len(text) else ''})"


def _fit(text: str, room: int, measure: Callable[[str], int]) -> int:
    """How many characters of `text` to show, at least one: up to a space, or else a comma, or else a whole _UNIT."""
    most = max(1, bisect_right(range(1, min(room, len(text)) + 1), room, key=lambda end: measure(text[:end])))
    if most == len(text):
        return most
    ahead = text[: 2 * most + 2]
    units = list(_UNIT.finditer(ahead))
    spaces = [unit.start() for unit in units if unit[0] in (" ", "\n")]
    commas = [unit.end() for unit in units if unit[0] in ",，、"]
    for breaks in spaces, sorted(spaces + commas):
        index = bisect_right(breaks, most)
        following = breaks[index] if index < len(breaks) else len(ahead)
        # Stopping early is no gain if the word that follows is longer than a page, and has to be cut anyway.
        if index and ahead[: breaks[index - 1]].strip() and following - breaks[index - 1] <= most:
            return breaks[index - 1]
    return max((unit.end() for unit in units if unit.end() <= most), default=most)
