"""Turns a value or an exception into the messages that answer a request."""

from __future__ import annotations

import sys

from evalbot.guest import display
from evalbot.guest.forbidden import Rejected
from evalbot.guest.typenames import type_name
from evalbot.protocol.messages import Done

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from evalbot.guest.compiler import Compiled
    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Outward

_FIGURES = "evalbot.guest.figures"  # loaded with matplotlib
_TYPE_LIMIT = 1000  # a class's name can be any length


def success(interpreter: Interpreter, compiled: Compiled, value: Any, wants_data: bool) -> list[Outward]:
    """For code that gave `value`. Raises what its repr raises."""
    body, last = compiled
    done, limit = Done("ok"), interpreter.settings.output_limit
    if last and (value is not None or not body):
        done.type = type_of(value)
        if not interpreter.in_session_line and display.is_lazy(value):
            done.value, done.truncated = display.show_items(value, limit, interpreter.patience)
        else:
            done.value, done.truncated = display.show(value, limit)
        if wants_data:
            _add_data(done, value)
    figures = sys.modules.get(_FIGURES)
    return [*figures.take_images(value), done] if figures else [done]


def text(interpreter: Interpreter, text: str) -> list[Outward]:
    """For a tool that has this to say."""
    value, truncated = display.cut(text, interpreter.settings.output_limit)
    return [Done("ok", value, truncated=truncated)]


def type_of(value: object) -> str:
    return display.cut(type_name(value), _TYPE_LIMIT)[0]


def failure(interpreter: Interpreter, error: BaseException) -> Done:
    """For code that raised `error`. Never raises."""
    kind = type(error)
    try:
        if not issubclass(kind, MemoryError):
            return _describe(interpreter, error, kind)
    except MemoryError:
        pass
    except BaseException:  # user code has broken what the report is made with
        return Done("error", error=type_of(error))
    interpreter.reserve = b""
    return Done("memory", error="MemoryError: the memory limit was reached")


def _describe(interpreter: Interpreter, error: Any, kind: type) -> Done:
    from evalbot.guest.tracebacks import ERROR_LIMIT, error_line, format_traceback

    if figures := sys.modules.get(_FIGURES):
        figures.discard()  # or they would turn up with the next line or row
    line = error_line(error)
    if issubclass(kind, Rejected):
        return Done("rejected", error=line.partition(": ")[2] or line)
    is_named = kind is AttributeError and type(error.name) is str
    if is_named and (why := interpreter.whitelist.explain(error.obj, error.name)):
        return Done("rejected", error=display.cut(why, ERROR_LIMIT)[0])
    return Done("error", error=line, traceback=format_traceback(error, interpreter.sources))


def _add_data(done: Done, value: Any) -> None:
    if _is_short_scalar(value):  # which saves importing the encoder
        done.data = value
        return
    from evalbot.protocol import data

    try:
        done.data = data.encode(value)
    except (data.DataError, MemoryError, RecursionError) as error:
        done.data_error = str(error) or "too large"


def _is_short_scalar(value: object) -> bool:
    if type(value) is int:
        return value.bit_length() < 64
    if type(value) is str:
        return len(value) < 4096 and value.isascii()
    return value is None or type(value) is bool or type(value) is float
