"""Documentation for @doc: an object's signature and what its docstring says."""

from __future__ import annotations

import inspect
import keyword
from typing import TYPE_CHECKING, Any

from evalbot.guest import replies
from evalbot.guest.typenames import type_name

if TYPE_CHECKING:
    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Outward
    from evalbot.protocol.messages import ShowDoc

_PLAIN = (bool, int, float, complex, str, bytes, list, tuple, set, frozenset, dict)
_KEYWORD = "{} is a keyword: see https://docs.python.org/3/reference/"


def show_doc(interpreter: Interpreter, request: ShowDoc) -> list[Outward]:
    name = interpreter.read(request).strip()
    if keyword.iskeyword(name) and name not in ("None", "True", "False"):
        return replies.text(interpreter, _KEYWORD.format(name))
    subject = interpreter.look_up(name)
    paragraphs = _docstring(subject).split("\n\n")
    heading = _heading(name, subject)
    # Much C code has no signature but for the one that opens its docstring.
    opens_with_signature = paragraphs[0].startswith(f"{getattr(subject, '__name__', name)}(")
    summary = " ".join(" ".join(paragraphs[: 1 + opens_with_signature]).split())
    if opens_with_signature and heading == name:
        return replies.text(interpreter, summary)
    return replies.text(interpreter, f"{heading} - {summary}" if summary else heading)


def _docstring(subject: object) -> str:
    """A plain value such as math.pi has none of its own, only that of its type's constructor."""
    return "" if type(subject) in _PLAIN else inspect.getdoc(subject) or ""


def _heading(name: str, subject: Any) -> str:
    if inspect.ismodule(subject):
        return f"module {subject.__name__}"
    if not callable(subject):
        return f"{name}: {type_name(subject)}"
    try:
        return f"{name}{inspect.signature(subject)}"
    except (TypeError, ValueError):
        return name
