"""The table of commands, how a message names one, and the help that is written from it."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from evalbot.chat import actions
from evalbot.chat.answers import Answer, say
from evalbot.chat.messages import Platform
from evalbot.chat.repair import is_one_word, without_colours


@dataclass(frozen=True)
class Command:
    names: tuple[str, ...]
    parameter: str  # as help shows it
    summary: str
    action: actions.Action | None = None  # None for those that the Bot answers without the sandbox
    changes: bool = False
    for_moderators: bool = False

    def accepts(self, argument: str) -> bool:
        if self.parameter == "N":
            return bool(re.fullmatch(r"#?[0-9]{1,9}", argument))
        # `@undo 3` must not take back some other entry.
        return bool(argument) if self.parameter else not (argument and self.changes)

    def usage(self, platform: Platform) -> str:
        return f"{platform.prefixes[0]}{self.names[0]} {self.parameter}".rstrip()


EVALUATE = Command(("eval", "run"), "CODE", "evaluate Python; nothing that it changes lasts", actions.tool("evaluate"))
TYPE = Command(("type",), "CODE", "show a value's type", actions.show_type)
MORE = Command(("more",), "", "show the next page of your last cut reply")
HELP = Command(("help",), "", "list the commands, or explain one")
COMMANDS = (
    EVALUATE,
    Command(("let", "define"), "CODE", "evaluate and, if that succeeds, keep it here", actions.define, changes=True),
    Command(("undefine",), "NAME", "remove a defined name", actions.undefine, changes=True),
    Command(("undo",), "", "take back your last entry", actions.undo, changes=True),
    Command(("defs",), "", "list the names defined here", actions.list_names),
    Command(("src",), "NAME", "show a name's entry, with its number and author", actions.show_source),
    TYPE,
    Command(("doc",), "NAME", "show a signature and summary", actions.tool("doc")),
    Command(("timeit",), "CODE", "time a snippet, or compare two written as A ;; B", actions.tool("timeit")),
    Command(("check",), "LAMBDA", "try a property on generated arguments", actions.tool("check")),
    MORE,
    Command(("revert",), "N", "take back entry N (moderators)", actions.revert, changes=True, for_moderators=True),
    Command(("reset",), "", "start afresh here (moderators)", actions.reset, changes=True, for_moderators=True),
    HELP,
)
_BY_NAME = {name: command for command in COMMANDS for name in command.names}

# The space tells `> x` from faces such as >_< and >:(. A pasted prompt is left on, for repair.unwrap.
_QUOTED = re.compile(r">(?:\s|(?=`))|(?=>>>\s|»>\s)")
_UNSPACED = re.compile(r""">(?:[^\W_]|['"(\[{])""")
_FIRST_WORD = re.compile(r"\S([A-Za-z]{1,16})(?=[\s`]|$)")


class Request(NamedTuple):
    command: Command
    argument: str
    may_be_prose: bool = False  # it came by `>`, which people also quote with
    candidate: bool = False  # nothing but its being valid marks it as code


def parse(text: str, platform: Platform) -> Request | None:
    text = without_colours(text)
    if quoted := _QUOTED.match(text):
        argument = text[quoted.end() :]
        return Request(EVALUATE, argument, may_be_prose=True) if argument.strip() else None
    if _UNSPACED.match(text) and not is_one_word(text[1:]):  # >1+1, but not >9000
        return Request(EVALUATE, text[1:], may_be_prose=True, candidate=True)
    if not (word := _FIRST_WORD.match(text)):
        return None
    if word[0] == ":t":
        return Request(TYPE, text[word.end() :])
    command = _BY_NAME.get(word[1].lower()) if text[0] in platform.prefixes else None
    return Request(command, text[word.end() :]) if command else None


def explain(topic: str, platform: Platform) -> Answer:
    prefix = platform.prefixes[0]
    if command := _BY_NAME.get(topic.lstrip(platform.prefixes).lower()):
        others = [prefix + name for name in command.names[1:]]
        others += {EVALUATE: ["> CODE"], TYPE: [":t CODE"]}.get(command, [])
        also = f" Also: {', '.join(others)}" if others else ""
        return say(f"Use {command.usage(platform)} to {command.summary}.{also}")
    opening = "I evaluate Python: say > 1 + 1"
    if platform.multiline:
        rows = "\n".join(f"{command.usage(platform)} - {command.summary}" for command in COMMANDS)
        return say(f"{opening}\n{rows}\nBackticks round code keep it as you typed it.")
    usages = ", ".join(command.usage(platform) for command in COMMANDS if command is not HELP)
    newlines = r" Write \n for a line break." if platform.escaped_newlines else ""
    return say(f"{opening}. Commands: {usages}, {prefix}help COMMAND.{newlines}")
