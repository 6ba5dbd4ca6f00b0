"""The op `complete`: what the dotted name at the end of a text could become."""

from __future__ import annotations

import keyword
from itertools import takewhile
from typing import TYPE_CHECKING

from evalbot.guest.forbidden import INTERNALS

if TYPE_CHECKING:
    from evalbot.guest.interpreter import Interpreter, Message

MAX_COMPLETIONS = 1000  # more than any menu shows


def complete(interpreter: Interpreter, request: Message) -> Message:
    dotted = "".join(takewhile(lambda each: each == "." or f"a{each}".isidentifier(), reversed(request["code"])))[::-1]
    owner, dot, start = dotted.rpartition(".")
    if dot:
        names = _attributes(interpreter, owner)
    else:
        names = [*interpreter.namespace, *interpreter.builtins, *interpreter.auto_import.unbound, *keyword.kwlist]
    matches = {
        owner + dot + name
        for name in names
        if isinstance(name, str) and name.startswith(start) and name not in INTERNALS and (start or name[:1] != "_")
    }
    return {"status": "ok", "data": sorted(matches)[:MAX_COMPLETIONS]}


def _attributes(interpreter: Interpreter, owner: str) -> list[str]:
    if not all(part.isidentifier() for part in owner.split(".")):
        return []
    try:
        return dir(interpreter.execute(interpreter.compiler.compile(owner, "<completion>")))
    except Exception:
        return []


OPS = {"complete": complete}
