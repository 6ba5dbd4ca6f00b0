"""What the dotted name at the end of a text could become."""

from __future__ import annotations

import keyword
from itertools import takewhile
from typing import TYPE_CHECKING

from evalbot.protocol.messages import Done, Names

if TYPE_CHECKING:
    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Outward
    from evalbot.protocol.messages import Complete

MAX_COMPLETIONS = 1000  # more than any menu shows


def complete(interpreter: Interpreter, request: Complete) -> list[Outward]:
    dotted = "".join(takewhile(lambda each: each == "." or f"a{each}".isidentifier(), reversed(request.code)))[::-1]
    owner, dot, start = dotted.rpartition(".")
    if dot:
        names = _attributes(interpreter, owner)
    else:
        names = [*interpreter.namespace, *interpreter.builtins, *interpreter.auto_import.modules, *keyword.kwlist]
    matches = {
        owner + dot + name
        for name in names
        if isinstance(name, str) and name.startswith(start) and name.isidentifier() and (start or name[:1] != "_")
    }
    return [Names(" ".join(sorted(matches)[:MAX_COMPLETIONS])), Done("ok")]


def _attributes(interpreter: Interpreter, owner: str) -> list[str]:
    if not all(part.isidentifier() for part in owner.split(".")):
        return []
    try:
        return dir(interpreter.look_up(owner))
    except Exception:
        return []
