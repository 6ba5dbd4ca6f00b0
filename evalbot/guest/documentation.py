"""The op `doc`, and `help`: an object's signature and what its docstring says."""

from __future__ import annotations

import builtins
import inspect
import keyword
from typing import TYPE_CHECKING, Any

from evalbot.guest.typenames import type_name

if TYPE_CHECKING:
    from evalbot.guest.interpreter import Interpreter, Message


def doc(interpreter: Interpreter, request: Message) -> Message:
    name = interpreter.read(request).strip()
    if keyword.iskeyword(name) and name not in ("None", "True", "False"):
        return interpreter.text(f"{name} is a keyword: see https://docs.python.org/3/reference/")
    subject = interpreter.value_of(name)
    if subject is interpreter.builtins.get(name):
        subject = getattr(builtins, name, subject)  # what a guard stands in for
    paragraphs = (inspect.getdoc(subject) or "").split("\n\n")
    heading = _heading(name, subject)
    # Much C code has no signature but for the one that opens its docstring.
    opens_with_signature = paragraphs[0].startswith(f"{getattr(subject, '__name__', name)}(")
    summary = " ".join(" ".join(paragraphs[: 1 + opens_with_signature]).split())
    if opens_with_signature and heading == name:
        return interpreter.text(summary)
    return interpreter.text(f"{heading} - {summary}" if summary else heading)


def manual(subject: Any) -> str:
    heading = _heading(getattr(subject, "__name__", "value"), subject)
    return f"{heading}\n\n{inspect.getdoc(subject) or 'It has no documentation.'}"


def _heading(name: str, subject: Any) -> str:
    if inspect.ismodule(subject):
        return f"module {subject.__name__}"
    if not callable(subject):
        return f"{name}: {type_name(subject)}"
    try:
        return f"{name}{inspect.signature(subject)}"
    except (TypeError, ValueError):
        return name


OPS = {"doc": doc}
