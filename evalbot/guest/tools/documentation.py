"""Documentation for @doc and help(): an object's signature and what its docstring says."""

from __future__ import annotations

import builtins
import inspect
import keyword
from typing import TYPE_CHECKING, Any

from evalbot.guest import replies
from evalbot.guest.guards import StandIn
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
    subject = _original(interpreter.value_of(name))
    paragraphs = _docstring(subject).split("\n\n")
    heading = _heading(name, subject)
    # Much C code has no signature but for the one that opens its docstring.
    opens_with_signature = paragraphs[0].startswith(f"{getattr(subject, '__name__', name)}(")
    summary = " ".join(" ".join(paragraphs[: 1 + opens_with_signature]).split())
    if opens_with_signature and heading == name:
        return replies.text(interpreter, summary)
    return replies.text(interpreter, f"{heading} - {summary}" if summary else heading)


def manual(interpreter: Interpreter, subject: Any) -> str:
    if type(subject) is str and all(part.isidentifier() for part in subject.split(".")):  # as in help("str.join")
        if keyword.iskeyword(subject):
            return _KEYWORD.format(subject)
        subject = interpreter.execute(interpreter.compiler.compile(subject, "<help>"))
    subject = _original(subject)
    heading = _heading(getattr(subject, "__name__", "value"), subject)
    return f"{heading}\n\n{inspect.getdoc(subject) or 'It has no documentation.'}"


def _original(subject: Any) -> Any:
    return getattr(builtins, subject.__name__, subject) if type(subject) is StandIn else subject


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
