"""Documentation for @doc: an object's signature and what its docstring says, and its place in the manual."""

from __future__ import annotations

import inspect
import sys
from typing import TYPE_CHECKING, Any

from evalbot.guest import display, replies
from evalbot.guest.tools.manual import KEYWORDS, place_of
from evalbot.guest.typenames import type_name
from evalbot.protocol.messages import ManualPlace

if TYPE_CHECKING:
    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Outward
    from evalbot.protocol.messages import ShowDoc

_PLAIN = (bool, int, float, complex, str, bytes, list, tuple, set, frozenset, dict)
_SIGNATURE_LIMIT = 4096


def show_doc(interpreter: Interpreter, request: ShowDoc) -> list[Outward]:
    name = interpreter.read(request).strip()
    if name in KEYWORDS and name not in interpreter.namespace:
        text, place = f"{name} is a keyword", place_of(name, None, None)
    else:
        subject, first = interpreter.look_up(name), name.partition(".")[0]
        text = _summary(name, subject)
        try:
            place = place_of(name, interpreter.look_up(first) if first.isidentifier() else None, subject)
        except Exception:  # users' objects may raise anything when they are looked at
            place = None
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    return [ManualPlace(place and f"{version}/{place}"[:200]), *replies.text(interpreter, text)]


def signature_of(subject: Any) -> str | None:
    """A function's, as in `f(x, y=1) -> int`. A class, or any other callable, is better told by its type."""
    if not inspect.isroutine(inspect.unwrap(subject)):
        return None
    name = str(getattr(subject, "__name__", "")).strip("<>")
    heading = _heading(name, subject)
    if heading == name:
        heading = _docstring(subject).partition("\n")[0]
    return display.cut(heading, _SIGNATURE_LIMIT)[0] if heading.startswith(f"{name}(") else None


def _summary(name: str, subject: Any) -> str:
    paragraphs = _docstring(subject).split("\n\n")
    heading = _heading(name, subject)
    # Much C code has no signature but for the one that opens its docstring.
    opens_with_signature = paragraphs[0].startswith(f"{getattr(subject, '__name__', name)}(")
    summary = " ".join(" ".join(paragraphs[: 1 + opens_with_signature]).split())
    if opens_with_signature and heading == name:
        return summary
    return f"{heading} - {summary}" if summary else heading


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
