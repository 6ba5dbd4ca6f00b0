"""What a command has to say, before it is fitted to a platform."""

import enum
from typing import NamedTuple

from evalbot import Result

# An exception's line needs no opening.
OPENINGS = {"rejected": "Refused: "} | dict.fromkeys(("timeout", "memory", "output_limit", "crashed"), "Stopped: ")


class Voice(enum.Enum):
    BOT = enum.auto()  # only the bot's own words
    REPORT = enum.auto()  # starts with the bot's words, and quotes users
    PROGRAM = enum.auto()  # users chose every character


class Answer(NamedTuple):
    text: str
    voice: Voice = Voice.REPORT
    error: str = ""  # follows the text, but comes first if they do not fit one page
    notes: tuple[str, ...] = ()  # always on the first page
    images: tuple[bytes, ...] = ()
    changed: bool = False  # the definitions are not as they were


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
    error = "" if result.ok else f"{OPENINGS.get(result.status, '')}{result.error or result.status}"
    notes = read_as(result)
    if not (text.strip() or error.strip() or result.images):
        notes = ("blank output" if result.output or result.value is not None else "no output", *notes)
    return Answer(text, Voice.PROGRAM, error, notes, tuple(result.images))
